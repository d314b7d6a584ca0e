import shlex
from pathlib import Path
from typing import Annotated

from smoothflow import jobs
from smoothflow.atomic import atomic_file
from smoothflow.cli.console import notice, print_table
from smoothflow.cli.options import Budget, output_option
from smoothflow.cli.results import print_fit, print_report
from smoothflow.outputs import ResultFolder, is_writer
from smoothflow.report.formatting import as_written

_CREDIT = (
    "Palmer penguins: K. Gorman, Palmer Station LTER; packaged by Horst, Hill and Gorman (CC0)."
)
_FILES = ("penguins.csv", "penguins.safetensors", "penguins.html")


def demo(
    *,
    folder: Annotated[Path | None, output_option("Default: smoothflow-demo.", "FOLDER")] = None,
    budget: Budget,
) -> bool:
    """Model every column of the Palmer penguins table, and write the report."""
    results = ResultFolder(folder, default="smoothflow-demo", job="demo", names=_FILES)
    seed = budget.setdefault("seed", 0)
    packaged = Path(__file__).parents[1] / "data" / _FILES[0]
    if is_writer():
        with results.writing(packaged.name) as table, atomic_file(table) as file:
            file.write(packaged.read_bytes())
    else:
        table = packaged
    notice(_CREDIT)
    with results.writing(_FILES[1]) as model, results.writing(_FILES[2]) as page:
        found = jobs.fit_table(table, model, report=page, credit=_CREDIT, **budget)
    print_fit(found.model)
    print("\nFive penguins that never lived:")
    drawn = found.model.sample(5, random_state=seed)
    print_table(list(drawn.columns), as_written(drawn))
    notice(f"Try next: smoothflow score {shlex.join(map(str, [model, table]))} --top 5 --blame")
    return print_report(found.report)
