"""How S and G fall with depth when the blocks' couplings are analytic instead of affine.

Both sides share the rotations, the closed-form start, the networks' widths and the steps.

    python experiments/whitening_analytic.py DATA
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from places import FIGURES
from real_data import load

from smoothflow.diagnostics.profile import AfterLayer, follow
from smoothflow.families import resolve_family
from smoothflow.flows.whitening import whitening_flow
from smoothflow.report.style import DATA, GUIDE, INK, MODEL, panels
from smoothflow.training import fit
from smoothflow.training.blockwise import fit_blockwise

NAMES = ("magic", "bsds300")
DEPTHS = (1, 3, 6)
HIDDEN = (64, 64)
OPTIONS = {"batch_size": 256, "learning_rate": 5e-3, "patience": None}


def profiled(rows: dict, family: str, depth: int, train, steps: int, seed: int) -> list[AfterLayer]:
    """The standardised data and each block's output, on the test rows."""
    features = rows["train"].shape[1]
    chosen = resolve_family(family, width=1)
    flow = whitening_flow(features, blocks=depth, family=chosen, hidden=HIDDEN, seed=seed)
    data = rows["train"][:50_000]
    train(flow, data, validation=rows["validation"], max_steps=steps, seed=seed, **OPTIONS)
    stages = follow(flow, rows["test"])[0]
    return [stage for stage in stages if stage.name in ("Standardize", "Coupling")]


def study(rows: dict, family: str, steps: int, seed: int) -> dict[str, list[AfterLayer]]:
    blockwise = profiled(rows, family, max(DEPTHS), fit_blockwise, steps, seed)
    ends = [profiled(rows, family, depth, fit, steps, seed)[-1] for depth in DEPTHS[1:]]
    # For one block, the two ways of training are the same.
    return {"block by block": blockwise, "end to end": [*blockwise[:2], *ends]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--family", default="cubic-conjugation")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--figures", type=Path, default=FIGURES)
    options = parser.parse_args()

    figure, axes = panels(2 * len(NAMES), columns=2, height=2.8)
    depths = {"block by block": range(max(DEPTHS) + 1), "end to end": (0, *DEPTHS)}
    for name, s_axis, g_axis in zip(NAMES, axes[::2], axes[1::2], strict=True):
        rows: dict[str, torch.Tensor] = load(options.data, name)
        for family, colour in (("affine", DATA), (options.family, MODEL)):
            run = study(rows, family, options.steps, options.seed)
            for (mode, at), style in zip(depths.items(), (".-", "s--"), strict=True):
                s, g, floor = np.transpose(
                    [(each.non_standardness, each.g_change, each.floor) for each in run[mode]]
                )
                look = {"color": colour, "markersize": 4, "linewidth": 1.2}
                s_axis.plot(at, s, style, label=f"{family}, {mode}", **look)
                g_axis.plot(at, g, style, **look)
                print(f"\n{name}, {family}, {mode}; floor {floor[-1]:.2g}")
                for row, depth in enumerate(at):
                    print(f"{depth:>3}  S {s[row]:8.3f}   change in G {g[row]:z8.3f}", flush=True)
        s_axis.plot(s[0] * 0.5 ** np.arange(max(DEPTHS) + 1), ":", color=GUIDE, label="halving")
        s_axis.set(yscale="log", xlabel="blocks", ylabel="S (nats)")
        g_axis.set(xlabel="blocks", ylabel="change in G (nats)")
        for axis in (s_axis, g_axis):
            axis.set_title(name.upper(), fontsize=9, color=INK)
    axes[0].legend(fontsize=7, frameon=False, loc="lower left")
    figure.savefig(options.figures / "whitening-analytic.png", dpi=90)
    print(f"\n{time.process_time():.0f} s of processor time")


if __name__ == "__main__":
    main()
