"""The kernels against their specification, and the ways in which PyTorch can call them."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import FAMILIES, STACKS, direction, with_gradients
from torch.autograd import forward_ad

import smoothflow as sf

CHAIN = sf.Chain(sf.Affine(), *(stack(1) for stack in STACKS), sf.Spline())
LAYOUTS = {
    "parameters last": lambda p: (torch.randn(700), torch.randn(700, p)),
    "parameters first": lambda p: (torch.randn(512, 3), torch.randn(p, 3, 512).permute(2, 1, 0)),
    "channels": lambda p: (torch.randn(5, 64), torch.randn(5, p, 64).mT),
    "ragged channels": lambda p: (torch.randn(3, 275), torch.randn(3, p, 275).mT),
    "shared by all": lambda p: (torch.randn(9, 70), torch.randn(p)),
    "shared by a column": lambda p: (torch.randn(300, 3), torch.randn(3, p)),
    "shared by a short row": lambda p: (torch.randn(50, 3), torch.randn(50, 1, p)),
    "shared by a long row": lambda p: (torch.randn(3, 600), torch.randn(3, 1, p)),
    "expanded": lambda p: (torch.randn(40, 2), torch.randn(p).expand(40, 2, p)),
    "broadcast input": lambda p: (torch.randn(30, 1), torch.randn(4, p)),
    "sliced": lambda p: (torch.randn(80, 4)[::2, 1:], torch.randn(40, 5, 2 * p)[:, :3, ::2]),
    "three strides": lambda p: (torch.randn(3, 4, 5), torch.randn(3, 1, 5, p)),
    "one element": lambda p: (torch.randn(()), torch.randn(p)),
    "no elements": lambda p: (torch.randn(0, 3), torch.randn(3, p)),
}


def assert_agree(found, expected):
    for one, other in zip(found, expected, strict=True):
        scale = other.abs().mean().nan_to_num().item()
        torch.testing.assert_close(one.double(), other, rtol=5e-4, atol=2e-4 * scale + 1e-6)


def assert_kernel_matches(function, x, raw):
    with sf.use_kernels(True):
        found = with_gradients(function, x, raw)
    assert_agree(found, with_gradients(function, x.double(), raw.double()))


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_values_and_gradients_match_the_specification(family, inverse):
    x, raw = 2 * torch.randn(1000), torch.randn(1000, family.n_params) / 2
    assert_kernel_matches(direction(family, inverse), x, raw)
    assert "Fused" in family.forward(x, raw.requires_grad_())[0].grad_fn.name()


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(layout, inverse):
    x, raw = LAYOUTS[layout](CHAIN.n_params)
    storage = torch.empty(0).set_(raw.untyped_storage())
    storage *= 0.3
    assert_kernel_matches(direction(CHAIN, inverse), x, raw)


@pytest.mark.parametrize("inverse", [False, True])
def test_second_derivatives_where_parameters_depend_on_the_input(inverse):
    x, weights = torch.randn(40), torch.randn(CHAIN.n_params) / 4

    def curvature(x, weights):
        x, weights = x.clone().requires_grad_(), weights.clone().requires_grad_()
        value, log_slope = direction(CHAIN, inverse)(x, x.sin()[:, None] * weights)
        (first,) = torch.autograd.grad((value + log_slope).sum(), x, create_graph=True)
        return first, *torch.autograd.grad(first.square().sum(), (x, weights))

    assert_agree(curvature(x, weights), curvature(x.double(), weights.double()))


@pytest.mark.parametrize("inverse", [False, True])
def test_every_way_to_differentiate_gives_the_slope(inverse):
    x, raw = torch.randn(5), torch.randn(CHAIN.n_params) / 3
    slope = direction(CHAIN, inverse)(x, raw)[1].exp()

    def function(x):
        return direction(CHAIN, inverse)(x, raw)[0]

    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(function(forward_ad.make_dual(x, torch.ones(5)))).tangent
    for found in (
        tangent,
        torch.func.vmap(torch.func.grad(function))(x),
        torch.func.jvp(function, (x,), (torch.ones(5),))[1],
        torch.func.jacrev(function)(x).diagonal(),
        torch.autograd.functional.jacobian(function, x, vectorize=True).diagonal(),
    ):
        torch.testing.assert_close(found, slope, rtol=1e-4, atol=1e-5)


def test_compiles_as_one_graph():
    x, raw = torch.randn(9), torch.randn(9, CHAIN.n_params) / 3

    def both(x, raw):
        return CHAIN.inverse(CHAIN.forward(x, raw)[0] + 1, raw)

    compiled = torch.compile(both, fullgraph=True, backend="eager")
    assert_agree(with_gradients(compiled, x, raw), with_gradients(both, x.double(), raw.double()))


def test_use_kernels():
    x, raw = torch.randn(4, requires_grad=True), torch.zeros(2)
    with sf.use_kernels(False):
        assert "Fused" not in sf.Affine().forward(x, raw)[0].grad_fn.name()
        with sf.use_kernels(None):
            assert "Fused" in sf.Affine().forward(x, raw)[0].grad_fn.name()
    with sf.use_kernels(True), pytest.raises(ValueError, match="float32"):
        sf.Affine().forward(x.double(), raw.double())


def test_results_do_not_depend_on_threads():
    x, raw = torch.randn(20_000), torch.randn(CHAIN.n_params) / 3
    alone = with_gradients(CHAIN.forward, x, raw)
    torch.set_num_threads(2)
    with ThreadPoolExecutor(2) as pool:
        for together in pool.map(lambda _: with_gradients(CHAIN.forward, x, raw), range(4)):
            assert all(map(torch.equal, alone, together))
    assert torch.get_num_threads() == 2


class Mapped(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return sf.Affine().forward(torch.zeros(50_000), torch.tensor([index + 1.0, 0]))[0].mean()


def test_forked_loader_workers_survive_a_threaded_parent():
    torch.set_num_threads(2)
    assert Mapped()[0] == 1
    loader = torch.utils.data.DataLoader(Mapped(), num_workers=1, timeout=60)
    assert [each.item() for each in loader] == [1, 2]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_of_a_threaded_parent_does_not_hang():
    torch.set_num_threads(2)
    assert Mapped()[0] == 1
    child = multiprocessing.get_context("fork").Process(target=lambda: Mapped()[1], daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_second_process_finds_the_kernels_on_disk():
    sf.Affine().forward(torch.zeros(1), torch.zeros(2))
    program = "import torch, smoothflow as sf; sf.Affine().forward(torch.zeros(1), torch.zeros(2))"
    environment = {**os.environ, "NUMBA_DEBUG_CACHE": "1"}
    log = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert log.count("data loaded") == 3
    assert "data saved" not in log
