"""Radial layers against mpmath and float64, from far out to the centre itself."""

import copy

import mpmath
import pytest
import torch
from support import perturbed

import smoothflow as sf
from smoothflow.kernels.formulas.ranges import LOG_WIDTH_BOUND
from smoothflow.layers import Radial

RADII = torch.tensor([1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.03, 0.1, 1.0, 4.0])
LAYERS = {
    "plain": {"features": 2},
    "harmonics": {"features": 2, "harmonics": 3},
    "smooth centre": {"features": 2, "harmonics": 3, "smooth_centre": True},
    "smooth, no harmonics": {"features": 3, "smooth_centre": True},
    "line": {"features": 1},
    "network": {"features": 5, "harmonics": 1, "hidden": (8,)},
    "sinh": {"features": 3, "family": "sinh-conjugation"},
    "rational": {"features": 2, "harmonics": 1, "family": "cubic-rational"},
}


def around_the_origin(**options):
    """Only there can float32 coordinates hold a point that is 1e-6 from the centre."""
    layer = perturbed(Radial(**options))
    layer.centre.data.zero_()
    return layer


def points(features, each):
    directions = torch.nn.functional.normalize(torch.randn(len(RADII), each, features), dim=-1)
    return (directions * RADII[:, None, None]).flatten(0, 1)


def results(layer, x, inverse=False):
    """The value, the log det, and the gradients by x of the first coordinate and the log det."""
    x = x.to(layer.centre.dtype).detach().requires_grad_()
    y, log_det = layer.inverse(x) if inverse else layer(x)
    slopes = [
        torch.autograd.grad(each.sum(), x, retain_graph=True)[0] for each in (y[:, 0], log_det)
    ]
    return y, log_det[:, None], *slopes


def error(found, expected, floor=0.0):
    return ((found - expected).norm(dim=-1) / (floor + expected.norm(dim=-1))).max().item()


def exact_map(layer, first, second):
    """A layer of two cubic conjugations and one harmonic, from the paper's formulas."""
    u = [
        x * mpmath.exp(raw)
        for x, raw in zip((first, second), layer.raw_scale.tolist(), strict=True)
    ]
    radius = mpmath.hypot(*u)
    raw = [a + (b * u[0] + c * u[1]) / radius for a, b, c in layer.series.view(-1, 3).tolist()]
    k = mpmath.tanh(LOG_WIDTH_BOUND / 4)

    def stack(x):
        slope = 1
        for offset, (centre, width, shift) in zip((-2, 2), (raw[:3], raw[3:]), strict=True):
            root = mpmath.hypot(4 * k, width)
            width = ((root + k * width) / (root - k * width)) ** 2
            before = (x - centre - offset) / width
            after = 2 * mpmath.sinh(mpmath.asinh((before**3 + 3 * before) / 2 + shift) / 3)
            x, slope = centre + offset + width * after, slope * (1 + before**2) / (1 + after**2)
        return x, slope

    end, slope = stack(radius - mpmath.sqrt(2))
    ratio = (end - stack(-mpmath.sqrt(2))[0]) / radius
    return first * ratio, second * ratio, mpmath.log(slope * ratio)


def test_values_and_gradients_match_mpmath():
    layer = around_the_origin(features=2, harmonics=1, family=sf.CubicConjugation(2))
    x = points(2, 2)

    def slopes(point, output):
        def function(*point):
            return exact_map(layer, *point)[output]

        return [mpmath.diff(function, point, order) for order in ((1, 0), (0, 1))]

    with mpmath.workdps(40):
        rows = [[mpmath.mpf(each) for each in row] for row in x.tolist()]
        table = [[*exact_map(layer, *row), *slopes(row, 0), *slopes(row, 2)] for row in rows]
    expected = torch.tensor([list(map(float, row)) for row in table], dtype=torch.float64)
    for each, tolerance in ((layer, 1e-4), (copy.deepcopy(layer).double(), 1e-9)):
        pairs = zip(results(each, x), expected.split([2, 1, 2, 2], 1), (0, 1, 0, 1), strict=True)
        assert max(error(*pair) for pair in pairs) < tolerance


