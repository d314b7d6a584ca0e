"""Whatever PyTorch lets a user do, the fused path gives the plain path's answer or steps aside."""

import copy
import pickle

import pytest
import torch
from support import perturbed
from torch import nn
from torch.nn.modules.module import register_module_forward_hook
from torch.nn.utils import parametrizations, prune

import smoothflow as sf
from smoothflow.layers import Autoregressive, Coupling, Elementwise, Radial
from smoothflow.layers.column_networks import run_networks

LAYERS = {
    "coupling": lambda: Coupling(4, hidden=(40, 9)),
    "autoregressive": lambda: Autoregressive(4, hidden=(40, 9)),
    "elementwise": lambda: Elementwise(4),
    "radial": lambda: Radial(4, harmonics=1),
}


def both_ways(function):
    fused = function()
    with sf.use_kernels(False):
        return fused, function()


def column_weights():
    shapes = (6, 5), (4, 4), (3, 4)
    return [torch.randn(2, *form).requires_grad_() for s in shapes for form in (s, s[:1])]


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("transposed", [False, True])
def test_gradients_lie_in_memory_as_their_tensors_do(layer, transposed):
    layer = perturbed(LAYERS[layer](), 0.05)
    x = (torch.randn(4, 70).T if transposed else torch.randn(70, 4)).requires_grad_()
    leaves = [x, *layer.parameters()]
    found = torch.autograd.grad(sum(each.sum() for each in layer(x)), leaves)
    assert all(each.is_contiguous() for each in found[1:])
    assert found[0].stride() == x.stride()


def test_gradients_of_a_family_and_of_column_networks_lie_as_their_tensors_do():
    family, x = sf.CubicRational(2), torch.randn(50, 3, requires_grad=True)
    for raw in torch.randn(3, 6), torch.randn(50, 3, 6), torch.randn(6, 3, 50).permute(2, 1, 0):
        found = torch.autograd.grad(family.forward(x, raw.requires_grad_())[1].sum(), (x, raw))
        assert [each.stride() for each in found] == [x.stride(), raw.stride()]
    weights = column_weights()
    outputs, _ = run_networks(torch.randn(5, 40), weights, [5, 5], [])
    assert all(each.is_contiguous() for each in torch.autograd.grad(outputs.sum(), weights))


@pytest.mark.parametrize("layer", LAYERS)
def test_a_penalty_through_abs_which_makes_zero_tensors(layer):
    flow = sf.Flow(sf.Normal(4), [perturbed(LAYERS[layer](), 0.05)])
    x = torch.randn(9, 4, requires_grad=True)

    def gradient():
        (first,) = torch.autograd.grad(flow.log_prob(x).abs().sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), x)[0]

    torch.testing.assert_close(*both_ways(gradient), atol=1e-3, rtol=1e-3)


def test_column_networks_give_second_derivatives_and_those_of_features():
    weights, features = column_weights(), torch.randn(5, 7)

    def second():
        total = run_networks(features, weights, [5, 5], [1])[0].abs().sum()
        (first,) = torch.autograd.grad(total, weights[0], create_graph=True)
        return torch.autograd.grad(first.square().sum(), weights[2])

    def by_features():
        leaf = features.clone().requires_grad_()
        return torch.autograd.grad(run_networks(leaf, weights, [5, 5], [])[0].sum(), leaf)

    for function in second, by_features:
        torch.testing.assert_close(*both_ways(function), atol=1e-3, rtol=1e-3)


class Halved(sf.CubicConjugation):
    def displace(self, *arguments):
        return tuple(each / 2 for each in super().displace(*arguments))


