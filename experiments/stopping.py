"""When a fit without a budget ends, beside the time at which it came within 0.02 nats of its score.

    python experiments/stopping.py DATA

Every flow is the default `coupling_flow`. Times are processor times, and losses are in nats.
"""

import argparse
import time
from pathlib import Path

import real_data
import torch
from sklearn.datasets import make_moons

import smoothflow as sf

NEAR, TEST_ROWS = 0.02, 10_000


def moons(count, seed):
    return torch.tensor(make_moons(count, noise=0.05, random_state=seed)[0]).float()


def drawn(target):
    return lambda count, seed: target.sample(count, torch.Generator().manual_seed(seed))


def simulated(draw, count):
    return lambda folder, seed: (draw(count, seed), draw(TEST_ROWS, 100))


def magic(folder, seed):
    parts = real_data.load(folder, "magic")
    return parts["train"], parts["test"]


TARGETS = {
    "two moons": simulated(moons, 5000),
    "ring": simulated(drawn(sf.targets.Ring()), 1000),
    "spiral": simulated(drawn(sf.targets.Spiral()), 20_000),
    "MAGIC": magic,
}


def run(name, seed, options):
    train, test = TARGETS[name](options.data, seed)
    flow = sf.coupling_flow(train.shape[1], seed=seed)
    result = sf.fit(flow, train, seed=seed, patience=options.patience or "auto")
    near = next(each for each in result.history if each.validation_loss <= result.best_loss + NEAR)
    with torch.no_grad():
        loss = -flow.log_prob(test).mean()
    print(
        f"{name}, seed {seed}: near at step {near.step}, ended at {result.steps} after "
        f"{result.seconds:.1f} s ({result.seconds / near.seconds:.2f} ×), test loss {loss:.3f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--patience", type=int, help="to see what a longer fit would gain")
    options = parser.parse_args()
    torch.set_num_threads(1)
    sf.fit(sf.coupling_flow(2), moons(100, 0), max_steps=1)
    time.perf_counter = time.process_time
    for name in options.targets:
        for seed in options.seeds:
            run(name, seed, options)


if __name__ == "__main__":
    main()
