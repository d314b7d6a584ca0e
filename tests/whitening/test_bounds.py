import mpmath
import numpy as np
import pytest
import torch
from scipy import stats

from smoothflow import whitening

CHECK_TABLE = [
    ([1.5, 0.5], (0.143841036, 0.047023914, 0.100335348, 0.120997988)),
    ([1, 2, 3, 4], (0.243554549, 0.119507967, 0.186396135, 0.219435050)),
    (np.geomspace(1e-3, 1, 48), (37.725664231, 18.852033452, 35.216859191, 37.725664231)),
]


def values_of(result):
    return result.non_standardness, result.precise, result.var_max, result.loss_only


def alternating_sum_bound(eigenvalues):
    """The paper's form of the precise bound, for even D. Repeats are parted by 1e-30."""
    with mpmath.workdps(400):
        parted = [mpmath.mpf(x) * (1 + i * mpmath.mpf("1e-30")) for i, x in enumerate(eigenvalues)]
        mean, half = sum(parted) / len(parted), len(parted) // 2
        spectrum = [x / mean for x in parted]
        total = 0
        for i, value in enumerate(spectrum):
            others = [1 / x for j, x in enumerate(spectrum) if j != i]
            symmetric = [1] + [0] * (half - 1)
            for other in others:
                for k in range(half - 1, 0, -1):
                    symmetric[k] += other * symmetric[k - 1]
            gaps = mpmath.fprod(1 / value - other for other in others)
            total += value ** (1 - half) * mpmath.log(value) * symmetric[-1] / gaps
        s = -sum(mpmath.log(x) for x in spectrum) / 2
        return float(s + mpmath.mpf(half) / 2 * mpmath.log((-1) ** half * total))


