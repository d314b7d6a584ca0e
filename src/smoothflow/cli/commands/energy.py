import math
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument

from smoothflow import jobs
from smoothflow.cli import options
from smoothflow.cli.options import option, output_option, training
from smoothflow.cli.results import print_run

_FUNCTION = "A PyTorch function from points (batch, D) to -log p + constant, (batch,)."
_FOLDER = "For the model, the samples and the report. Default: FUNCTION-results."
_BOUND = "Leave a side empty if it is open. Repeatable."
_SYMMETRY = "A function of the file that keeps the energy, or negate for -x. Repeatable."
_target = partial(option, rich_help_panel="The target")


class Sampling(options.Budget, total=False):
    features: Annotated[int, option("The number of parameters.", "D", min=1)]
    draws: Annotated[
        int, option("Draws for each sampler. Default: 50,000.", "N", "--draws", "-n", min=100)
    ]
    format: Annotated[Literal["csv", "parquet"], option("Of the samples' files. Default: csv.")]
    symmetries: Annotated[list[str], _target(_SYMMETRY, "NAME", "--symmetry")]
    layers: Annotated[int, training("The number of couplings. Default: 4.", "N", min=1)]
    family: options.Family
    heavy_tails: Annotated[
        bool, training("Use a Student-t base, for power-law tails.", None, "--heavy-tails")
    ]
    anneal: Annotated[float, training("Cool over this share of the fit.", "SHARE", min=0, max=0.9)]
    checkpoint: options.Checkpoint
    model: options.SavedFlow


def energy(
    function: Annotated[str, Argument(metavar="FILE.py:FUNCTION", help=_FUNCTION)],
    *,
    folder: Annotated[Path | None, output_option(_FOLDER, "FOLDER")] = None,
    names: Annotated[str | None, _target("Default: x0, x1, ...", "A,B")] = None,
    bound: Annotated[list[str] | None, _target(_BOUND, "NAME=LOW:HIGH")] = None,
    start: Annotated[
        list[str] | None, _target("Search for modes from this point. Repeatable.", "X0,X1")
    ] = None,
    sampling: Sampling,
) -> bool:
    """Sample the density exp(-energy), with log Z, error bars and a check for missed modes."""
    labels = None if names is None else [name.strip() for name in names.split(",")]
    bounds = dict(map(_bound, bound or ()))
    if len(bounds) < len(bound or ()):
        raise ValueError("--bound names a parameter twice")
    points = [_point(text) for text in start] if start else None
    return print_run(
        jobs.sample_energy(function, folder, names=labels, bounds=bounds, start=points, **sampling)
    )


def _bound(text: str) -> tuple[str, tuple[float, float]]:
    name, _, limits = text.rpartition("=")
    try:
        first, last = limits.split(":")
        low, high = float(first.strip() or -math.inf), float(last.strip() or math.inf)
    except ValueError:
        low = high = math.nan
    if not (name and low < high):
        raise ValueError(f"--bound takes NAME=LOW:HIGH, as in x0=0:1 or x0=0:, not {text!r}")
    return name.strip(), (low, high)


def _point(text: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        raise ValueError(f"--start takes numbers with commas between, not {text!r}") from None
