"""Every layer through the shared test."""

import pytest
import torch
from support import FAMILIES, perturbed
from torch import nn

import smoothflow as sf
from smoothflow import layers
from smoothflow.diagnostics.contract import CheckError

SMALL = {"hidden": (8,), "family": sf.Chain(sf.Affine(), sf.CubicConjugation(2))}


def small_mlp(inputs, outputs):
    return layers.MLP(inputs, outputs, hidden=(6,))


LAYERS = {
    **{
        f"{kind.__name__}, {features} features, context {context}": (
            lambda kind=kind, features=features, context=context: kind(
                features, context=context, **SMALL
            )
        )
        for kind in (layers.Elementwise, layers.Coupling, layers.Autoregressive, layers.Radial)
        for features in (1, 3)
        for context in (0, 2)
    },
    **{
        f"Coupling of {family}": lambda family=family: layers.Coupling(
            2, family=family, hidden=(8,)
        )
        for family in FAMILIES
    },
    "Autoregressive, a network each": lambda: layers.Autoregressive(3, network=small_mlp, **SMALL),
    "Radial, harmonics": lambda: layers.Radial(2, harmonics=2, **SMALL),
    "Inverse": lambda: layers.Inverse(layers.Autoregressive(3, context=1, **SMALL)),
    "Permutation": lambda: layers.Permutation(4, order=[2, 0, 3, 1]),
    "Rotation": lambda: layers.Rotation(4),
    "LU": lambda: layers.LU(4),
    "Standardize": lambda: layers.Standardize(3),
    "Whiten": lambda: layers.Whiten(3),
}


@pytest.mark.parametrize("name", LAYERS)
def test_contract(name):
    assert sf.check(LAYERS[name]())["round trip"] < 1e-9


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", LAYERS)
def test_loads_from_its_description_alone(name, dtype, tmp_path):
    layer = perturbed(LAYERS[name]()).to(dtype)
    inner = getattr(layer, "layer", layer)
    x = torch.randn(20, inner.features, dtype=dtype)
    context = torch.randn(20, getattr(inner, "context", 0), dtype=dtype)
    layer.initialize(2 * x + 1)
    sf.save(layer, tmp_path / "layer")
    assert all(map(torch.equal, sf.load(tmp_path / "layer")(x, context), layer(x, context)))


@pytest.mark.parametrize("kind", [layers.Elementwise, layers.Coupling, layers.Autoregressive])
def test_a_users_network_starts_at_the_identity_and_sees_flat_rows(kind):
    def network(inputs, outputs):
        return nn.Sequential(nn.Linear(inputs, 5), nn.BatchNorm1d(5), nn.Linear(5, outputs))

    layer, x = kind(4, context=2, network=network), torch.randn(3, 7, 4)
    torch.testing.assert_close(layer(x, torch.randn(7, 2)), (x, torch.zeros(3, 7)))
    sf.check(layer)


def test_whiten_matches_weighted_moments_and_survives_degenerate_columns():
    x = torch.randn(500, 3) @ torch.randn(3, 3) + 50
    counts = torch.randint(1, 4, (500,))
    layer = layers.Whiten(3)
    layer.initialize(x, counts.float())
    z = layer(x)[0].repeat_interleave(counts, 0)
    torch.testing.assert_close(z.T.cov(correction=0), torch.eye(3), atol=2e-3, rtol=0)
    degenerate = torch.stack([x[:, 0], x[:, 0], torch.full((500,), 0.1)], 1)
    layer.initialize(degenerate)
    assert layer(degenerate)[0].abs().max() < 6


def test_rotations_are_uniform():
    corners = torch.stack([layers.Rotation(3, seed=seed).matrix[0, 0] for seed in range(400)])
    # In three dimensions an entry of a Haar matrix is uniform on [−1, 1].
    assert (corners.sort().values - torch.linspace(-1, 1, 400)).abs().max() < 0.17


class Scale(sf.Layer):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.log_scale = fault, nn.Parameter(torch.zeros(3))

    def forward(self, x, context=None, sign=1):
        log_scale = sign * (
            self.log_scale.detach() if self.fault == "gradients" else self.log_scale
        )
        log_det = log_scale.sum().expand(x.shape[:-1]) * (2 if self.fault == "log det" else 1)
        x = x.nan_to_num() if self.fault == "NaN" else x
        return x * log_scale.exp(), log_det

    def inverse(self, z, context=None):
        return self(z, sign=1 if self.fault == "round trip" else -1)


@pytest.mark.parametrize("fault", ["round trip", "log det", "gradients", "NaN"])
def test_check_names_exactly_the_fault(fault):
    sf.check(Scale(None), 3)
    with pytest.raises(CheckError, match=f"checks:\n{fault}[^\n]*$"):
        sf.check(Scale(fault), 3)
