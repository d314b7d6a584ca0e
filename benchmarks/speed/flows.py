"""Time whole flows beside zuko, nflows, flowjax and bijx.

    python benchmarks/speed/flows.py step [--compile]
    python benchmarks/speed/flows.py log_prob [--rows N] [--compile]
    python benchmarks/speed/flows.py sample [--rows N]

Every flow has 8 couplings whose networks have two hidden layers of 128, and 23 parameters an
element: the peers' 8-bin spline, or an affine map with an analytic stack.
"""

import argparse

import jax_flows
import numpy as np
import torch_flows
from timing import print_table, time_in_turns, time_once

BATCH = 512
CHUNKS = (1024, 8192)
PEERS = {
    "zuko": torch_flows.zuko_flow,
    "nflows": torch_flows.nflows_flow,
    "flowjax": jax_flows.flowjax_flow,
    "bijx": jax_flows.bijx_flow,
}


def contenders(features, options):
    ours = {
        f"smoothflow, {name}": torch_flows.smoothflow_flow(features, family)
        for name, family in torch_flows.FAMILIES.items()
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
    batch = normal_rows(BATCH, features)
    steps = {name: flow.training_step(batch) for name, flow in (ours | peers).items()}
    return with_ratios(time_in_turns(steps), ours, "ms", 1e3)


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
    options = parser.parse_args()
    measure = time_steps if options.job == "step" else time_rows
    for features in options.features:
        columns = measure(*contenders(features, options), features, options)
        print_table(f"{options.job}, {features} features", columns, digits=2)


if __name__ == "__main__":
    main()
