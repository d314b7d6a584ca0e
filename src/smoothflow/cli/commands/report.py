from pathlib import Path
from typing import Annotated, TypedDict

from smoothflow import jobs
from smoothflow.cli.options import (
    Device,
    ModelPath,
    Reading,
    Seed,
    TablePath,
    option,
    output_option,
)
from smoothflow.cli.results import print_report


class Checking(TypedDict, total=False):
    output: Annotated[Path | None, output_option("Default: the model's name, with .html.", "PAGE")]
    validation: Annotated[Path | None, option("Further rows not used in training.", "TABLE")]
    training: Annotated[
        Path | None, option("The table of the fit, to tell old rows from new ones.", "TABLE")
    ]
    show_rows: Annotated[
        bool, option("Print the cells of the strangest rows.", None, "--show-rows")
    ]
    json: Annotated[Path | None, option("Also write the verdict here, for programs.", "FILE")]
    seed: Seed
    device: Device


def report(model: ModelPath, table: TablePath, *, checking: Checking, reading: Reading) -> bool:
    """Check a model against its table, or a new one, and write one HTML page."""
    return print_report(jobs.report_table(model, table, reading=reading, **checking))
