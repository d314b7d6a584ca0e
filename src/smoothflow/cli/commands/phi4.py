import re
from pathlib import Path
from typing import Annotated, Literal

from smoothflow import jobs
from smoothflow.cli import options
from smoothflow.cli.options import option, output_option, training
from smoothflow.cli.results import print_run

_DRAWS = "Draws for each sampler. Default: 50,000, and fewer above 36 x 36."


class Sampling(options.Budget, total=False):
    draws: Annotated[int, option(_DRAWS, "N", "--draws", "-n", min=100)]
    design: Annotated[Literal["coarse_to_fine", "coupling"], training("Default: coarse_to_fine.")]
    family: options.Family
    symmetric: Annotated[bool | None, training("Make φ → −φ exact. Default: for coarse_to_fine.")]
    zero_mode: Annotated[bool, training("For coupling: cover both peaks.", None, "--zero-mode")]
    batch_size: Annotated[int, training("Fields per step. Default: 8 to 64.", "N", min=2)]
    start_from: Annotated[Path, training("Start from the model of a smaller lattice.", "FILE")]
    model: options.SavedFlow


def phi4(
    *,
    size: Annotated[str, option("The side of a square lattice, or sides such as 8x8x16.", "L")],
    m2: Annotated[float, option("The coefficient of φ², with no factor ½.", "M2", "--m2")],
    lam: Annotated[float, option("The coefficient of φ⁴.", "LAMBDA")],
    dimensions: Annotated[
        int | None, option("For one side. Default: 2.", "D", min=1, max=6)
    ] = None,
    folder: Annotated[Path | None, output_option("Default: phi4-results.", "FOLDER")] = None,
    baseline: Annotated[bool, option("Check against chains that use no flow (default).")] = True,
    sampling: Sampling,
) -> bool:
    """Sample the φ⁴ theory on a periodic lattice. Run a killed command again to resume it."""
    if not re.fullmatch(r"\s*\d+(\s*[x×,]\s*\d+)*\s*", size.lower()):
        raise ValueError(f"--size must be a side such as 20, or sides such as 8x16, not {size!r}")
    sides = tuple(map(int, re.findall(r"\d+", size)))
    if len(sides) == 1:
        sides *= dimensions or 2
    elif dimensions not in (None, len(sides)):
        raise ValueError(f"--size {size} has {len(sides)} sides, but --dimensions is {dimensions}")
    return print_run(jobs.sample_phi4(sides, folder, m2=m2, lam=lam, baseline=baseline, **sampling))
