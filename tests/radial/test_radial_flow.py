"""Radial layers and flows as users meet them."""

import pytest
import torch
from support import perturbed

import smoothflow as sf
from smoothflow.layers import Coupling, Radial

SMALL = {"family": sf.Chain(sf.Affine(), sf.CubicRational(2)), "hidden": (6,)}
OPTIONS = [
    {"features": 1, "harmonics": 1},
    {"features": 2, "harmonics": 2, "context": 2, "smooth_centre": True},
    {"features": 4, "harmonics": 1, "context": 2, "smooth_centre": True},
    {"features": 4, "harmonics": 1},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_contract(options):
    assert sf.check(Radial(**options, **SMALL))["round trip"] < 1e-9


@pytest.mark.parametrize("family", [None, "sinh-conjugation", "spline+", "affine"])
def test_starts_at_the_identity(family):
    x = torch.randn(50, 2)
    found = sf.radial_flow(2, layers=2, harmonics=2, family=family).to_latent(x)
    torch.testing.assert_close(found, (x, torch.zeros(50)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_flow_saves_and_loads(options, tmp_path):
    flow = perturbed(sf.radial_flow(**options, layers=2, marginals=True))
    x = torch.randn(9, options["features"])
    context = torch.randn(9, 2) if "context" in options else None
    sf.save(flow, tmp_path / "flow")
    assert torch.equal(sf.load(tmp_path / "flow")(x, context), flow(x, context))


def test_mixed_with_couplings_the_density_integrates_to_one():
    layers = [Radial(2, harmonics=2), Coupling(2, **SMALL), Radial(2, centre=[1.0, -0.5])]
    flow, side = perturbed(sf.Flow(sf.Normal(2), layers), 0.1), torch.linspace(-10, 10, 400)
    with torch.no_grad():
        mass = flow(torch.cartesian_prod(side, side)).exp().sum() * (side[1] - side[0]) ** 2
    assert mass == pytest.approx(1, abs=2e-3)


def test_the_fit_is_the_same_in_any_pose():
    ring, matrix = sf.targets.Ring(), torch.tensor([[6e3, 8e-4], [8e3, -3e-4]]).double()
    rows, divergences = ring.sample(4000), []
    posed = rows.double() @ matrix + torch.tensor([1e6, -0.5])
    for x, log_det in ((rows, 0), (posed, matrix.slogdet()[1])):
        flow = sf.radial_flow(2, layers=3, harmonics=3, seed=0)
        sf.fit(flow, x[1000:], max_steps=100, learning_rate=2e-2, seed=0)
        divergences.append((ring.log_prob(rows) - flow(x) - log_det)[:1000].mean().item())
    # The best Gaussian is 2.3 nats away.
    assert max(divergences) < 0.8
    assert divergences[0] == pytest.approx(divergences[1], abs=0.01)


def test_transforms_take_the_plain_path_and_agree():
    layer, x = perturbed(Radial(2, harmonics=1, **SMALL)), torch.randn(5, 2)
    jacobians = torch.func.vmap(torch.func.jacrev(lambda point: layer(point)[0]))(x)
    torch.testing.assert_close(jacobians.slogdet()[1], layer(x)[1], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"centre": [0.0]}, "centre must be 2 finite"),
        ({"harmonics": -1}, "harmonics"),
        ({"family": "cubic"}, "unknown family"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Radial(2, **options)
