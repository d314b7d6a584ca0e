import sys
from importlib import resources
from pathlib import Path
from typing import Annotated

from typer import Option

from smoothflow.cli.console import check_output, notice, print_table
from smoothflow.cli.options import MaxSeconds, MaxSteps, Seed
from smoothflow.cli.results import print_fit, report_on
from smoothflow.cli.tables import in_command_terms, open_table
from smoothflow.report.formatting import as_written

_CREDIT = (
    "Palmer penguins: K. Gorman, Palmer Station LTER; packaged by Horst, Hill and Gorman (CC0)."
)


def demo(
    *,
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="FOLDER", help="Where to put the table, model and page."),
    ] = Path("smoothflow-demo"),
    max_seconds: MaxSeconds = None,
    max_steps: MaxSteps = None,
    seed: Seed = 0,
) -> None:
    """Model every column of the Palmer penguins table, and write the report."""
    if output.is_file():
        raise ValueError(f"-o names a folder, but {output} is a file")
    table, model, page = (output / f"penguins.{end}" for end in ("csv", "safetensors", "html"))
    packaged = (resources.files("smoothflow.cli") / "data" / table.name).read_bytes()
    if table.exists() and table.read_bytes() != packaged:
        raise ValueError(f"{table} is not the demo's table; choose another folder with -o")
    output.mkdir(parents=True, exist_ok=True)
    for path in (table, model, page):
        check_output(path)
    table.write_bytes(packaged)
    notice(_CREDIT)

    from smoothflow.storage import save
    from smoothflow.tables import FlowDensity

    source = open_table(table, {})
    notice(f"Fitting {len(source.values):,} rows of {source.name}.")
    estimator = FlowDensity(
        max_seconds=max_seconds,
        max_steps=max_steps,
        progress=sys.stderr.isatty(),
        random_state=seed,
    )
    with in_command_terms(source, fitting=True):
        estimator.fit(source.values)
    save(estimator, model)
    print_fit(estimator)

    print("\nFive penguins that never lived:")
    drawn = estimator.sample(5, random_state=seed)
    print_table(list(drawn.columns), as_written(drawn))
    notice(f"Try next: smoothflow score {model} {table} --top 5 --blame")
    report_on(estimator, source, page, seed=seed, footer=_CREDIT)
