import numpy as np
import pytest
import torch
from scipy import special, stats

from smoothflow.flows import GaussianMixture
from smoothflow.sampling.clustering import fit_mixture


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_defensive_mixture_scores_and_draws_as_its_gaussians_do(dtype):
    factors = torch.tensor([[[1.0, 0], [0.5, 2]], [[0.3, 0], [-1, 1]]], dtype=dtype)
    mixture = GaussianMixture.of(
        factors.new_tensor([0, 1]), factors.new_tensor([[-3, 0], [2, 1]]), factors
    )
    mixture.defensive.fill_(True)
    mixture.widened[1] = False
    parts = list(zip(*(each.double().numpy() for each in mixture.components()), strict=True))
    z = mixture.sample((4000,))
    terms = [w + stats.multivariate_normal(m, f @ f.T).logpdf(z) for w, m, f in parts]
    assert np.allclose(mixture.log_prob(z), special.logsumexp(terms, 0), atol=1e-4)
    assert torch.allclose(mixture.coordinate_log_prob(z).sum(1), mixture.log_prob(z), atol=1e-4)

    def first_margin(x):
        return sum(np.exp(w) * stats.norm(m[0], f[0, 0]).cdf(x) for w, m, f in parts)

    assert stats.kstest(z[:, 0], first_margin).pvalue > 0.001


def test_points_get_as_many_components_as_they_support():
    noise, weights = torch.randn(1600, 2).double(), torch.ones(1600).double()
    grid = torch.cartesian_prod(*[torch.arange(4.0)] * 2).repeat(100, 1)
    assert len(fit_mixture(noise[:, :1], weights, thorough=True).means) == 1
    assert 16 <= len(fit_mixture(grid + 0.05 * noise, weights, thorough=True).means) <= 20
