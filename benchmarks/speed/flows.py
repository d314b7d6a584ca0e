"""Time whole flows beside zuko, nflows, flowjax and bijx.

    python benchmarks/speed/flows.py step [--compile] [--mixed]
    python benchmarks/speed/flows.py log_prob [--rows N] [--compile]
    python benchmarks/speed/flows.py sample [--rows N]

Every flow has 8 couplings whose networks have two hidden layers of 128, and 23 parameters an
element: the peers' 8-bin spline, or an affine map with an analytic stack.
"""

import argparse

import jax_flows
import limit
import numpy as np
import our_flows
import torch
import torch_flows
from our_flows import BATCH, FAMILIES
from timing import print_table, time_in_turns, time_once

CHUNKS = (1024, 8192)
PEERS = {
    "zuko": torch_flows.zuko_flow,
    "nflows": torch_flows.nflows_flow,
    "flowjax": jax_flows.flowjax_flow,
    "bijx": jax_flows.bijx_flow,
}


def contenders(features, options):
    ours = {
        f"smoothflow, {name}": our_flows.smoothflow_flow(features, family)
        for name, family in FAMILIES.items()
    }
    peers = {name: PEERS[name](features) for name in options.peers}
    if options.compile:
        peers["zuko, torch.compile"] = torch_flows.zuko_flow(features).compiled()
    return ours, peers


def normal_rows(rows, features):
    return np.random.default_rng(0).standard_normal((rows, features), dtype=np.float32)


def with_ratios(seconds, ours, unit, scale):
    fastest = min(value for name, value in seconds.items() if name not in ours)
    return {
        unit: {name: scale * each for name, each in seconds.items()},
        "× fastest peer": {name: fastest / each for name, each in seconds.items() if name in ours},
    }


def time_steps(ours, peers, features, options):
    """`sf.fit` and a user's own loop, beside the peers. Every ratio is to a peer in float32."""
    batch, default = normal_rows(BATCH, features), next(iter(FAMILIES.values()))
    steps = {
        f"sf.fit, {name}": our_flows.step_of_fit(features, family)
        for name, family in FAMILIES.items()
    }
    steps["own loop with Adam"] = next(iter(ours.values())).training_step(batch)
    in_float32 = list(steps)
    if options.mixed:
        steps["sf.fit, mixed"] = our_flows.step_of_fit(features, default, mixed_precision=True)
        for name, flow in peers.items():
            if isinstance(flow, our_flows.TorchFlow):
                steps[f"{name}, under autocast"] = flow.under_autocast().training_step(batch)
    seconds = time_in_turns(
        steps | {name: flow.training_step(batch) for name, flow in peers.items()},
        rounds=options.rounds,
    )
    speed = limit.operations_per_second(torch.get_num_threads())
    print(f"\nThe processor's limit is {speed / 1e9:.0f} GFLOP/s.")
    least = our_flows.products_of_step(features) / speed
    shares = {name: 100 * least / seconds[name] for name in in_float32}
    return with_ratios(seconds, steps, "ms", 1e3) | {"% of the limit": shares}


def time_rows(ours, peers, features, options):
    """Every library on a few rows, and then the fastest peer and our default on all of them.

    The peers do not split large batches, which costs them time and gigabytes. Each is therefore
    called in a loop, at whichever chunk size suits it.
    """

    def call(flow, rows):
        if options.job == "sample":
            return flow.sample(rows)
        return flow.log_prob(normal_rows(rows, features))

    calls = {(name, size): call(flow, size) for name, flow in peers.items() for size in CHUNKS}
    calls |= {(name, CHUNKS[-1]): call(flow, CHUNKS[-1]) for name, flow in ours.items()}
    per_row = {
        key: each / key[1] for key, each in time_in_turns(calls, rounds=3, seconds=0.1).items()
    }
    best = {
        name: min(per_row.get((name, size), np.inf) for size in CHUNKS) for name in ours | peers
    }
    columns = with_ratios(best, ours, "µs a row", 1e6)

    peer, size = min((key for key in per_row if key[0] in peers), key=per_row.get)
    default = next(iter(ours))
    repeats = options.rows // size
    plans = {default: (call(ours[default], repeats * size), 1), peer: (calls[peer, size], repeats)}
    scale = options.rows / (repeats * size)
    columns[f"s for {options.rows:,}"] = {n: scale * time_once(*plan) for n, plan in plans.items()}

    single = {name: call(flow, 1) for name, flow in ({default: ours[default]} | peers).items()}
    latency = time_in_turns(single, rounds=3, seconds=0.05)
    return columns | {"ms for one row": {name: 1e3 * each for name, each in latency.items()}}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["step", "log_prob", "sample"])
    parser.add_argument("--features", type=int, nargs="+", default=[8, 42])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--compile", action="store_true", help="add zuko under torch.compile")
    parser.add_argument("--mixed", action="store_true", help="add steps in bfloat16")
    parser.add_argument("--rounds", type=int, default=7, help="of turns at a step")
    options = parser.parse_args()
    measure = time_steps if options.job == "step" else time_rows
    for features in options.features:
        columns = measure(*contenders(features, options), features, options)
        print_table(f"{options.job}, {features} features", columns, digits=2)


if __name__ == "__main__":
    main()
