"""Time to quality, from the learning curves that density.py left in its results folder."""

import argparse
import json
from pathlib import Path

import numpy as np
from places import FIGURES, OUTPUT

from smoothflow.report.style import DATA, INK, MODEL, panels

# Each benchmark, and how far below the best value its picture reaches.
DEPTHS = {"power": 0.7, "bsds300": 25}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=OUTPUT / "density")
    parser.add_argument("--figures", type=Path, default=FIGURES)
    options = parser.parse_args()
    figure, axes = panels(len(DEPTHS), width=8)
    for axis, (name, depth) in zip(axes, DEPTHS.items(), strict=True):
        for model, label, colour in (("zuko", "zuko's NSF", DATA), ("best", "smoothflow", MODEL)):
            curve = json.loads((options.results / f"{name}.{model}.json").read_text())
            seconds, values = np.transpose(curve[1:])
            axis.plot(seconds, np.maximum.accumulate(values), color=colour, label=label)
        axis.set(xscale="log", xlabel="seconds of one core", ylabel="validation log-likelihood")
        axis.set_ylim(values.max() - depth, values.max() + depth / 20)
        axis.set_title(name.upper(), fontsize=9, color=INK)
    axes[0].legend(fontsize=8, frameon=False)
    figure.savefig(options.figures / "density-curves.png", dpi=100)


if __name__ == "__main__":
    main()
