"""The report on a table model and a file."""

import itertools
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from smoothflow.atomic import PathLike
from smoothflow.devices import Device
from smoothflow.jobs import source
from smoothflow.jobs.models import file_of, table_model
from smoothflow.jobs.source import Reading, table_reader, whole_table
from smoothflow.outputs import check_page, free_page, write_page
from smoothflow.report.page import Verdict
from smoothflow.report.table_report import table_page
from smoothflow.tables import FlowDensity
from smoothflow.tables.files.reading import TableFile, TableReader
from smoothflow.tables.files.streaming import sampled_rows


class Report(NamedTuple):
    """A report's `verdict`, and the `path` of its page."""

    verdict: Verdict
    path: Path


def report_table(
    model: FlowDensity | PathLike,
    table: PathLike,
    output: PathLike | None = None,
    *,
    validation: PathLike | None = None,
    seed: int | None = None,
    device: Device = None,
    reading: Reading = None,
) -> Report:
    """Check a model against a file of any length, and write one HTML page.

    Args:
        model: a fitted table model, or its file.
        table: the file that it was fitted to, or a new one.
        output: the page. By default it has the name of the model's file, or else of the table's,
            with a number if that name is taken by anything but this same report.
        validation: a further file of rows that were not used in training.
        seed: for the checks' own draws.
        device: where a model from a file computes.
        reading: the options of `read_table`.
    """
    file = file_of(model)
    density, job = table_model(model, device), report_job(file, table)
    if output is None:
        output = free_page(Path(file or table).with_suffix(".html"), job)
    check_page(output, inputs=[file, table, validation])
    sample, count = rows_to_check(density, table_reader(table, reading, model=density), seed or 0)
    further = None
    if validation is not None:
        further = whole_table(table_reader(validation, reading, model=density))
    return write_table_report(
        density, sample, output, job, rows=count, validation=further, seed=seed
    )


def report_job(model: PathLike | None, table: PathLike) -> str:
    """What makes two reports the same job: the files of their model and of their table."""
    return f"report {model and os.path.realpath(model)} {os.path.realpath(table)}"


def rows_to_check(model: FlowDensity, reader: TableReader, seed: int) -> tuple[TableFile, int]:
    """The table and its length. A long one gives a sample, rich in rows that are new to `model`."""
    batches = reader.batches(source.CELLS_IN_MEMORY)
    start = list(itertools.islice(batches, 2))
    if len(start) == 1:
        return start[0], len(start[0].values)
    size = max(source.BATCH_CELLS // (2 * start[0].cells.shape[1]), 1)
    every, random = itertools.chain(start, batches), np.random.default_rng(seed)
    return sampled_rows(reader, every, size, random, strata=model.was_trained_on)


def write_table_report(
    model: FlowDensity,
    table: TableFile,
    path: PathLike,
    job: str,
    *,
    rows: int,
    validation: TableFile | None,
    seed: int | None,
    footer: str = "",
) -> Report:
    """Check a model on `table`, which may be a sample of a file of `rows` rows; write the page."""
    page = table_page(
        model,
        table.values,
        validation=None if validation is None else validation.values,
        title=Path(table.name).name,
        footer=footer,
        sampled_from=rows,
        seed=seed or 0,
    )
    write_page(path, page.html(), job)
    assert page.verdict is not None
    return Report(page.verdict, Path(path))
