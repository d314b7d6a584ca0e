"""Inputs unlike any that a model was trained on."""

import numpy as np
import pandas as pd

from smoothflow.tables.errors import row_number
from smoothflow.tables.models.column_model import ColumnModel
from smoothflow.tables.models.interface import TableModel
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.columns import Numeric
from smoothflow.tables.schema.layout import Schema


def is_outside(schema: Schema, values: Array, target: int) -> Array:
    """Marks the rows with a number beyond its reach or an unseen word, other than the target."""
    marks = np.zeros(len(values), dtype=bool)
    for index, column in enumerate(schema.columns):
        cells = values[:, index]
        if index == target:
            continue
        if not isinstance(column, Numeric):
            marks |= (cells < 0) | (cells == column.rare)
        elif column.axis is None:
            marks |= ~column.possible_states[column.state_of(cells)] & ~np.isnan(cells)
        else:
            marks |= column.is_far(cells)
    return marks


def refuse_unknown_inputs(model: TableModel, values: Array, labels: pd.Index) -> None:
    """A model that was not trained with inputs hidden would answer as if they were ordinary."""
    if isinstance(model, ColumnModel) and model.input_shares is not None:
        return
    for column, cells in zip(model.schema.columns[: model.schema.given], values.T, strict=False):
        is_unknown = ~column.possible_states[column.encode(cells).state]
        if column.kind != "constant" and is_unknown.any():
            row = int(np.argmax(is_unknown))
            what = "a gap" if np.isnan(cells[row]) else "a category"
            remedy = "again" if isinstance(model, ColumnModel) else "the default model"
            raise ValueError(
                f"Column {column.name!r} has {what} in row {row_number(labels, row)} that training "
                f"never showed, and this model cannot widen its answer for that: fit {remedy}"
            )