def random_case(seed):
    """Odd and even D, any split, any scale, repeated eigenvalues, and S from 1e-10 to 100."""
    generator = np.random.default_rng(seed)
    features = int(generator.integers(2, 12))
    logs = generator.normal(size=features)
    logs[: features // 2] = logs[0] if seed % 3 == 0 else logs[: features // 2]
    spectrum = np.exp(logs * [1e-5, 0.03, 0.3, 1, 10][seed % 5]) * 10 ** generator.uniform(-9, 9)
    return spectrum, int(generator.integers(1, features))


@pytest.mark.parametrize(("eigenvalues", "expected"), CHECK_TABLE)
@pytest.mark.parametrize("scale", [1, 1e-300, 4e307])
def test_the_check_table(eigenvalues, expected, scale):
    result = whitening.bounds(np.multiply(eigenvalues, scale))
    assert values_of(result) == pytest.approx(expected, abs=1e-9, rel=0)


def test_float32_tensors_are_worked_in_float64():
    result = whitening.bounds(torch.tensor([4.0, 1.0, 3.0, 2.0]))
    assert values_of(result) == pytest.approx(CHECK_TABLE[1][1], abs=1e-9, rel=0)


@pytest.mark.parametrize("features", [2, 6, 20])
@pytest.mark.parametrize("spread", [1e-5, 1e-3, 0.03, 0.05, 1, 10, 100])
def test_the_precise_bound_matches_the_alternating_sum(features, spread):
    spectrum = np.exp(spread * np.random.default_rng(features).normal(size=features))
    expected = alternating_sum_bound(spectrum)
    assert whitening.bounds(spectrum).precise == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize("spectrum", [[1, 1, 1, 5], [1e4] * 2 + [1] * 6, [1e-200] * 3 + [1] * 3])
def test_the_precise_bound_takes_repeated_eigenvalues(spectrum):
    expected = alternating_sum_bound(spectrum)
    assert whitening.bounds(spectrum).precise == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(("features", "passive"), [(5, 2), (5, 4), (7, 1)])
def test_uneven_splits_match_the_simulated_schur_complement(features, passive):
    spectrum = np.geomspace(1, 30, features)
    spectrum /= spectrum.mean()
    q = stats.unitary_group(features, seed=0).rvs(4000)
    precision = (q / spectrum) @ q.conj().swapaxes(1, 2)
    schur = np.linalg.inv(precision[:, passive:, passive:])
    variance = np.trace(schur, axis1=1, axis2=2).real / (features - passive)
    result = whitening.bounds(spectrum, passive=passive)
    predicted = np.exp(2 * (result.precise - result.non_standardness) / (features - passive))
    assert abs(predicted - variance.mean()) < 4 * stats.sem(variance)


@pytest.mark.parametrize("features", [3, 48, 784])
def test_the_ratios_reach_their_limits_as_s_vanishes(features):
    result = whitening.bounds(1 + 1e-7 * np.linspace(-1, 1, features))
    s, cross = result.non_standardness, 2 * (features // 2) * (features - features // 2)
    assert 0 < s < 1e-10
    assert result.limit == pytest.approx(1 - cross / ((features - 1) * (features + 2)))
    assert result.loss_only / s == pytest.approx(result.limit, rel=1e-4)
    assert result.var_max / s == pytest.approx(result.limit, rel=1e-6)
    assert result.precise / s == pytest.approx(1 - cross / (features**2 - 1), rel=1e-6)


def test_an_s_of_thousands_keeps_the_depth_bound_in_logarithms():
    result = whitening.bounds(np.geomspace(1e-6, 1, 784))
    with mpmath.workdps(2000):
        s = mpmath.mpf(result.non_standardness)
        q = mpmath.sqrt(1 - mpmath.exp(-2 * s))
        shrinkage = 784**2 / mpmath.mpf(783 * 786) * (1 - q) / (1 + q) * -mpmath.expm1(-s / 392)
        gain = -196 * mpmath.log(1 - shrinkage) / s
        blocks = mpmath.log(0.01 / s) / mpmath.log(1 - gain)
        assert result.log_gain == pytest.approx(float(mpmath.log(gain)), rel=1e-12)
        assert result.log10_blocks(0.01) == pytest.approx(float(mpmath.log10(blocks)), rel=1e-12)
    assert 1000 < result.after(10**6) == result.non_standardness
    assert result.precise / result.non_standardness == pytest.approx(0.5, abs=1e-3)


def test_the_depth_bound_compounds_the_loss_only_ratio():
    result = whitening.bounds([1, 2, 3, 4])
    assert result.after(5) == pytest.approx(0.243554549 * (0.219435050 / 0.243554549) ** 5)
    assert 10 ** result.log10_blocks(result.after(5)) == pytest.approx(5)


def test_equal_eigenvalues_leave_nothing_to_do():
    result = whitening.bounds([0.1] * 7)
    assert values_of(result) == (0, 0, 0, 0)
    assert result.after(3) == 0


@pytest.mark.parametrize("seed", range(30))
def test_each_bound_is_above_the_simulated_mean_and_s_never_rises(seed):
    spectrum, passive = random_case(seed)
    result = whitening.bounds(spectrum, passive=passive)
    lowest = {}
    for group in ("orthogonal", "unitary"):
        runs = whitening.simulate(spectrum, blocks=4, group=group, passive=passive, seed=seed)
        assert (runs[:, 1:] <= runs[:, :-1] * (1 + 1e-9) + 1e-28).all()
        lowest[group] = runs.mean(axis=0) - 4 * stats.sem(runs, axis=0)
    assert result.precise >= lowest["unitary"][1]
    assert result.var_max >= lowest["orthogonal"][1]
    assert result.loss_only >= lowest["orthogonal"][1]
    assert all(result.after(depth) >= lowest["orthogonal"][depth] for depth in range(1, 5))


@pytest.mark.parametrize(
    ("eigenvalues", "options", "cause"),
    [
        ([1, 0], {}, "singular"),
        ([1, -1], {}, "positive"),
        ([1], {}, "at least two"),
        ([1, np.inf], {}, "finite"),
        (np.eye(2), {}, "eigvalsh"),
        ([1e-200, 1e200], {}, "300 decades"),
        ([1, 2], {"passive": 2}, "below the dimension"),
        ([1, 2], {"passive": 0}, "at least 1"),
    ],
)
def test_bad_eigenvalues_are_refused_with_their_cause(eigenvalues, options, cause):
    with pytest.raises(ValueError, match=cause):
        whitening.bounds(eigenvalues, **options)
