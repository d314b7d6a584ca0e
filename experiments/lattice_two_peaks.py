"""The two-peaked phase: plain couplings collapse onto one peak, and the zero-mode layer cures it.

python experiments/lattice_two_peaks.py
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from places import FIGURES

import smoothflow as sf
from smoothflow.lattice import Phi4, mcmc
from smoothflow.lattice.observables import magnetisation
from smoothflow.report.energy_sections import with_error
from smoothflow.report.style import DATA, MODEL, panels
from smoothflow.sampling import SamplingWarning

RECIPES = {
    "couplings": {"design": "coupling"},
    "couplings and zero mode": {"design": "coupling", "zero_mode": True},
    "coarse to fine": {},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=8)
    parser.add_argument("--lam", type=float, default=3.0)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--figures", type=Path, default=FIGURES)
    options = parser.parse_args()
    warnings.simplefilter("ignore", SamplingWarning)
    action = Phi4((options.size, options.size), m2=-4, lam=options.lam)
    true = mcmc(action, 10_000, sweeps=2, clusters=1, seed=0).evaluate(magnetisation).flatten()
    edges = float(true.abs().max()) * np.linspace(-1.1, 1.1, 100)

    figure, axes = panels(len(RECIPES), height=2.8)
    for axis, (name, recipe) in zip(axes, RECIPES.items(), strict=True):
        flow = sf.lattice_flow(action.shape, seed=0, **recipe)
        sf.fit_energy(flow, action, max_steps=options.steps, batch_size=32, seed=0)
        draws = sf.importance_sample(flow, action, 50_000, seed=1)
        means = draws.evaluate(magnetisation)
        print(
            f"{name}: ESS {draws.ess:.1%}, M > 0 in {(means > 0).double().mean():.1%} of draws and "
            f"{draws.expectation(means > 0).value:.1%} of the weight, "
            f"log Z {with_error(draws.log_z, draws.log_z_error)}",
            *draws.warnings,
            sep="\n    ",
            flush=True,
        )
        axis.hist(true, edges, density=True, color=DATA, alpha=0.3, label="cluster MCMC")
        axis.hist(means, edges, density=True, color=MODEL, histtype="step", label="flow")
        flag = ", collapse flagged" * draws.coverage.collapsed
        axis.set_title(f"{name}\nESS {draws.ess:.0%}{flag}", fontsize=9)
        axis.set(xlabel="M")
    axes[0].set(ylabel="density")
    axes[0].legend(fontsize=8, frameon=False, loc="upper center")
    figure.savefig(options.figures / "lattice-two-peaks.png", dpi=110)


if __name__ == "__main__":
    main()
