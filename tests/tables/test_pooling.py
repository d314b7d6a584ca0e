"""Rubin's rules, against worked figures and against the coverage that they promise."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import smoothflow as sf

PAIRS = [(1.0, 0.04), (1.2, 0.05), (1.1, 0.03)]


def test_worked_example():
    # W = 0.04 and B = 0.01, so the variance is 0.16 / 3, and a quarter of it is due to the gaps.
    found = sf.pool(PAIRS).iloc[0]
    error = np.sqrt(0.16 / 3)
    assert found[["estimate", "std_error", "df"]].tolist() == pytest.approx([1.1, error, 32])
    assert found["missing_information"] == pytest.approx((1 / 3 + 2 / 35) / (4 / 3))
    assert (found["low"], found["high"]) == pytest.approx(stats.t.interval(0.95, 32, 1.1, error))
    assert sf.pool(PAIRS, level=1 - found["p_value"])["low"][0] == pytest.approx(0, abs=1e-9)
    observed = 11 / 13 * 10 * 0.75
    assert sf.pool(PAIRS, complete_df=10)["df"][0] == pytest.approx(32 * observed / (32 + observed))


def test_without_gaps_nothing_is_added():
    found = sf.pool([(2.0, 0.25)] * 5).iloc[0]
    assert found[["std_error", "df", "missing_information"]].tolist() == [0.5, np.inf, 0]
    assert found["high"] == pytest.approx(2 + 0.5 * 1.959964)


def test_intervals_cover_under_exact_imputation():
    """A normal mean with half its values missing, imputed from the exact posterior."""
    random = np.random.default_rng(0)
    seen = random.normal(size=(10, 4000))
    fits = []
    for _ in range(5):
        deviation = np.sqrt(9 * seen.var(axis=0, ddof=1) / random.chisquare(9, 4000))
        mean = random.normal(seen.mean(axis=0), deviation / np.sqrt(10))
        whole = np.concatenate([seen, random.normal(mean, deviation, seen.shape)])
        fits.append((whole.mean(axis=0), whole.var(axis=0, ddof=1) / 20))
    found = sf.pool(fits, complete_df=19)
    assert ((found["low"] < 0) & (found["high"] > 0)).mean() == pytest.approx(0.95, abs=0.015)


@pytest.fixture(scope="module")
def tables():
    random = np.random.default_rng(0)
    return [
        pd.DataFrame({"x": random.normal(size=60), "y": random.integers(3, size=60)})
        for _ in range(3)
    ]


def test_every_form_of_a_fit_gives_the_same(tables):
    fits = [smf.ols("y ~ x", table).fit() for table in tables]
    expected = sf.pool(iter(fits))
    assert expected.index.tolist() == ["Intercept", "x"]
    assert expected["estimate"]["x"] == pytest.approx(np.mean([fit.params["x"] for fit in fits]))
    for form in (
        lambda fit: (fit.params, fit.cov_params()),
        lambda fit: (fit.params, fit.bse[::-1] ** 2),
        lambda fit: (fit.params.to_dict(), (fit.bse**2).to_dict()),
        lambda fit: [fit.params.tolist(), fit.cov_params().to_numpy()],
    ):
        assert np.allclose(sf.pool(map(form, fits), complete_df=58), expected)
    reordered = [*fits[:2], (fits[2].params[::-1], fits[2].bse ** 2)]
    assert np.allclose(sf.pool(reordered), expected)


def test_multinomial_and_clustered_results(tables):
    fits = [smf.mnlogit("y ~ x", table).fit(disp=False) for table in tables]
    mean = np.mean([fit.params.loc["x", 1] for fit in fits])
    assert sf.pool(fits)["estimate"]["x", 1] == pytest.approx(mean)
    clusters = {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(60) // 10}}
    assert sf.pool([smf.ols("y ~ x", tables[0]).fit(**clusters)] * 3)["df"].max() < 5


def test_a_failed_analysis_is_not_hidden():
    found = sf.pool([([1.0, np.nan], [1.0, 1.0]), ([2.0, 3.0], [1.0, 1.0])])
    assert found.isna().all(axis=1).tolist() == [False, True]


@pytest.mark.parametrize(
    ("fits", "message"),
    [
        (PAIRS[:1], "at least two"),
        ([1.0, 2.0], "a pair"),
        ([(1.0, -1.0), (1.0, 1.0)], "negative"),
        ([([1.0, 2.0], [1.0])] * 2, "one variance for each"),
        ([({"a": 1}, {"a": 1}), ({"b": 1}, {"b": 1})], "differ in the terms a and b"),
    ],
)
def test_refusals(fits, message):
    with pytest.raises(ValueError, match=message):
        sf.pool(fits)
