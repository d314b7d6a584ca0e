"""S over 32 blocks at D = 48 for many spectra, and the ratio per block beside the bounds.

python experiments/whitening_many_blocks.py
"""

import argparse
import time
from pathlib import Path

import numpy as np
from places import FIGURES
from whitening_spectra import CONTRASTS, spectra

from smoothflow import whitening
from smoothflow.report.style import GUIDE, INK, panels

FEATURES = 48
BLOCKS = 32
TOLERANCE = 0.01


def loss_only_ratio(levels: np.ndarray) -> tuple[list[float], list[float]]:
    """S and ρ along a sweep of spectra; ρ depends on the spectrum only through S."""
    results = [whitening.bounds(np.geomspace(1, level, FEATURES)) for level in levels]
    return [r.non_standardness for r in results], [-np.expm1(r.log_gain) for r in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=32)
    parser.add_argument("--figures", type=Path, default=FIGURES)
    options = parser.parse_args()

    figure, (fall, ratio, first) = panels(3, height=3.6, width=11)
    generator = np.random.default_rng(0)
    late = []
    print(f"{'spectrum':<26}{'contrast':>9}{'S':>10}{'after 32':>10}{'to 0.01':>9}{'halving':>9}")
    for contrast in CONTRASTS:
        for index, (name, spectrum) in enumerate(spectra(FEATURES, contrast).items()):
            runs = whitening.simulate(spectrum, blocks=BLOCKS, runs=options.runs, seed=generator)
            mean, colour = runs.mean(axis=0), f"C{index}"
            label = name if contrast == CONTRASTS[0] else None
            fall.plot(mean, color=colour, linewidth=0.8, label=label)
            ratio.plot(mean[:-1], mean[1:] / mean[:-1], ".", color=colour, markersize=2.5)
            proved = whitening.bounds(spectrum)
            for marker, bound in (("o", proved.precise), ("^", proved.var_max)):
                first.plot(mean[1] / mean[0], bound / mean[0], marker, color=colour, markersize=4)
            late.extend((mean[1:] / mean[:-1])[mean[:-1] < 1e-3])
            reached = np.flatnonzero(mean <= TOLERANCE)
            halving = max(0, int(np.ceil(np.log2(mean[0] / TOLERANCE))))
            print(
                f"{name:<26}{contrast:>9g}{mean[0]:>10.3g}{mean[-1]:>10.2g}"
                f"{reached[0] if len(reached) else '>32':>9}{halving:>9}"
            )
    limit = whitening.bounds(np.ones(FEATURES)).limit
    print(f"ratio per block once S < 1e-3: {np.mean(late):.4f}; the bound's limit: {limit:.4f}")

    fall.set(yscale="log", xlabel="blocks", ylabel="S (nats)")
    fall.legend(fontsize=7, frameon=False, loc="lower left")
    ratio.plot(*loss_only_ratio(1 + np.geomspace(1e-6, 1e9, 150)), color=INK, label="loss-only")
    ratio.set(xscale="log", xlabel="S before a block (nats)", ylabel="S after ÷ S before")
    ratio.set(xlim=(1e-10, 1e3), ylim=(0, 1.03))
    ratio.legend(fontsize=7, frameon=False)
    first.axline((0, 0), slope=1, color=GUIDE, linewidth=0.8)
    first.plot([], [], "o", color=GUIDE, label="precise")
    first.plot([], [], "^", color=GUIDE, label="var-max")
    first.set(xlabel="simulated ratio, first block", ylabel="the bound's ratio")
    first.legend(fontsize=7, frameon=False, loc="lower right")
    figure.savefig(options.figures / "whitening-many-blocks.png", dpi=90)
    print(f"{time.process_time():.0f} s of processor time")


if __name__ == "__main__":
    main()
