"""Filling gaps with a best value or with a draw."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from smoothflow.tables.models.column_model import ColumnModel
from smoothflow.tables.models.interface import TableModel
from smoothflow.tables.parts import Array
from smoothflow.tables.questions.augmentation import imputations
from smoothflow.tables.questions.draws import draw_cells
from smoothflow.tables.questions.novelty import refuse_unknown_inputs
from smoothflow.tables.questions.posterior import Particles, accuracy, distinct_rows, weigh
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.schema.notation import Spelling

# A mean lies in a valley if so many deviations round it hold less than this share of the draws. A
# normal distribution has 27% there.
_VALLEY_WIDTH, _VALLEY_SHARE = 0.35, 0.04
_MOST_CODES = 20


def category_shares(codes: Array, weights: Array, categories: int) -> Array:
    """The weight of each category in each row, from codes and weights of shape (row, particle)."""
    cells = np.nan_to_num(codes).astype(np.int64) + categories * np.arange(len(codes))[:, None]
    totals = np.bincount(cells.ravel(), weights.ravel(), categories * len(codes))
    return totals.reshape(-1, categories)


def best_value(column: Column, cells: Array, weights: Array) -> Array:
    """The likeliest category, or a plausible number near the mean; a gap if that is likelier."""
    weights = np.where(np.isnan(cells), 0.0, weights)
    total = weights.sum(axis=1, keepdims=True)
    weights = weights / np.maximum(total, 1e-300)
    if isinstance(column, Numeric):
        best = _plausible_mean(column, np.nan_to_num(cells, nan=column.median), weights)
    else:
        best = np.argmax(category_shares(cells, weights, len(column.labels)), axis=1)
    return np.where(total[:, 0] < 0.5, np.nan, best)


def _plausible_mean(column: Numeric, cells: Array, weights: Array) -> Array:
    """The valid number nearest the mean or, in a valley, the median of its heavier side."""
    mean = column.snap(column.average(cells, weights))
    if column.period is not None:
        return mean
    order = np.argsort(cells, axis=1)
    cells, weights = (np.take_along_axis(each, order, axis=1) for each in (cells, weights))
    offsets, totals = cells - mean[:, None], np.cumsum(weights, axis=1)
    below, above = (np.sum(weights * side, axis=1) for side in (offsets < 0, offsets > 0))
    level = np.where(below >= above, below / 2, 1 - above / 2)[:, None]
    median = cells[np.arange(len(cells)), np.argmax(totals >= level, axis=1)]
    reach = _VALLEY_WIDTH * np.sqrt(np.sum(weights * offsets**2, axis=1, keepdims=True))
    is_valley = np.sum(weights * (np.abs(offsets) <= reach), axis=1) < _VALLEY_SHARE
    if column.axis is None or column.axis.levels or 0 < len(column.common) <= _MOST_CODES:
        # The share of each run of equal values, which stands at its last particle.
        is_last = np.diff(cells, axis=1, append=np.inf) > 0
        shares = np.diff(np.maximum.accumulate(totals * is_last, axis=1), axis=1, prepend=0)
        peaks = (np.max(shares * side, axis=1) for side in (offsets < 0, offsets > 0))
        is_valley |= 4 * (1 - below - above) < np.minimum(*peaks) - _VALLEY_SHARE
    return np.where(is_valley, median, mean)


def _best_rows(schema: Schema, found: Particles, values: Array, unknown: Array) -> Array:
    """Each cell's best value or, where those do not fit together, the nearest whole particle."""
    best, distances = values.copy(), np.zeros(found.weights.shape)
    for index in np.flatnonzero(unknown.any(axis=0)).tolist():
        column, rows = schema.columns[index], unknown[:, index]
        cells = found.values[rows, :, index]
        best[rows, index] = best_value(column, cells, found.weights[rows])
        offsets = cells - best[rows, index, None]
        is_number = isinstance(column, Numeric)
        distances[rows] += (
            (offsets / getattr(column, "spread", 1)) ** 2 if is_number else offsets != 0
        )
        if (determined := schema.allowed(best, index).value) is not None:
            best[:, index] = np.where(rows & ~np.isnan(determined), determined, best[:, index])
    is_likely = found.weights >= 1e-3 * found.weights.max(axis=1, keepdims=True)
    nearest = np.argmin(np.where(is_likely, distances, np.inf), axis=1)
    particle = found.values[np.arange(len(best)), nearest]
    is_better = schema.is_consistent(particle, unknown) & ~schema.is_consistent(best, unknown)
    return np.where(is_better[:, None], particle, best)


