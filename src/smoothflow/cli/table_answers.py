"""The commands that use a table model, in batches so that a table of any length fits."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from smoothflow.cli import tables
from smoothflow.cli.console import notice
from smoothflow.cli.options import Reading
from smoothflow.cli.table_output import TableOutput
from smoothflow.cli.tables import (
    assignments,
    batches_of,
    column_name,
    column_names,
    in_command_terms,
    table_reader,
)
from smoothflow.messages import counted
from smoothflow.tables import FlowDensity
from smoothflow.tables.files.writing import as_text
from smoothflow.tables.reading import TableFile, TableReader


def score_table(
    model: FlowDensity,
    table: Path,
    reading: Reading,
    output: Path | None,
    *,
    given: Sequence[str] | None,
    blame: bool,
    top: int | None,
) -> None:
    """Write every row with its scores, or only the `top` least likely ones."""
    out = TableOutput(output, decimal=reading["decimal"])
    reader = table_reader(table, reading, model=model)
    conditions = column_names("--given", given, [*model.columns_, *model.given_]) or None
    odd: Counter[str] = Counter()

    def scored(batch: TableFile, *, blame: bool) -> pd.DataFrame:
        with in_command_terms(batch):
            scores = model.score_table(batch.values, given=conditions, blame=blame)
        out.keep_accuracy(scores)
        # These columns mix the types of all the others, which no file format holds.
        mixed = scores.columns.intersection(["blamed_value", "expected_value"])
        return _brief(scores).assign(**{n: as_text(scores[n], out.decimal) for n in mixed})

    def all_scored(*, blame: bool) -> Iterator[tuple[TableFile, pd.DataFrame]]:
        for batch in batches_of(reader):
            scores = scored(batch, blame=blame)
            odd["could not be scored, so log_density is empty"] += (
                scores["log_density"].isna().sum()
            )
            odd["broke a declared range or rule, so log_density is -inf"] += np.isneginf(
                scores["log_density"]
            ).sum()
            yield batch, scores

    if top is None:
        out.write(out.beside(batch, scores) for batch, scores in all_scored(blame=blame))
    else:
        strangest, scores = _least_likely(reader, all_scored(blame=False), top)
        if blame:
            scores = scores.join(scored(strangest, blame=True).drop(columns=scores.columns))
        out.write([out.beside(strangest, scores.reset_index(names="row"))])
    for fate, count in (+odd).items():
        notice(f"{counted(count, 'row')} {fate}.")


def _least_likely(
    reader: TableReader, scored: Iterator[tuple[TableFile, pd.DataFrame]], count: int
) -> tuple[TableFile, pd.DataFrame]:
    cells = scores = None
    for batch, new in scored:
        scores = pd.concat([scores, new])
        scores = scores.sort_values("log_density", kind="stable", na_position="first")[:count]
        cells = pd.concat([cells, batch.cells]).loc[scores.index]
    return reader.table_of(cells), scores


def sample_table(
    model: FlowDensity,
    given: Path | None,
    reading: Reading,
    output: Path | None,
    *,
    count: int | None,
    where: Sequence[str] | None,
    seed: int | None,
) -> None:
    """Write new rows: `count` in all, or as many for each row of the table `given`."""
    out = TableOutput(output, decimal=reading["decimal"])
    known = [*model.columns_, *model.given_]
    fixed = assignments("--where", where, known) or None
    seeds = _seeds(seed)

    def free(count: int) -> Iterator[pd.DataFrame]:
        size = tables.BATCH_CELLS // len(known)
        for done in range(0, count, size):
            with in_command_terms():
                drawn = model.sample(min(size, count - done), where=fixed, random_state=next(seeds))
            out.keep_accuracy(drawn)
            yield _with_integers(model, drawn)

    def for_each_row(given: Path, count: int) -> Iterator[pd.DataFrame]:
        for batch, rows in _repeated(table_reader(given, reading, model=model), count):
            conditions = batch.values.loc[rows, batch.values.columns.intersection(known)]
            if conditions.empty:
                raise ValueError(
                    f"{batch.name} has none of the model's columns: {', '.join(known)}"
                )
            with in_command_terms(batch):
                drawn = model.sample(1, where=fixed, given=conditions, random_state=next(seeds))
            out.keep_accuracy(drawn)
            added = _with_integers(model, drawn.drop(columns=conditions.columns))
            yield out.beside(batch, added, rows=rows)

    out.write(free(count or 10) if given is None else for_each_row(given, count or 1))


def predict_table(
    model: FlowDensity,
    table: Path,
    reading: Reading,
    output: Path | None,
    *,
    target: str | None,
    levels: Sequence[float],
) -> None:
    """Write every row with the distribution of `target` given its other cells."""
    out = TableOutput(output, decimal=reading["decimal"])
    if target is None and len(model.columns_) > 1:
        raise ValueError(f"name the column to predict with --target: {', '.join(model.columns_)}")
    target = column_name("--target", target or model.columns_[0], model.columns_ + model.given_)

    def predicted(batch: TableFile) -> pd.DataFrame:
        with in_command_terms(batch):
            answer = model.predict_column(batch.values, target, levels=levels)
        out.keep_accuracy(answer)
        return out.beside(batch, _brief(answer).add_prefix(f"{target}_"))

    out.write(map(predicted, batches_of(table_reader(table, reading, model=model))))


def impute_table(
    model: FlowDensity,
    table: Path,
    reading: Reading,
    output: Path | None,
    *,
    columns: Sequence[str] | None,
    draws: int | None,
    mark: bool,
    seed: int | None,
) -> None:
    """Write every row with its gaps filled, once with best values or `draws` times with draws."""
    out = TableOutput(output, decimal=reading["decimal"])
    chosen = column_names("--columns", columns, model.columns_)
    copies, seeds = draws or 1, _seeds(seed)
    counts: Counter[str] = Counter()

    def imputed() -> Iterator[pd.DataFrame]:
        done = 0
        for batch, rows in _repeated(table_reader(table, reading, model=model), copies):
            values = batch.values.loc[rows]
            with in_command_terms(batch):
                result = model.impute(
                    values, columns=chosen or None, draw=draws is not None, random_state=next(seeds)
                )
            out.keep_accuracy(result)
            names = values.columns.intersection(chosen or model.columns_, sort=False)
            was_filled = values[names].isna() & result[names].notna()
            counts.update(was_filled.sum().to_dict())
            added = was_filled[[]].assign(imputed=_marks(was_filled)) if mark else was_filled[[]]
            if copies > 1:
                added = added.assign(draw=(done + np.arange(len(rows))) % copies + 1)
            done += len(rows)
            yield out.beside(batch, added, rows=rows, filled=result[names].where(was_filled))

    out.write(imputed())
    filled = [f"{count // copies:,} in {name}" for name, count in (+counts).items()]
    notice(f"Filled {', '.join(filled)}." if filled else "There were no gaps to fill.")


def rows_to_check(
    model: FlowDensity, table: Path, reading: Reading, *, seed: int
) -> tuple[TableFile, int]:
    """The table and its length. A long one gives a sample, rich in rows that are new to `model`."""
    reader = table_reader(table, reading, model=model)
    batches = batches_of(reader, cells=tables.CELLS_IN_MEMORY)
    start = list(itertools.islice(batches, 2))
    if len(start) == 1:
        return start[0], len(start[0].values)
    random, count = np.random.default_rng(seed), 0
    most = max(tables.BATCH_CELLS // (2 * start[0].cells.shape[1]), 1)
    cells = lots = None
    for batch in itertools.chain(start, batches):
        with in_command_terms(batch):
            trained = model.was_trained_on(batch.values)
        drawn = pd.DataFrame({"trained": trained, "lot": random.random(len(trained))})
        lots = pd.concat([lots, drawn.set_axis(batch.cells.index)])
        lots = lots.sort_values("lot").groupby("trained").head(most)
        cells = pd.concat([cells, batch.cells]).loc[lots.index.sort_values()]
        count += len(trained)
    return reader.table_of(cells), count


def _brief(answer: pd.DataFrame) -> pd.DataFrame:
    """Scores and probabilities with the seven digits that the networks compute."""
    rough = answer.filter(regex="^(log_density|percentile|surprise|cdf|p_.*)$")
    return answer.astype(dict.fromkeys(rough.columns, np.float32))


def _with_integers(model: FlowDensity, drawn: pd.DataFrame) -> pd.DataFrame:
    """Samples whose integer columns are written as such, although they may have gaps."""
    counts = drawn.loc[:, model.types_["kind"][drawn.columns] == "integer"].select_dtypes(float)
    whole = (counts.fillna(0) % 1 == 0).all() & (counts.abs().max() < 2**53)
    return drawn.astype(dict.fromkeys(counts.columns[whole], "Int64"))


def _marks(was_filled: pd.DataFrame) -> np.ndarray:
    """For each row, the names of its filled cells, with a bar between them."""
    marks = np.full(len(was_filled), "", dtype=object)
    for name, column in was_filled.items():
        rows = np.flatnonzero(column)
        marks[rows] = [f"{mark}|{name}" if mark else name for mark in marks[rows]]
    return marks


def _repeated(reader: TableReader, times: int) -> Iterator[tuple[TableFile, pd.Index]]:
    """Each row's number `times` times over, a batch's worth at once, with the rows they name."""
    for batch in batches_of(reader):
        total = len(batch.values) * times
        size = max(tables.BATCH_CELLS // batch.values.shape[1], len(batch.values))
        for start in range(0, total, size):
            yield batch, batch.values.index[np.arange(start, min(start + size, total)) // times]


def _seeds(seed: int | None) -> Iterator[int | None]:
    """A seed for each batch. The first is `seed`, so that a small table matches Python's result."""
    generator = np.random.default_rng(seed)
    return itertools.chain([seed], (int(generator.integers(2**32)) for _ in itertools.count()))
