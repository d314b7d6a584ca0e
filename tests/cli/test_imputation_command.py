"""Multiple imputations, their plot, and what `impute` says of the gaps that it leaves."""

import numpy as np
import pandas as pd
import pytest

import smoothflow as sf


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """A model and its file, where only women have a number of births, and some of those lack it."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("survey")
    sex, age = random.choice(["f", "m"], 600), random.integers(20, 70, 600)
    births = np.where((sex == "f") & (np.arange(600) >= 40), random.poisson(2, 600), np.nan)
    pay = pd.Series([f"${n:,}" for n in 1000 * age + random.integers(9000, size=600)])
    table = pd.DataFrame(
        {"sex": sex, "age": age, "births": births, "pay": pay[pay.index % 9 > 0]}, pay.index
    )
    table.astype({"births": "Int64"}).to_csv(folder / "t.csv", index=False)
    sf.jobs.fit_table(folder / "t.csv", folder / "model", max_steps=20, seed=0)
    return folder / "model", folder / "t.csv"


def test_imputations_are_those_of_python(smoothflow, survey, tmp_path):
    files = "-o", tmp_path / "out.csv", "--plot", tmp_path / "fills.png"
    assert smoothflow("impute", *survey, "-m", 3, "--seed", 1, *files).status == 0
    written, model = sf.read_table(tmp_path / "out.csv"), sf.load(survey[0])
    expected = model.impute_many(sf.read_table(survey[1]), 3, random_state=1)
    assert written["imputation"].tolist() == np.repeat([1, 2, 3], 600).tolist()
    assert written["pay"].tolist() == pd.concat(expected)["pay"].tolist()
    assert pd.read_csv(tmp_path / "out.csv")["pay"].str.fullmatch(r"\$[\d,]+").all()
    assert (tmp_path / "fills.png").read_bytes().startswith(b"\x89PNG")


def test_gaps_that_do_not_apply_stay_and_are_named(smoothflow, survey):
    outcome = smoothflow("impute", *survey)
    assert outcome.table["births"].isna().equals(outcome.table["sex"] == "m")
    men = (outcome.table["sex"] == "m").sum()
    assert f"{men} in births; --fill-inapplicable fills them" in outcome.err
    assert smoothflow("impute", *survey, "--fill-inapplicable").table["births"].notna().all()


def test_the_plot_of_a_long_table_shows_rows_of_all_its_batches(survey, tmp_path, monkeypatch):
    monkeypatch.setattr("smoothflow.jobs.source.BATCH_CELLS", 800)
    monkeypatch.setattr("smoothflow.jobs.table_imputation._CELLS_PLOTTED", 400)
    seen, plot = [], sf.report.plot_imputations
    monkeypatch.setattr(
        "smoothflow.report.imputations.plot_imputations", lambda *x: seen.extend(x) or plot(*x)
    )
    sf.jobs.impute_table(*survey, tmp_path / "out.csv", draws=2, plot=tmp_path / "fills.svg")
    rows, [filled] = seen
    assert len(rows) == 100 and rows.index.is_unique and np.ptp(rows.index) > 500
    assert filled.index.equals(rows.index) and filled["pay"].notna().all()


def test_a_row_that_has_not_converged_says_so(smoothflow, survey, monkeypatch):
    impute = sf.FlowDensity.impute

    def doubtful(*arguments, **options):
        result = impute(*arguments, **options)
        result.attrs["unconverged"] = (9,)
        return result

    assert "converged" not in smoothflow("impute", *survey).table
    monkeypatch.setattr(sf.FlowDensity, "impute", doubtful)
    assert np.flatnonzero(~smoothflow("impute", *survey).table["converged"]).tolist() == [9]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-m 2 --draws 2", "not both"),
        ("--plot fills.csv", ".png"),
        ("--plot a.png -o a.png", "uses"),
    ],
)
def test_refusals(smoothflow, survey, options, message):
    assert message in smoothflow("impute", *survey, *options.split()).error
