"""smoothflow alone: start-up, threads, memory and growth with size.

python benchmarks/speed/machine.py
"""

import os
import re
import resource
import subprocess
import sys
import tempfile

import numba
import torch
from our_flows import FAMILIES, smoothflow_flow
from timing import print_table, time_in_turns

import smoothflow as sf
from smoothflow.kernels.cpu import steps

FIRST_FIT = """
import time, torch, smoothflow as sf
flow, rows = sf.coupling_flow(4), torch.randn(99, 4)
with sf.use_kernels(False):
    sf.fit(flow, rows, max_steps=1)
began = time.perf_counter()
sf.fit(flow, rows, max_steps=1)
print(time.perf_counter() - began)
"""


def start_up():
    def help_page():
        subprocess.run(
            [sys.executable, "-m", "smoothflow", "--help"], capture_output=True, check=True
        )

    print(f"--help: {time_in_turns({'help': help_page}, rounds=3)['help']:.2f} s")
    with tempfile.TemporaryDirectory() as cache:
        for name in ("first", "later"):
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            waited = subprocess.check_output([sys.executable, "-c", FIRST_FIT], env=environment)
            print(f"a {name} fit waits {float(waited):.2f} s for its kernels")


def assembly():
    """Count arithmetic instructions on packed and on single floats, in freshly compiled code."""
    steps.compile_function = lambda function, signature, _: numba.cfunc(signature)(function)
    for kind, size in (("cubic_conjugation", 3), ("cubic_rational", 3), ("sinh_conjugation", 4)):
        code = steps.compile_step.__wrapped__(kind, size, False, True)._library.get_asm_str()
        found = re.findall(r"\bv(?:f[n]?m\w+?|add|sub|mul|div|sqrt)([ps])s\b", code)
        print(f"{kind}: {found.count('p')} vector and {found.count('s')} scalar instructions")


def memory():
    flow, rows = sf.coupling_flow(42).requires_grad_(False), torch.randn(1_000_000, 42)
    flow.log_prob(rows[:20_000])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    flow.log_prob(rows)
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    print(f"from 20,000 rows to a million, the peak memory grows by {growth / 1e3:.0f} MB")


def on_threads(count, call):
    def limited():
        torch.set_num_threads(count)
        call()

    return limited


def threads():
    family, square = sf.CubicConjugation(8), torch.randn(512, 512)
    x, raw = torch.randn(65536), torch.randn(family.n_params, 65536).T
    flow = smoothflow_flow(8, FAMILIES["cubic conjugation"])
    calls = {
        "a stack on 65,536 elements": lambda: family.forward(x, raw),
        "a training step, 8 features": flow.training_step(torch.randn(512, 8).numpy()),
        "a product of 0.268 GFLOP": lambda: square @ square,
    }
    both = {(name, n): on_threads(n, call) for name, call in calls.items() for n in (1, 2)}
    seconds = time_in_turns(both, rounds=5, seconds=0.1)
    print_table("ms", {f"{n} threads": {k: 1e3 * seconds[k, n] for k in calls} for n in (1, 2)}, 2)


def growth():
    def scoring(rows=8192, features=8, depth=8, layers=8):
        family = sf.Chain(sf.Affine(), sf.CubicConjugation(depth))
        flow, x = (
            sf.coupling_flow(features, layers=layers, family=family),
            torch.randn(rows, features),
        )
        return torch.no_grad()(lambda: flow.log_prob(x))

    changes = [
        {},
        {"rows": 81920},
        {"features": 32},
        {"features": 128},
        {"depth": 32},
        {"layers": 32},
    ]
    seconds = time_in_turns({str(each): scoring(**each) for each in changes}, rounds=3, seconds=0.1)
    print_table("log_prob", {"ms": {name: 1e3 * each for name, each in seconds.items()}})


if __name__ == "__main__":
    for part in (memory, start_up, threads, growth, assembly):
        part()