def test_a_changed_family_runs_its_own_code():
    patched, narrowed = sf.CubicConjugation(2), sf.Spline()
    patched.displace = Halved(2).displace
    chains = [sf.Chain(sf.Affine(), each) for each in (Halved(2), patched, narrowed)]
    narrowed.bound = 0.5
    x = torch.randn(20, 2)
    for family in Halved(2), patched, *chains:
        layer = perturbed(Coupling(2, family=family, hidden=(4,)))
        expected = copy.deepcopy(layer).double()(x.double())[0]
        torch.testing.assert_close(layer(x)[0], expected.float(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("layer", ["coupling", "autoregressive"])
@pytest.mark.parametrize(
    "change",
    [
        nn.utils.spectral_norm,
        parametrizations.spectral_norm,
        parametrizations.weight_norm,
        lambda linear: prune.l1_unstructured(linear, "weight", 0.5),
    ],
)
def test_a_reparametrized_linear_map_acts_and_learns(layer, change):
    layer = perturbed(LAYERS[layer]())
    twin, x = copy.deepcopy(layer), torch.randn(30, 4)
    linear = change(layer.network.linears[1])
    perturbed(linear.eval())
    z, log_det = sf.Flow(sf.Normal(4), [layer]).to_latent(x)
    linear(torch.zeros(40))
    twin.network.linears[1].load_state_dict({"weight": linear.weight, "bias": linear.bias})
    torch.testing.assert_close((z, log_det), twin(x), atol=1e-3, rtol=1e-3)
    gradients = torch.autograd.grad(log_det.sum(), list(linear.parameters()))
    assert all(each.abs().max() > 0 for each in gradients)


def test_global_hooks_see_every_module():
    flow, seen = sf.coupling_flow(4, layers=2, hidden=(8,)), set()
    with register_module_forward_hook(lambda module, inputs, outputs: seen.add(module)):
        flow.log_prob(torch.randn(3, 4))
    assert seen >= {each for each in flow.layers.modules() if type(each) is not nn.ModuleList}


def test_log_prob_of_a_fresh_draw_has_a_gradient_in_it():
    flow = perturbed(sf.coupling_flow(2, layers=2, hidden=(8,)), 0.05)
    distribution = sf.adapters.FlowDistribution(flow)
    draw = distribution.rsample((5,))
    copied = draw.detach().requires_grad_()
    torch.testing.assert_close(
        torch.autograd.grad(distribution.log_prob(draw).sum(), draw),
        torch.autograd.grad(flow.log_prob(copied).sum(), copied),
    )


CHANGES = {
    "a hook": lambda flow: (
        flow.layers[2]
        .network.linears[0]
        .register_forward_hook(lambda module, inputs, output: 2 * output)
    ),
    "a method": lambda flow: setattr(flow.layers[2].network.linears[1], "forward", torch.sin),
    "a weight": lambda flow: setattr(
        flow.layers[2].network.linears[0], "bias", nn.Parameter(torch.ones(8))
    ),
    "its memory": lambda flow: setattr(flow.layers[1].network.value, "data", torch.ones(16)),
    "a parametrization": lambda flow: parametrizations.orthogonal(
        flow.layers[2].network.linears[0]
    ),
    "an order": lambda flow: flow.layers[3].order.copy_(torch.tensor([1, 0, 3, 2])),
    "a family": lambda flow: setattr(flow.layers[4], "family", sf.SinhConjugation(1)),
    "a layer": lambda flow: flow.layers.append(perturbed(Coupling(4))),
    "the layers": lambda flow: setattr(flow, "layers", flow.layers[:3]),
    "the mode": lambda flow: flow.train(),
    "a mean": lambda flow: setattr(flow.layers[0], "mean", torch.ones(4)),
    "a scale's values": lambda flow: flow.layers[0].scale.mul_(2),
    "a scale that learns": lambda flow: setattr(
        flow.layers[0], "scale", nn.Parameter(torch.full((4,), 2.0))
    ),
    "the base": lambda flow: setattr(flow, "base", sf.StudentT(4, learn=True)),
    "the base's density": lambda flow: setattr(flow.base, "coordinate_log_prob", torch.cos),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_two_calls_is_seen(change):
    family = sf.Chain(sf.Affine(), sf.Affine())
    flow = perturbed(sf.coupling_flow(4, layers=2, hidden=(8, 8), family=family, dropout=0.2))
    x = torch.randn(9, 4)

    def scores():
        torch.manual_seed(0)
        return flow.log_prob(x)

    before = flow.eval().log_prob(x)
    CHANGES[change](flow)
    fused, plain = both_ways(scores)
    torch.testing.assert_close(fused, plain, atol=1e-3, rtol=1e-3)
    assert not torch.allclose(fused, before)
    gradients = (
        torch.autograd.grad(each.sum(), [*flow.parameters()], materialize_grads=True)
        for each in (fused, plain)
    )
    for found, expected in zip(*gradients, strict=True):
        assert (found - expected).norm() <= 1e-2 * expected.norm() + 1e-4


def test_a_copy_of_a_flow_uses_its_own_weights():
    flow, x = sf.coupling_flow(4, layers=2, hidden=(8,)), torch.randn(9, 4)
    before = flow.log_prob(x)
    for twin in copy.deepcopy(flow), pickle.loads(pickle.dumps(flow)):
        assert not torch.allclose(perturbed(twin).log_prob(x), before)
    assert torch.equal(flow.log_prob(x), before)
