"""How far each number lies from the middle half of what the model expects of it.

An error that many training rows share becomes a small peak of the model's density, and then hardly
surprises it. But it moves no quartile until a quarter of the rows have it.
"""

from dataclasses import replace

import numpy as np

from smoothflow.tables.models.column_model import ColumnModel, chunks
from smoothflow.tables.models.features import has_body
from smoothflow.tables.parts import Array
from smoothflow.tables.questions.units import are_measured
from smoothflow.tables.schema.relations import as_numeric
from smoothflow.tables.schema.states import BODY

_QUARTILES = np.array([[0.25], [0.5], [0.75]])
# From the median of a normal distribution to a quartile, in deviations.
_QUARTER = 0.6745


def deviations(model: ColumnModel, values: Array) -> Array:
    """Each cell's distance from its median given the cells before it, in deviations.

    It is NaN for words, gaps, spikes and angles, and for a cell that other cells determine.
    """
    schema, found = model.schema, np.full(values.shape, np.nan)
    wanted = [
        index
        for index, column in enumerate(schema.columns)
        if has_body(column) and as_numeric(column).period is None
    ]
    for rows in chunks(len(values) if wanted else 0, model.rows_per_walk):
        for index, conditional in model.conditionals(values[rows], wanted):
            shares = np.zeros_like(conditional.shares)
            shares[BODY] = 1.0
            cells, half_step = values[rows, index], as_numeric(schema.columns[index]).step / 2
            levels = np.repeat(_QUARTILES, len(cells), axis=1)
            low, middle, high = replace(conditional, shares=shares).quantile(levels)
            # A skewed distribution is wider on one side.
            width = np.maximum(
                np.where(cells > middle, high - middle, middle - low), (high - low) / 2
            )
            with np.errstate(all="ignore"):
                distance = np.maximum(np.abs(cells - middle) - half_step, 0)
                distance /= np.hypot(width / _QUARTER, half_step)
            found[rows, index] = np.where(width > 0, np.minimum(distance, 1e100), np.nan)
    return np.where(are_measured(schema, values), found, np.nan)
