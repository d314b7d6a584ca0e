"""Does closed-form whitening shorten the training of an analytic coupling flow?

Three starts share the networks' first weights, the batches and the steps: standardised columns,
one whitening layer first, and the paper's closed-form coupling before each analytic one.

    python experiments/whitening_start.py DATA
"""

import argparse
import time
from pathlib import Path

import torch
from real_data import load

import smoothflow as sf
from smoothflow.families import resolve_family
from smoothflow.layers import Coupling, LinearCoupling, Whiten

NAMES = ("power", "magic", "htru2", "parkinsons", "miniboone", "bsds300")
STARTS = ("standardised", "whitened", "blocks")


def build(features: int, start: str, options: argparse.Namespace) -> sf.Flow:
    hidden, family = (options.width, options.width), resolve_family("cubic-conjugation", width=1)
    plain = sf.coupling_flow(
        features, layers=options.layers, hidden=hidden, family=family, seed=options.seed
    )
    layers = [Whiten(features) if start == "whitened" else plain.layers[0]]
    for layer in plain.layers[1:]:
        if start == "blocks" and isinstance(layer, Coupling):
            layers.append(LinearCoupling(features))
        layers.append(layer)
    return sf.Flow(plain.base, layers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--names", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--starts", nargs="+", choices=STARTS, default=STARTS)
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    for name in options.names:
        rows = load(options.data, name)
        features = rows["train"].shape[1]
        correlation = sf.whitening.Moments(rows["train"]).split().correlation
        print(f"{name}: {features} columns, C = {correlation:.1f}")
        goal = None
        for start in options.starts:
            flow, began = build(features, start, options), time.process_time()
            result = sf.fit(
                flow,
                rows["train"],
                validation=rows["validation"],
                max_steps=options.steps,
                batch_size=256,
                patience=None,
                seed=options.seed,
            )
            seconds = time.process_time() - began
            goal = result.best_loss if goal is None else goal
            steps = [check.step for check in result.history if check.validation_loss <= goal]
            reached = min([*steps, result.best_step]) if result.best_loss <= goal else "never"
            with torch.no_grad():
                test = flow.log_prob(rows["test"]).double().mean().item()
            print(
                f"  {start:<13} validation {-result.best_loss:8.3f}  test {test:8.3f}"
                f"  {seconds:5.1f} s  steps to the first start's best: {reached}",
                flush=True,
            )
    print(f"{time.process_time():.0f} s of processor time")


if __name__ == "__main__":
    main()
