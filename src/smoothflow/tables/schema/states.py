"""How a column's cells are shown to a model.

Inside the package a table is a float64 matrix: numbers as they are, times as seconds, categories
as their positions (-1 if unseen), and NaN at gaps. Every cell is in one state: the body of a
numeric column, a gap, or one of its spikes or categories.
"""

from typing import NamedTuple

import numpy as np

from smoothflow.tables.parts import Array

BODY, GAP, FIRST_VALUE = 0, 1, 2

# The mass set aside in each column for what was never seen, so that it scores low but finite.
LOG_RESERVE = float(np.log(1e-6))
# Numbers share it as Student's t with nine degrees of freedom, twice as wide as their spread. One
# wild value then scores below a row of several odd ones, which a heavier tail would not ensure.
RESERVE_POWER, RESERVE_WIDTH = 10, 6.0
RESERVE_PEAK = float(np.log(128 / (35 * np.pi * RESERVE_WIDTH)))
# What breaking a declaration costs inside the package, where -inf would turn weights into NaN.
LOG_IMPOSSIBLE = -1e4


class Place(NamedTuple):
    """Latent edges and centre of each value, and its change of units. A point's edges are equal.

    A cell's log density is the log of its mass plus `log_unit`; a point's is its latent log
    density plus `log_unit`. It is -inf for a value that the axis does not cover. `centre` is what
    later columns see, and heaps do not move it.
    """

    low: Array
    centre: Array
    high: Array
    log_unit: Array


class Cells(NamedTuple):
    """A column's cells: state, place on the latent line, and the least log density they get."""

    state: Array
    place: Place
    log_floor: Array
