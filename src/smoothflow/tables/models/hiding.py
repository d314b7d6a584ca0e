"""Inputs that are hidden at random in training.

A model then knows the distribution of its target without them, so an input that is missing
unexpectedly, or a category that it never saw, takes one pass like any other row.
"""

import numpy as np

from smoothflow.tables.models.features import has_body
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.schema.states import BODY, FIRST_VALUE, GAP, Cells

# With more gaps than this, what a gap means in a column is learned from its own.
_FEW_GAPS = 0.02
_SHARE_OF_ROWS = 0.25


def as_hidden(column: Column, cells: Cells) -> Cells:
    """A category that tells nothing gets the state of an unseen one."""
    if has_body(column):
        return cells
    is_hidden = (cells.state == GAP) & (column.gaps < _FEW_GAPS)
    if (rare := getattr(column, "rare", None)) is not None:
        is_hidden |= cells.state == FIRST_VALUE + rare
    return cells._replace(state=np.where(is_hidden, BODY, cells.state))


def state_shares(schema: Schema, values: Array) -> list[Array]:
    """The frequencies of each given column's states."""
    return [
        np.bincount(column.encode(cells).state, None, len(column.possible_states)) / len(cells)
        for column, cells in zip(schema.columns[: schema.given], values.T, strict=False)
    ]


def with_hidden_inputs(schema: Schema, values: Array, random: np.random.Generator) -> Array:
    """A copy of the rows, some of which lack one given cell, and a few of which lack many."""
    rows, given = len(values), schema.given
    is_hidden = np.arange(given) == random.integers(given, size=(rows, 1))
    is_hidden |= random.random((rows, given)) < random.random((rows, 1)) ** 6
    is_hidden &= random.random((rows, 1)) < _SHARE_OF_ROWS
    values = np.array(values, order="F")
    for index, column in enumerate(schema.columns[:given]):
        if not isinstance(column, Numeric):
            values[is_hidden[:, index], index] = -1
        elif column.gaps < _FEW_GAPS:
            values[is_hidden[:, index], index] = np.nan
    return values
