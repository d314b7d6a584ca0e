"""Filling gaps with a best value or with a draw."""

import numpy as np
import pandas as pd

from smoothflow.tables.models.interface import TableModel
from smoothflow.tables.parts import Array
from smoothflow.tables.questions.draws import draw_cells
from smoothflow.tables.questions.posterior import Particles, accuracy, distinct_rows, weigh
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.layout import Schema


def category_shares(codes: Array, weights: Array, categories: int) -> Array:
    """The weight of each category in each row, from codes and weights of shape (row, particle)."""
    cells = np.nan_to_num(codes).astype(np.int64) + categories * np.arange(len(codes))[:, None]
    totals = np.bincount(cells.ravel(), weights.ravel(), categories * len(codes))
    return totals.reshape(-1, categories)


def best_value(column: Column, cells: Array, weights: Array) -> Array:
    """The likeliest category, or the valid number nearest the mean; a gap if that is likelier."""
    weights = np.where(np.isnan(cells), 0.0, weights)
    total = weights.sum(axis=1, keepdims=True)
    weights = weights / np.maximum(total, 1e-300)
    if isinstance(column, Numeric):
        best = column.snap(column.average(np.nan_to_num(cells, nan=column.median), weights))
    else:
        best = np.argmax(category_shares(cells, weights, len(column.labels)), axis=1)
    return np.where(total[:, 0] < 0.5, np.nan, best)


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


def impute(
    model: TableModel,
    table: pd.DataFrame,
    chosen: list[int],
    random: np.random.Generator | None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table with the gaps of the `chosen` columns filled, and marks of the filled cells.

    Gaps get best values, or draws if there is a `random` generator. A gap in another column is
    evidence like any other cell, provided that the model has seen gaps there.
    """
    schema = model.schema
    for index in [index for index in chosen if index < schema.given]:
        raise ValueError(f"Column {schema.names[index]!r} is given, so this model cannot fill it")
    values = schema.read(table)
    wanted = np.isnan(values) & np.isin(np.arange(values.shape[1]), chosen)
    rows = np.flatnonzero(wanted.any(axis=1))
    asked, unknown = values[rows], (wanted | schema.unknown_gaps(values))[rows]
    if random is not None:
        values[rows], effective = draw_cells(model, asked, unknown, random, gaps=False)
    else:
        first, question = distinct_rows(asked, unknown)
        asked, unknown, effective = asked[first], unknown[first], np.empty(len(first))
        for found in weigh(model, asked, unknown, gaps=False):
            asked[found.rows] = _best_rows(schema, found, asked[found.rows], unknown[found.rows])
            effective[found.rows] = found.effective
        values[rows], effective = asked[question], effective[question]

    filled = table.copy()
    for index in np.flatnonzero(wanted.any(axis=0)).tolist():
        column, gaps = schema.columns[index], wanted[:, index]
        filled[column.name] = with_cells(
            table[column.name], gaps, column.write(values[gaps, index])
        )
    filled.attrs |= accuracy(effective)
    marks = pd.DataFrame(wanted, index=table.index, columns=schema.names)
    return filled, marks[schema.in_table_order(chosen)]


def with_cells(cells: pd.Series, rows: Array, new: pd.Series) -> pd.Series:
    """A copy with `new` cells in the marked rows, of the same dtype if that can hold them."""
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
