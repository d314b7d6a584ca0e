"""What only training teaches. Each check must pass after a fit, and fail before its first step."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from table_support import fitted

import smoothflow as sf


def a_curve_with_a_changing_spread(random, fit):
    x = random.uniform(-2, 2, 4000)
    truth = stats.norm(np.sin(3 * x), 0.1 + 0.1 * x**2)
    table = pd.DataFrame({"x": x, "y": truth.rvs(random_state=random)})
    best = truth.logpdf(table["y"])[3000:].mean() - np.log(4)
    return fit(table[:3000]).score(table[3000:]) > best - 0.08


def two_peaks(random, fit):
    x = random.normal(0, 0.5, 4000) + np.where(random.random(4000) < 0.3, -3, 3)
    drawn = fit({"x": x}).sample(10_000, random_state=0)["x"]
    return stats.ks_2samp(drawn, x).statistic < 0.04 and drawn.between(-1, 1).mean() < 0.02


def a_category_that_two_others_decide(random, fit):
    first, second = random.integers(2, size=(2, 2000))
    third = first ^ second ^ (random.random(2000) < 0.1)
    drawn = fit({"a": first, "b": second, "c": third}).sample(5000, random_state=0)
    return (drawn["a"] ^ drawn["b"] ^ drawn["c"]).mean() == pytest.approx(0.1, abs=0.03)


def one_of_many_categories(random, fit):
    first = random.integers(12, size=3000)
    second = np.where(random.random(3000) < 0.5, first, random.integers(12, size=3000))
    words = np.array([*"abcdefghijkl"])
    drawn = fit({"a": words[first], "b": words[second]}).sample(5000, random_state=0)
    return (drawn["a"] == drawn["b"]).mean() == pytest.approx(0.54, abs=0.05)


def gaps_and_zeros_that_depend_on_the_row(random, fit):
    x, (gap, zero) = random.normal(size=3000), random.random((2, 3000))
    amount = np.where(zero < expit(-2 * x), 0, random.lognormal(size=3000))
    table = pd.DataFrame({"x": x, "amount": np.where(gap < expit(2 * x - 2), np.nan, amount)})

    def shares(rows):
        cells = rows["amount"].groupby(rows["x"] > 0)
        return cells.agg([lambda own: own.isna().mean(), lambda own: (own == 0).mean()]).to_numpy()

    return shares(fit(table).sample(8000, random_state=0)) == pytest.approx(shares(table), abs=0.04)


def an_angle_that_follows_another(random, fit):
    first = random.uniform(0, 360, 3000)
    table = {"a": first, "b": (first + np.degrees(random.vonmises(0, 10, 3000))) % 360}
    drawn = fit(table, types=dict.fromkeys("ab", "angle:360")).sample(3000, random_state=0)
    return np.cos(np.radians(drawn["a"] - drawn["b"])).mean() > 0.9


def a_tie_that_a_flag_decides(random, fit):
    end, relapsed = random.integers(30, 5000, 2000), random.random(2000) < 0.5
    relapse = np.where(relapsed, (end * random.random(2000)).astype(int), end)
    model = fit({"relapsed": relapsed, "relapse": relapse, "end": end}, rules=["relapse<=end"])
    drawn = model.sample(10_000, random_state=0)
    is_tied = (drawn["relapse"] == drawn["end"])[~drawn["relapsed"]]
    return is_tied.mean() > 0.97 and drawn["end"].mean() == pytest.approx(end.mean(), rel=0.04)


def fills_along_a_curve(random, fit):
    x = random.uniform(0, 3, 2000)
    table = pd.DataFrame({"x": x, "y": np.cos(2 * x) + 0.1 * random.normal(size=2000)})
    filled = fit(table).impute(table[:200].assign(y=np.nan))
    return np.std(filled["y"] - np.cos(2 * x[:200])) < 0.05


def blame_for_a_cell_that_leaves_a_curve(random, fit):
    x, other = random.uniform(-2, 2, (2, 2000))
    table = pd.DataFrame({"x": x, "other": other, "y": x**2 + 0.1 * random.normal(size=2000)})
    found = fit(table).score_table(pd.DataFrame([{"x": 0.1, "other": 1.9, "y": 1.4}]), blame=True)
    return found["percentile"][0] < 1 and found["blamed_column"][0] != "other"


@pytest.mark.parametrize(
    "is_learned",
    [
        a_curve_with_a_changing_spread,
        two_peaks,
        a_category_that_two_others_decide,
        one_of_many_categories,
        gaps_and_zeros_that_depend_on_the_row,
        an_angle_that_follows_another,
        a_tie_that_a_flag_decides,
        fills_along_a_curve,
        blame_for_a_cell_that_leaves_a_curve,
    ],
)
def test_training_teaches(is_learned):
    def after(steps):
        return is_learned(np.random.default_rng(0), lambda *x, **o: fitted(*x, steps, **o))

    assert after(250)
    assert not after(0)


def test_the_conditional_of_a_plain_gaussian_is_as_narrow_as_it_should_be():
    covariance = [[1, 0.8, 0.5], [0.8, 1, 0.7], [0.5, 0.7, 1]]
    values = np.random.default_rng(0).multivariate_normal([0] * 3, covariance, 4000)
    model, grid = fitted(pd.DataFrame(values, columns=[*"abc"]), None), np.linspace(-4, 4, 801)
    weights = np.exp(model.score_samples(pd.DataFrame({"a": 1.0, "b": grid, "c": -1.0})))
    assert np.sqrt(np.cov(grid, aweights=weights, ddof=0)) == pytest.approx(0.49, rel=0.08)
    assert model.history_["validation_loss"].min() < model.history_["validation_loss"][0]


def test_tails_are_as_short_or_as_long_as_the_columns_own():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"normal": random.normal(size=6000), "long": random.logistic(size=6000)})
    model = fitted(table, 150)
    far = pd.DataFrame({"normal": [0, 4, 0], "long": [0, 0, 7]})
    centre, normal, long = model.score_samples(far)
    assert centre - normal == pytest.approx(4**2 / 2, abs=1.2)
    assert centre - long == pytest.approx(7 - np.log(4), abs=1.2)


def test_a_wide_table_finds_the_one_column_that_bends_another(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(1500, 30))).add_prefix("c")
    table["last"] = table["c7"].abs() + 0.2 * random.normal(size=1500)
    sf.save(fitted(table, 100, relations=False), tmp_path / "model")
    model = sf.load(tmp_path / "model")
    network = model._fitted.model.network
    assert network.counts[-1] < network.reach[-1] / 2
    drawn = model.sample(2000, random_state=0)
    assert (drawn["last"] - drawn["c7"].abs()).std() < 0.3
