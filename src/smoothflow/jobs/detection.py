"""Fit a detector of bad rows to a file, and flag the rows of another."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from smoothflow.atomic import PathLike
from smoothflow.jobs import source
from smoothflow.jobs.models import save_trained
from smoothflow.jobs.source import Reading, assignments, column_name, column_names, table_reader
from smoothflow.jobs.table_fit import declared_words, named_columns
from smoothflow.jobs.table_output import TableOutput, brief, strangest_rows
from smoothflow.messages import announce, counted
from smoothflow.outputs import check_output, check_page, is_writer
from smoothflow.tables import FlowDetector
from smoothflow.tables.errors import NoRowsError
from smoothflow.tables.files.reading import TableFile, TableReader
from smoothflow.tables.files.streaming import sampled_rows
from smoothflow.tables.schema.limits import MOST_COLUMNS
from smoothflow.training.process_group import current_processes

if TYPE_CHECKING:
    from smoothflow.jobs.table_report import Report


@dataclass(frozen=True)
class DetectorFit:
    """A fitted `model`, the number of `rows` in its file, and the `report` if one was asked for."""

    model: FlowDetector
    rows: int
    report: "Report | None"


def fit_detector(
    table: PathLike,
    output: PathLike | None = None,
    *,
    report: PathLike | None = None,
    groups: str | None = None,
    checkpoint: PathLike | None = None,
    seed: int | None = None,
    reading: Reading = None,
    **options: Any,
) -> DetectorFit:
    """Fit a `FlowDetector` to a file, or to a sample of a very long one, and save it.

    Args:
        table: the file to read; "-" is standard input.
        output: the model file to write, if any.
        report: the HTML page to write, if any.
        groups: the name of a column whose groups are held out whole.
        checkpoint: a file that is written as the fit goes, and resumed from if it exists.
        seed: makes the detector and the report repeatable.
        reading: the options of `read_table`.
        options: those of `FlowDetector`. `types` may also be texts COLUMN=KIND.

    Returns:
        A record with the `model`, the number of `rows` in the file, and the `report` or None.

    Example:
        >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["a", "b"])
        >>> rows.to_csv("rows.csv", index=False)
        >>> detector = sf.jobs.fit_detector("rows.csv", max_steps=2, seed=0).model
        >>> sf.jobs.score_table(detector, "rows.csv", "strange.csv", top=5)
        5
    """
    check_output(output, inputs=[table, report, checkpoint])
    check_page(report, inputs=[table, checkpoint])
    text, used = declared_words(options.get("types")), named_columns(options, None, groups)
    seed = current_processes().common_seed(seed, checkpoint)
    limit = None if used else MOST_COLUMNS + len(text) + bool(groups)
    reader = table_reader(table, reading, text=text, used=used, most_columns=limit, lenient=True)
    sample, count = _sample(reader, np.random.default_rng(seed))
    known = list(sample.values.columns)
    options["columns"] = column_names("columns", options.get("columns"), known) or None
    options["types"] = assignments("types", options.get("types"), known) or None
    share = f"a sample of {len(sample.values):,} of the " * (len(sample.values) < count)
    announce(f"Fitting {share}{counted(count, 'row')} of {sample.name}.")
    model = FlowDetector(**options, random_state=seed)
    model.fit(
        sample.values, groups=groups and column_name("groups", groups, known), checkpoint=checkpoint
    )
    save_trained(model, output, model._fitted.result)
    if report is None or not is_writer():
        return DetectorFit(model, count, None)

    from smoothflow.diagnostics.rows import Evidence
    from smoothflow.jobs.table_report import report_job, write_table_report

    evidence, job = Evidence.of(model, sample.values), report_job(output, table)
    written = write_table_report(
        model, evidence, report, job, name=sample.name, rows=count, seed=seed
    )
    return DetectorFit(model, count, written)


def _sample(reader: TableReader, random: np.random.Generator) -> tuple[TableFile, int]:
    """As many of a file's rows as fit in memory, and the number of all."""
    batches = reader.batches(source.CELLS_IN_MEMORY)
    start = list(itertools.islice(batches, 2))
    if len(start) == 1:
        return start[0], len(start[0].values)
    size = source.CELLS_IN_MEMORY // start[0].cells.shape[1]
    every = itertools.chain(start, batches)
    return sampled_rows(reader, every, size, random, strata=lambda rows: np.zeros(len(rows)))


def flag_rows(
    model: FlowDetector,
    reader: TableReader,
    out: TableOutput,
    *,
    blame: bool,
    top: int | None,
    contamination: float | None,
) -> int:
    """What `score_table` does with a detector."""
    rows = flagged = 0

    def scored(batch: TableFile, *, blame: bool) -> pd.DataFrame:
        scores = model.score_table(batch.values, blame=blame, contamination=contamination)
        return _with_blame_as_text(scores, batch, out) if blame else scores

    def all_scored(*, blame: bool) -> Iterator[tuple[TableFile, pd.DataFrame]]:
        nonlocal rows, flagged
        for batch in out.batches(reader):
            scores = scored(batch, blame=blame)
            rows, flagged = rows + len(scores), flagged + int(scores["flag"].sum())
            yield batch, scores

    try:
        if top is None:
            every = all_scored(blame=blame)
            count = out.write(out.beside(batch, brief(scores)) for batch, scores in every)
        else:
            strangest, scores = strangest_rows(reader, all_scored(blame=False), top)
            scores = scored(strangest, blame=True) if blame else scores
            count = out.write([out.beside(strangest, brief(scores).reset_index(names="row"))])
    except NoRowsError as error:
        scores = brief(model.score_table([], blame=blame, contamination=contamination))
        scores = scores if top is None else scores.reset_index(names="row")
        own = pd.DataFrame(columns=[n for n in error.names if n not in scores], dtype="string")
        texts = dict.fromkeys(scores.select_dtypes(object), "string")
        return out.write([pd.concat([own, scores.astype(texts)], axis=1)])
    rate = model.contamination if contamination is None else contamination
    announce(
        f"Flagged {flagged:,} of {counted(rows, 'row')} ({flagged / max(rows, 1):.2%}), against "
        f"{100 * rate:g}% of ordinary rows."
    )
    return count


def _with_blame_as_text(scores: pd.DataFrame, table: TableFile, out: TableOutput) -> pd.DataFrame:
    """The blamed cells as the file has them, and the expected ones as it would."""
    text, own_names = np.full((len(scores), 2), None, dtype=object), table.own_names
    for name, rows in scores.groupby("blamed_column").indices.items():
        cells = table.cells[own_names[name]].loc[scores.index[rows]]
        text[rows, 0] = cells.astype("string").to_numpy(object, na_value=None)
        text[rows, 1] = out.as_cells(scores["expected_value"].iloc[rows], table, name)
    mixed = ["blamed_value", "expected_value"]
    return scores.assign(**pd.DataFrame(text, scores.index, mixed, dtype="string[pyarrow]"))
