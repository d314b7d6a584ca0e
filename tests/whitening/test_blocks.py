import mpmath
import numpy as np
import pytest
from scipy import optimize, stats

from smoothflow import whitening


def skewed_rows(features, seed=0):
    generator = np.random.default_rng(seed)
    return generator.exponential(size=(2000, features)) @ generator.normal(size=(features,) * 2)


@pytest.mark.parametrize(("features", "passive"), [(2, None), (7, None), (7, 5)])
def test_a_block_run_on_samples_gives_the_predicted_covariance(features, passive):
    rows = skewed_rows(features)
    moments = whitening.Moments(rows)
    (q,) = whitening.random_rotations(features, 1, seed=1)
    block = whitening.optimal_block(moments.covariance, q, mean=moments.mean, passive=passive)
    after = whitening.Moments(block(rows))
    np.testing.assert_allclose(after.mean, 0, atol=1e-12)
    np.testing.assert_allclose(after.covariance, block.covariance, atol=1e-12)
    assert block.non_standardness == pytest.approx(after.non_standardness(), rel=1e-10)

    p = passive or features // 2
    expected = q @ moments.covariance @ q.T
    expected[p:, p:] -= expected[p:, :p] @ np.linalg.solve(expected[:p, :p], expected[:p, p:])
    expected[p:, :p] = expected[:p, p:] = 0
    deviation = np.sqrt(np.diag(expected))
    expected /= np.outer(deviation, deviation)
    np.testing.assert_allclose(block.covariance, expected, atol=1e-12)


def test_no_other_linear_coupling_does_better():
    cov = np.cov(skewed_rows(4).T)
    (q,) = whitening.random_rotations(4, 1, seed=2)

    def s_after(parameters):
        matrix = np.diag(np.exp(parameters[:4]))
        matrix[2:, :2] = parameters[4:].reshape(2, 2)
        new = matrix @ q @ cov @ q.T @ matrix.T
        return (np.trace(new) - 4 - np.linalg.slogdet(new)[1]) / 2

    best = optimize.minimize(s_after, np.zeros(8)).fun
    assert whitening.optimal_block(cov, q).non_standardness == pytest.approx(best, abs=1e-7)


def test_the_principal_axes_whiten_in_one_block():
    cov = np.cov(skewed_rows(5).T)
    block = whitening.optimal_block(cov, np.linalg.eigh(cov)[1].T)
    np.testing.assert_allclose(block.covariance, np.eye(5), atol=1e-10)


@pytest.mark.parametrize("group", ["orthogonal", "unitary"])
def test_rotations_have_the_moments_of_the_haar_measure(group):
    q = whitening.random_rotations(5, 4000, group=group, seed=0)
    assert np.allclose(q @ q.conj().swapaxes(1, 2), np.eye(5))
    trace = np.trace(q, axis1=1, axis2=2)
    assert abs(trace.mean()) < 0.07
    assert np.mean(np.abs(trace) ** 2) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("spectrum", "blocks", "runs", "expected", "error"),
    [
        ([1.5, 0.5], 1, 10, 0, 1e-15),
        ([1, 2, 3, 4], 1, 20000, 0.0594, 1e-4),
        (np.geomspace(1e-3, 1, 48), 1, 500, 17.80, 0.02),
        ([1e4] * 8 + [1] * 40, 2, 200, 41.65, 0.05),
    ],
)
def test_simulation_matches_independent_values(spectrum, blocks, runs, expected, error):
    after = whitening.simulate(spectrum, blocks=blocks, runs=runs, seed=0)[:, -1]
    assert abs(after.mean() - expected) < 4 * np.hypot(error, stats.sem(after))


def test_simulation_keeps_eigenvalues_far_below_rounding():
    spectrum = np.geomspace(1e-150, 1, 6)
    simulated = whitening.simulate(spectrum, blocks=3, runs=1, seed=0)[0]
    generator = np.random.default_rng(0)
    with mpmath.workdps(400):
        cov = mpmath.diag(spectrum.tolist())
        for value in simulated[1:]:
            q = mpmath.matrix(whitening.random_rotations(6, 1, seed=generator)[0].tolist())
            cov = q * cov * q.T
            cov[3:, 3:] -= cov[3:, :3] * cov[:3, :3] ** -1 * cov[:3, 3:]
            cov[3:, :3] = cov[:3, 3:] = 0
            scale = mpmath.diag([cov[i, i] ** -0.5 for i in range(6)])
            cov = scale * cov * scale
            assert value == pytest.approx(float(-mpmath.log(mpmath.det(cov)) / 2), rel=1e-9)


def test_bad_rotations_and_counts_are_refused():
    with pytest.raises(ValueError, match="not orthogonal"):
        whitening.optimal_block(np.eye(2), [[1, 1], [0, 1]])
    with pytest.raises(ValueError, match="covariance's shape"):
        whitening.optimal_block(np.eye(2), np.eye(3))
    with pytest.raises(ValueError, match="'orthogonal' or 'unitary'"):
        whitening.simulate([1, 2], group="haar")
    with pytest.raises(ValueError, match="runs must be a whole number"):
        whitening.simulate([1, 2], runs=0)
