"""S after ÷ S before one block at D = 48, simulated over rotations, beside the three bounds.

python experiments/whitening_one_block.py
"""

import argparse
import time
from pathlib import Path

import numpy as np
from places import FIGURES

from smoothflow import whitening
from smoothflow.report.style import DATA, GUIDE, INK, MODEL, panels

FEATURES = 48
BOUNDS = {"precise": "-", "var_max": "--", "loss_only": ":"}
GROUPS = {"orthogonal": DATA, "unitary": MODEL}


def spectra(power: int) -> list[np.ndarray]:
    """Stretch the shape ξ^power from nearly flat until its smallest eigenvalue is nearly 0."""
    shape = np.linspace(0, 1, FEATURES) ** power
    shape /= shape.mean()
    stretches = np.concatenate([np.geomspace(1e-3, 0.5, 14), 1 - np.geomspace(0.3, 1e-6, 10)])
    return [1 + stretch * (shape - 1) / (1 - shape.min()) for stretch in stretches]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--figures", type=Path, default=FIGURES)
    options = parser.parse_args()

    figure, axes = panels(2, height=3.4)
    generator = np.random.default_rng(0)
    for axis, power in zip(axes, (2, 8), strict=True):
        family = spectra(power)
        proved = [whitening.bounds(spectrum) for spectrum in family]
        before = np.array([result.non_standardness for result in proved])
        ratios = {name: [getattr(result, name) for result in proved] / before for name in BOUNDS}
        for name, style in BOUNDS.items():
            axis.plot(before, ratios[name], style, color=INK, label=name.replace("_", "-"))
        for group, colour in GROUPS.items():
            after = [
                whitening.simulate(spectrum, runs=options.runs, group=group, seed=generator)[:, 1]
                for spectrum in family
            ]
            ratios[group] = np.mean(after, axis=1) / before
            low, high = np.quantile(after, [0.25, 0.75], axis=1) / before
            axis.plot(before, ratios[group], ".-", color=colour, label=f"simulated, {group}")
            axis.fill_between(before, low, high, color=colour, alpha=0.2, linewidth=0)
        axis.axhline(0.5, color=GUIDE, linewidth=0.6, zorder=0)
        axis.set(xscale="log", xlabel="S before the block (nats)", ylabel="S after ÷ S before")
        axis.set_ylim(0.3, 1.03)
        axis.set_title(f"spectrum of shape $\\xi^{power}$", fontsize=10)

        print(f"\nξ^{power}\n{'S':>10}" + "".join(f"{name:>12}" for name in ratios))
        for row, value in enumerate(before):
            print(f"{value:>10.3g}" + "".join(f"{r[row]:>12.3f}" for r in ratios.values()))
    axes[0].legend(fontsize=8, frameon=False)
    figure.savefig(options.figures / "whitening-one-block.png", dpi=90)
    print(f"\n{time.process_time():.0f} s of processor time")


if __name__ == "__main__":
    main()
