"""A model, given that some of its columns lie in ranges or sets."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from smoothflow.tables.models.interface import Sweep, TableModel
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.conditions import Condition
from smoothflow.tables.schema.states import LOG_IMPOSSIBLE


@dataclass
class Confined:
    """A `Drawing` whose draws are weighted by their chance to meet the conditions `within`."""

    model: TableModel
    within: Mapping[int, Condition]

    def holds(self, values: Array) -> Array:
        met = [condition.holds(values[:, index]) for index, condition in self.within.items()]
        return np.all([np.ones(len(values), dtype=bool), *met], axis=0)

    def coupled(self, unknown: Array) -> Array:
        """A condition tells about the cells before it, as a known cell does."""
        is_confined = np.isin(np.arange(unknown.shape[1]), list(self.within))
        return self.model.coupled(unknown & ~is_confined) | (unknown & is_confined)

    def draw(self, values: Array, unknown: Array, noise: Array, *, gaps: bool) -> Array:
        return self.model.draw(values, unknown, noise, gaps=gaps, within=self.within)

    def sweep(
        self, values: Array, unknown: Array, noise: Array, *, gaps: bool, trailing: bool
    ) -> Sweep:
        sweep = self.model.sweep(
            values, unknown, noise, gaps=gaps, trailing=trailing, within=self.within
        )
        return sweep._replace(known=sweep.known + LOG_IMPOSSIBLE * ~self.holds(sweep.values))
