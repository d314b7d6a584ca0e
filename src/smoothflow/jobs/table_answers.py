"""A table model's answers about a file, in batches so that a table of any length fits."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from smoothflow.atomic import PathLike
from smoothflow.devices import Device
from smoothflow.jobs import source
from smoothflow.jobs.models import file_of, table_model
from smoothflow.jobs.source import Reading, assignments, column_name, column_names, table_reader
from smoothflow.jobs.table_output import TableOutput
from smoothflow.messages import Message, Option, announce, counted, listed, notify
from smoothflow.outputs import check_output
from smoothflow.tables import FlowDensity
from smoothflow.tables.files.reading import TableFile, TableReader
from smoothflow.validation import require_count


def score_table(
    model: FlowDensity | PathLike,
    table: PathLike,
    output: PathLike | None = None,
    *,
    given: Sequence[str] | None = None,
    blame: bool = False,
    top: int | None = None,
    raw_text: bool = False,
    device: Device = None,
    reading: Reading = None,
) -> int:
    """Write each row of a file with its scores, and return the number of rows written.

    Args:
        model: a fitted table model, or its file.
        table: the file to read; "-" is standard input.
        output: the file to write; by default CSV on standard output.
        given, blame: as in `FlowDensity.score_table`.
        top: write only this many least likely rows, strangest first, each with its `row`.
        raw_text: as in `write_table`.
        device: where a model from a file computes.
        reading: the options of `read_table`.
    """
    density, out = _open(model, table, output, raw_text, device, reading)
    reader = table_reader(table, reading, model=density)
    conditions = column_names("given", given, [*density.columns_, *density.given_]) or None
    odd: Counter[str] = Counter()

    def scored(batch: TableFile, *, blame: bool) -> pd.DataFrame:
        scores = density.score_table(batch.values, given=conditions, blame=blame)
        out.keep_accuracy(scores)
        return _brief(_with_blame_as_text(scores, batch, out) if blame else scores)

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
        strangest, scores = _strangest(reader, all_scored(blame=False), require_count("top", top))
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


def _strangest(
    reader: TableReader, scored: Iterator[tuple[TableFile, pd.DataFrame]], count: int
) -> tuple[TableFile, pd.DataFrame]:
    cells = scores = None
    for batch, new in scored:
        scores = pd.concat([scores, new])
        scores = scores.sort_values("log_density", kind="stable", na_position="first")[:count]
        cells = pd.concat([cells, batch.cells]).loc[scores.index]
    return reader.table_of(cells), scores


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
    """Write new rows, and return their number. The other arguments are those of `score_table`.

    Args:
        n: the number of rows, by default 10. With `given`, the number for each of its rows.
        where: the values that all rows have, as a mapping or as texts COLUMN=VALUE.
        given: a file whose rows are each completed with the model's other columns.
        seed: makes the rows repeatable.
    """
    density, out = _open(model, given, output, raw_text, device, reading)
    known = [*density.columns_, *density.given_]
    fixed, seeds = assignments("where", where, known) or None, _seeds(seed)

    def free(count: int) -> Iterator[pd.DataFrame]:
        size = source.BATCH_CELLS // len(known)
        for done in range(0, count, size):
            drawn = density.sample(min(size, count - done), where=fixed, random_state=next(seeds))
            out.keep_accuracy(drawn)
            yield out.in_form(drawn)

    def for_each_row(given: PathLike, count: int) -> Iterator[pd.DataFrame]:
        reader = table_reader(given, reading, model=density)
        for batch, rows, values in _repeated(out.batches(reader), count):
            conditions = values[values.columns.intersection(known)]
            if conditions.columns.empty:
                problem = f"it has none of the model's columns, {listed(known, 12)}"
                raise ValueError(Message(problem, file=batch.name))
            drawn = density.sample(1, where=fixed, given=conditions, random_state=next(seeds))
            out.keep_accuracy(drawn)
            added = out.in_form(drawn.drop(columns=conditions.columns))
            yield out.beside(batch, added, rows=rows)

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
    """Write each row with the distribution of one column given its other cells, and count them.

    `target` and `levels` are those of `FlowDensity.predict_column`, and the rest of `score_table`.
    """
    density, out = _open(model, table, output, raw_text, device, reading)
    if target is None and len(density.columns_) > 1:
        names = listed(density.columns_, 20)
        raise ValueError(
            Message("name the column to predict with ", Option("target"), f": {names}")
        )
    name = column_name("target", target or density.columns_[0], density.columns_ + density.given_)

    def predicted(batch: TableFile) -> pd.DataFrame:
        answer = density.predict_column(batch.values, name, levels=levels)
        out.keep_accuracy(answer)
        spelling = density.spellings_.get(name)
        if not out.is_typed and spelling is not None and (spelling.unit or spelling.layout):
            values = answer.filter(regex="^(mean$|q)")
            answer = answer.assign(**{k: out.as_cells(v, batch, name) for k, v in values.items()})
        return out.beside(batch, _brief(answer).add_prefix(f"{name}_"))

    reader = table_reader(table, reading, model=density)
    return out.write(map(predicted, out.batches(reader)))


def impute_table(
    model: FlowDensity | PathLike,
    table: PathLike,
    output: PathLike | None = None,
    *,
    columns: Sequence[str] | None = None,
    draws: int | None = None,
    mark: bool = True,
    seed: int | None = None,
    raw_text: bool = False,
    device: Device = None,
    reading: Reading = None,
) -> int:
    """Write each row with its gaps filled, and count the rows. The rest is as in `score_table`.

    Args:
        columns: the columns to fill; by default all that the model covers.
        draws: fill with random draws in place of best values, and write each row this many times.
        mark: add a column `imputed` that names each row's filled cells.
        seed: makes the draws repeatable.
    """
    density, out = _open(model, table, output, raw_text, device, reading)
    chosen = column_names("columns", columns, density.columns_)
    copies, seeds = 1 if draws is None else require_count("draws", draws), _seeds(seed)
    counts: Counter[str] = Counter()

    def imputed() -> Iterator[pd.DataFrame]:
        done = 0
        reader = table_reader(table, reading, model=density)
        for batch, rows, values in _repeated(out.batches(reader), copies):
            result = density.impute(
                values, columns=chosen or None, draw=draws is not None, random_state=next(seeds)
            )
            out.keep_accuracy(result)
            names = values.columns.intersection(chosen or density.columns_, sort=False)
            was_filled = values[names].isna() & result[names].notna()
            counts.update(was_filled.sum().to_dict())
            added = was_filled[[]].assign(imputed=_marks(was_filled)) if mark else was_filled[[]]
            if copies > 1:
                added = added.assign(draw=(done + np.arange(len(values))) % copies + 1)
            done += len(values)
            yield out.beside(batch, added, rows=rows, filled=result[names].where(was_filled))

    count = out.write(imputed())
    filled = [f"{number // copies:,} in {name}" for name, number in (+counts).items()]
    announce(f"Filled {', '.join(filled)}." if filled else "There were no gaps to fill.")
    return count


def _open(
    model: Any,
    table: PathLike | None,
    output: PathLike | None,
    raw_text: bool,
    device: Device,
    reading: Reading,
) -> tuple[FlowDensity, TableOutput]:
    check_output(output or "-", inputs=[table, file_of(model)])
    density = table_model(model, device)
    stated = (reading or {}).get("decimal")
    return density, TableOutput(output, density, decimal=stated, raw_text=raw_text)


def _brief(answer: pd.DataFrame) -> pd.DataFrame:
    """Scores and probabilities with the seven digits that the networks compute."""
    rough = answer.filter(regex="^(log_density|percentile|surprise|cdf|p_.*)$")
    return answer.astype(dict.fromkeys(rough.columns, np.float32))


def _marks(was_filled: pd.DataFrame) -> np.ndarray:
    """For each row, the names of its filled cells, with a bar between them."""
    marks = np.full(len(was_filled), "", dtype=object)
    for name, column in was_filled.items():
        rows = np.flatnonzero(column)
        marks[rows] = [f"{mark}|{name}" if mark else name for mark in marks[rows]]
    return marks


def _repeated(
    batches: Iterator[TableFile], times: int
) -> Iterator[tuple[TableFile, pd.Index, pd.DataFrame]]:
    """Each row `times` times over, a batch's worth at once: their numbers, and their values."""
    for batch in batches:
        total = len(batch.cells) * times
        size = max(source.BATCH_CELLS // batch.cells.shape[1], len(batch.cells))
        for start in range(0, total, size):
            rows = batch.cells.index[np.arange(start, min(start + size, total)) // times]
            yield batch, rows, batch.values.loc[rows[rows.isin(batch.values.index)]]


def _seeds(seed: int | None) -> Iterator[int | None]:
    """A seed for each batch. The first is `seed`, so that a small table matches Python's result."""
    generator = np.random.default_rng(seed)
    return itertools.chain([seed], (int(generator.integers(2**32)) for _ in itertools.count()))
