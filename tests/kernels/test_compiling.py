"""Compiling from many threads, with a damaged cache, and with the compiler switched off."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

from smoothflow.kernels.cpu.compiler import compile_function, once


def run(program, **environment):
    command = [sys.executable, "-c", "import torch, smoothflow as sf\n" + program]
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def test_threads_share_one_result():
    @once
    def slow(key):
        time.sleep(0.02)
        return object()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(slow, [0, 0, 0, 0, 1, 1]))) == 2


def test_first_calls_from_four_threads():
    program = """
from concurrent.futures import ThreadPoolExecutor
flow, x = sf.coupling_flow(6, seed=0), torch.ones(500, 6)
with ThreadPoolExecutor(4) as pool:
    print(len(set(pool.map(lambda _: flow.to_data(x)[0].sum().item(), range(16)))))
"""
    assert run(program).strip() == "1"


def test_a_disabled_compiler_gives_the_plain_path():
    program = """
layers = [sf.layers.Radial(2), sf.layers.Coupling(2)]
print(sf.Flow(sf.Normal(2), layers).log_prob(torch.ones(2)).item())
"""
    assert float(run(program, NUMBA_DISABLE_JIT="1")) == pytest.approx(-1 - np.log(2 * np.pi), 1e-5)


def double(values):
    values[0] *= 2


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


def test_a_damaged_cache_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def was_cached():
        compiled = compile_function(double, numba.void(numba.float64[:]), "double", numba.njit)
        compiled(values := np.ones(1))
        assert values[0] == 2
        return bool(compiled.stats.cache_hits)

    assert [was_cached(), was_cached()] == [False, True]
    for ending, damage in ("nbi", lambda _: b""), ("nbc", lambda old: old[:99]), ("nbc", flipped):
        (path,) = tmp_path.rglob(f"*.{ending}")
        path.write_bytes(damage(path.read_bytes()))
        assert [was_cached(), was_cached()] == [False, True]
