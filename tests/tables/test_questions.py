"""Conditional answers against the exact ones of a correlated Gaussian.

In half the training rows the correlations have the other sign, so a linear forecast knows nothing,
and every answer depends on what the networks learned.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from table_support import fitted, weather

import smoothflow as sf

NAMES, SIDE = list("abcd"), {"side": "same"}
COVARIANCE = 0.85 ** np.abs(np.subtract.outer(range(4), range(4)))


def draw(rows, seed):
    values = np.random.default_rng(seed).multivariate_normal(np.zeros(4), COVARIANCE, rows)
    return pd.DataFrame(values, columns=NAMES).assign(**SIDE)


def exact(known):
    """The other columns' mean and covariance, given a dictionary of values."""
    seen = [NAMES.index(name) for name in known]
    rest = [place for place in range(4) if place not in seen]
    slopes = np.linalg.solve(COVARIANCE[np.ix_(seen, seen)], COVARIANCE[np.ix_(seen, rest)]).T
    covariance = COVARIANCE[np.ix_(rest, rest)] - slopes @ COVARIANCE[np.ix_(seen, rest)]
    return slopes @ list(known.values()), covariance


@pytest.fixture(scope="module")
def model():
    table = draw(16_000, 0)
    table.loc[::2, ["b", "d"]] *= -1
    table.loc[::2, "side"] = "opposite"
    return fitted(table, 500, given=["side"])


@pytest.mark.parametrize("known", [{"a": 1.0}, {"d": -1.0}, {"b": 0.5, "d": 1.5}])
def test_conditional_samples(model, known):
    drawn = model.sample(2000, where=known | SIDE, random_state=0).drop(columns="side")
    mean, covariance = exact(known)
    assert drawn.drop(columns=list(known)).mean().to_numpy() == pytest.approx(mean, abs=0.1)
    assert drawn.drop(columns=list(known)).cov().to_numpy() == pytest.approx(covariance, abs=0.1)
    assert ("accuracy" in drawn.attrs) == ("a" not in known)


def test_imputed_values_and_draws(model):
    table = draw(60, 1)[NAMES]
    gappy = table.mask(np.random.default_rng(0).random(table.shape) < 0.3).dropna(how="all")
    filled = model.impute(gappy.assign(**SIDE), mark=True)
    assert filled[NAMES].where(gappy.notna()).equals(gappy)
    assert filled["b_imputed"].equals(gappy["b"].isna())
    errors = [
        filled.loc[label, NAMES][row.isna()].to_numpy(float) - exact(dict(row.dropna()))[0]
        for label, row in gappy.iterrows()
    ]
    assert np.sqrt(np.mean(np.concatenate(errors) ** 2)) < 0.07

    known = {"b": 0.5, "c": 1.0, "d": 1.5}
    repeated = pd.DataFrame([{"a": np.nan, **known, **SIDE}] * 1000)
    drawn, (mean, variance) = model.impute(repeated, draw=True, random_state=0), exact(known)
    assert stats.kstest(drawn["a"], "norm", (mean[0], variance[0, 0] ** 0.5)).statistic < 0.07


@pytest.mark.parametrize("given", ["a", "c"])
def test_scores_given_a_column(model, given):
    table = draw(100, 2)
    joint = stats.multivariate_normal(cov=COVARIANCE).logpdf(table[NAMES])
    found = model.score_table(table, given=[given])
    errors = found["log_density"] - joint + stats.norm.logpdf(table[given])
    assert np.abs(errors).mean() < 0.2
    assert stats.kstest(found["percentile"] / 100, "uniform").pvalue > 0.01


@pytest.mark.parametrize("culprit", NAMES)
def test_the_right_cell_is_blamed_wherever_it_stands(model, culprit):
    row = dict.fromkeys(NAMES, 1.0) | {culprit: -1.5} | SIDE
    found = model.score_table(pd.DataFrame([row]), blame=True).iloc[0]
    assert (found["blamed_column"], found["blamed_value"]) == (culprit, -1.5)
    expected = exact({name: 1.0 for name in NAMES if name != culprit})[0][0]
    assert found["expected_value"] == pytest.approx(expected, abs=0.15)
    assert found["percentile"] < 1


