"""What a conditional model answers for inputs beyond those that it was trained on.

The networks know nothing out there, so they see such an input at the end of its reach. The column's
distribution then moves on along the slope that it had at that end, in the table's own units, and
widens with the distance by how unsure that slope is.
"""

from dataclasses import dataclass

import numpy as np

from smoothflow.storage import stored
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.schema.axes import Axis
from smoothflow.tables.schema.columns import Numeric
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.schema.states import BODY

# Half the distance between a normal distribution's quartiles.
QUARTILE = 0.6745
# In spreads of an input. Nothing is known of a row that lies further out, and squares stay finite.
_FARTHEST = 1e6


def open_ended(schema: Schema) -> dict[int, Numeric]:
    """The given columns that a value can lie beyond."""
    return {
        index: column
        for index, column in enumerate(schema.columns[: schema.given])
        if isinstance(column, Numeric)
        and column.axis is not None
        and np.isfinite(column.reach).all()
    }


def within_reach(column: Numeric, values: Array) -> Array:
    return np.where(column.state_of(values) == BODY, np.clip(values, *column.reach), values)


def excess(column: Numeric, values: Array) -> Array:
    """How many spreads each value lies below the reach, and above it; of shape (2, row)."""
    beyond = np.where(column.is_far(values), values - within_reach(column, values), 0.0)
    return np.clip(np.stack([-beyond, beyond]) / column.spread, 0.0, _FARTHEST)


@stored("table_trend")
@dataclass(kw_only=True, eq=False)
class Trend(Part):
    """How far a column moves for each line of the inputs' `excess`, and that move's variance."""

    slopes: Array
    variances: Array

    def continued(
        self, axis: Axis, excesses: Array, quartiles: Array, mean: Array, deviation: Array
    ) -> tuple[Array, Array]:
        """The forecast that moves a body with these latent `quartiles`, of shape (2, row)."""
        move, doubt = self.slopes @ excesses, self.variances @ excesses**2
        low, high = axis.value_at(quartiles)
        middle = (low + high) / 2 + move
        half = np.sqrt(((high - low) / 2) ** 2 + QUARTILE**2 * doubt)
        least, most = (
            latent + axis.scaled(axis.position(new))[0] - axis.scaled(axis.position(old))[0]
            for latent, new, old in zip(
                quartiles, (middle - half, middle + half), (low, high), strict=True
            )
        )
        stretch = np.maximum((most - least) / np.maximum(quartiles[1] - quartiles[0], 1e-12), 1e-3)
        is_beyond = doubt > 0
        return (
            np.where(is_beyond, least + stretch * (mean - quartiles[0]), mean),
            np.where(is_beyond, stretch * deviation, deviation),
        )
