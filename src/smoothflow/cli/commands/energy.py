from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from smoothflow.cli.console import check_output, end_if_follower, notice, print_table, print_verdict
from smoothflow.cli.energies import quiet_sampling
from smoothflow.cli.energy_inputs import (
    function_in,
    parameter_names,
    parse_bounds,
    parse_starts,
    users_code,
)
from smoothflow.cli.options import Device, MaxSeconds, MaxSteps, Seed

if TYPE_CHECKING:
    from smoothflow.flows import Flow
    from smoothflow.sampling import Chains, ImportanceSample

_CHAINS = 4
_MOST_NUMBERS = 10**8


def _target(*flags: str, **settings: Any) -> Any:
    return Option(*flags, rich_help_panel="The target", **settings)


def _training(*flags: str, **settings: Any) -> Any:
    return Option(*flags, rich_help_panel="The flow and its training", **settings)


def energy(
    function: Annotated[
        str,
        Argument(
            metavar="FILE.py:FUNCTION",
            help="A PyTorch function from points (batch, D) to −log p + constant, (batch,).",
        ),
    ],
    *,
    features: Annotated[
        int | None, Option(min=1, metavar="D", help="The number of parameters.")
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FOLDER",
            help="For the model, the samples and the report. Default: FUNCTION-results.",
        ),
    ] = None,
    draws: Annotated[
        int, Option("--draws", "-n", min=100, metavar="N", help="Draws for each sampler.")
    ] = 50_000,
    table_format: Annotated[
        Literal["csv", "parquet"], Option("--format", help="The format of the sample files.")
    ] = "csv",
    max_seconds: MaxSeconds = None,
    max_steps: MaxSteps = None,
    seed: Seed = None,
    device: Device = None,
    names: Annotated[str | None, _target(metavar="A,B", help="Default: x0, x1, ...")] = None,
    bounds: Annotated[
        list[str] | None,
        _target("--bound", metavar="NAME=LOW:HIGH", help="Leave a side empty if open. Repeatable."),
    ] = None,
    starts: Annotated[
        list[str] | None,
        _target("--start", metavar="X0,X1", help="Search for modes from this point. Repeatable."),
    ] = None,
    symmetries: Annotated[
        list[str] | None,
        _target(
            "--symmetry",
            metavar="NAME",
            help="A function of the file that keeps the energy, or negate for x → −x. Repeatable.",
        ),
    ] = None,
    layers: Annotated[int, _training(min=1, metavar="N", help="The number of couplings.")] = 4,
    family: Annotated[
        str, _training(metavar="NAME", help="The scalar map, as for fit.")
    ] = "cubic-conjugation",
    heavy_tails: Annotated[
        bool, _training("--heavy-tails", help="Use a Student-t base, for power-law tails.")
    ] = False,
    anneal: Annotated[
        float, _training(min=0, max=0.9, metavar="SHARE", help="Cool over this share of the fit.")
    ] = 0.0,
    checkpoint: Annotated[
        Path | None, _training(metavar="FILE", help="Save progress here, and resume from it.")
    ] = None,
    model: Annotated[
        Path | None, _training(metavar="FILE", help="Sample from this saved flow; do not train.")
    ] = None,
) -> None:
    """Sample the density exp(−energy), with log Z, error bars and a check for missed modes."""
    labels = parameter_names(features, names)
    limits, points = parse_bounds(bounds, labels), parse_starts(starts, len(labels))
    if draws * len(labels) > _MOST_NUMBERS:
        raise ValueError(f"--draws can be at most {_MOST_NUMBERS // len(labels):,} for this size")
    if model is not None and (limits or points or checkpoint or max_seconds or max_steps):
        raise ValueError("--model samples a finished flow: leave out the options of training")
    check_output(checkpoint)

    import smoothflow as sf
    from smoothflow.devices import open_device
    from smoothflow.report.energy_report import energy_page

    place = open_device(device)
    with users_code(function) as (module, chosen), quiet_sampling():
        maps = [_symmetry(module, name) for name in symmetries] if symmetries else None
        folder = output or Path(f"{function.rpartition(':')[2]}-results")
        if folder.exists() and not folder.is_dir():
            raise ValueError(f"-o names a folder, but {folder} is a file")
        check_output(folder / "report.html" if folder.is_dir() else folder)
        if model is None:
            base = sf.StudentT(len(labels), degrees=3, learn=True) if heavy_tails else None
            flow = sf.coupling_flow(
                len(labels), layers=layers, hidden=(64, 64), family=family, base=base, seed=seed
            ).to(place)
            notice(f"Fitting a flow to {function}.")
            fit = sf.fit_energy(
                flow,
                chosen,
                bounds=limits,
                start=points,
                anneal=anneal,
                max_seconds=max_seconds,
                max_steps=max_steps,
                seed=seed,
                checkpoint=checkpoint,
            )
            end_if_follower()
            notice(fit.message)
            folder.mkdir(exist_ok=True)
            sf.save(flow, folder / "model.safetensors")
        else:
            flow, fit = _open_flow(model, len(labels)).to(place), None
        # Each use has its own seed, so that none repeats the draws of another.
        first, second = (None, None) if seed is None else (seed + 1, seed + 2)
        weighted = sf.importance_sample(flow, chosen, draws, symmetries=maps, seed=first)
        chains = sf.metropolis(
            flow, chosen, draws // _CHAINS, chains=_CHAINS, check=False, seed=second
        )

    folder.mkdir(exist_ok=True)
    _write_samples(weighted, chains, labels, folder, table_format)
    page = energy_page(flow, weighted, chains, fit, names=labels, title=Path(function).name)
    page.write(folder / "report.html")
    table: Any = page.sections[0].blocks[0]
    print_table(table.header, table.rows)
    print("", *(f"{tile.name}: {tile.value}" for tile in page.tiles), "", sep="\n", flush=True)
    if page.verdict is not None:
        print_verdict(page.verdict)
    _advise(weighted, heavy_tails)
    notice(f"Wrote the results to {folder}. Open {(folder / 'report.html').resolve().as_uri()}")