@pytest.mark.parametrize("way", ["fused", "plain", "inverse"])
@pytest.mark.parametrize("name", LAYERS)
def test_float32_is_accurate_down_to_a_millionth(name, way):
    layer = around_the_origin(**LAYERS[name])
    double, x = copy.deepcopy(layer).double(), points(layer.features, 10)
    with sf.use_kernels(way != "plain"):
        found = results(layer, x, way == "inverse")
    expected = results(double, x, way == "inverse")
    # With a smooth centre, the last is a difference of slopes at nearby radii.
    tolerances = (2e-5, 5e-5, 1e-4, 2e-2 if layer.smooth_centre else 1e-3)
    for *pair, floor, tolerance in zip(found, expected, (0, 1, 0, 1), tolerances, strict=True):
        assert error(*pair, floor) < tolerance

    def by_weights(layer, outputs):
        total = (outputs[0] / x.norm(dim=-1, keepdim=True)).sum() + outputs[1].sum()
        return torch.autograd.grad(total, list(layer.parameters()))

    for pair in zip(by_weights(layer, found), by_weights(double, expected), strict=True):
        assert error(*(each.flatten() for each in pair), 1) < 1e-3


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_finite_at_the_centre_and_far_away(name, inverse):
    layer = around_the_origin(**LAYERS[name])
    x = torch.tensor([0.0, 1e-40, 1e-20, 1e-10, 1e10, 1e25])[:, None] * torch.ones(layer.features)
    found = results(layer, x, inverse)
    by_weights = torch.autograd.grad(found[0].sum() + found[1].sum(), list(layer.parameters()))
    assert all(each.isfinite().all() for each in (*found, *by_weights))
    assert not found[0][0].any()


@pytest.mark.parametrize("smooth_centre", [False, True])
def test_a_smooth_centre_has_one_jacobian(smooth_centre):
    layer = around_the_origin(features=2, harmonics=2, smooth_centre=smooth_centre)
    x = torch.cat([torch.zeros(1, 2), 1e-6 * torch.randn(30, 2)])
    _, log_det, slopes, _ = results(layer, x)
    spread = max(error(each, each[:1], 1) for each in (log_det, slopes))
    assert spread < 1e-3 if smooth_centre else spread > 0.05


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize(("features", "harmonics"), [(1, 0), (2, 0), (2, 2), (4, 1)])
def test_a_smooth_centre_has_one_gradient_of_the_log_det(features, harmonics, inverse):
    x, spreads = 1e-5 * torch.randn(30, features), []
    for width in (0.1, 0.0):
        options = {"harmonics": harmonics, "smooth_centre": True, "centre_width": width}
        layer = around_the_origin(features=features, **options).double()
        spreads.append(results(layer, x, inverse)[3].std(0).max())
    assert spreads[0] < 0.01 < 0.1 < spreads[1]


def test_a_bump_between_simpsons_nodes_is_not_missed():
    layer = Radial(2, family=sf.CubicRational(1))
    layer.series.data.copy_(torch.tensor([0.016 - 2**0.5, -50.0, 2.0]))
    x = torch.linspace(1e-3, 0.07, 70)[:, None] * torch.tensor([1.0, 0.0])
    assert error(layer(x)[0], copy.deepcopy(layer).double()(x.double())[0]) < 2e-3


@pytest.mark.parametrize("name", ["plain", "harmonics", "network"])
def test_second_derivatives_pass_through_the_kernels(name):
    layer = perturbed(Radial(**LAYERS[name], family=sf.CubicConjugation(2)))
    x = torch.randn(20, layer.features, requires_grad=True)

    def second(fused):
        with sf.use_kernels(fused):
            y, log_det = layer(x)
            (first,) = torch.autograd.grad(y.square().sum() + log_det.sum(), x, create_graph=True)
            return torch.autograd.grad(first.square().sum(), [x, *layer.parameters()])

    torch.testing.assert_close(second(True), second(False), rtol=1e-3, atol=1e-3)
