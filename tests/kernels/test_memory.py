"""Seeded random shapes and strides, and sizes that do not fit: nothing may leave its tensor."""

import copy
import random

import pytest
import torch
from support import perturbed, with_gradients

import smoothflow as sf
from smoothflow.layers import Autoregressive, Coupling, Permutation, Radial
from smoothflow.layers.column_networks import run_networks

FAMILY = sf.Chain(sf.Affine(), sf.CubicRational(2))
SIDES = [1, 1, 2, 3, 7, 31, 32, 33, 70]


def scattered(chance, *shape):
    """Random numbers in a random layout, with NaN in all the memory between and around them."""
    order = chance.sample(range(len(shape)), len(shape))
    steps = [chance.choice([1, 1, 2]) for _ in shape]
    margins = [chance.choice([0, 0, 1]) for _ in shape]
    whole = torch.full([shape[axis] * steps[axis] + margins[axis] for axis in order], torch.nan)
    whole = whole.permute([order.index(axis) for axis in range(len(shape))])
    part = whole[
        tuple(slice(start, None, step) for start, step in zip(margins, steps, strict=True))
    ]
    return part.copy_(0.4 * torch.randn(shape))


def assert_close(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert one.shape == other.shape
        assert one.numel() == 0 or (one - other).abs().max() <= 3e-4 * (1 + other.abs().max())


@pytest.mark.parametrize("seed", range(40))
def test_a_family_on_any_broadcast(seed):
    chance = random.Random(seed)
    torch.set_num_threads(chance.choice([1, 2]))
    shape = chance.choices(SIDES, k=chance.randrange(4))
    own = ([chance.choice([1, side, side]) for side in shape] for _ in range(2))
    x = scattered(chance, *next(own)) if shape else torch.randn(())
    raw = scattered(chance, *next(own, [])[chance.randrange(2) :], FAMILY.n_params)
    way = chance.choice([FAMILY.forward, FAMILY.inverse])
    assert_close(with_gradients(way, x, raw), with_gradients(way, x.double(), raw.double()))


def standardized(features):
    layer = sf.layers.Standardize(features)
    layer.initialize(torch.randn(9, features) * torch.randn(features).clamp(-1, 1).exp() + 0.5)
    return layer


def random_layer(chance, features, context):
    options = {
        "family": FAMILY,
        "context": chance.choice([0, context]),
        "hidden": chance.choices(SIDES, k=chance.randrange(3)),
        "dropout": chance.choice([0, 0.3]),
    }
    return chance.choice(
        [
            lambda: Coupling(features, passive=chance.randrange(features), **options),
            lambda: sf.layers.Elementwise(features, **options),
            lambda: Autoregressive(features, **options),
            lambda: Permutation(features),
            lambda: standardized(features),
            lambda: Radial(features, family=FAMILY, harmonics=chance.randrange(2)),
        ]
    )()


@pytest.mark.parametrize("seed", range(40))
def test_a_flow_of_any_sizes(seed):
    chance = random.Random(seed)
    torch.set_num_threads(chance.choice([1, 2, 3]))
    rows, features, context = chance.choices(SIDES, k=3)
    layers = [random_layer(chance, features, context) for _ in range(4)]
    layers.append(Coupling(features, family=FAMILY, context=context, hidden=(5,)))
    flow = perturbed(sf.Flow(sf.Normal(features), layers), 0.02)
    tables = scattered(chance, rows, features), scattered(chance, rows, context)
    weights = scattered(chance, rows, features), scattered(chance, rows)

    def results(flow):
        inputs = [each.to(flow.dtype).detach().requires_grad_() for each in tables]
        torch.manual_seed(seed)
        outputs = flow.to_latent(*inputs)
        mix = [each.to(flow.dtype) for each in weights]
        gradients = torch.autograd.grad(outputs, [*inputs, *flow.parameters()], mix)
        torch.manual_seed(seed)
        with torch.no_grad():
            unrecorded = flow.to_latent(*inputs)
            first = [each[:1] for each in inputs]
            one_row = *flow.eval().to_latent(*first), *flow.to_data(*first), flow.log_prob(*first)
        scores = flow.log_prob(*inputs)
        flow.train()
        return (
            *outputs,
            *gradients,
            *unrecorded,
            *one_row,
            scores,
            *torch.autograd.grad(scores, inputs, mix[1]),
        )

    assert_close(results(flow), results(copy.deepcopy(flow).double()))


def outcome(function):
    try:
        return function()
    except (RuntimeError, ValueError, IndexError):
        return None


def assert_as_plain_or_refused(function):
    found = outcome(function)
    with sf.use_kernels(False):
        expected = outcome(function)
    assert (found is None) == (expected is None)
    assert_close(found or (), expected or ())


def resized(chance, tensor):
    shape = list(tensor.shape)
    shape[chance.randrange(len(shape))] = chance.choice([0, 1, 2, 100])
    return 0.1 * torch.randn(shape)


@pytest.mark.parametrize("seed", range(40))
def test_a_weight_of_another_size(seed):
    chance = random.Random(seed)
    features = chance.choice([2, 3])
    layers = [Radial(features, harmonics=1), Coupling(features, hidden=(4, 4))]
    layer, x = perturbed(layers[seed % 2], 0.05), torch.randn(40, features)
    parameter = chance.choice(list(layer.parameters()))
    parameter.data = resized(chance, parameter)
    assert_as_plain_or_refused(lambda: layer(x))


@pytest.mark.parametrize("seed", range(40))
def test_column_networks_of_inconsistent_sizes(seed):
    chance = random.Random(seed)
    shapes = (6, 5), (4, 4), (3, 4)
    tensors = [torch.randn(5, 40), *(torch.randn(2, *f) for s in shapes for f in (s, s[:1]))]
    reach, exposed = [5, 5], [1]
    if seed % 2:
        index = chance.randrange(len(tensors))
        tensors[index] = resized(chance, tensors[index])
    else:
        reach = chance.choice([[5, 5], [5, 10**6], [5], [5, 5, 5], [-9, 5]])
        exposed = chance.choice([[1], [2], [-1], [0, 0]])
    assert_as_plain_or_refused(lambda: run_networks(tensors[0], tensors[1:], reach, exposed))


def test_a_tensor_without_memory():
    zeros = torch._efficientzerotensor((40, 2))
    layer = perturbed(Coupling(2, hidden=(4,)))
    assert_close(
        sf.Affine().forward(zeros, torch.ones(2)), sf.Affine().forward(zeros.clone(), torch.ones(2))
    )
    x = torch.randn(40, 2, requires_grad=True)
    assert not torch.autograd.grad(layer(x)[0], x, zeros)[0].any()
