"""From a φ⁴ theory to a folder of fields and observables, with a report."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from smoothflow.atomic import PathLike, atomic_file
from smoothflow.devices import Device, open_device
from smoothflow.diagnostics.runs import LatticeRun
from smoothflow.flows import Flow
from smoothflow.jobs.models import open_flow
from smoothflow.jobs.sampling import (
    CHAINS,
    MODEL,
    PAGE,
    Results,
    draw,
    judged_later,
    keep_flow,
    refuse_training,
)
from smoothflow.lattice import LatticeFlow, Phi4, lattice_flow, mcmc
from smoothflow.loading import load
from smoothflow.messages import Message, Option, announce
from smoothflow.outputs import ResultFolder, is_writer
from smoothflow.report.lattice_report import lattice_page, lattice_summary
from smoothflow.tables.files.writing import write_table
from smoothflow.training import fit_energy
from smoothflow.training.process_group import current_processes
from smoothflow.validation import require_count

_MOST_SITES, _MOST_DIMENSIONS = 2**16, 6
_USUAL_DRAWS = 50_000
# Each of the three samplers holds draws × sites numbers.
_USUAL_NUMBERS, _MOST_NUMBERS = 2**26, 2**28
# A step keeps some hundred activations for each site of its batch.
_MOST_SITES_IN_A_BATCH = 2**24
_FIELDS, _OBSERVABLES = "samples.npy", "observables.csv"


def sample_phi4(
    shape: Sequence[int],
    output: PathLike | None = None,
    *,
    m2: float,
    lam: float,
    draws: int | None = None,
    baseline: bool = True,
    design: str = "coarse_to_fine",
    family: str | None = None,
    symmetric: bool | None = None,
    zero_mode: bool = False,
    start_from: PathLike | None = None,
    model: PathLike | None = None,
    seed: int | None = None,
    device: Device = None,
    **training: Any,
) -> Results[LatticeRun] | None:
    """Train a flow for φ⁴, sample it, check it against plain Markov chains, and write a report.

    A run that was interrupted resumes from the checkpoint in its folder.

    Args:
        shape, m2, lam: those of `lattice.Phi4`.
        output: the folder; by default phi4-results.
        draws: for each sampler; by default 50,000, and fewer above 36 × 36.
        baseline: also run Markov chains that use no flow.
        design, family, symmetric, zero_mode: those of `lattice_flow`.
        start_from: the model file of a run on a smaller lattice, whose design and weights to
            start from. That is the quickest way to a large lattice.
        model, seed, device, training: as in `sample_energy`.

    Returns:
        The results. Under torchrun, every process but the first only trains, and returns None.

    Example:
        >>> small = {"draws": 200, "max_steps": 1, "baseline": False}
        >>> sf.jobs.sample_phi4((4, 4), m2=-4, lam=7, **small).folder.name
        'phi4-results'
    """
    draws = _checked_draws(shape, draws, training.get("batch_size"))
    own: dict[str, Any] = {"symmetric": symmetric, "zero_mode": zero_mode or None}
    if model is not None:
        refuse_training({**own, "start_from": start_from, **training})
    elif start_from is not None:
        own |= {"family": family, "design": None if design == "coarse_to_fine" else design}
        if given := [name for name, value in own.items() if value is not None]:
            raise ValueError(Message(Option(given[0]), " is set by ", Option("start_from")))
    action, place = Phi4(tuple(shape), m2=m2, lam=lam), open_device(device)
    folder = ResultFolder(
        output,
        default="phi4-results",
        job=f"phi4 shape={action.shape} m2={float(m2)} lam={float(lam)}",
        names=[_FIELDS, _OBSERVABLES, PAGE, *([] if model else [MODEL])],
        inputs=[model, start_from],
    )
    if model is None:
        recipe: Any = {"design": design, "symmetric": symmetric, "zero_mode": zero_mode}
        if start_from is None:
            flow: Flow = lattice_flow(action.shape, family=family, seed=seed, **recipe).to(place)
        else:
            flow, recipe = _smaller_flow(start_from).resized(action.shape).to(place), start_from
        # Named after the problem and the flow, so that only the same run resumes from it.
        name = f"checkpoint-{zlib.crc32(repr((action, recipe, family, seed)).encode()):08x}"
        checkpoint = current_processes().agree(folder.make()) / name
        announce(f"Resuming from {checkpoint}." if checkpoint.exists() else "Training the flow.")
        fit = fit_energy(flow, action, seed=seed, checkpoint=checkpoint, **training)
        keep_flow(flow, fit, folder)
    else:
        flow, fit = open_flow(model, action.shape, place), None
    if not is_writer():
        return None

    announce(f"Drawing {draws:,} fields with each sampler.")
    with judged_later():
        weighted, chains = draw(flow, action, draws, seed)
        plain, third = None, None if seed is None else seed + 3
        if baseline:
            plain = mcmc(action, draws // CHAINS, chains=CHAINS, sweeps=4, clusters=1, seed=third)
        run = LatticeRun(
            action=action, flow=flow, fit=fit, weighted=weighted, chains=chains, baseline=plain
        )
        page = lattice_page(run)

    with folder.writing(_FIELDS) as path, atomic_file(path) as file:
        np.save(file, chains.samples.cpu().numpy())
    with folder.writing(_OBSERVABLES) as path:
        write_table(run.observable_table(), path)
    with folder.writing(PAGE) as path:
        page.write(path)
    if fit is not None:
        checkpoint.unlink()
    return Results(run, lattice_summary(run), folder.path)


def _smaller_flow(path: PathLike) -> LatticeFlow:
    if not isinstance(flow := load(path), LatticeFlow):
        raise ValueError(Message(Option("start_from"), f" needs a lattice flow, not {path}"))
    return flow


def _checked_draws(shape: Sequence[int], draws: int | None, batch_size: int | None) -> int:
    """The number of draws, after refusing sizes that cannot fit."""
    sites = math.prod(shape)
    if min(shape) < 2:
        raise ValueError("a lattice needs sides of at least 2")
    if sites > _MOST_SITES or len(shape) > _MOST_DIMENSIONS:
        raise ValueError(
            f"a lattice has at most {_MOST_SITES:,} sites in {_MOST_DIMENSIONS} dimensions here, "
            f"not {sites:,} in {len(shape)}"
        )
    draws = min(_USUAL_DRAWS, _USUAL_NUMBERS // sites) if draws is None else draws
    sizes = {"draws": (draws, _MOST_NUMBERS), "batch_size": (batch_size, _MOST_SITES_IN_A_BATCH)}
    for name, (size, numbers) in sizes.items():
        if size is not None and size > (most := numbers // sites):
            raise ValueError(Message(Option(name), f" can be at most {most:,} for this lattice"))
    return require_count("draws", draws, least=100)
