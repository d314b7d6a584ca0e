"""A network and its family in one call, against the same layer in plain PyTorch in float64."""

import copy

import pytest
import torch
from support import FAMILIES, perturbed

import smoothflow as sf
from smoothflow.layers import Autoregressive, Coupling, Permutation


def outputs_and_gradients(layer, x, context, inverse):
    inputs = [each.detach().requires_grad_() for each in (x, context) if each is not None]
    outputs = (layer.inverse if inverse else layer)(*inputs)
    mix = [torch.linspace(-1, 2, each.numel()).reshape(each.shape).to(each) for each in outputs]
    trained = [each for each in layer.parameters() if each.requires_grad]
    return [*outputs, *torch.autograd.grad(outputs, inputs + trained, mix)]


def assert_as_plain(layer, x, context=None, inverse=False):
    found = outputs_and_gradients(layer, x, context, inverse)
    assert isinstance(layer, AsLayer) or "FusedRun" in found[0].grad_fn.name()
    wide = [None if each is None else each.double() for each in (x, context)]
    expected = outputs_and_gradients(copy.deepcopy(layer).double(), *wide, inverse)
    with torch.no_grad():
        found += (layer.inverse if inverse else layer)(x, context)
    for one, other in zip(found, expected + expected[:2], strict=True):
        assert one.shape == other.shape
        assert (one - other).abs().max() <= 2e-4 * (1 + other.abs().max())


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_every_family(family, inverse):
    layer = perturbed(Coupling(5, family=family, context=2, hidden=(16, 16)), 0.1)
    assert_as_plain(layer, torch.randn(70, 5), torch.randn(70, 2), inverse)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("rows", [1, 31, 32, 200])
@pytest.mark.parametrize(
    ("features", "context", "hidden"), [(2, 0, ()), (1, 3, (9,)), (70, 1, (33, 7, 70))]
)
def test_ragged_sizes(features, context, hidden, rows, threads):
    torch.set_num_threads(threads)
    layer = perturbed(Coupling(features, context=context, hidden=hidden), 0.05)
    given = torch.randn(rows, context) if context else None
    assert_as_plain(layer, torch.randn(rows, features), given)


def test_masked_weights():
    layer = perturbed(Autoregressive(4, context=1, hidden=(12, 12)), 0.1)
    assert_as_plain(layer, torch.randn(40, 4), torch.randn(40, 1))


def test_any_strides():
    layer = perturbed(Coupling(4, context=2, hidden=(8,)), 0.1)
    assert_as_plain(layer, torch.randn(4, 64).T, torch.randn(1, 2).expand(64, 2))
    assert_as_plain(layer, torch.randn(128, 9)[::2, 1::2], torch.randn(2, 64).T)


def test_frozen_weights():
    layer = perturbed(Coupling(4, hidden=(8,)), 0.1).requires_grad_(False)
    assert_as_plain(layer, torch.randn(50, 4))


def test_saturated_activations():
    layer = perturbed(Coupling(2, family=sf.Affine(), hidden=(8,)), 0.01)
    assert_as_plain(layer, torch.tensor([[-300.0, 1.0], [200.0, 0.5], [0.0, 0.0]]))


def test_second_derivatives():
    layer = perturbed(Coupling(4, hidden=(8,)), 0.2)
    x = torch.randn(5, 4)

    def penalty_gradients(layer, x):
        x = x.clone().requires_grad_()
        z, log_det = layer(x)
        (slope,) = torch.autograd.grad(z.square().sum() + log_det.sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, *layer.parameters()])

    expected = penalty_gradients(copy.deepcopy(layer).double(), x.double())
    for found, other in zip(penalty_gradients(layer, x), expected, strict=True):
        assert other.abs().max() > 0
        assert (found - other).abs().max() <= 1e-3 * other.abs().max()


def test_a_hook_on_the_network_still_runs():
    layer = Coupling(2, family=sf.Affine(), hidden=(8,))
    layer.network.register_forward_hook(lambda _, inputs, raw: raw + torch.tensor([3.0, 0.0]))
    assert torch.equal(layer(torch.zeros(4, 2))[0], torch.tensor([[0.0, 3.0]] * 4))


def test_weights_of_the_wrong_shape_are_never_read():
    layer = Coupling(4, hidden=(8, 8))
    layer.network.linears[1] = torch.nn.Linear(3, 8)
    with pytest.raises(RuntimeError):
        layer(torch.randn(5, 4))


class AsLayer(sf.Layer):
    def __init__(self, flow):
        super().__init__()
        self.flow = flow

    def forward(self, x, context=None):
        return self.flow.to_latent(x, context)

    def inverse(self, z, context=None):
        return self.flow.to_data(z, context)


def mixed_run():
    layers = [
        Coupling(5, context=2, hidden=(8, 40)),
        Permutation(5, seed=1),
        Coupling(5, family=sf.Spline(), passive=4, hidden=()),
        Permutation(5, seed=2),
        Permutation(5, seed=3),
        Autoregressive(5, context=2, hidden=(10,)),
        Permutation(5, seed=4),
        Coupling(5, context=2, passive=0, hidden=(9,)),
        Coupling(5, hidden=(70,)),
    ]
    return perturbed(AsLayer(sf.Flow(sf.Normal(5), layers)), 0.05)


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("threads", [1, 2])
def test_a_run_of_unlike_layers(threads, inverse):
    torch.set_num_threads(threads)
    assert_as_plain(mixed_run(), torch.randn(150, 5), torch.randn(150, 2), inverse)


def test_second_derivatives_of_a_run():
    def curvature(layer, x, context):
        inputs = [x.clone().requires_grad_(), context.clone().requires_grad_()]
        slopes = torch.autograd.grad(layer(*inputs)[1].sum(), inputs, create_graph=True)
        return torch.cat(torch.autograd.grad(sum(s.square().sum() for s in slopes), inputs), -1)

    layer, x, context = mixed_run(), torch.randn(4, 5), torch.randn(4, 2)
    expected = curvature(copy.deepcopy(layer).double(), x.double(), context.double())
    assert (curvature(layer, x, context) - expected).abs().max() <= 1e-3 * expected.abs().max()


def test_a_hook_on_a_layer_within_a_run_still_runs():
    flow, seen = sf.coupling_flow(4, layers=3, hidden=(8,)), []
    for layer in flow.layers:
        layer.register_forward_hook(lambda layer, inputs, outputs: seen.append(layer))
    flow.log_prob(torch.randn(3, 4))
    assert seen == list(flow.layers)


def test_a_damaged_order_is_never_followed():
    flow = sf.Flow(sf.Normal(4), [Permutation(4), Coupling(4, hidden=(8,))])
    flow.layers[0].order[0] = 10**9
    with pytest.raises((IndexError, RuntimeError)):
        flow.log_prob(torch.randn(3, 4))


def test_the_lanes_past_the_last_row_add_nothing_to_a_gradient():
    flow, rows = perturbed(sf.coupling_flow(3, layers=2, hidden=(8,)), 0.05), torch.randn(37, 3)
    flow.layers[0].mean[0], flow.layers[0].scale[0], rows[:, 0] = 1e30, 1e-20, 1e30
    found = torch.autograd.grad(flow.log_prob(rows).sum(), [*flow.parameters()])
    with sf.use_kernels(False):
        expected = torch.autograd.grad(flow.log_prob(rows).sum(), [*flow.parameters()])
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
