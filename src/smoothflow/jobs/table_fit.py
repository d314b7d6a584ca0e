"""Fit a table model to a file, from disk if the file is larger than memory."""

import contextlib
import itertools
import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from smoothflow.atomic import PathLike
from smoothflow.jobs import source
from smoothflow.jobs.models import save_trained
from smoothflow.jobs.source import (
    Reading,
    assignments,
    column_name,
    column_names,
    table_reader,
    whole_table,
)
from smoothflow.messages import Message, Option, announce, counted
from smoothflow.outputs import check_output, check_page, is_writer
from smoothflow.tables import FlowDensity
from smoothflow.tables.files.reading import TableFile
from smoothflow.tables.files.streaming import ShuffledTable, Stream
from smoothflow.tables.files.writing import scratch_folder
from smoothflow.tables.fingerprints import Origin, TrainingRecord
from smoothflow.tables.schema.limits import MOST_COLUMNS
from smoothflow.training.process_group import current_processes

if TYPE_CHECKING:
    from smoothflow.jobs.table_report import Report

# More would not change the inferred columns, and would slow their inference.
_MOST_ROWS_SAMPLED = 500_000


@dataclass(frozen=True)
class TableFit:
    """A fitted `model`, the number of `rows` in its file, and the `report` if one was asked for."""

    model: FlowDensity
    rows: int
    report: "Report | None"


def fit_table(
    table: PathLike,
    output: PathLike | None = None,
    *,
    report: PathLike | None = None,
    target: str | None = None,
    sample_weight: str | None = None,
    groups: str | None = None,
    validation: PathLike | None = None,
    checkpoint: PathLike | None = None,
    seed: int | None = None,
    credit: str = "",
    reading: Reading = None,
    **options: Any,
) -> TableFit:
    """Fit a `FlowDensity` to a file of any length, save it, and check it.

    Args:
        table: the file to read; "-" is standard input.
        output: the model file to write, if any. A long table is shuffled on disk beside it.
        report: the HTML page to write, if any.
        target: model only this column, given the others.
        sample_weight, groups: names of columns, as in `FlowDensity.fit`.
        validation: a file to validate on, in place of rows of `table`.
        checkpoint: a file that is written as the fit goes, and resumed from if it exists.
        seed: makes the model and the report repeatable.
        credit: the data's source, for the foot of the report.
        reading: the options of `read_table`.
        options: those of `FlowDensity`. `types` may also be texts COLUMN=KIND.

    Returns:
        A record with the `model`, the number of `rows` in the file, and the `report` or None.

    Example:
        >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["a", "b"])
        >>> rows.to_csv("rows.csv", index=False)
        >>> fitted = sf.jobs.fit_table("rows.csv", "model.safetensors", max_steps=2, seed=0)
        >>> fitted.rows, fitted.model.columns_
        (120, ['a', 'b'])
    """
    check_output(output, inputs=[table, validation, report, checkpoint])
    check_page(report, inputs=[table, validation, checkpoint])
    text = declared_words(options.get("types"))
    seed = current_processes().common_seed(seed, checkpoint)
    used = named_columns(options, target, sample_weight, groups)
    limit = None if used else MOST_COLUMNS + len(text) + bool(sample_weight) + bool(groups)
    reader = table_reader(table, reading, text=text, used=used, most_columns=limit)
    # Whole-row flows train on rows in memory only.
    can_stream = options.get("model", "columns") == "columns"
    batches = reader.batches(source.CELLS_IN_MEMORY if can_stream else math.inf)
    start = deque(itertools.islice(batches, 2))
    known = list(start[0].values.columns)
    keywords: dict[str, Any] = {
        name: value and column_name(name, value, known)
        for name, value in {"sample_weight": sample_weight, "groups": groups}.items()
    }
    options |= _roles(options, target, known, reserved=list(keywords.values()))
    model = FlowDensity(**options, random_state=seed)
    further = (
        None
        if validation is None
        else whole_table(table_reader(validation, reading, text=text, used=used, like=reader))
    )
    keywords["validation"] = None if further is None else further.values

    with contextlib.ExitStack() as stack:
        shuffled = None
        if len(start) == 1:
            sample = start.pop()
        else:
            folder = Path(stack.enter_context(scratch_folder(output)))
            announce(f"{reader.name} is large, so its rows are shuffled on disk, in {folder}.")
            every = itertools.chain((start.popleft() for _ in range(2)), batches)
            shuffled = ShuffledTable(reader, every, folder, np.random.default_rng(seed))
            sample, keywords["stream"] = _sample_and_stream(shuffled)
        count = len(sample.values) if shuffled is None else shuffled.rows
        announce(f"Fitting {counted(count, 'row')} of {sample.name}.")
        model.fit(sample.values, checkpoint=checkpoint, **keywords)
        trained = model.was_trained_on(sample.values)
        if shuffled is not None:
            _record_whole_file(model, shuffled, sample.values[~trained])
    save_trained(model, output, model._fitted.result)
    if report is None or not is_writer():
        return TableFit(model, count, None)

    from smoothflow.diagnostics.rows import Evidence, RealRows
    from smoothflow.jobs.table_report import report_job, write_table_report

    own, new = (
        RealRows.of(model, sample.values, np.where(trained, Origin.TRAINED, Origin.HELD_OUT)),
        None,
    )
    if further is not None:
        new = RealRows.of(model, further.values, np.full(len(further.values), Origin.NEW))
    evidence, job = Evidence(table=own, validation=new), report_job(output, table)
    written = write_table_report(
        model, evidence, report, job, name=sample.name, rows=count, seed=seed, footer=credit
    )
    return TableFit(model, count, written)


