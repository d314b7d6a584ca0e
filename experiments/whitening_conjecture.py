"""Does the first block's ratio under the precise or var-max bound hold at every depth?

The paper conjectures that the mean of S after L blocks is at most (B/S)^L S. A case counts as a
failure here when the simulated mean, less four standard errors, is above that at some depth.
Each bound is tried with the rotations for which it is proved.

    python experiments/whitening_conjecture.py
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from places import FIGURES
from whitening_spectra import CONTRASTS, spectra

from smoothflow import whitening
from smoothflow.report.style import DATA, INK, MODEL, panels

BLOCKS = 16
RUNS = {8: 256, 48: 32}
GROUPS = {"precise": "unitary", "var_max": "orthogonal"}


def both_ends(features: int, contrast: float) -> np.ndarray:
    """One direction holds half the variance, and another is `contrast` times below the rest."""
    return np.array([features, *np.ones(features - 2), 1 / contrast])


def compare(
    spectrum: np.ndarray, bound: str, group: str, runs: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The simulated mean, its standard error and the conjectured bound, at each depth."""
    paths = whitening.simulate(spectrum, blocks=BLOCKS, runs=runs, group=group, seed=generator)
    proved = whitening.bounds(spectrum)
    ratio = getattr(proved, bound) / proved.non_standardness
    conjectured = proved.non_standardness * ratio ** np.arange(BLOCKS + 1)
    return paths.mean(axis=0), paths.std(axis=0, ddof=1) / np.sqrt(runs), conjectured


def survey(generator: np.random.Generator) -> None:
    """Print, for each kind of spectrum and dimension, the contrasts at which a bound fails."""
    for bound, group in GROUPS.items():
        failures = defaultdict(list)
        held, failed = [], []
        for features, runs in RUNS.items():
            for contrast in (*CONTRASTS, 1e12):
                kinds = spectra(features, contrast) | {"both ends": both_ends(features, contrast)}
                for name, spectrum in kinds.items():
                    mean, error, conjectured = compare(spectrum, bound, group, runs, generator)
                    fails = ((mean - 4 * error) > conjectured)[1:].any()
                    failures[name, features] += [f"{contrast:g}"] if fails else []
                    (failed if fails else held).append(mean[0])
        print(f"\n{bound}, {group} rotations: fails in {len(failed)} of {len(held + failed)} cases")
        print(f"the smallest S that fails is {min(failed, default=np.nan):.3g}")
        for name in kinds:
            cells = [f"D={d}: {' '.join(failures[name, d]) or 'holds'}" for d in RUNS]
            print(f"  {name:<26}" + " | ".join(cells))


def show(
    axis: Axes, title: str, spectrum: np.ndarray, bound: str, generator: np.random.Generator
) -> None:
    mean, error, conjectured = compare(spectrum, bound, "orthogonal", 256, generator)
    name = bound.replace("_", "-")
    axis.plot(mean, ".-", color=DATA, label="simulated")
    axis.plot(conjectured, "--", color=MODEL, label=f"conjectured from {name}")
    axis.set(yscale="log" if mean[0] > 100 * mean[-1] else "linear")
    axis.set(xlabel="blocks", ylabel="S (nats)")
    axis.set_title(title, fontsize=9, color=INK)
    axis.legend(fontsize=8, frameon=False, loc="lower left")
    print(f"\n{title} ({name}, orthogonal rotations)")
    for depth in (0, 1, 2, 4, 8, 12, 16):
        print(f"{depth:>4}{mean[depth]:>10.4g} ± {error[depth]:<9.2g}{conjectured[depth]:>10.4g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figures", type=Path, default=FIGURES)
    options = parser.parse_args()

    generator = np.random.default_rng(0)
    figure, axes = panels(3, height=3.0)
    cases = [
        ("uniform from 1 to 10", np.linspace(1, 10, 48), "precise"),
        ("eight of $10^4$, forty of 1", np.array([1e4] * 8 + [1.0] * 40), "precise"),
        ("one of 48, one of $10^{-12}$, the rest 1", both_ends(48, 1e12), "var_max"),
    ]
    for axis, (title, spectrum, bound) in zip(axes, cases, strict=True):
        show(axis, title, spectrum, bound, generator)
    figure.savefig(options.figures / "whitening-conjecture.png", dpi=90)
    survey(generator)
    print(f"\n{time.process_time():.0f} s of processor time")


if __name__ == "__main__":
    main()