@pytest.mark.parametrize("target", ["b", "d"])
def test_any_column_is_predicted_from_the_rest(model, target):
    known = {name: 0.5 for name in NAMES if name != target}
    mean, variance = exact(known)
    truth = stats.norm(mean[0], variance[0, 0] ** 0.5)
    found = model.predict_column(pd.DataFrame([known | {target: 0.7} | SIDE]), target).iloc[0]
    expected = [truth.mean(), *truth.ppf([0.05, 0.5, 0.95]), truth.cdf(0.7), truth.logpdf(0.7)]
    assert found.drop("outside").to_numpy() == pytest.approx(expected, abs=0.12)


def test_a_regressor_follows_a_changing_spread(tmp_path):
    random = np.random.default_rng(0)
    x = random.uniform(0, 3, (4000, 1))
    y = np.sin(2 * x[:, 0]) + (0.1 + 0.2 * x[:, 0]) * random.normal(size=4000)
    sf.save(sf.FlowRegressor(max_steps=400, random_state=0).fit(x, y), tmp_path / "model")
    model, new = sf.load(tmp_path / "model"), np.array([[0.5], [2.5]])
    truth = stats.norm(np.sin(2 * new), 0.1 + 0.2 * new)
    quantiles = model.predict_quantiles(new, [0.05, 0.5, 0.95])
    assert quantiles == pytest.approx(truth.ppf([0.05, 0.5, 0.95]), abs=0.15)
    assert model.predict(new) == pytest.approx(truth.mean()[:, 0], abs=0.1)
    assert model.predict_cdf(new, quantiles[:, 0]) == pytest.approx(0.05, abs=1e-4)
    ends = [model.predict_cdf(new, quantiles[:, 1] + step) for step in (-0.01, 0.01)]
    density = np.exp(model.predict_log_density(new, quantiles[:, 1]))
    assert density == pytest.approx((ends[1] - ends[0]) / 0.02, rel=0.01)


def test_a_regressor_gives_class_probabilities():
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 1))
    y = np.where(random.logistic(size=3000) < 2 * x[:, 0], "up", "down")
    model = sf.FlowRegressor(max_steps=200, random_state=0).fit(x, y)
    assert list(model.classes_) == list(model.predict([[-1], [1]])) == ["down", "up"]
    found = model.predict_proba([[-1], [0], [1]])[:, 1]
    assert found == pytest.approx(stats.logistic.cdf([-2, 0, 2]), abs=0.07)


def test_imputing_chosen_columns_leaves_the_other_cells_and_dtypes():
    table = weather(200)
    table.loc[::7, ["station", "temp"]] = np.nan
    filled = fitted(table).impute(table, columns=["station", "gusts"])
    assert filled[["station", "gusts"]].notna().all(axis=None)
    assert (filled["gusts"] % 1 == 0).all()
    assert filled.where(table.notna()).equals(table)


@pytest.mark.parametrize("given", [None, ["shop"]])
def test_percentiles_do_not_depend_on_units(given):
    random = np.random.default_rng(0)
    price, tip = random.normal(400, 100, 1000), random.lognormal(size=1000)
    table = pd.DataFrame(
        {
            "shop": random.choice(["a", "b"], 1000),
            "price": np.where(random.random(1000) < 0.2, np.nan, price),
            "tip": np.where(random.random(1000) < 0.4, 0, tip),
        }
    )
    scaled = table.assign(price=1e4 * table["price"], tip=1e-4 * table["tip"])
    first, second = (fitted(rows).score_table(rows, given=given) for rows in (table, scaled))
    # The two fits round differently, and so end a little apart.
    apart = (first["percentile"] - second["percentile"]).abs()
    assert apart.mean() < 1 and apart.max() < 5
    change = np.log(1e4) * ((table["tip"] > 0).astype(int) - table["price"].notna())
    assert (second["log_density"] - first["log_density"]).to_numpy() == pytest.approx(
        change, abs=0.2
    )