def declared_words(types: Mapping[str, str] | Sequence[str] | None) -> list[str]:
    """The columns declared categorical or ignored, whose cells keep their spelling."""
    if not isinstance(types, Mapping):
        types = {name: kind for name, _, kind in (text.rpartition("=") for text in types or ())}
    return [
        name.strip() for name, kind in types.items() if kind.strip() in ("categorical", "ignore")
    ]


def named_columns(
    options: Mapping[str, Any], target: str | None, *others: str | None
) -> set[str] | None:
    """Every name that the options could mean, or None if the fit takes all columns."""
    if not options.get("columns") and not (target and options.get("given")):
        return None
    values = [options.get("columns"), options.get("given"), target, *others]
    texts = [
        text for value in values if value for text in ([value] if isinstance(value, str) else value)
    ]
    return {name.strip() for text in texts for name in (text, *text.split(","))}


def _roles(
    options: Mapping[str, Any], target: str | None, known: list[str], *, reserved: list[str | None]
) -> dict[str, Any]:
    """The options of `FlowDensity` that name columns, checked against the file's own names."""
    modelled = column_names("columns", options.get("columns"), known)
    given = column_names("given", options.get("given"), known)
    if target is not None:
        target = column_name("target", target, known)
        if target in given:
            raise ValueError(
                Message(Option("target", target), " cannot also be in ", Option("given"))
            )
        offered = given + modelled or [name for name in known if name not in reserved]
        modelled, given = [target], [name for name in dict.fromkeys(offered) if name != target]
    types = assignments("types", options.get("types"), known)
    return {"columns": modelled or None, "given": given or None, "types": types or None}


def _sample_and_stream(table: ShuffledTable) -> tuple[TableFile, Stream]:
    """A sample of the table, to infer its columns and hold rows out from, and all other rows."""
    size = min(max(source.CELLS_IN_MEMORY // table.columns, 2), _MOST_ROWS_SAMPLED)
    sample = table.covering_sample(min(size / table.rows, 1))
    taken = sample.values.index
    return sample, Stream(table, source.BATCH_CELLS, lambda values: ~values.index.isin(taken))


def _record_whole_file(model: FlowDensity, table: ShuffledTable, held_out: pd.DataFrame) -> None:
    """Let the model know the file, in place of the sample that its fit took for the table."""
    record, hashes = model._fitted.record, source.hashes_of(model, table)
    trained = ~hashes.index.isin(held_out.index)
    if record.groups is not None:
        held_groups = held_out[record.groups].dropna().unique()
        for batch in table.batches(source.BATCH_CELLS):
            is_held = batch.values[record.groups].isin(held_groups)
            trained[hashes.index.get_indexer(is_held.index[is_held])] = False
    facts = {"weighted": record.weighted, "weights": record.weights, "groups": record.groups}
    model._fitted.record = TrainingRecord.of(hashes.to_numpy(), trained, None, **facts)
