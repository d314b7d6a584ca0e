"""G and S of affine coupling flows on MNIST against depth, with the precise bound's prediction.

These are small runs: one hidden layer of 256 and a few hundred steps from the closed form.

    python experiments/whitening_digits.py DATA
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from places import FIGURES
from real_data import digits

from smoothflow import whitening
from smoothflow.diagnostics.profile import layer_profile
from smoothflow.flows import Flow
from smoothflow.flows.whitening import whitening_flow
from smoothflow.report.style import DATA, GUIDE, INK, MODEL, panels
from smoothflow.training import fit
from smoothflow.training.blockwise import fit_blockwise

HIDDEN = (256,)
LAYERS_PER_BLOCK = 3


def measure(moments: whitening.Moments) -> tuple[float, float]:
    """S of some codes, and the precise bound on S after one more block."""
    bound = whitening.bounds(np.linalg.eigvalsh(moments.covariance)).precise
    return moments.non_standardness(), bound


@torch.no_grad()
def end_to_end(rows: dict, moments: whitening.Moments, depth: int, options: dict) -> tuple:
    flow = whitening_flow(
        784,
        blocks=depth,
        hidden=HIDDEN,
        covariance=moments.covariance,
        mean=moments.mean,
        standardize=False,
        seed=0,
    )
    fit(flow, rows["train"], validation=rows["validation"], **options)
    codes, log_det = flow.to_latent(rows["test"])
    loss = -(flow.base.log_prob(codes) + log_det).double().mean().item()
    train_codes = flow.to_latent(rows["train"])[0]
    return (
        *measure(whitening.Moments(train_codes)),
        whitening.Moments(codes).non_standardness(),
        loss,
    )


@torch.no_grad()
def block_by_block(rows: dict, depth: int, options: dict) -> list[tuple]:
    flow = whitening_flow(784, blocks=depth, hidden=HIDDEN, standardize=False, seed=0)
    fit_blockwise(flow, rows["train"], validation=rows["validation"], **options)
    stages = [s for s in layer_profile(flow, rows["test"]).stages if s.name == "Coupling"]
    codes, results = rows["train"], []
    for block, stage in enumerate(stages):
        layers = list(flow.layers)[LAYERS_PER_BLOCK * block : LAYERS_PER_BLOCK * (block + 1)]
        codes = Flow(flow.base, layers).to_latent(codes)[0]
        results.append((*measure(whitening.Moments(codes)), stage.non_standardness, stage.loss))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--depth", type=int, default=5)
    parser.add_argument("--steps", type=int, default=250)
    parser.add_argument("--figures", type=Path, default=FIGURES)
    arguments = parser.parse_args()
    options = {"max_steps": arguments.steps, "batch_size": 256, "learning_rate": 4e-3, "seed": 0}

    rows = digits(arguments.data)
    moments, test = whitening.Moments(rows["train"]), whitening.Moments(rows["test"])
    loss = (rows["test"].double().square().sum(1).mean().item() + 784 * np.log(2 * np.pi)) / 2
    start = (*measure(moments), test.non_standardness(), loss)
    depths = np.arange(arguments.depth + 1)
    runs = {
        "block by block": block_by_block(rows, arguments.depth, options),
        "end to end": [end_to_end(rows, moments, int(depth), options) for depth in depths[1:]],
    }

    figure, (s_axis, g_axis) = panels(2, height=3.4)
    for (name, results), colour in zip(runs.items(), (DATA, MODEL), strict=True):
        s, bound, test_s, test_loss = np.transpose([start, *results])
        g_change = (test_loss - test_s) - (test_loss - test_s)[0]
        s_axis.plot(depths, s, "o-", color=colour, markersize=4, label=name)
        s_axis.plot(depths[1:], bound[:-1], "_", color=colour, markersize=14)
        g_axis.plot(depths, g_change, "o-", color=colour, markersize=4)
        print(f"\n{name}\nblocks   S (train)   predicted   S (test)   change in G (test)   loss")
        for depth in depths:
            predicted = f"{bound[depth - 1]:.1f}" if depth else ""
            print(
                f"{depth:>6}{s[depth]:>12.1f}{predicted:>12}{test_s[depth]:>11.1f}"
                f"{g_change[depth]:>21.1f}{test_loss[depth]:>9.1f}"
            )
    s_axis.plot([], [], "_", color=INK, markersize=14, label="precise bound, from one block fewer")
    s_axis.plot(depths, start[0] * 0.5**depths, ":", color=GUIDE, label="halving")
    s_axis.set(yscale="log", xlabel="blocks", ylabel="S of the training rows (nats)")
    s_axis.legend(fontsize=8, frameon=False)
    g_axis.set(xlabel="blocks", ylabel="change in G of the test rows (nats)")
    figure.savefig(arguments.figures / "whitening-digits.png", dpi=90)
    print(f"\nfloors of S: {moments.floor:.1f} (train), {test.floor:.1f} (test)")
    print(f"{time.process_time():.0f} s of processor time")


if __name__ == "__main__":
    main()
