from __future__ import annotations

import codecs
import contextlib
import csv
import math
import re
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from smoothflow.cli.console import check_output, end_if_follower, notice, print_table, print_verdict
from smoothflow.cli.energies import quiet_sampling
from smoothflow.cli.options import Device, MaxSeconds, MaxSteps, Seed

if TYPE_CHECKING:
    from smoothflow.flows import Flow
    from smoothflow.lattice import Observables

_CHAINS = 4
_MOST_SITES, _MOST_DIMENSIONS = 2**16, 6
_USUAL_DRAWS = 50_000
# Each of the three samplers holds draws × sites numbers.
_USUAL_NUMBERS, _MOST_NUMBERS = 2**26, 2**28


def _training(*flags: str, **settings: Any) -> Any:
    return Option(*flags, rich_help_panel="The flow and its training", **settings)


def phi4(
    *,
    size: Annotated[
        str, Option(metavar="L", help="The side of a square lattice, or sides such as 8x8x16.")
    ],
    m2: Annotated[float, Option(metavar="M2", help="The coefficient of φ², with no factor ½.")],
    lam: Annotated[float, Option(metavar="LAMBDA", help="The coefficient of φ⁴.")],
    dimensions: Annotated[
        int | None,
        Option(min=1, max=_MOST_DIMENSIONS, metavar="D", help="For a single side. Default: 2."),
    ] = None,
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="FOLDER", help="For the results and the checkpoint."),
    ] = Path("phi4-results"),
    draws: Annotated[
        int | None,
        Option(
            "--draws",
            "-n",
            min=100,
            metavar="N",
            help="Draws for each sampler. Default: 50,000, and fewer above 36 × 36.",
        ),
    ] = None,
    baseline: Annotated[
        bool, Option(help="Check the results against Markov chains that use no flow.")
    ] = True,
    max_seconds: MaxSeconds = None,
    max_steps: MaxSteps = None,
    seed: Seed = None,
    device: Device = None,
    design: Annotated[
        Literal["coarse_to_fine", "coupling"], _training(help="How the flow is wired.")
    ] = "coarse_to_fine",
    family: Annotated[
        str, _training(metavar="NAME", help="The scalar map, as for fit.")
    ] = "cubic-conjugation",
    symmetric: Annotated[
        bool | None,
        _training(help="Make φ → −φ exact. Default: on for coarse_to_fine.", show_default=False),
    ] = None,
    zero_mode: Annotated[
        bool, _training("--zero-mode", help="For coupling: add a layer that covers both peaks.")
    ] = False,
    batch_size: Annotated[
        int | None, _training(min=2, metavar="N", help="Fields per step. Default: 16 to 64.")
    ] = None,
    model: Annotated[
        Path | None, _training(metavar="FILE", help="Sample from this saved flow; do not train.")
    ] = None,
) -> None:
    """Sample the φ⁴ theory on a periodic lattice. Run a killed command again to resume it."""
    shape = _shape(size, dimensions)
    volume = math.prod(shape)
    draws = draws or min(_USUAL_DRAWS, _USUAL_NUMBERS // volume)
    if draws * volume > _MOST_NUMBERS:
        raise ValueError(f"--draws can be at most {_MOST_NUMBERS // volume:,} for this lattice")
    trains = max_seconds or max_steps or batch_size or zero_mode or symmetric is not None
    if model is not None and trains:
        raise ValueError("--model samples a finished flow: leave out the options of training")
    if output.exists() and not output.is_dir():
        raise ValueError(f"-o names a folder, but {output} is a file")
    check_output(output / "report.html" if output.is_dir() else output)

    import numpy as np

    import smoothflow as sf
    from smoothflow.atomic import atomic_file
    from smoothflow.devices import open_device
    from smoothflow.report.lattice_report import lattice_page, observables_table

    action, place = sf.lattice.Phi4(shape, m2=m2, lam=lam), open_device(device)
    recipe: dict[str, Any] = {
        "design": design,
        "family": family,
        "symmetric": symmetric,
        "zero_mode": zero_mode,
    }
    # Named after the problem and the flow, so that only the same run resumes from it.
    checkpoint = output / f"checkpoint-{zlib.crc32(repr((action, recipe, seed)).encode()):08x}"
    if model is None:
        flow = sf.lattice_flow(shape, seed=seed, **recipe).to(place)
        output.mkdir(exist_ok=True)
        notice(f"Resuming from {checkpoint}." if checkpoint.exists() else "Training the flow.")
        budget: dict[str, Any] = {
            "max_seconds": max_seconds,
            "max_steps": max_steps,
            "batch_size": batch_size,
        }
        fit = sf.fit_energy(flow, action, seed=seed, checkpoint=checkpoint, **budget)
        end_if_follower()
        notice(fit.message)
        sf.save(flow, output / "model.safetensors")
    else:
        flow, fit = _open_flow(model, shape).to(place), None
        output.mkdir(exist_ok=True)

    notice(f"Drawing {draws:,} fields with each sampler.")
    # Each sampler has its own seed, so that none repeats the draws of another.
    seeds = [None if seed is None else seed + offset for offset in (1, 2, 3)]
    length = draws // _CHAINS
    with quiet_sampling():
        weighted = sf.importance_sample(flow, action, draws, seed=seeds[0])
        chains = sf.metropolis(flow, action, length, chains=_CHAINS, check=False, seed=seeds[1])
        results: dict[str, Any] = {"reweighted": weighted, "metropolis": chains}
        if baseline:
            results["mcmc"] = sf.lattice.mcmc(
                action, length, chains=_CHAINS, sweeps=4, clusters=1, seed=seeds[2]
            )
        measured = {name: sf.lattice.measure(each) for name, each in results.items()}
        page = lattice_page(
            action,
            measured,
            weighted=weighted,
            chains=chains,
            baseline=results.get("mcmc"),
            fit=fit,
        )

    with atomic_file(output / "samples.npy") as file:
        np.save(file, chains.samples.cpu().numpy())
    with atomic_file(output / "observables.csv") as file:
        _write_observables(file, measured, (weighted.log_z, weighted.log_z_error))
    page.write(output / "report.html")
    if fit is not None and fit.reason != "interrupted":
        checkpoint.unlink()
    table = observables_table(measured)
    print_table(table.header, table.rows)
    print("", *(f"{tile.name}: {tile.value}" for tile in page.tiles), "", sep="\n", flush=True)
    if page.verdict is not None:
        print_verdict(page.verdict)
    notice(f"Wrote the results to {output}. Open {(output / 'report.html').resolve().as_uri()}")


def _shape(size: str, dimensions: int | None) -> tuple[int, ...]:
    if not re.fullmatch(r"\s*\d+(\s*[x×,]\s*\d+)*\s*", size.lower()):
        raise ValueError(f"--size must be a side such as 20, or sides such as 8x16, not {size!r}")
    sides = tuple(map(int, re.findall(r"\d+", size)))
    if len(sides) == 1:
        sides *= dimensions or 2
    elif dimensions not in (None, len(sides)):
        raise ValueError(f"--size {size} has {len(sides)} sides, but --dimensions is {dimensions}")
    if min(sides) < 2:
        raise ValueError("--size needs sides of at least 2")
    if math.prod(sides) > _MOST_SITES or len(sides) > _MOST_DIMENSIONS:
        raise ValueError(
            f"the command takes at most {_MOST_SITES:,} sites in {_MOST_DIMENSIONS} dimensions, "
            f"not {math.prod(sides):,} in {len(sides)}"
        )
    return sides


def _open_flow(path: Path, shape: tuple[int, ...]) -> Flow:
    import smoothflow as sf

    flow = sf.load(path)
    if not isinstance(flow, sf.Flow) or flow.event_shape != shape:
        raise ValueError(f"{path} does not hold a flow for --size {'x'.join(map(str, shape))}")
    return flow


def _write_observables(
    stream: Any, measured: dict[str, Observables], log_z: tuple[float, float]
) -> None:
    with contextlib.nullcontext(codecs.getwriter("utf-8")(stream)) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["sampler", "observable", "distance", "value", "error"])
        writer.writerow(["reweighted", "log_z", None, *log_z])
        for sampler, observables in measured.items():
            for name, (value, error) in vars(observables).items():
                if isinstance(value, float):
                    writer.writerow([sampler, name, None, value, error])
                else:
                    pairs = enumerate(zip(value.tolist(), error.tolist(), strict=True))
                    writer.writerows([sampler, name, distance, *pair] for distance, pair in pairs)
