"""Products in bfloat16. Without the instruction they run spelled out, and are only compiled."""

import os
import platform
import subprocess
import sys

import pytest
import torch
from support import perturbed
from torch.nn.functional import silu

import smoothflow as sf
from smoothflow.kernels.networks import bfloat16
from smoothflow.layers import Coupling


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(bfloat16, "pays", lambda: True)


def results(layer, x, mixed):
    leaves = [x.requires_grad_(), *layer.parameters()]
    with torch.autocast("cpu", enabled=mixed):
        z, log_det = layer(x)
    return z, log_det, *torch.autograd.grad(z.square().sum() + log_det.sum(), leaves)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("features", "hidden"), [(2, (32, 7, 64)), (42, (320, 33)), (64, (96,))])
def test_values_and_gradients_differ_by_rounding_only(features, hidden, threads, always):
    torch.set_num_threads(threads)
    family = sf.Chain(sf.Affine(), sf.CubicConjugation(7))
    layer = perturbed(Coupling(features, hidden=hidden, family=family), 0.02)
    x = torch.randn(100, features)
    pairs = zip(results(layer, x, True), results(layer, x, False), strict=True)
    errors = [((found - exact).norm() / exact.norm()).item() for found, exact in pairs]
    assert 1e-4 < max(errors) < 0.02


def test_a_product_is_that_of_the_rounded_factors(always):
    layer = perturbed(Coupling(2, family=sf.Affine(), hidden=(64,)))
    x = torch.tensor([[0.3, 0.0], [-1.0, 0.0], [torch.nan, 0.0]])
    first, last = layer.network.linears
    factors = (each.bfloat16().float() for each in (silu(first(x[:, :1])), last.weight[0]))
    expected = torch.mv(*factors) + last.bias[0]
    with torch.autocast("cpu"):
        torch.testing.assert_close(layer(x)[0][:, 1], expected, equal_nan=True)


@pytest.mark.parametrize(("least_gain", "is_used"), [(0, True), (1.25, False)])
def test_products_are_used_if_right_and_faster(least_gain, is_used, monkeypatch):
    if bfloat16.has_instruction():
        pytest.skip("the spelled-out products serve as the slow ones")
    for name in bfloat16.OPERATIONS:
        bfloat16.compile_operation(name, bfloat16.OPERATIONS[name])
    monkeypatch.setattr(bfloat16, "has_instruction", lambda: True)
    monkeypatch.setattr(bfloat16, "_LEAST_GAIN", least_gain)
    assert bfloat16.pays.__wrapped__() == is_used


@pytest.mark.skipif(platform.machine() != "x86_64", reason="compiles for x86")
def test_compiles_to_the_instruction(tmp_path):
    program = """
from smoothflow.kernels.networks import bfloat16
for name in ("multiply_pairs", "multiply_transposed_pairs", "add_outer_pairs"):
    code = bfloat16.compile_operation(name, bfloat16.OPERATIONS[name])._library.get_asm_str()
    print(code.count("vdpbf16ps"), code.count("vmulps") + code.count("vfmadd"))
"""
    environment = {
        "NUMBA_CPU_NAME": "cooperlake",
        "NUMBA_CPU_FEATURES": "+avx512bf16",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    command = [sys.executable, "-c", program]
    counts = subprocess.check_output(command, env=os.environ | environment, text=True).split()
    assert len(counts) == 6 and min(map(int, counts[::2])) >= 6 and set(counts[1::2]) == {"0"}
