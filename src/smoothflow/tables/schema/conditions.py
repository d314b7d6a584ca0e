"""What `where=` asks of a column: a value, a range, or one of several."""

from collections.abc import Set
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smoothflow.tables.parts import Array
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.states import BODY


class Condition(NamedTuple):
    """The closed intervals from `lows` to `highs`, and a gap if `gap`."""

    lows: Array
    highs: Array
    gap: bool = False

    def holds(self, values: Array) -> Array:
        inside = (values[:, None] >= self.lows) & (values[:, None] <= self.highs)
        return inside.any(axis=1) | (self.gap & np.isnan(values))

    def lies_beyond(self, column: Column) -> bool:
        """Whether it asks for nothing within the reach of the training rows."""
        low, high = column.reach if isinstance(column, Numeric) else (-np.inf, np.inf)
        return not (self.gap or np.any((self.highs >= low) & (self.lows <= high)))


def read_condition(column: Column, asked: Any) -> float | Condition:
    """One value, or what a range or a set of values stands for.

    A range is a pair (low, high) with None for an open end, a slice or a pandas Interval. A set is
    a list or a set, and for categories also a tuple.
    """
    is_pair = isinstance(asked, tuple) and len(asked) == 2 and isinstance(column, Numeric)
    if is_pair or isinstance(asked, slice | pd.Interval):
        return _read_range(column, asked)
    if not isinstance(asked, Set) and not np.ndim(asked):
        return _read_value(column, asked)
    values = np.array([_read_value(column, cell) for cell in asked])
    if not len(values):
        raise ValueError(f"The values to sample {column.name!r} from are an empty set")
    if not isinstance(column, Numeric) or column.axis is None:
        present = np.unique(values[~np.isnan(values)])
        return Condition(present, present, bool(np.isnan(values).any()))
    if not column.step and column.has_unit(values).any():
        raise ValueError(
            f"Column {column.name!r} is continuous, so a set of its values has no probability: "
            "give one value, or a range as a tuple (low, high)"
        )
    present = np.unique(column.snap(values[~np.isnan(values)]))
    return Condition(present, present, bool(np.isnan(values).any()))


def _read_cell(column: Column, cell: Any) -> Array:
    try:
        return column.read(pd.Series([cell], name=column.name))
    except ValueError:
        problem = f"Column {column.name!r} cannot be {cell!r}: its kind is {column.kind}"
        raise ValueError(problem) from None


def _read_value(column: Column, cell: Any) -> float:
    """The value of one cell, after checking that the column can take it."""
    value, problem = _read_cell(column, cell), f"Column {column.name!r} cannot be {cell!r}"
    cells = column.encode(value)
    if np.isnan(value[0]) and not column.gaps:
        raise ValueError(f"{problem}: it had no gaps")
    is_outside = isinstance(column, Numeric) and np.isinf(cells.place.log_unit[0])
    is_unseen = not column.possible_states[cells.state[0]]
    if not isinstance(column, Numeric):
        is_unseen |= column.is_unknown(pd.Series([cell]))[0]
    if is_unseen or (cells.state[0] == BODY and is_outside):
        raise ValueError(f"{problem}; the model knows it as {column.describe() or column.kind}")
    return float(value[0])


def _read_range(column: Column, asked: tuple[Any, Any] | slice | pd.Interval) -> Condition:
    if not isinstance(column, Numeric):
        raise ValueError(
            f"Column {column.name!r} holds categories: give a list of them, not a range"
        )
    is_open = (False, False)
    if isinstance(asked, pd.Interval):
        is_open, asked = (asked.open_left, asked.open_right), (asked.left, asked.right)
    elif isinstance(asked, slice):
        asked = asked.start, asked.stop
    ends = []
    for cell, side, is_left_out in zip(asked, (-1, 1), is_open, strict=True):
        is_endless = cell is None or (isinstance(cell, float) and np.isinf(cell))
        end = (cell or side * np.inf) if is_endless else float(_read_cell(column, cell)[0])
        if is_left_out and not is_endless:
            end = np.nextafter(end - side * 0.01 * column.step, -side * np.inf)
        ends.append(end)
    low, high = ends
    if column.period is not None and low > high:
        return Condition(np.array([-np.inf, low]), np.array([high, np.inf]))
    if not low <= high:
        raise ValueError(f"The range {asked!r} of {column.name!r} is empty: put its low end first")
    if high < column.support[0] or low > column.support[1]:
        raise ValueError(
            f"Column {column.name!r} cannot lie in {asked!r}; the model knows it as "
            f"{column.describe() or column.kind}"
        )
    return Condition(np.array([low]), np.array([high]))