class Gaps:
    """A table's gaps in the `chosen` columns, and the ways to fill them.

    A gap that a relation explains stays, unless gaps are to be filled `everywhere`. Any other is an
    unknown value, whether it is to be filled or not.
    """

    def __init__(
        self, model: TableModel, table: pd.DataFrame, chosen: list[int], *, everywhere: bool
    ) -> None:
        self.model, self.table, self.chosen = (
            model.for_filling(everywhere=everywhere),
            table,
            chosen,
        )
        self.schema = schema = self.model.schema
        for index in [index for index in chosen if index < schema.given]:
            name = schema.names[index]
            raise ValueError(f"Column {name!r} is given, so this model cannot fill it")
        self.values = schema.read(table)
        self.unknown = schema.applicable_gaps(self.values)
        self.wanted = self.unknown & np.isin(np.arange(len(schema.columns)), chosen)
        self.rows = np.flatnonzero(self.wanted.any(axis=1))
        refuse_unknown_inputs(model, self.values, table.index)

    def best(self) -> tuple[Array, Array]:
        """The rows with best values, and the effective particles behind each."""
        values, effective = self.values.copy(), np.full(len(self.values), np.inf)
        first, question = distinct_rows(values[self.rows], self.unknown[self.rows])
        asked, unknown = values[self.rows[first]], self.unknown[self.rows[first]]
        counts = np.empty(len(first))
        for found in weigh(self.model, asked, unknown, gaps=False):
            own = asked[found.rows], unknown[found.rows]
            asked[found.rows] = _best_rows(self.schema, found, *own)
            counts[found.rows] = found.effective
        values[self.rows], effective[self.rows] = asked[question], counts[question]
        return values, effective

    def drawn(self, random: np.random.Generator) -> tuple[Array, Array]:
        """`best`, with random values."""
        values, effective = self.values.copy(), np.full(len(self.values), np.inf)
        values[self.rows], effective[self.rows] = draw_cells(
            self.model, values[self.rows], self.unknown[self.rows], random, gaps=False
        )
        return values, effective

    def proper(
        self, count: int, trained_rows: int, random: np.random.Generator
    ) -> Iterable[tuple[Array, Array]]:
        """`drawn` so many times, each time by a model from the posterior."""
        if not isinstance(self.model, ColumnModel):
            raise ValueError("Only the default model knows its own uncertainty: fit that one")
        if not len(self.rows):
            return [(self.values, np.zeros(0))] * count
        return imputations(self.model, self.values, self.unknown, count, trained_rows, random)

    def written(self, values: Array, effective: Array) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The table with the wanted cells of `values`, and marks of the cells that were filled."""
        filled, is_filled = self.table.copy(), self.wanted & ~np.isnan(values)
        for index in np.flatnonzero(is_filled.any(axis=0)).tolist():
            column, gaps = self.schema.columns[index], is_filled[:, index]
            new = self.schema.new_cells(values[gaps], index)
            cells = self.table[column.name]
            if infer_dtype(cells) == "string":
                new = getattr(column, "spelling", Spelling()).write(new)
            filled[column.name] = with_cells(cells, gaps, new)
        filled.attrs |= accuracy(effective)
        marks = pd.DataFrame(is_filled, index=self.table.index, columns=self.schema.names)
        return filled, marks[self.schema.in_table_order(self.chosen)]


def with_cells(cells: pd.Series, rows: Array, new: pd.Series) -> pd.Series:
    """A copy with `new` cells in the marked rows, of the same dtype if that can hold them."""
    if cells.dtype == np.float64 and new.dtype.kind in "iuf":
        numbers = cells.to_numpy(copy=True)
        numbers[rows] = new.to_numpy(np.float64, na_value=np.nan)
        return pd.Series(numbers, index=cells.index, name=cells.name)
    mixed = cells.to_numpy(dtype=object, copy=True)
    mixed[rows] = new.to_numpy(dtype=object)
    result = pd.Series(mixed, index=cells.index, name=cells.name, dtype=object)
    dtype = cells.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        more = pd.Index(new.astype(object).unique()).difference(dtype.categories)
        dtype = pd.CategoricalDtype(dtype.categories.append(more), dtype.ordered)
    try:
        converted = result.astype(dtype)
    except (TypeError, ValueError):
        return result
    # A conversion can also succeed by changing the cells, as from True to 1.0 or to "True".
    is_number = new.dtype.kind in "iuf" and dtype.kind in "iuf"
    is_text = isinstance(dtype, pd.StringDtype) and new.dtype.kind != "O"
    is_same = is_number or (dtype.kind == "f") == (new.dtype.kind == "f")
    return converted if is_same and not is_text else result
