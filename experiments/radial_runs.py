"""What the radial experiments share: three seeded runs of a setting, and pictures of a density."""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from matplotlib.axes import Axes
from places import FIGURES
from torch import Tensor

import smoothflow as sf
from smoothflow.report.style import INK
from smoothflow.targets import Target
from smoothflow.training.result import FitResult

SEEDS = (0, 1, 2)


class Split(NamedTuple):
    """Rows to fit and rows to score, with the true log density of the latter where it is known."""

    train: Tensor
    test: Tensor
    truth: Tensor | None = None


class Run(NamedTuple):
    flow: sf.Flow
    result: FitResult
    nll: float
    kl: float
    seconds: float


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--figures", type=Path, default=FIGURES)
    return made


def draw(target: Target, seed: int, rows: int = 100_000, test_rows: int = 20_000) -> Split:
    generator = torch.Generator().manual_seed(seed)
    test = target.sample(test_rows, generator)
    return Split(target.sample(rows, generator), test, target.log_prob(test))


def size(flow: sf.Flow) -> int:
    return sum(each.numel() for each in flow.parameters())


def train(name: str, build: Callable[..., sf.Flow], split: Split, seed: int, **options) -> Run:
    """One fit that spends all its steps. The time is processor time."""
    flow, started = build(seed=seed), time.process_time()
    result = sf.fit(flow, split.train, patience=None, seed=seed, **{"validation": 0.05, **options})
    seconds = time.process_time() - started
    with torch.no_grad():
        nll = -flow(split.test).double().mean().item()
    kl = torch.nan if split.truth is None else nll + split.truth.double().mean().item()
    spent = f"{result.steps} steps, {seconds:.1f} s ({result.seconds:.1f} s on the clock)"
    print(f"    {name}, seed {seed}: NLL {nll:.4f}, KL {kl:.4f}, {spent}", flush=True)
    return Run(flow, result, nll, kl, seconds)


def repeat(name: str, build: Callable[..., sf.Flow], splits: Sequence[Split], **options) -> Run:
    """A run per split. Prints the medians, and returns the run with the median NLL."""
    runs = [train(name, build, split, seed, **options) for seed, split in enumerate(splits)]
    nll, kl, seconds = (statistics.median(column) for column in list(zip(*runs, strict=True))[2:])
    print(
        f"{name}: {size(runs[0].flow):,} parameters, NLL {nll:.3f}, KL {kl:.3f}, {seconds:.0f} s",
        flush=True,
    )
    return sorted(runs, key=lambda run: run.nll)[len(runs) // 2]._replace(kl=kl)


@torch.no_grad()
def show_density(axis: Axes, model: sf.Flow | Target, reach: float, title: str) -> None:
    """The square root of a density in the plane, on which faint strands between modes show."""
    side = torch.linspace(-reach, reach, 180)
    root = (model.log_prob(torch.cartesian_prod(side, side)) / 2).exp().view(180, 180)
    axis.imshow(root.T.numpy(), origin="lower", cmap="Blues", vmin=0, vmax=root.quantile(0.998))
    axis.set_title(title, fontsize=9, color=INK)
    axis.set_axis_off()
