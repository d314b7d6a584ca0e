"""On a CUDA card: the Triton kernels and a training step, beside eager, compiled and zuko.

    python benchmarks/speed/gpu.py

`--device cpu` times the CPU's kernels in the same way.
"""

import argparse

import torch
from our_flows import FAMILIES, smoothflow_flow
from timing import print_table, time_in_turns
from torch_flows import zuko_flow

import smoothflow as sf


def finished(call, device, kernels=False):
    def run():
        with sf.use_kernels(kernels):
            call()
        if device.type == "cuda":
            torch.cuda.synchronize()

    return run


def bandwidth(family, size, device):
    """Gigabytes a second that a forward pass reads and writes, beside a plain copy."""
    x, raw = torch.randn(size, device=device), torch.randn(family.n_params, size, device=device).T
    compiled, spare = torch.compile(family.forward), torch.empty_like(raw)
    calls = {
        "kernels": finished(lambda: family.forward(x, raw), device, kernels=True),
        "eager": finished(lambda: family.forward(x, raw), device),
        "torch.compile": finished(lambda: compiled(x, raw), device),
    }
    seconds = time_in_turns(calls | {"copy": finished(lambda: spare.copy_(raw), device)})
    moved = dict.fromkeys(calls, raw.nbytes + 3 * x.nbytes) | {"copy": 2 * raw.nbytes}
    return {name: moved[name] / seconds[name] / 1e9 for name in seconds}


def steps(features, batch, device):
    def step(flow, kernels=False):
        flow.module.to(device)
        return finished(
            flow.training_step(torch.randn(batch, features, device=device)), device, kernels
        )

    family = FAMILIES["cubic conjugation"]
    calls = {
        "kernels": step(smoothflow_flow(features, family), kernels=True),
        "eager": step(smoothflow_flow(features, family)),
        "zuko": step(zuko_flow(features)),
        "zuko, torch.compile": step(zuko_flow(features).compiled()),
    }
    return {name: 1e3 * each for name, each in time_in_turns(calls).items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--elements", type=int, default=2**23)
    parser.add_argument("--batch-size", type=int, default=4096)
    parser.add_argument("--families", nargs="*", choices=FAMILIES, default=list(FAMILIES))
    options = parser.parse_args()
    device = options.device
    print_table(
        "GB/s", {k: bandwidth(FAMILIES[k], options.elements, device) for k in options.families}
    )
    print_table(
        "ms a step", {f"{n} features": steps(n, options.batch_size, device) for n in (8, 42)}
    )


if __name__ == "__main__":
    main()
