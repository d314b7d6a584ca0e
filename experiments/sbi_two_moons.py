"""Posterior estimation on the two-moons task: sbi's NSF and our builder, trained alike by sbi.

    python experiments/sbi_two_moons.py

The score is a classifier's accuracy at telling draws from the exact posterior's; 0.5 is perfect.
"""

import argparse
import contextlib
import io
import math
import tempfile
import time

import torch
from sbi.inference import NPE
from sbi.utils import BoxUniform
from sbi.utils.metrics import c2st

import smoothflow as sf

PRIOR = BoxUniform(-torch.ones(2), torch.ones(2))
DRAWS = 2000


def crescent(count: int) -> torch.Tensor:
    angle, radius = math.pi * (torch.rand(count) - 0.5), 0.1 + 0.01 * torch.randn(count)
    return torch.stack([radius * angle.cos() + 0.25, radius * angle.sin()], 1)


def simulate(theta: torch.Tensor) -> torch.Tensor:
    shift = torch.stack([-theta.sum(1).abs(), theta[:, 1] - theta[:, 0]], 1) / math.sqrt(2)
    return crescent(len(theta)) + shift


def exact_posterior(x: torch.Tensor) -> torch.Tensor:
    """The simulator is a shift of the crescent, which can be undone up to a sign."""
    across, along = (x - crescent(50 * DRAWS)).T
    total = across * (2 * torch.randint(2, across.shape) - 1)
    theta = torch.stack([total - along, total + along], 1) / math.sqrt(2)
    return theta[(across <= 0) & PRIOR.support.check(theta)][:DRAWS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=5000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    options = parser.parse_args()
    sf.fit(sf.coupling_flow(2), torch.randn(50, 2), max_steps=1)
    for seed in options.seeds:
        for name, estimator in {
            "sbi's NSF": "nsf",
            "smoothflow": sf.adapters.sbi_builder(),
        }.items():
            torch.manual_seed(seed)
            theta, observed = PRIOR.sample((options.simulations,)), simulate(PRIOR.sample((3,)))
            # sbi writes its logs to the working folder, and its progress to standard output.
            with (
                tempfile.TemporaryDirectory() as folder,
                contextlib.chdir(folder),
                contextlib.redirect_stdout(io.StringIO()),
            ):
                inference = NPE(PRIOR, density_estimator=estimator, show_progress_bars=False)
                began = time.perf_counter()
                inference.append_simulations(theta, simulate(theta)).train()
                seconds, posterior = time.perf_counter() - began, inference.build_posterior()
            drawn = [posterior.sample((DRAWS,), x=x, show_progress_bars=False) for x in observed]
            scores = torch.stack(list(map(c2st, drawn, map(exact_posterior, observed))))
            epochs = inference.summary["epochs_trained"][-1]
            print(
                f"seed {seed}, {name}: {scores.mean():.3f}, {seconds:.0f} s, {epochs} epochs",
                flush=True,
            )


if __name__ == "__main__":
    main()
