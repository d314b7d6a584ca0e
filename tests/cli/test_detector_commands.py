"""A nightly job: fit a detector once, and then score and report each batch."""

import json

import numpy as np
import pandas as pd
import pytest

import smoothflow as sf
from smoothflow.jobs import source


def payments(seed, rows, start):
    random = np.random.default_rng(seed)
    seconds = np.sort(random.integers(30 * 86400, size=rows))
    net = random.gamma(5, 20, rows).round(2)
    return pd.DataFrame(
        {
            "paid": (pd.Timestamp(start) + pd.to_timedelta(seconds, "s")).strftime(
                "%d.%m.%Y %H:%M"
            ),
            "till": random.choice(["left", "right"], rows),
            "net": net,
            "tax": (net * random.normal(0.2, 0.005, rows)).round(2),
        }
    )


def written(table, path):
    """The table as a German spreadsheet saves it."""
    table.map(lambda cell: str(cell).replace(".", ",") if isinstance(cell, float) else cell).to_csv(
        path, sep=";", index=False
    )
    return path


def spoiled(table, cells):
    table = table.astype(object)
    for place, cell in cells.items():
        table.loc[place] = cell
    return table


@pytest.fixture(scope="module")
def detector(smoothflow, tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    table = spoiled(payments(0, 1500, "2024-01-01"), {(9, "net"): "ERR", (20, "paid"): "never"})
    options = "--outliers", "--max-steps", 20, "--seed", 0, "--report", folder / "fit.html"
    outcome = smoothflow(
        "fit", written(table, folder / "old.csv"), "-o", folder / "model", *options
    )
    assert outcome.status == 0 and "1 cell of 'net' cannot be read" in outcome.err, outcome.err
    assert "paid (hour)" in outcome.out
    return folder / "model"


BAD = {
    (3, "tax"): "#VALUE!",
    (5, "paid"): "31.02.2025 10:00",
    (8, "net"): 9000.5,
    (9, "net"): "inf",
}


@pytest.mark.parametrize("batch_cells", [source.BATCH_CELLS, 200])
def test_the_worst_rows_come_first_with_their_own_cells(
    smoothflow, detector, tmp_path, monkeypatch, batch_cells
):
    monkeypatch.setattr(source, "BATCH_CELLS", batch_cells)
    new = written(spoiled(payments(1, 300, "2025-03-01"), BAD), tmp_path / "new.csv")
    outcome = smoothflow("score", detector, new, "--top", 4, "--blame", "-o", tmp_path / "top.csv")
    assert outcome.status == 0 and " of 300 rows" in outcome.err, outcome.err
    top = pd.read_csv(tmp_path / "top.csv", sep=None, engine="python", dtype=str)
    assert sorted(top[["blamed_column", "blamed_value", "reason"]].to_numpy().tolist()) == [
        ["net", "9000,5", "far out"],
        ["net", "inf", "unreadable"],
        ["paid", "31.02.2025 10:00", "unreadable"],
        ["tax", "#VALUE!", "unreadable"],
    ]


def test_a_bad_cell_changes_no_other_row(smoothflow, detector, tmp_path):
    def percentiles(table):
        written(table, tmp_path / "new.csv")
        outcome = smoothflow(
            "score", detector, tmp_path / "new.csv", "-o", tmp_path / "out.parquet"
        )
        assert outcome.status == 0, outcome.err
        return pd.read_parquet(tmp_path / "out.parquet")["percentile"].drop([3, 5, 8, 9])

    # Only the detector's own table shows that the day comes first.
    table = payments(1, 300, "2025-03-01")[:60]
    assert percentiles(spoiled(table, BAD)).to_numpy() == pytest.approx(percentiles(table))


def test_the_rate_can_be_chosen_for_each_batch(smoothflow, detector, tmp_path):
    new = written(payments(1, 1000, "2025-03-01"), tmp_path / "new.csv")
    smoothflow("score", detector, new, "--contamination", 0.2, "-o", tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet")["flag"].mean() == pytest.approx(0.2, abs=0.06)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_empty_batch_gives_only_a_header(smoothflow, detector, tmp_path, suffix):
    empty, path = payments(1, 5, "2025-03-01")[:0], tmp_path / f"empty.{suffix}"
    getattr(empty, f"to_{suffix}")(path, index=False)
    outcome = smoothflow("score", detector, path)
    assert outcome.status == 0, outcome.err
    assert outcome.out.replace(";", ",").split() == ["paid,till,net,tax,percentile,flag,reason"]


def test_the_report_tells_a_pipeline_what_changed(smoothflow, detector, tmp_path):
    def verdict(table):
        new = written(table, tmp_path / "new.csv")
        options = "-o", tmp_path / "page.html", "--json", tmp_path / "verdict.json"
        status = smoothflow("report", detector, new, *options).status
        return status, json.loads((tmp_path / "verdict.json").read_text())

    table = payments(1, 400, "2025-03-01")
    status, found = verdict(table)
    assert (status, found["level"], found["figures"]["rows"]) == (0, "good", 400)
    status, found = verdict(table.assign(tax=(2 * table["tax"]).round(2)))
    assert (status, found["figures"]["drift"][0]["column"]) == (3, "tax")
    old = pd.read_csv(detector.parent / "old.csv", sep=";", dtype=str)
    found = verdict(pd.concat([old, spoiled(table, BAD)]))[1]
    assert (found["figures"]["rows"], found["figures"]["reasons"]["unreadable"]) == (400, 3)
    assert "#VALUE" not in (tmp_path / "page.html").read_text()


def test_a_long_table_gives_a_sample_to_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "CELLS_IN_MEMORY", 2000)
    payments(0, 2000, "2024-01-01").to_parquet(tmp_path / "old.parquet", row_group_size=250)
    monkeypatch.setattr("smoothflow.tables.files.sources._CELLS_PER_CHUNK", 1000)
    fitted = sf.jobs.fit_detector(tmp_path / "old.parquet", max_steps=0, seed=0)
    assert (fitted.rows, fitted.model._fitted.record.rows) == (2000, 500)


def test_options_of_the_other_kind_of_model_are_refused(
    smoothflow, detector, penguins, penguin_model, tmp_path
):
    fit = "fit", penguins, "-o", tmp_path / "model"
    assert "--target does not apply" in smoothflow(*fit, "--outliers", "--target", "sex").error
    assert "add --outliers" in smoothflow(*fit, "--contamination", 0.1).error
    assert (
        "--outliers" in smoothflow("score", penguin_model, penguins, "--contamination", 0.1).error
    )
    assert "is a detector" in smoothflow("sample", detector).error
