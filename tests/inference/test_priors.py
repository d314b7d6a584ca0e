import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions

from smoothflow.inference import LKJCholesky, Ordered
from smoothflow.inference.priors import normal_map
from smoothflow.inference.torch_models import TorchProblem


def draws_of(prior):
    own = normal_map("x", prior)
    return own.apply(np.random.default_rng(0).normal(size=(4000, own.size)))


def follows(values, distribution):
    return stats.kstest(values, distribution.cdf).pvalue > 0.001


def test_ordered_numbers_are_order_statistics():
    x = draws_of(Ordered(stats.uniform(), 3))
    assert (np.diff(x) > 0).all()
    assert all(follows(x[:, k], stats.beta(k + 1, 3 - k)) for k in range(3))


def test_a_simplex_has_beta_margins():
    x = draws_of(stats.dirichlet([1.0, 2.0, 5.0]))
    assert np.allclose(x.sum(1), 1)
    assert all(follows(x[:, k], stats.beta(a, 8 - a)) for k, a in enumerate([1, 2, 5]))


def test_every_correlation_of_a_cholesky_factor_has_the_known_margin():
    root = draws_of(LKJCholesky(4, 2.0))
    matrix = root @ root.swapaxes(1, 2)
    assert np.allclose(matrix.diagonal(0, 1, 2), 1)
    margin = stats.beta(3, 3, loc=-1, scale=2)
    assert all(
        follows(matrix[:, i, j], margin) for i, j in zip(*np.tril_indices(4, -1), strict=True)
    )


def test_shapes_and_far_tails_are_kept():
    assert draws_of(stats.gamma(np.ones((2, 3)))).shape == (4000, 2, 3)
    covariance = [[1, 0.8], [0.8, 2]]
    assert np.allclose(
        np.cov(draws_of(stats.multivariate_normal([0, 0], covariance)).T), covariance, atol=0.1
    )
    far = normal_map("x", stats.expon()).apply(np.array([[12.0]]))
    assert far == pytest.approx(-stats.norm.logsf(12))


@pytest.mark.parametrize(
    "prior",
    [
        Ordered(distributions.Beta(2.0, 2.0), 2),
        distributions.Dirichlet(torch.tensor([2.0, 3.0, 2.0])),
        distributions.VonMises(torch.zeros(2), 1.0),
    ],
    ids=["ordered", "simplex", "periodic"],
)
def test_a_pytorch_prior_integrates_to_one_over_the_free_points(prior):
    problem = TorchProblem(lambda x: 0 * x.sum(-1), {"x": prior}, batched=True)
    grid = torch.cartesian_prod(*[torch.arange(-14, 14, 0.1).double()] * 2).numpy()
    ((values, _),) = problem.pieces(grid, False)
    assert math.fsum(np.exp(values)) * 0.01 == pytest.approx(1, abs=2e-3)
