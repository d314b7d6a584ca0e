import math

import pytest
import torch

from smoothflow.lattice import Phi4, mcmc, measure
from smoothflow.sampling import Chains, SamplingWarning


def agrees(estimate, expected, error=0.0):
    value, own = (torch.as_tensor(each) for each in estimate)
    return bool(((value - expected).abs() < 4 * (own**2 + error**2).sqrt()).all())


@pytest.mark.parametrize("shape", [(7,), (6, 6), (3, 6, 2)])
def test_the_free_field_has_its_exact_correlations(shape):
    action, volume, side = Phi4(shape, m2=0.25, lam=0), math.prod(shape), max(shape)
    hessian = torch.autograd.functional.hessian(action, torch.zeros(shape).double())
    from_origin = hessian.view(volume, volume).inverse()[0].view(shape)
    lines = from_origin.movedim(shape.index(side), 0).reshape(side, -1)[: side // 2 + 1]
    found = measure(mcmc(action, 2000, sweeps=5, clusters=1, seed=0))
    assert agrees(found.two_point, lines[:, 0])
    assert agrees(found.slice_two_point, lines.sum(1))
    assert agrees(found.mean_square, lines[0, 0])
    assert agrees(found.susceptibility, 1 / (2 * 0.25))
    assert agrees(found.absolute_magnetisation, (math.pi * 0.25 * volume) ** -0.5)
    assert agrees(found.magnetisation, 0)
    assert agrees(found.binder, 0)
    assert agrees(found.correlation_length, 2)
    assert found.correlation_length.error < 0.1


def test_the_two_point_function_is_the_mean_product():
    fields = torch.randn(2, 50, 5, 5)
    found = measure(Chains(fields, 1.0)).two_point.value
    products = [
        sum((fields * fields.roll(distance, axis)).mean() for axis in (2, 3)) / 2
        for distance in range(3)
    ]
    torch.testing.assert_close(found.float(), torch.stack(products))


@pytest.mark.parametrize(
    ("side", "lam", "clusters", "known"),
    [
        (6, 6.975, 0, [(0.1411, 3e-4), (1.059, 4e-3), (0.16129, 8e-5), (0.189, 2e-3)]),
        (8, 3.0, 1, [(0.6872, 2e-4), (30.388, 0.015), (0.5464, 2e-4), (0.6597, 3e-5)]),
    ],
)
def test_chains_give_the_known_values(side, lam, clusters, known):
    action = Phi4((side, side), m2=-4, lam=lam)
    chains = mcmc(action, 3000, sweeps=10, clusters=clusters, seed=1)
    found = measure(chains)
    estimates = (
        found.absolute_magnetisation,
        found.susceptibility,
        found.mean_square,
        found.binder,
    )
    assert all(agrees(each, *pair) for each, pair in zip(estimates, known, strict=True))
    assert 0.4 < chains.acceptance < 0.6


def test_local_chains_that_are_stuck_on_their_peaks_say_so():
    chains = mcmc(Phi4((8, 8), m2=-4, lam=3), 300, seed=0)
    with pytest.warns(SamplingWarning, match="autocorrelation times"):
        assert measure(chains).magnetisation.error > 0.2


def test_a_seed_repeats_the_chains():
    action = Phi4((4, 4), m2=-4, lam=6)
    first, again, other = (mcmc(action, 5, warm_up=20, seed=seed).samples for seed in (3, 3, 4))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_other_inputs_are_refused():
    with pytest.raises(TypeError, match="Phi4"):
        mcmc(lambda field: field.square().sum((1, 2)), 10)
    with pytest.raises(TypeError, match="importance_sample"):
        measure(torch.zeros(10, 4, 4))
