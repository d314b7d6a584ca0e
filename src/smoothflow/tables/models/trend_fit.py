"""Measuring a trained model's slopes at the ends of its inputs."""

import numpy as np

from smoothflow.tables.models.column_model import ColumnModel
from smoothflow.tables.models.trends import QUARTILE, Trend, open_ended
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.columns import Numeric
from smoothflow.tables.schema.states import BODY

_ROWS_PER_END = 24
# The outermost rows are moved inwards by these shares of the reach: a short and a long baseline.
_BASELINES = (0.08, 0.25)
# However straight a trend looks, its slope may change by this share of itself. And however flat,
# it may gain this share of the column's own deviation with each spread of the input.
_BEND, _DRIFT = 0.25, 0.25


def fit_trends(model: ColumnModel, values: Array) -> list[Trend | None]:
    """A trend for each modelled column along a line, from the training rows."""
    schema, inputs = model.schema, open_ended(model.schema)
    trends: list[Trend | None] = [None] * len(schema.columns)
    wanted = [
        index
        for index in schema.modelled
        if isinstance(column := schema.columns[index], Numeric)
        and column.axis is not None
        and column.period is None
    ]
    if not inputs or not wanted:
        return []
    probes, lengths = [], []
    for index, column in inputs.items():
        cells = values[:, index]
        usable = np.flatnonzero((column.state_of(cells) == BODY) & ~column.is_far(cells))
        ordered = usable[np.argsort(cells[usable])] if len(usable) else np.arange(len(cells))
        outer = min(_ROWS_PER_END, len(ordered) // 8 + 1)
        for side, rows in ((-1, ordered[:outer]), (1, ordered[-outer:])):
            steps = np.array([0, *_BASELINES]) * np.ptp(column.reach)
            probe = np.tile(values[np.resize(rows, _ROWS_PER_END)], (len(steps), 1, 1))
            probe[:, :, index] -= side * steps[:, None]
            probes.append(probe)
            lengths.append(np.maximum(steps[1:] / column.spread, 1e-9))
    rows = np.reshape(probes, (-1, values.shape[1]))
    for index, conditional in model.conditionals(rows, wanted):
        axis = conditional.column.axis  # type: ignore[union-attr]
        assert axis is not None
        low, high = axis.value_at(conditional.quartiles()).reshape(
            2, len(probes), -1, _ROWS_PER_END
        )
        middle = (low + high) / 2
        slopes = (middle[:, :1] - middle[:, 1:]) / np.array(lengths)[..., None]
        short, long = slopes.mean(axis=2).T
        deviation = np.median(high[:, 0] - low[:, 0], axis=1) / (2 * QUARTILE) + axis.step / 3
        doubt = slopes[:, 1].var(axis=1) + (short - long) ** 2
        trends[index] = Trend(
            # A slope that is not clear fades towards none.
            slopes=short * short**2 / np.maximum(short**2 + doubt / 2, 1e-300),
            variances=doubt + (_BEND * short) ** 2 + (_DRIFT * deviation) ** 2 + 1e-300,
        )
    return trends
