"""What the questions need of a model of a table's rows."""

from typing import NamedTuple, Protocol

import numpy as np
import torch

from smoothflow.tables.parts import Array
from smoothflow.tables.schema.layout import Schema


class Sweep(NamedTuple):
    """Rows with their unknown cells drawn.

    `drawn` is the log density with which those cells were drawn, and `known` is what that lacks
    of the row's log density: the draw's log importance weight. `residuals`, of shape (row, column),
    are about standard normal where the drawn cells suit the known ones.
    """

    values: Array
    known: Array
    drawn: Array
    residuals: Array


class TableModel(Protocol):
    """A normalised density of the modelled columns of `schema`, given the others."""

    schema: Schema

    def move_to(self, device: torch.device) -> None:
        """Run the networks on `device` from now on. Values stay NumPy arrays."""

    def log_density(self, values: Array, start: Array | None = None) -> Array:
        """Each row's log density, which may omit what the cells before column `start` fix."""

    def coupled(self, unknown: Array) -> Array:
        """Marks the unknown cells that cannot be drawn exactly. They precede the other ones."""

    def draw(self, values: Array, unknown: Array, noise: Array, *, gaps: bool) -> Array:
        """The rows with their unknown cells drawn from normal `noise`, as gaps too if allowed."""

    def sweep(
        self, values: Array, unknown: Array, noise: Array, *, gaps: bool, trailing: bool
    ) -> Sweep:
        """`draw` with weights, which omit what `log_density` does from the first unknown cell.

        Without `trailing`, cells that are not coupled may stay undrawn.
        """

    def calibration(self, values: Array, random: np.random.Generator) -> Array:
        """A level for each cell that is uniform on (0, 1) if the model is right; NaN at gaps."""