def _advise(weighted: ImportanceSample, heavy_tails: bool) -> None:
    """Name the options that mend what the verdict found."""
    if weighted.coverage is not None and len(missed := weighted.coverage.missed_points):
        points = (weighted.resample(1, seed=0)[0], missed[-1])
        starts = [f"--start={','.join(f'{x:.9g}' for x in point.tolist())}" for point in points]
        notice(f"To fit the missed region too, run again with: {' '.join(starts)}")
    if weighted.warnings and weighted.tail_index > 0.5 and not heavy_tails:
        notice("If the target has power-law tails, run again with --heavy-tails.")


def _symmetry(module: Any, name: str) -> Any:
    import torch

    return torch.neg if name == "negate" else function_in(module, name)


def _open_flow(path: Path, features: int) -> Flow:
    import smoothflow as sf

    flow = sf.load(path)
    if not isinstance(flow, sf.Flow) or flow.event_shape != (features,):
        raise ValueError(f"{path} does not hold a flow on {features} features")
    return flow


def _write_samples(
    weighted: ImportanceSample, chains: Chains, names: list[str], folder: Path, ending: str
) -> None:
    import pandas as pd

    from smoothflow.tables.files.writing import write_table

    places = pd.MultiIndex.from_product(
        map(range, chains.samples.shape[:2]), names=["chain", "draw"]
    )
    rows = pd.DataFrame(chains.samples.flatten(0, 1).cpu().numpy(), places, names)
    write_table(rows.reset_index(), folder / f"samples.{ending}")
    rows = pd.DataFrame(weighted.samples.cpu().numpy(), columns=names)
    rows = rows.assign(weight=weighted.weights.numpy(), log_weight=weighted.log_weights.numpy())
    write_table(rows, folder / f"weighted.{ending}")
