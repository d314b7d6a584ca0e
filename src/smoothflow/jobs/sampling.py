"""What the jobs on an energy and on a lattice share."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from smoothflow.flows import Flow
from smoothflow.jobs.models import save_trained
from smoothflow.messages import Message, Option, announce
from smoothflow.outputs import ResultFolder
from smoothflow.report.energy_sections import Summary
from smoothflow.sampling import (
    Chains,
    ImportanceSample,
    SamplingWarning,
    importance_sample,
    metropolis,
)
from smoothflow.training import FitResult

CHAINS = 4
MODEL, PAGE = "model.safetensors", "report.html"
Run = TypeVar("Run")


@dataclass(frozen=True)
class Results(Generic[Run]):
    """A `run` with its draws and figures, their `summary` with the verdict, and their `folder`."""

    run: Run
    summary: Summary
    folder: Path


def refuse_training(options: Mapping[str, Any]) -> None:
    """Refuse the options that were given beside a finished flow, since they would be ignored."""
    for name, value in options.items():
        if value is not None:
            problem = " samples a finished flow: leave out the options of training, such as "
            raise ValueError(Message(Option("model"), problem, Option(name)))


def keep_flow(flow: Flow, fit: FitResult, folder: ResultFolder) -> None:
    """Save a flow as soon as it is trained, so that a failure in sampling does not lose it."""
    announce(fit.message)
    with folder.writing(MODEL) as path:
        save_trained(flow, path, fit)


@contextlib.contextmanager
def judged_later() -> Iterator[None]:
    """Silence the samplers' warnings, which the verdict repeats."""
    with warnings.catch_warnings(action="ignore", category=SamplingWarning):
        yield


def draw(
    flow: Flow, energy: Any, draws: int, seed: int | None, **options: Any
) -> tuple[ImportanceSample, Chains]:
    """As many draws by reweighting as by Metropolis. `options` go to `importance_sample`."""
    # Each use has its own seed, so that none repeats the draws of another.
    first, second = (None, None) if seed is None else (seed + 1, seed + 2)
    weighted = importance_sample(flow, energy, draws, seed=first, **options)
    chains = metropolis(flow, energy, draws // CHAINS, chains=CHAINS, check=False, seed=second)
    return weighted, chains
