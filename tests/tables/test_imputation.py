"""Fills are unbiased and valid, and multiple imputations carry the model's own uncertainty."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from table_support import crossed_gaps, fitted, weather

import smoothflow as sf


def slope(table, x="x", y="y"):
    return np.polyfit(table[x], table[y], 1)[0]


@pytest.mark.parametrize("order", [["x", "y"], ["y", "x"]])
def test_a_gap_that_depends_on_another_column_biases_no_slope(order):
    random = np.random.default_rng(0)
    x = random.normal(size=4000)
    whole = pd.DataFrame({"x": x, "y": x + random.normal(size=4000)})[order]
    table = whole.assign(x=whole["x"].mask(random.random(4000) < expit(2 * whole["y"])))
    filled = fitted(table, 100).impute(table, draw=True, random_state=0)
    assert slope(filled) == pytest.approx(slope(whole), abs=0.05)


def test_gaps_that_no_order_suits_are_filled_without_bias(tmp_path):
    whole, table = crossed_gaps(6000, 0)
    sf.save(fitted(table, 150), tmp_path / "model")
    model = sf.load(tmp_path / "model")
    drawn = model.impute(table, draw=True, random_state=0)
    for filled in (drawn, pd.concat(model.impute_many(table, 3, random_state=0))):
        assert filled.mean().to_numpy() == pytest.approx(whole.mean(), abs=0.04)
        # The complete rows' covariance is less than half the true one.
        assert filled.cov().to_numpy() == pytest.approx(whole.cov().to_numpy(), rel=0.08)
    # Samples still show the table as it was recorded.
    assert model.sample(9000, random_state=0).mean().to_numpy() == pytest.approx(
        table.mean(), abs=0.06
    )


def test_imputations_differ_by_the_uncertainty_of_the_model():
    """A mean from k known values has the variance 1/k, however many gaps are filled."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(1500, 2)), columns=["x", "y"])
    table.loc[300:, "y"] = np.nan
    model = fitted(table, 50)
    means = [each["y"].mean() for each in model.impute_many(table, 100, random_state=0)]
    assert 1 / 1500 + np.var(means, ddof=1) == pytest.approx(1 / 300, rel=0.3)
    # Draws from one model give a third of that.
    means = [model.impute(table, draw=True, random_state=k)["y"].mean() for k in range(30)]
    assert 1 / 1500 + np.var(means, ddof=1) < 0.5 / 300


def test_imputations_of_a_category_differ_by_the_uncertainty_of_its_shares():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=1500), "word": random.choice(["a", "b"], 1500)})
    table.loc[300:, "word"] = None
    filled = fitted(table, 30).impute_many(table, 100, random_state=0)
    between = np.var([(each["word"] == "a").mean() for each in filled], ddof=1)
    assert 0.25 / 1500 + between == pytest.approx(0.25 / 300, rel=0.35)


def test_many_imputations_keep_known_cells_rules_and_the_model():
    table = weather(400)
    for step, name in enumerate(["temp", "dewp", "station", "rain"], 5):
        table.loc[::step, name] = np.nan
    model = fitted(table, 20, rules=["dewp<=temp"])
    scores, best = model.score_samples(table), model.impute(table)
    first, second = model.impute_many(table, 2, random_state=0)
    for filled in (best, first, second):
        assert filled.notna().all(axis=None) and filled.where(table.notna()).equals(table)
        assert (filled["dewp"] <= filled["temp"]).all()
    assert not first.equals(second)
    assert model.impute_many(table, 2, random_state=0)[1].equals(second)
    assert np.array_equal(model.score_samples(table), scores) and model.impute(table).equals(best)
    assert model.impute_many(table.dropna(), 2)[1].equals(table.dropna())
    assert model.impute_many(table[:1], 2)[1].notna().all(axis=None)


