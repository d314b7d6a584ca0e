"""The default family and starting widths beside others, on sharp and smooth targets.

    python experiments/defaults.py DATA cubic-conjugation:1 cubic-rational

A contender is a family's name, and after a colon its starting widths. Each gets the same processor
time on each target. The figures are test losses in nats, less the entropy where that is known.
"""

import argparse
import math
import statistics
import time
from pathlib import Path

import real_data
import torch

import smoothflow as sf
from smoothflow.families import resolve_family

ROWS = 20_000


def drawn(target):
    generator = torch.Generator().manual_seed(0)
    train, test = (target.sample(ROWS, generator) for _ in range(2))
    return train, test, -target.log_prob(test).mean().item()


def from_noise(features, mapping):
    """Rows that `mapping` makes of normal noise. It also returns its log determinant."""
    noise = torch.randn(2 * ROWS, features, generator=torch.Generator().manual_seed(0))
    rows, log_det = mapping(noise)
    losses = 0.5 * (noise.square() + math.log(2 * math.pi)).sum(1) + log_det
    return rows[:ROWS], rows[ROWS:], losses[ROWS:].mean().item()


def funnel(z):
    return torch.cat([z[:, :1], z[:, 1:] * z[:, :1].exp()], 1), z[:, 0] * (z.shape[1] - 1)


def bananas(z):
    return z + torch.nn.functional.pad(z[:, :-1].square(), (1, 0)) / 2, 0


def seven_peaks():
    generator, angles = torch.Generator().manual_seed(0), torch.arange(7) * 2 * math.pi / 7
    centres = 2 * torch.stack([angles.cos(), angles.sin()], 1)
    rows = centres[torch.randint(7, (2 * ROWS,), generator=generator)]
    rows += 0.1 * torch.randn(2 * ROWS, 2, generator=generator)
    return rows[:ROWS], rows[ROWS:], math.log(7 * 2 * math.pi * math.e * 0.1**2)


def table(folder, name):
    parts = real_data.load(folder, name)
    return parts["train"], parts["test"], 0.0


def targets(folder):
    """Each target's rows, and the builder and options of its flow."""
    small = {"layers": 3, "hidden": (64, 64)}
    return {
        "seven peaks": lambda: (seven_peaks(), sf.coupling_flow, small),
        "spiral": lambda: (drawn(sf.targets.Spiral()), sf.coupling_flow, small),
        "POWER": lambda: (table(folder, "power"), sf.autoregressive_flow, small),
        "funnel": lambda: (from_noise(6, funnel), sf.coupling_flow, small | {"layers": 4}),
        "bananas": lambda: (from_noise(6, bananas), sf.autoregressive_flow, small),
        "MAGIC": lambda: (table(folder, "magic"), sf.coupling_flow, {}),
    }


def family_of(contender):
    name, _, widths = contender.partition(":")
    options = {"width": [float(each) for each in widths.split(",")]} if widths else {}
    return resolve_family(name, **options)


def loss(task, contender, seed, seconds):
    (train, test, entropy), builder, options = task
    flow = builder(train.shape[1], family=family_of(contender), seed=seed, **options)
    sf.fit(flow, train, max_seconds=seconds, patience=None, seed=seed)
    with torch.no_grad():
        return -flow.log_prob(test).mean().item() - entropy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("contenders", nargs="+")
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    torch.set_num_threads(1)
    # Budgets then count processor time, which other work on the machine does not use up.
    time.perf_counter = time.process_time
    print(f"| | {' | '.join(options.contenders)} |\n|{'---|' * (len(options.contenders) + 1)}")
    for name, make in targets(options.data).items():
        task, cells = make(), []
        for contender in options.contenders:
            loss(task, contender, 0, 0.01)
            found = [loss(task, contender, seed, options.seconds) for seed in options.seeds]
            cells.append(f"{statistics.mean(found):.3f} ± {statistics.pstdev(found):.3f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
