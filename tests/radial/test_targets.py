"""The ready-made targets against independently computed constants."""

import pytest
import torch

from smoothflow import targets

TARGETS = [
    targets.Ripple(),
    targets.Spiral(),
    targets.Ring(),
    targets.Shell(2, width=0.1),
    targets.Shell(32),
    targets.StudentT(2),
    targets.StudentT(32),
]


def name(target):
    return f"{type(target).__name__} {target.features}"


def test_known_constants():
    assert TARGETS[0].log_z == pytest.approx(1.837386, abs=1e-6)
    assert TARGETS[1].entropy == pytest.approx(-0.864, abs=1e-3)
    assert TARGETS[2].entropy == pytest.approx(1.228, abs=1e-3)


@pytest.mark.parametrize("target", TARGETS, ids=name)
def test_draws_follow_the_density(target):
    x = target.sample(4000, torch.Generator().manual_seed(1))
    assert torch.equal(x, target.sample(4000, torch.Generator().manual_seed(1)))
    energy = target(x.requires_grad_())
    # Stein's identity: E[x · ∇U] is the number of features.
    virial = (x * torch.autograd.grad(energy.sum(), x)[0]).sum(-1)
    for values, mean in ((energy + target.log_z, target.entropy), (virial, target.features)):
        assert abs(values.mean() - mean) < 4 * values.std() / len(x) ** 0.5


@pytest.mark.parametrize(("index", "reach"), [(1, 1.0), (2, 3.5), (3, 2.0), (5, 40.0)])
def test_densities_in_the_plane_integrate_to_one(index, reach):
    side = torch.linspace(-reach, reach, 120)
    density = TARGETS[index].log_prob(torch.cartesian_prod(side, side)).exp()
    assert density.sum() * (side[1] - side[0]) ** 2 == pytest.approx(1, abs=1e-3)


def test_a_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"\(\.\.\., 2\), not \(5, 3\)"):
        targets.Ring()(torch.zeros(5, 3))
