import mpmath
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import integrate, stats

from smoothflow import whitening


def random_covariance(features, seed):
    root = np.random.default_rng(seed).normal(size=(features, 2 * features))
    return root @ root.T / features


def exact_non_standardness(cov, mean):
    with mpmath.workdps(80):
        matrix = mpmath.matrix(cov.tolist())
        trace = sum(matrix[i, i] for i in range(len(cov)))
        length = sum(mpmath.mpf(value) ** 2 for value in mean)
        return float((length + trace - len(cov) - mpmath.log(mpmath.det(matrix))) / 2)


@pytest.mark.parametrize("features", [1, 2, 7])
def test_s_is_the_divergence_between_gaussians(features):
    cov, mean = torch.tensor(random_covariance(features, 0)), torch.arange(features).double()
    normal = torch.distributions.MultivariateNormal
    standard = normal(0 * mean, torch.eye(features).double())
    expected = torch.distributions.kl_divergence(normal(mean, cov), standard)
    assert whitening.non_standardness(cov, mean) == pytest.approx(expected.item(), rel=1e-12)


@pytest.mark.parametrize("size", [1e-2, 1e-5, 1e-8])
def test_a_tiny_s_keeps_its_digits(size):
    cov, mean = np.eye(7) + size * random_covariance(7, 1), np.full(7, size)
    expected = exact_non_standardness(cov, mean)
    assert whitening.non_standardness(cov, mean) == pytest.approx(expected, rel=1e-11, abs=0)


def test_columns_in_very_different_units_are_not_singular():
    units = np.array([1e-100, 1e-20, 1.0, 3.0])
    cov = random_covariance(4, 2)
    split = whitening.split_non_standardness(cov * np.outer(units, units))
    expected = whitening.non_standardness(cov / np.sqrt(np.outer(np.diag(cov), np.diag(cov))))
    assert split.correlation == pytest.approx(expected, rel=1e-12)
    assert split.diagonal > 270


def test_the_split_has_its_closed_form_and_rotations_keep_the_total():
    cov, mean = np.array([[4.0, 1.2], [1.2, 1.0]]), np.array([1.0, -2.0])
    split = whitening.split_non_standardness(cov, mean)
    assert split.correlation == pytest.approx(-0.5 * np.log(1 - 0.6**2))
    assert split.diagonal == pytest.approx(0.5 * (5 + 3 - np.log(4)))
    (q,) = whitening.random_rotations(2, 1, seed=0)
    assert whitening.non_standardness(q @ cov @ q.T, q @ mean) == pytest.approx(split.total)


def test_g_plus_s_is_the_divergence_of_a_sheared_laplace_distribution():
    shear, mean = np.array([[1.5, 0.0], [0.7, 0.4]]), np.array([0.3, -1.0])
    laplace = stats.laplace(scale=2**-0.5)
    g = 2 * (stats.norm.entropy() - laplace.entropy())

    def integrand(u):
        log_p = laplace.logpdf(u).sum(axis=1)
        log_q = stats.norm.logpdf(u @ shear.T + mean).sum(axis=1)
        return np.exp(log_p) * (log_p - np.log(np.linalg.det(shear)) - log_q)

    divergence = integrate.cubature(integrand, [-30, -30], [30, 30], rtol=1e-10).estimate
    assert g + whitening.non_standardness(shear @ shear.T, mean) == pytest.approx(divergence, 1e-8)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.float32,
        pd.DataFrame,
        lambda a: torch.tensor(a, dtype=torch.float32, requires_grad=True),
        lambda a: torch.tensor(a, dtype=torch.bfloat16),
        lambda a: torch.tensor(a).long(),
    ],
)
def test_lists_arrays_frames_and_tensors_agree(convert):
    cov = np.array([[2.0, 1.0], [1.0, 3.0]])
    assert whitening.non_standardness(convert(cov)) == pytest.approx(1.5 - np.log(5) / 2, 1e-14)


def test_streamed_batches_give_the_moments_of_all_the_rows():
    rows = np.random.default_rng(0).normal(size=(500, 4)) @ random_covariance(4, 0)
    moments = whitening.Moments()
    for batch in np.split(rows + 1e9, [0, 1, 3, 200]):
        moments.update(torch.tensor(batch))
    assert moments.count == 500
    np.testing.assert_allclose(moments.mean - 1e9, rows.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(moments.covariance, np.cov(rows.T, bias=True), atol=1e-6)


@pytest.mark.parametrize(("features", "rows"), [(6, 10), (4, 400)])
def test_the_floor_is_the_mean_estimate_on_normal_rows(features, rows):
    draws = np.random.default_rng(0).normal(size=(1000, rows, features))
    estimates = [whitening.Moments(draw).non_standardness() for draw in draws]
    floor = whitening.sampling_floor(features, rows)
    assert abs(np.mean(estimates) - floor) < 4 * stats.sem(estimates)


def test_the_floor_tends_to_its_asymptote():
    assert whitening.sampling_floor(10, 10**6) == pytest.approx(10 * 13 / 4e6, rel=1e-4)


@pytest.mark.parametrize(
    ("cov", "cause"),
    [
        ([[1, 0.5], [0.1, 1]], "not symmetric"),
        ([[1, 1], [1, 1]], "singular: columns 0, 1 are linearly dependent"),
        ([[1, 0], [0, 0]], "singular: nothing varies in column 1"),
        ([[1, 2], [2, 1]], "not positive definite"),
        ([[-1]], "not positive definite"),
        ([[1, np.nan], [np.nan, 1]], "NaN"),
        ([[1, 0, 0], [0, 1, 0]], "square"),
        ([[1, 0], [0]], "regular array"),
        ([[1j]], "real numbers"),
        ([], "square"),
    ],
)
def test_a_bad_covariance_is_refused_with_its_cause(cov, cause):
    with pytest.raises(ValueError, match=cause):
        whitening.non_standardness(cov)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_does_not_hide_a_singular_covariance(dtype):
    for seed in range(50):
        root = np.random.default_rng(seed).normal(size=(6, 5)).astype(dtype)
        with pytest.raises(ValueError, match="singular"):
            whitening.non_standardness(root @ root.T)


def test_bad_rows_are_refused_with_their_cause():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=["a", "b", "c"])
    with pytest.raises(ValueError, match="3 rows and 3 columns"):
        whitening.Moments(frame[:3]).non_standardness()
    with pytest.raises(ValueError, match="columns 'a', 'c', 'sum' are linearly dependent"):
        whitening.Moments(frame.assign(sum=frame.a + frame.c)).non_standardness()
    with pytest.raises(ValueError, match="nothing varies in column 'same'"):
        whitening.Moments(frame.assign(same=0.1)).non_standardness()
    with pytest.raises(ValueError, match="earlier ones had"):
        whitening.Moments(frame).update(frame[["b", "a", "c"]])
    with pytest.raises(ValueError, match="no rows"):
        whitening.Moments().non_standardness()
    with pytest.raises(ValueError, match="mean must have shape"):
        whitening.non_standardness(np.eye(2), [0.0])
