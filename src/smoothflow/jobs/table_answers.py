"""A table model's answers about a file, in batches so that a table of any length fits."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from smoothflow.atomic import PathLike
from smoothflow.devices import Device
from smoothflow.jobs import source
from smoothflow.jobs.detection import flag_rows
from smoothflow.jobs.models import file_of, scoring_model
from smoothflow.jobs.source import (
    Reading,
    batch_seeds,
    column_name,
    column_names,
    conditions_of,
    repeated_rows,
    table_reader,
)
from smoothflow.jobs.table_output import TableOutput, brief, open_job, strangest_rows
from smoothflow.messages import Message, Option, counted, listed, notify
from smoothflow.outputs import check_output
from smoothflow.tables import FlowDensity, FlowDetector
from smoothflow.tables.files.reading import TableFile
from smoothflow.validation import require_count


def score_table(
    model: FlowDensity | FlowDetector | PathLike,
    table: PathLike,
    output: PathLike | None = None,
    *,
    given: Sequence[str] | None = None,
    blame: bool = False,
    top: int | None = None,
    contamination: float | None = None,
    raw_text: bool = False,
    device: Device = None,
    reading: Reading = None,
) -> int:
    """Write each row of a file with its scores.

    Args:
        model: a fitted table model or detector, or its file.
        table: the file to read; "-" is standard input.
        output: the file to write; by default CSV on standard output.
        given, blame: as in `FlowDensity.score_table`.
        top: write only this many rows of lowest percentile, each with its `row`.
        contamination: for a detector, the share of ordinary rows to flag, in place of its own.
        raw_text: as in `write_table`.
        device: where a model from a file computes.
        reading: the options of `read_table`.

    Returns:
        The number of rows written.

    Example:
        >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["a", "b"])
        >>> rows.to_csv("rows.csv", index=False)
        >>> model = sf.jobs.fit_table("rows.csv", max_steps=2, seed=0).model
        >>> sf.jobs.score_table(model, "rows.csv", "scores.csv")
        120
    """
    top = None if top is None else require_count("top", top)
    check_output(output or "-", inputs=[table, file_of(model)])
    density, stated = scoring_model(model, device), (reading or {}).get("decimal")
    out = TableOutput(output, density, decimal=stated, raw_text=raw_text)
    reader = table_reader(table, reading, model=density)
    if isinstance(density, FlowDetector):
        if given:
            raise ValueError(Message(Option("given"), " does not apply to a detector"))
        return flag_rows(density, reader, out, blame=blame, top=top, contamination=contamination)
    if contamination is not None:
        advice = " needs a detector: fit one with ", Option("outliers", True)
        raise ValueError(Message(Option("contamination"), *advice))
    conditions = column_names("given", given, [*density.columns_, *density.given_]) or None
    odd: Counter[str] = Counter()

    def scored(batch: TableFile, *, blame: bool) -> pd.DataFrame:
        scores = density.score_table(batch.values, given=conditions, blame=blame)
        scores = out.with_accuracy(scores, scores)
        return brief(_with_blame_as_text(scores, batch, out) if blame else scores)

    def all_scored(*, blame: bool) -> Iterator[tuple[TableFile, pd.DataFrame]]:
        for batch in out.batches(reader):
            scores = scored(batch, blame=blame)
            found = scores["log_density"].to_numpy()
            odd["could not be scored, so log_density is empty"] += int(np.isnan(found).sum())
            impossible = int(np.isneginf(found).sum())
            odd["broke a declared range or rule, so log_density is -inf"] += impossible
            yield batch, scores

    if top is None:
        count = out.write(out.beside(batch, scores) for batch, scores in all_scored(blame=blame))
    else:
        strangest, scores = strangest_rows(reader, all_scored(blame=False), top)
        if blame:
            scores = scores.join(scored(strangest, blame=True).drop(columns=scores.columns))
        count = out.write([out.beside(strangest, scores.reset_index(names="row"))])
    for fate, number in (+odd).items():
        notify(f"{counted(number, 'row')} {fate}.")
    return count


def _with_blame_as_text(scores: pd.DataFrame, table: TableFile, out: TableOutput) -> pd.DataFrame:
    """The blamed and expected cells mix the types of all columns, which no file format holds."""
    mixed, groups = ["blamed_value", "expected_value"], scores.groupby("blamed_column").indices
    text = np.full((len(scores), len(mixed)), None, dtype=object)
    for place, column in enumerate(mixed):
        for name, rows in groups.items():
            text[rows, place] = out.as_cells(scores[column].iloc[rows], table, name)
    return scores.assign(**pd.DataFrame(text, scores.index, mixed, dtype="string[pyarrow]"))


def sample_table(
    model: FlowDensity | PathLike,
    output: PathLike | None = None,
    *,
    n: int | None = None,
    where: Mapping[str, Any] | Sequence[str] | None = None,
    given: PathLike | None = None,
    seed: int | None = None,
    raw_text: bool = False,
    device: Device = None,
    reading: Reading = None,
) -> int:
    """Write new rows.

    Args:
        model, output, raw_text, device, reading: as in `score_table`.
        n: the number of rows, by default 10. With `given`, the number for each of its rows.
        where: as in `FlowDensity.sample`, or texts COLUMN=VALUE and COLUMN=LOW..HIGH. Several
            values for one column allow any of them.
        given: a file whose rows are each completed with the model's other columns.
        seed: makes the rows repeatable.

    Returns:
        The number of rows written.

    Example:
        >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["a", "b"])
        >>> rows.to_csv("rows.csv", index=False)
        >>> model = sf.jobs.fit_table("rows.csv", max_steps=2, seed=0).model
        >>> sf.jobs.sample_table(model, "new.csv", n=50, where=["a=0..1"], seed=0)
        50
    """
    density, out = open_job(model, given, output, raw_text, device, reading)
    known = [*density.columns_, *density.given_]
    fixed, seeds = conditions_of(where, density) or None, batch_seeds(seed)

    def free(count: int) -> Iterator[pd.DataFrame]:
        size = source.BATCH_CELLS // len(known)
        for done in range(0, count, size):
            drawn = density.sample(min(size, count - done), where=fixed, random_state=next(seeds))
            out.keep_accuracy(drawn)
            yield out.in_form(drawn)

    def for_each_row(given: PathLike, count: int) -> Iterator[pd.DataFrame]:
        reader = table_reader(given, reading, model=density)
        for batch, rows, values in repeated_rows(out.batches(reader), count):
            conditions = values[values.columns.intersection(known)]
            if conditions.columns.empty:
                problem = f"it has none of the model's columns, {listed(known, 12)}"
                raise ValueError(Message(problem, file=batch.name))
            drawn = density.sample(1, where=fixed, given=conditions, random_state=next(seeds))
            added = out.in_form(drawn.drop(columns=conditions.columns))
            yield out.beside(batch, out.with_accuracy(added, drawn), rows=rows)

    count = (10 if given is None else 1) if n is None else require_count("n", n)
    return out.write(free(count) if given is None else for_each_row(given, count))


def predict_table(
    model: FlowDensity | PathLike,
    table: PathLike,
    output: PathLike | None = None,
    *,
    target: str | None = None,
    levels: Sequence[float] = (0.05, 0.5, 0.95),
    raw_text: bool = False,
    device: Device = None,
    reading: Reading = None,
) -> int:
    """Write each row with the distribution of one column given its other cells.

    Args:
        model, table, output, raw_text, device, reading: as in `score_table`.
        target: the column to predict; by default the model's only one.
        levels: the quantiles to write, for a column of numbers.

    Returns:
        The number of rows written.

    Example:
        >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["a", "b"])
        >>> rows.to_csv("rows.csv", index=False)
        >>> model = sf.jobs.fit_table("rows.csv", max_steps=2, seed=0).model
        >>> sf.jobs.predict_table(model, "rows.csv", "predicted.csv", target="b")
        120
    """
    density, out = open_job(model, table, output, raw_text, device, reading)
    if target is None and len(density.columns_) > 1:
        names = listed(density.columns_, 20)
        raise ValueError(
            Message("name the column to predict with ", Option("target"), f": {names}")
        )
    name = column_name("target", target or density.columns_[0], density.columns_ + density.given_)

    def predicted(batch: TableFile) -> pd.DataFrame:
        answer = density.predict_column(batch.values, name, levels=levels)
        answer = out.with_accuracy(answer, answer)
        spelling = density.spellings_.get(name)
        if not out.is_typed and spelling is not None and (spelling.unit or spelling.layout):
            values = answer.filter(regex="^(mean$|q)")
            answer = answer.assign(**{k: out.as_cells(v, batch, name) for k, v in values.items()})
        return out.beside(batch, brief(answer).add_prefix(f"{name}_"))

    reader = table_reader(table, reading, model=density)
    return out.write(map(predicted, out.batches(reader)))
