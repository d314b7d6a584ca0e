import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from smoothflow.diagnostics.calibration import check_calibration
from smoothflow.diagnostics.copying import check_copying
from smoothflow.diagnostics.features import share_above
from smoothflow.diagnostics.pairs import compare_pairs
from smoothflow.diagnostics.two_sample import classifier_test


def mixed(seed, rows=600, correlation=0.9):
    generator = np.random.default_rng(seed)
    x, noise = generator.normal(size=(2, rows))
    return pd.DataFrame(
        {
            "x": x,
            "y": correlation * x + np.sqrt(1 - correlation**2) * noise,
            "gappy": np.where(generator.random(rows) < 0.2, np.nan, generator.random(rows)),
            "word": generator.choice(np.array(["a", "b", None]), rows),
            "when": pd.to_datetime(generator.integers(10**9, size=rows), unit="s", utc=True),
            "empty": np.nan,
        }
    )


def test_auc_matches_scikit_learn_and_its_error_the_spread_over_repeats():
    generator = np.random.default_rng(0)
    pairs = [(generator.poisson(3, 60), generator.poisson(2, 200)) for _ in range(400)]
    areas, errors = np.array([share_above(*pair) for pair in pairs]).T
    assert areas[0] == pytest.approx(roc_auc_score([1] * 60 + [0] * 200, np.concatenate(pairs[0])))
    assert errors.mean() == pytest.approx(areas.std(), rel=0.1)


def test_calibration_of_a_model_that_is_half_as_wide_as_the_truth():
    truth = stats.norm.ppf((np.arange(10_000) + 0.5) / 10_000)
    right = check_calibration(np.append(stats.norm.cdf(truth), np.nan))
    assert (right.rows, right.coverage_50, right.coverage_90) == (10_000, 0.5, 0.9)
    narrow = check_calibration(stats.norm.cdf(truth, scale=0.5))
    assert narrow.coverage_90 == pytest.approx(2 * stats.norm.cdf(1.6449 / 2) - 1, abs=1e-3)
    assert narrow.p_value < 1e-10 < right.p_value


def test_classifier_is_at_chance_on_the_same_distribution():
    test = classifier_test(mixed(0), mixed(1))
    assert abs(test.auc - 0.5) < 3 * test.standard_error


def test_classifier_finds_a_lost_dependence_and_names_its_columns():
    test = classifier_test(mixed(0), mixed(1, correlation=0))
    assert test.auc > 0.72
    assert set(list(test.reliance)[:2]) == {"x", "y"}


def test_twins_do_not_sway_the_classifier():
    repeated = pd.concat([mixed(0, 200)] * 3)
    assert classifier_test(repeated, mixed(1)).auc == pytest.approx(0.5, abs=0.08)
    given = ["x", "gappy", "word", "when", "empty"]
    conditional = mixed(0, correlation=0).assign(y=mixed(1, correlation=0)["y"])
    test = classifier_test(mixed(0, correlation=0), conditional, given=given)
    assert test.auc == pytest.approx(0.5, abs=0.06)


def test_classifier_copes_with_few_rows_and_few_values():
    coin = pd.DataFrame({"side": ["heads", "tails"] * 5})
    assert classifier_test(coin, pd.concat([coin] * 5)).auc < 0.6
    assert classifier_test(coin.iloc[[0] * 100], coin.iloc[[1] * 100]).auc == 1


def test_copying_tells_new_rows_from_copies_and_near_copies():
    training, held_out = mixed(0), mixed(1, 300)
    honest = check_copying(training, held_out, mixed(2, 300))
    assert abs(honest.closer - 0.5) < 3 * honest.standard_error
    assert honest.sample_copies == 0 and abs(honest.copied) < 3 * honest.copied_error
    assert check_copying(training, held_out, training.iloc[:300]).sample_copies == 1
    blurred = training.assign(x=training["x"] + 0.01 * mixed(3)["x"])
    assert check_copying(training, held_out, blurred).closer > 0.95


def test_distance_by_hand():
    training = pd.DataFrame({"word": ["a", "b"], "number": [1.0, 2.0]})
    other = pd.DataFrame({"word": ["a", "c"], "number": [3.0, 4.0]})
    # The real numbers span 3.
    distances = check_copying(training, other, other).sample_distances
    assert distances == pytest.approx([2 / 3 / 2, (1 + 2 / 3) / 2])


def test_the_share_of_copies_and_its_error():
    def copied(seed, copies):
        rows = pd.DataFrame(np.random.default_rng(seed).normal(size=(900, 3)))
        samples = pd.concat([rows[:copies] + 1e-3, rows[500 + copies :]])
        check = check_copying(rows[:400], rows[400:500], samples)
        return check.copied, check.copied_error

    shares, errors = np.array([copied(seed, 0) for seed in range(60)]).T
    assert abs(shares.mean()) < 0.05 and errors.mean() == pytest.approx(shares.std(), rel=0.3)
    assert np.mean([copied(seed, 100)[0] for seed in range(30)]) == pytest.approx(0.25, abs=0.05)


def test_pairs_rank_the_dependent_pair_first():
    pairs = compare_pairs(mixed(0), mixed(1, correlation=0))
    for measure in ("dependence", "mismatch"):
        assert pairs.loc[pairs[measure].idxmax(), ["first", "second"]].tolist() == ["x", "y"]
