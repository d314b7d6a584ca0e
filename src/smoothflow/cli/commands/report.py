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
    seed: Seed
    device: Device


def report(model: ModelPath, table: TablePath, *, checking: Checking, reading: Reading) -> bool:
    """Check a model against its table, or a new one, and write one HTML page."""
    return print_report(jobs.report_table(model, table, reading=reading, **checking))
