"""Tables that come in many batches, with the limits lowered to a few hundred rows."""

import numpy as np
import pandas as pd
import pytest

import smoothflow as sf
from smoothflow.jobs.source import table_reader
from smoothflow.jobs.table_report import rows_to_check
from smoothflow.tables import fitting
from smoothflow.tables.fingerprints import Origin


@pytest.fixture
def in_small_batches(monkeypatch):
    def lower():
        monkeypatch.setattr("smoothflow.jobs.source.BATCH_CELLS", 900)
        monkeypatch.setattr("smoothflow.jobs.source.CELLS_IN_MEMORY", 1200)
        monkeypatch.setattr("smoothflow.tables.files.sources._CELLS_PER_CHUNK", 300)
        monkeypatch.setattr("smoothflow.tables.files.delimited._BLOCK", 2000)
        monkeypatch.setattr("smoothflow.tables.files.delimited.ROWS_INSPECTED", 40)

    return lower


@pytest.fixture
def sorted_table(tmp_path):
    """3,000 normal values in rising order, in 30 groups, with a category that only one row has."""
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": np.sort(random.normal(size=3000)), "word": "usual"})
    table.loc[2000, "word"] = "rare"
    table["group"] = random.integers(30, size=3000)
    table.to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "t.csv"


@pytest.mark.parametrize("options", [[], ["--top", 7]])
def test_batches_do_not_change_scores(
    smoothflow, penguins, penguin_model, in_small_batches, options
):
    whole = smoothflow("score", penguin_model, penguins, *options).table
    in_small_batches()
    batched = smoothflow("score", penguin_model, penguins, *options).table
    pd.testing.assert_frame_equal(batched, whole, atol=1e-4)


def test_batches_of_samples_differ(smoothflow, penguin_model, in_small_batches, tmp_path):
    in_small_batches()
    smoothflow("sample", penguin_model, "-n", 300, "--seed", 0, "-o", tmp_path / "s.parquet")
    drawn = pd.read_parquet(tmp_path / "s.parquet")
    assert len(drawn.drop_duplicates()) == len(drawn) == 300


def test_a_long_sorted_table_is_fitted_as_a_whole(smoothflow, sorted_table, in_small_batches):
    in_small_batches()
    path = sorted_table.with_name("m.safetensors")
    outcome = smoothflow("fit", sorted_table, "-o", path, "--max-steps", 40, "--seed", 0)
    assert "Fitting 3,000 rows" in outcome.err
    assert set(path.parent.iterdir()) == {path, sorted_table}
    model = sf.load(path)
    drawn = model.sample(2000, random_state=0)["x"]
    assert (drawn.mean(), drawn.std()) == pytest.approx((0, 1), abs=0.15)
    assert set(model.types_.at["word", "categories"]) == {"usual", "(rare)"}

    checked = rows_to_check(model, table_reader(sorted_table, {}, model=model), None, seed=0)
    assert len(checked.hashes) == 3000
    assert np.bincount(checked.rows.origins).tolist() == [150, model.held_out_["rows"]]
    held_out = checked.rows.table[checked.rows.origins == Origin.HELD_OUT]
    assert model.score(held_out) == pytest.approx(model.held_out_["log_likelihood"], abs=1e-4)


@pytest.mark.parametrize("options", [[], ["--groups", "group"]])
def test_every_row_trains_or_validates_but_never_both(
    smoothflow, sorted_table, in_small_batches, monkeypatch, options
):
    split, seen = fitting.split, []

    def watched(*arguments):
        parts = split(*arguments)
        column = parts.schema.names.index("x")
        seen.extend(rows.values[:, column] for rows in [parts.training, *parts.stream()])
        return parts

    monkeypatch.setattr(fitting, "split", watched)
    in_small_batches()
    path = sorted_table.with_name("m.safetensors")
    assert smoothflow("fit", sorted_table, "-o", path, "--max-steps", 1, *options).status == 0
    table, model = pd.read_csv(sorted_table), sf.load(path)
    trained = model.was_trained_on(table)
    assert np.sort(np.concatenate(seen)) == pytest.approx(table["x"][trained].to_numpy())
    if options:
        assert set(pd.Series(trained).groupby(table["group"]).mean()) == {0, 1}
        assert model.columns_ == ["x", "word"]


def test_a_stray_word_far_down_is_named_before_training(smoothflow, sorted_table, in_small_batches):
    in_small_batches()
    lines = sorted_table.read_text().splitlines()
    lines[2499] = "lost,usual,1"
    sorted_table.write_text("\n".join(lines))
    error = smoothflow(
        "fit", sorted_table, "-o", sorted_table.with_name("m"), "--max-steps", 1
    ).error
    assert "row 2500 holds 'lost'" in error
    assert list(sorted_table.parent.iterdir()) == [sorted_table]
