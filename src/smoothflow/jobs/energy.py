"""From a user's energy to a folder of samples, with a report."""

import contextlib
import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from smoothflow.atomic import PathLike
from smoothflow.devices import Device, open_device
from smoothflow.diagnostics.runs import EnergyRun
from smoothflow.flows import StudentT, coupling_flow
from smoothflow.jobs.energy_code import function_in, seen_from, users_code
from smoothflow.jobs.models import open_flow
from smoothflow.jobs.sampling import (
    MODEL,
    PAGE,
    Results,
    draw,
    judged_later,
    keep_flow,
    refuse_training,
)
from smoothflow.messages import Message, Option, announce, listed
from smoothflow.outputs import ResultFolder, is_writer
from smoothflow.report.energy_report import energy_page, energy_summary
from smoothflow.tables.files.writing import write_table
from smoothflow.training import fit_energy
from smoothflow.validation import require_count

_MOST_NUMBERS, _MOST_FEATURES, _MOST_LAYERS = 10**8, 10_000, 256
# The sample files have these columns too.
_RESERVED_NAMES = ("chain", "draw", "log_weight", "weight")


def sample_energy(
    energy: str | Callable[..., Any],
    output: PathLike | None = None,
    *,
    features: int | None = None,
    names: Sequence[str] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    symmetries: Sequence[str | Callable[..., Any]] | None = None,
    draws: int = 50_000,
    format: Literal["csv", "parquet"] = "csv",
    layers: int = 4,
    family: str | None = None,
    heavy_tails: bool = False,
    model: PathLike | None = None,
    seed: int | None = None,
    device: Device = None,
    **training: Any,
) -> Results[EnergyRun] | None:
    """Fit a flow to exp(−energy), sample it in two ways, and write the samples and a report.

    Args:
        energy: a function, or its address as in "model.py:energy" or "package.module:energy".
        output: the folder; by default the function's name followed by -results.
        features: the number of parameters.
        names: their names, in place of that; by default x0, x1, ...
        bounds: `(low, high)` for some parameters, by name.
        symmetries: maps that keep the energy: functions, names in the energy's file, or "negate".
        draws: for each sampler.
        format: of the files of samples.
        layers: the number of couplings.
        family: the name of their scalar map.
        heavy_tails: use a Student-t base.
        model: the file of a finished flow, to sample from in place of training one.
        seed: makes the results repeatable.
        device: where to compute.
        **training: the other options of `fit_energy`.

    Returns:
        The results. Under torchrun, every process but the first only trains, and returns None.

    Example:
        >>> def bowl(x):
        ...     return x.square().sum(1)
        >>> sf.jobs.sample_energy(bowl, features=1, draws=1000, max_steps=1).folder.name
        'bowl-results'
    """
    names = _parameter_names(features, names)
    if require_count("draws", draws, least=100) > (most := _MOST_NUMBERS // len(names)):
        raise ValueError(Message(Option("draws"), f" can be at most {most:,} for this size"))
    if require_count("layers", layers) > _MOST_LAYERS:
        raise ValueError(Message(Option("layers"), f" can be at most {_MOST_LAYERS}"))
    if model is not None:
        refuse_training({"bounds": bounds or None, **training})
    for point in () if training.get("start") is None else training["start"]:
        if np.ndim(point) == 1 and len(point) != len(names):
            raise ValueError(
                Message(Option("start"), f" takes {len(names)} numbers for each point")
            )
    if bounds:
        training["bounds"] = _by_position(bounds, names)
    place, files = open_device(device), [f"samples.{format}", f"weighted.{format}", PAGE]

    with _opened(energy, symmetries) as (function, address, maps), judged_later():
        default = f"{address.rpartition(':')[2].strip('<>')}-results"
        folder = ResultFolder(
            output,
            default=default,
            job=f"energy {seen_from(output or default, address)}",
            names=files if model else [MODEL, *files],
            inputs=[model, training.get("checkpoint")],
        )
        if model is None:
            base = StudentT(len(names), degrees=3, learn=True) if heavy_tails else None
            flow = coupling_flow(
                len(names), layers=layers, hidden=(64, 64), family=family, base=base, seed=seed
            ).to(place)
            announce(f"Fitting a flow to {address}.")
            fit = fit_energy(flow, function, seed=seed, **training)
            keep_flow(flow, fit, folder)
        else:
            flow, fit = open_flow(model, (len(names),), place), None
        if not is_writer():
            return None
        weighted, chains = draw(flow, function, draws, seed, symmetries=maps)
        run = EnergyRun(flow=flow, fit=fit, weighted=weighted, chains=chains, names=names)
        page = energy_page(run, title=Path(address).name)

    for name, table in zip(files, (run.chain_table, run.weighted_table), strict=False):
        with folder.writing(name) as path:
            write_table(table(), path)
    with folder.writing(PAGE) as path:
        page.write(path)
    return Results(run, energy_summary(run), folder.path)


@contextlib.contextmanager
def _opened(energy: Any, symmetries: Sequence[Any] | None) -> Iterator[tuple[Any, str, Any]]:
    """Yield the energy as a function, its address, and its symmetries as functions."""
    module: Any
    with contextlib.ExitStack() as stack:
        if isinstance(energy, str):
            address, (module, function) = energy, stack.enter_context(users_code(energy))
        else:
            named = energy if hasattr(energy, "__name__") else type(energy)
            module, function = inspect.getmodule(named), energy
            address = f"{getattr(module, '__file__', named.__module__)}:{named.__name__}"

        def symmetry(given: Any) -> Any:
            if not isinstance(given, str):
                return given
            return torch.neg if given == "negate" else function_in(module, given)

        yield function, address, [symmetry(each) for each in symmetries or ()] or None


def _parameter_names(features: int | None, names: Sequence[str] | None) -> list[str]:
    counter, lister = Option("features"), Option("names")
    if names is None and features is None:
        raise ValueError(Message("give the number of parameters with ", counter, ", or ", lister))
    count = require_count("features", features if names is None else len(names))
    if count > _MOST_FEATURES:
        raise ValueError(Message(counter, f" can be at most {_MOST_FEATURES:,}, not {count:,}"))
    if names is None:
        return [f"x{index}" for index in range(count)]
    if features not in (None, count):
        raise ValueError(Message(lister, f" lists {count} names, but ", counter, f" is {features}"))
    for name, uses in Counter([*names, *_RESERVED_NAMES, ""]).items():
        if uses > 1:
            rule = f"names must be distinct, not empty, and none of {', '.join(_RESERVED_NAMES)}"
            raise ValueError(Message(lister, f" cannot use {name!r} here: {rule}"))
    return list(names)


def _by_position(bounds: Mapping[str, Any], names: list[str]) -> dict[int, Any]:
    for name in bounds:
        if name not in names:
            problem = f": there is no parameter {name!r}; they are {listed(names, 12)}"
            raise ValueError(Message(Option("bounds"), problem))
    return {names.index(name): limits for name, limits in bounds.items()}
