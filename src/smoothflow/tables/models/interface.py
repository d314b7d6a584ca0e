"""What the questions need of a model of a table's rows."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple, Protocol

import numpy as np
import torch

from smoothflow.tables.parts import Array
from smoothflow.tables.schema.conditions import Condition
from smoothflow.tables.schema.layout import Schema

NO_CONDITIONS: Mapping[int, Condition] = MappingProxyType({})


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


class Drawing(Protocol):
    """What importance sampling needs of a `TableModel`."""

    def coupled(self, unknown: Array) -> Array: ...

    def draw(self, values: Array, unknown: Array, noise: Array, *, gaps: bool) -> Array: ...

    def sweep(
        self, values: Array, unknown: Array, noise: Array, *, gaps: bool, trailing: bool
    ) -> Sweep: ...


class TableModel(Protocol):
    """A normalised density of the modelled columns of `schema`, given the others."""

    schema: Schema

    def move_to(self, device: torch.device) -> None:
        """Run the networks on `device` from now on. Values stay NumPy arrays."""

    def for_filling(self, *, everywhere: bool = False) -> "TableModel":
        """The model of rows without gaps, but for those that do not apply unless `everywhere`."""

    def log_density(self, values: Array, start: Array | None = None) -> Array:
        """Each row's log density, which may omit what the cells before column `start` fix."""

    def coupled(self, unknown: Array) -> Array:
        """Marks the unknown cells that cannot be drawn exactly. They precede the other ones."""

    def draw(
        self,
        values: Array,
        unknown: Array,
        noise: Array,
        *,
        gaps: bool,
        within: Mapping[int, Condition] = NO_CONDITIONS,
    ) -> Array:
        """The rows with their unknown cells drawn from normal `noise`, as gaps too if allowed.

        A model that can do so draws each column `within` its condition.
        """

    def sweep(
        self,
        values: Array,
        unknown: Array,
        noise: Array,
        *,
        gaps: bool,
        trailing: bool,
        within: Mapping[int, Condition] = NO_CONDITIONS,
    ) -> Sweep:
        """`draw` with weights, which omit what `log_density` does from the first unknown cell.

        Without `trailing`, cells that are not coupled may stay undrawn.
        """

    def calibration(self, values: Array, random: np.random.Generator) -> Array:
        """A level for each cell that is uniform on (0, 1) if the model is right; NaN at gaps."""
