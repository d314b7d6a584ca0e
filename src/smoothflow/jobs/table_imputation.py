"""Fill a file's gaps: with best values, with draws, or as multiple imputations."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from smoothflow.atomic import PathLike, atomic_file
from smoothflow.devices import Device
from smoothflow.jobs.models import file_of
from smoothflow.jobs.source import (
    Reading,
    batch_seeds,
    column_names,
    repeated_rows,
    table_reader,
)
from smoothflow.jobs.table_output import open_job
from smoothflow.messages import Message, Option, announce, notify
from smoothflow.outputs import check_output
from smoothflow.tables import FlowDensity
from smoothflow.tables.files.reading import TableFile
from smoothflow.validation import require_count

_PLOT_FORMATS = (".png", ".svg", ".pdf")
_CELLS_PLOTTED = 500_000


def impute_table(
    model: FlowDensity | PathLike,
    table: PathLike,
    output: PathLike | None = None,
    *,
    columns: Sequence[str] | None = None,
    draws: int | None = None,
    imputations: int | None = None,
    fill_inapplicable: bool = False,
    mark: bool = True,
    plot: PathLike | None = None,
    seed: int | None = None,
    raw_text: bool = False,
    device: Device = None,
    reading: Reading = None,
) -> int:
    """Write each row with its gaps filled.

    Args:
        model, table, output, raw_text, device, reading: as in `score_table`.
        columns: the columns to fill; by default all that the model covers.
        draws: fill with random draws in place of best values, and write each row this many times.
        imputations: write this many tables from `FlowDensity.impute_many` below each other, with
            their numbers in a column `imputation`. The table is then read whole.
        fill_inapplicable: as in `FlowDensity.impute`.
        mark: add a column `imputed` that names each row's filled cells.
        plot: a .png, .svg or .pdf file for `plot_imputations`, of a sample if the table is long.
        seed: makes the draws repeatable.

    Returns:
        The number of rows written.

    Example:
        >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["a", "b"])
        >>> rows.assign(b=rows["b"][5:]).to_csv("gaps.csv", index=False)
        >>> model = sf.jobs.fit_table("gaps.csv", max_steps=2, seed=0).model
        >>> sf.jobs.impute_table(model, "gaps.csv", "filled.csv")
        120
    """
    if draws is not None and imputations is not None:
        raise ValueError(
            Message("pass ", Option("draws"), " or ", Option("imputations"), ", not both")
        )
    if plot is not None and Path(plot).suffix.lower() not in _PLOT_FORMATS:
        raise ValueError(Message(Option("plot"), f" names a .png, .svg or .pdf file, not {plot}"))
    check_output(plot, inputs=[table, file_of(model), output])
    density, out = open_job(model, table, output, raw_text, device, reading)
    chosen = column_names("columns", columns, density.columns_)
    options: dict[str, Any] = {"columns": chosen or None, "fill_inapplicable": fill_inapplicable}
    reader, seeds = table_reader(table, reading, model=density), batch_seeds(seed)
    copies = require_count("draws", 1 if draws is None else draws)
    copies *= require_count("imputations", 1 if imputations is None else imputations)
    filled_cells: Counter[str] = Counter()
    left_cells: Counter[str] = Counter()
    shown = _PlottedRows()

    def written(
        batch: TableFile, rows: pd.Index, values: pd.DataFrame, result: pd.DataFrame, **numbers: Any
    ) -> pd.DataFrame:
        names = values.columns.intersection(chosen or density.columns_, sort=False)
        was_filled = values[names].isna() & result[names].notna()
        filled_cells.update(was_filled.sum().to_dict())
        left_cells.update(result[names].isna().sum().to_dict())
        added = was_filled[[]].assign(imputed=_marks(was_filled)) if mark else was_filled[[]]
        added = out.with_accuracy(added.assign(**numbers), result)
        return out.beside(batch, added, rows=rows, filled=result[names].where(was_filled))

    def row_by_row() -> Iterator[pd.DataFrame]:
        done = 0
        for batch, rows, values in repeated_rows(out.batches(reader), copies):
            is_drawn = draws is not None
            result = density.impute(values, draw=is_drawn, random_state=next(seeds), **options)
            draw, done = (done + np.arange(len(values))) % copies + 1, done + len(values)
            if plot is not None:
                shown.add(values[draw == 1], [result[draw == 1]])
            yield written(batch, rows, values, result, **({"draw": draw} if copies > 1 else {}))

    def table_by_table() -> Iterator[pd.DataFrame]:
        (batch,) = out.batches(reader, whole=True)
        results = density.impute_many(batch.values, copies, random_state=seed, **options)
        if plot is not None:
            shown.add(batch.values, results)
        for number, result in enumerate(results, 1):
            yield written(batch, batch.cells.index, batch.values, result, imputation=number)

    count = out.write(row_by_row() if imputations is None else table_by_table())
    filled, left = (_by_column(each, copies) for each in (filled_cells, left_cells))
    if filled or not left:
        announce(f"Filled {filled}." if filled else "There were no gaps to fill.")
    if left:
        remedy = (
            () if fill_inapplicable else ("; ", Option("fill_inapplicable", True), " fills them")
        )
        notify(f"Left gaps where no value applies, {left}", *remedy, ".")
    if plot is not None:
        shown.write(plot)
    return count


def _by_column(cells: Counter[str], copies: int) -> str:
    return ", ".join(f"{-(-number // copies):,} in {name}" for name, number in (+cells).items())


def _marks(was_filled: pd.DataFrame) -> np.ndarray:
    """For each row, the names of its filled cells, with a bar between them."""
    marks = np.full(len(was_filled), "", dtype=object)
    for name, column in was_filled.items():
        rows = np.flatnonzero(column)
        marks[rows] = [f"{mark}|{name}" if mark else name for mark in marks[rows]]
    return marks


class _PlottedRows:
    """An even sample of a table's rows, with their gaps and in each completed form."""

    def __init__(self) -> None:
        self._tables: list[pd.DataFrame] = []
        self._keys, self._random = np.zeros(0), np.random.default_rng(0)

    def add(self, table: pd.DataFrame, completed: list[pd.DataFrame]) -> None:
        keys = np.append(self._keys, self._random.random(len(table)))
        kept = np.argsort(keys)[: _CELLS_PLOTTED // table.shape[1]]
        tables = [table, *completed]
        if len(self._keys):
            tables = [pd.concat(pair) for pair in zip(self._tables, tables, strict=True)]
        self._tables, self._keys = [each.iloc[kept] for each in tables], keys[kept]

    def write(self, path: PathLike) -> None:
        from smoothflow.report.imputations import plot_imputations

        figure = plot_imputations(self._tables[0], self._tables[1:])
        with atomic_file(path) as file:
            figure.savefig(file, format=Path(path).suffix[1:].lower(), dpi=150)
        announce(f"Wrote the plot to {path}.")