def test_a_gap_that_does_not_apply_stays_unless_asked():
    random = np.random.default_rng(0)
    sex = random.choice(["m", "f"], 800)
    births = np.where(sex == "f", random.poisson(2, 800), np.nan)
    table = pd.DataFrame({"sex": sex, "age": random.integers(18, 80, 800), "births": births})
    table.loc[:60, "births"] = np.nan
    model = fitted(table, 20)
    for filled in (model.impute(table, mark=True), *model.impute_many(table, 1, mark=True)):
        assert filled["births"].isna().equals(table["sex"] == "m")
        assert filled["births_imputed"].equals(table["births"].isna() & (table["sex"] == "f"))
    assert model.impute(table, fill_inapplicable=True)["births"].notna().all()


def test_a_filled_city_lies_in_its_state():
    random = np.random.default_rng(0)
    number = random.integers(30, size=1200)
    whole = pd.DataFrame(
        {"state": [f"S{k % 6}" for k in number], "city": [f"C{k}" for k in number]}
    )
    table = whole.assign(city=whole["city"].mask(random.random(1200) < 0.1))
    model, pairs = fitted(table, 5), set(whole.itertuples(index=False))
    for filled in (model.impute(table), model.impute(table, draw=True, random_state=0)):
        assert set(filled.itertuples(index=False)) <= pairs


@pytest.mark.parametrize("noise", [0, 5])
def test_a_single_fill_never_lies_between_two_peaks(noise):
    random = np.random.default_rng(0)
    codes = random.choice([101, 205, 990], 2000, p=[0.55, 0.02, 0.43])
    table = pd.DataFrame({"code": codes + noise * random.normal(size=2000)})
    table["other"], table.loc[:49, "code"] = random.normal(size=2000), np.nan
    filled = fitted(table, 300).impute(table)["code"][:50].to_numpy()
    assert np.abs(filled[:, None] - [101, 205, 990]).min(axis=1).max() < 30
    assert noise or set(filled) <= {101, 990}


def test_a_row_that_has_not_converged_is_named():
    random = np.random.default_rng(0)
    a = random.normal(size=1000)
    model = fitted({"a": a, "b": a + 0.01 * random.normal(size=1000)}, 20)
    rows = pd.DataFrame({"a": [0.1, np.nan, np.nan], "b": [np.nan, 0.5, 6.8]})
    assert set(model.impute(rows).attrs["unconverged"]) <= {2}
    wide = pd.DataFrame(random.normal(size=(300, 1)) + 0.02 * random.normal(size=(300, 70)))
    rows = wide[:2].copy()
    rows.iloc[1, :-1] = np.nan
    assert fitted(wide).impute(rows).attrs["unconverged"] == (1,)


def test_rare_gaps_of_a_wide_table_do_not_seem_to_depend_on_each_other():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(300, 120))).mask(random.random((300, 120)) < 0.02)
    model = sf.FlowDensity(max_steps=0, relations=False, random_state=0).fit(table)
    assert model._fitted.model.tilt is None


def test_a_short_budget_skips_the_dear_steps_of_a_wide_table_and_says_so(monkeypatch):
    monkeypatch.setattr("smoothflow.tables.fitting._RELATION_SECONDS", 1.0)
    table = pd.DataFrame(np.random.default_rng(0).integers(99, size=(200, 2)), columns=["a", "b"])
    table["total"] = table["a"] + table["b"]
    with pytest.warns(sf.TableNotice, match="no time for seeking relations"):
        assert sf.FlowDensity(max_seconds=9, max_steps=0).fit(table).relations_.empty
    assert len(sf.FlowDensity(max_seconds=90, max_steps=0).fit(table).relations_)


def test_a_column_of_text_is_filled_with_text():
    table = pd.DataFrame({"flag": ["0", "1"] * 30, "pay": [f"${n * n % 47}" for n in range(60)]})
    filled = fitted(table).impute(table.mask(np.eye(60, 2, dtype=bool)))
    assert filled["flag"][0] in ("0", "1") and filled["pay"][1].startswith("$")


def test_no_row_keeps_one_fill_through_many_imputations():
    holed = crossed_gaps(300, 0)[1]
    tables = fitted(holed, 30).impute_many(holed, 20, random_state=0)
    fills = np.stack([table.to_numpy()[holed.isna()] for table in tables])
    assert not (fills[5:] == fills[:-5]).any()
