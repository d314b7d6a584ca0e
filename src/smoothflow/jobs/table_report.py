"""The report on a table model and a file."""

import itertools
import os
from json import dumps
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smoothflow.atomic import PathLike, atomic_file
from smoothflow.devices import Device
from smoothflow.diagnostics.rows import Evidence, RealRows
from smoothflow.jobs import source
from smoothflow.jobs.models import file_of, scoring_model
from smoothflow.jobs.source import Reading, table_reader
from smoothflow.messages import for_command
from smoothflow.outputs import check_output, check_page, free_page, write_page
from smoothflow.report.page import Verdict
from smoothflow.report.table_report import table_page
from smoothflow.tables import FlowDensity, FlowDetector
from smoothflow.tables.files.reading import TableReader
from smoothflow.tables.files.streaming import ShuffledTable, sampled_rows
from smoothflow.tables.files.writing import scratch_folder
from smoothflow.tables.fingerprints import row_hashes


class Report(NamedTuple):
    """A report's `verdict`, and the `path` of its page."""

    verdict: Verdict
    path: Path


def report_table(
    model: FlowDensity | FlowDetector | PathLike,
    table: PathLike,
    output: PathLike | None = None,
    *,
    validation: PathLike | None = None,
    training: PathLike | None = None,
    show_rows: bool = False,
    json: PathLike | None = None,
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
        training, show_rows: as in `write_report`, with a file for the table.
        json: a file to write the verdict to as well, for programs.
        seed: for the checks' own draws.
        device: where a model from a file computes.
        reading: the options of `read_table`.

    Returns:
        A pair of the `verdict` and the page's `path`.

    Example:
        >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["a", "b"])
        >>> rows.to_csv("rows.csv", index=False)
        >>> detector = sf.jobs.fit_detector("rows.csv", max_steps=2, seed=0).model
        >>> sf.jobs.report_table(detector, "rows.csv", "page.html").path.name
        'page.html'
    """
    file = file_of(model)
    density, job = scoring_model(model, device), report_job(file, table)
    if output is None:
        output = free_page(Path(file or table).with_suffix(".html"), job)
    check_page(output, inputs=[file, table, validation, training])
    check_output(json, inputs=[file, table, validation, training, output])

    def read(path: PathLike, **known: Any) -> FileRows:
        reader = table_reader(path, reading, model=density)
        return rows_to_check(density, reader, output, seed or 0, **known)

    old = None if training is None else read(training, is_training=True)
    known = None if old is None else old.hashes
    own = read(table, training=known)
    further = None if validation is None else read(validation, training=known).rows
    evidence = Evidence(
        table=own.rows, validation=further, training=None if old is None else old.rows
    )
    report = write_table_report(
        density,
        evidence,
        output,
        job,
        name=own.name,
        rows=len(own.hashes),
        show_rows=show_rows,
        seed=seed,
    )
    if json is not None:
        _write_verdict(report.verdict, json)
    return report


def _write_verdict(verdict: Verdict, path: PathLike) -> None:
    findings = [vars(each) | {"text": for_command(each.text)} for each in verdict.findings]
    text = dumps(vars(verdict) | {"findings": findings}, indent=2, allow_nan=False)
    with atomic_file(path) as file:
        file.write(text.encode() + b"\n")


def report_job(model: PathLike | None, table: PathLike) -> str:
    """What makes two reports the same job: the files of their model and of their table."""
    return f"report {model and os.path.realpath(model)} {os.path.realpath(table)}"


class FileRows(NamedTuple):
    """A file's `name`, its `rows` or a sample of them, and the `hashes` of all."""

    name: str
    rows: RealRows
    hashes: np.ndarray


def rows_to_check(
    model: FlowDensity | FlowDetector,
    reader: TableReader,
    output: PathLike | None,
    seed: int,
    *,
    training: np.ndarray | None = None,
    is_training: bool = False,
) -> FileRows:
    """A file's rows with their origins. A long file gives a sample, as rich in each origin.

    `training` holds the hashes of the fit's table, unless this file `is_training`.
    """

    def origins_of(hashes: np.ndarray) -> np.ndarray:
        record = model._fitted.record
        return record.training_origins(hashes) if is_training else record.origins(hashes, training)

    batches = reader.batches(source.CELLS_IN_MEMORY)
    start = list(itertools.islice(batches, 2))
    if len(start) == 1:
        hashes = row_hashes(model._values(start[0].values))
        return FileRows(
            reader.name, RealRows.of(model, start[0].values, origins_of(hashes)), hashes
        )
    # No row's origin is known before the last is read, and a pipe can be read only once.
    with scratch_folder(output) as folder:
        random = np.random.default_rng(seed)
        kept = ShuffledTable(reader, itertools.chain(start, batches), Path(folder), random)
        every = source.hashes_of(model, kept)
        origins = pd.Series(origins_of(every.to_numpy()), every.index)
        size = max(source.BATCH_CELLS // (2 * kept.columns), 1)
        shares = kept.batches(source.BATCH_CELLS)
        sample = sampled_rows(
            kept.reader, shares, size, random, strata=lambda v: origins[v.index].to_numpy()
        )[0].values
    rows = RealRows.of(model, sample, origins[sample.index].to_numpy())
    return FileRows(reader.name, rows, every.to_numpy())


def write_table_report(
    model: FlowDensity | FlowDetector,
    evidence: Evidence,
    path: PathLike,
    job: str,
    *,
    name: str,
    rows: int,
    seed: int | None,
    show_rows: bool = False,
    footer: str = "",
) -> Report:
    """Check a model on what may be a sample of the file `name`, of `rows` rows; write the page."""
    page = table_page(
        model,
        evidence,
        title=Path(name).name,
        show_rows=show_rows,
        footer=footer,
        sampled_from=rows,
        seed=seed or 0,
    )
    write_page(path, page.html(), job)
    assert page.verdict is not None
    return Report(page.verdict, Path(path))
