"""The Triton kernels: on a card where there is one, and otherwise interpreted and compiled.

The interpreter and the compiler cannot share a process, so the first gets one of its own.
"""

import os
import subprocess
import sys

import pytest
import torch
from support import FAMILIES, STACKS, direction, with_gradients

import smoothflow as sf
from smoothflow.families.base import members_of
from smoothflow.kernels import dispatch
from smoothflow.kernels.triton import families as gpu

triton = pytest.importorskip("triton")


def assert_as_plain(family, inverse, device):
    shapes = [((300,), (300,)), ((5, 3), (3,)), ((2, 1, 7), (4, 7))]
    for value_shape, raw_shape in shapes:
        x, raw = 2 * torch.randn(value_shape), 0.4 * torch.randn(*raw_shape, family.n_params)
        with sf.use_kernels(True):
            found = with_gradients(direction(family, inverse), x.to(device), raw.to(device))
        expected = with_gradients(direction(family, inverse), x.double(), raw.double())
        for ours, plain in zip(found, expected, strict=True):
            torch.testing.assert_close(ours.cpu().double(), plain, atol=2e-3, rtol=2e-3)
    x = torch.tensor([torch.nan, 0, 1e-20, -1e6, 1e30], device=device)
    with sf.use_kernels(True):
        found = with_gradients(direction(family, inverse), x, torch.randn(5, family.n_params).to(x))
    assert found[0][0].isnan() and all(each[1:].isfinite().all() for each in found)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_on_a_card(family, inverse):
    assert_as_plain(family, inverse, "cuda")


def test_in_the_interpreter():
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, __file__], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.split() == [str(4 * len(FAMILIES)), "kernels"]


@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize("inverse", [False, True])
def test_compiles_for_sm_90(inverse, gradient, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    family = sf.Chain(sf.Affine(), *(stack(1) for stack in STACKS), sf.Spline(2))
    signature = dict.fromkeys(gpu.POINTERS, "*fp32") | dict.fromkeys(gpu.INTEGERS, "i32")
    source = triton.compiler.ASTSource(
        gpu.kernel_of(members_of(family), inverse, gradient),
        signature | {"BLOCK": "constexpr"},
        {"BLOCK": gpu.BLOCK},
    )
    compiled = triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 90, 32))
    assert ".target sm_90" in compiled.asm["ptx"] and ".f64" not in compiled.asm["ptx"]
    assert len(compiled.asm["cubin"]) > 0


if __name__ == "__main__":
    torch.manual_seed(0)
    dispatch._backend = lambda on_card: gpu
    for each in FAMILIES:
        for way in (False, True):
            assert_as_plain(each, way, "cpu")
    print(gpu.kernel_of.cache_info().currsize, "kernels")
