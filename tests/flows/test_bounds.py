import copy
import math
import pickle

import pytest
import scipy.stats
import torch
from support import perturbed

import smoothflow as sf

BOUNDS = [(-1, 3), (0, None)]
BUILDERS = [sf.coupling_flow, sf.autoregressive_flow, sf.radial_flow, sf.whitening_flow]


@pytest.mark.parametrize("builder", BUILDERS)
def test_all_the_mass_lies_inside_the_bounds(builder):
    flow = perturbed(builder(2, bounds=[(-1, 3), (0.5, 1)], hidden=(8,), seed=0), 0.02)
    drawn = flow.sample(2000)
    assert (drawn > torch.tensor([-1, 0.5])).all() and (drawn < torch.tensor([3, 1])).all()
    middles = (torch.arange(300) + 0.5) / 300
    with torch.no_grad():
        density = flow.log_prob(torch.cartesian_prod(4 * middles - 1, (middles + 1) / 2)).exp()
    assert 2 * density.mean().item() == pytest.approx(1, abs=0.03)
    assert flow.log_prob([0, 1.5]) == -math.inf


def test_normal_tails_invert_exactly_and_nearly_match_a_uniform_prior():
    layer = sf.layers.Bounded([(-1, 3), (0, None), (None, 2), None], tails="normal")
    z = torch.randn(20, 4, dtype=torch.float64, requires_grad=True)
    x, log_det = layer.inverse(z)
    slopes = torch.autograd.grad(x.sum(), z)[0]
    torch.testing.assert_close(log_det, slopes.log().sum(1))
    torch.testing.assert_close(layer(x), (z, -log_det))
    torch.testing.assert_close(layer.inverse(z.float()), (x.float(), log_det.float()))
    levels = torch.tensor([1e-30, 1e-6, 0.01, 0.3, 0.5, 0.9, 0.999])
    z = sf.layers.Bounded([(0, 1)], tails="normal")(levels[:, None])[0][:, 0]
    assert z.tolist() == pytest.approx(scipy.stats.norm.ppf(levels.double()), rel=0.05)


def test_a_distribution_declares_its_support():
    flow = sf.coupling_flow(4, bounds=[*BOUNDS, (None, 2), None], layers=1)
    support = sf.adapters.FlowDistribution(flow).support
    points = torch.tensor([[0.0, 1, 1, -9], [4, 1, 1, 0], [0, -1, 1, 0], [0, 1, 3, 0]])
    assert support.check(points).tolist() == [True, False, False, False]
    inside = torch.distributions.biject_to(support)(3 * torch.randn(50, 4))
    assert flow.log_prob(inside).isfinite().all()


def test_a_distribution_follows_its_weights_and_copies_at_any_time():
    flow = sf.coupling_flow(2, context=1, bounds=BOUNDS, layers=2, hidden=(8,))
    distribution = sf.adapters.FlowDistribution(flow, 2 * torch.ones(1, requires_grad=True))
    x = distribution.rsample((20,))
    x.sum().backward()
    torch.optim.SGD(flow.parameters(), 0.01).step()
    expected = flow.log_prob(x.detach().clone(), [2.0])
    for each in distribution, copy.deepcopy(distribution), pickle.loads(pickle.dumps(distribution)):
        torch.testing.assert_close(each.log_prob(x), expected)


def test_a_flow_with_bounds_takes_an_energy_with_the_same():
    flow = sf.coupling_flow(2, bounds=BOUNDS, layers=1, hidden=(8,), seed=0)
    sf.fit_energy(flow, lambda x: x[:, 1], bounds=BOUNDS, max_steps=30, seed=0)
    found = sf.importance_sample(flow, lambda x: x[:, 1], 4000, seed=0)
    assert found.log_z == pytest.approx(math.log(4), abs=0.05)
