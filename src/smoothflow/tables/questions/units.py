"""Scores without units, by which rows can be ranked.

A row's log density adds densities, which depend on their columns' units, to the masses of gaps,
spikes and heaps, which do not. A row with a gap would rank high if prices were in cents, and low if
they were in millions. So each cell is measured against the typical cell of its sort, which is made
to score the log of that sort's share of the column.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from smoothflow.storage import stored
from smoothflow.tables.models.column_model import ColumnModel
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.schema.columns import Numeric
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.schema.rounding import FEWEST_ROWS
from smoothflow.tables.schema.states import BODY, GAP

# A word and a gap have a plain mass. So has a spike or a tie, but per step if it lies on a grid.
_MASS, _POINT, _HEAP, _ORDINARY = _SORTS = range(4)
# The log density of a typical normal value, in units of its deviation.
_TYPICAL_NORMAL = -1.15


@stored("table_units")
@dataclass(kw_only=True, eq=False)
class Units(Part):
    """What to take from a cell's log density, for each modelled column and each sort of cell."""

    offsets: Array

    @classmethod
    def of(cls, model: ColumnModel, rows: Array) -> Self:
        """The units that these rows show."""
        schema = model.schema
        scores, sorts = model.cell_scores(rows).T, _sorts(schema, rows).T
        offsets = np.zeros((len(schema.modelled), len(_SORTS)))
        for place, column in enumerate(schema.columns[schema.given :]):
            if not isinstance(column, Numeric):
                continue
            offsets[place, [_POINT, _HEAP]] = -np.log(column.step or 1.0)
            offsets[place, _ORDINARY] = _TYPICAL_NORMAL - np.log(column.spread)
            for sort in (_HEAP, _ORDINARY):
                if (own := sorts[place] == sort).sum() >= FEWEST_ROWS:
                    offsets[place, sort] = np.median(scores[place, own]) - np.log(own.mean())
        # A median is one row's own score, until it is rounded.
        return cls(offsets=offsets.round(2))

    def of_cells(self, schema: Schema, values: Array) -> Array:
        """The offset of each modelled cell, of shape (row, column)."""
        return np.asarray(self.offsets[np.arange(len(self.offsets)), _sorts(schema, values)])


def are_measured(schema: Schema, values: Array) -> Array:
    """Marks the modelled cells that are plain numbers: no gaps, spikes, ties or sums."""
    return np.asarray(_sorts(schema, values) >= _HEAP)


def _sorts(schema: Schema, values: Array) -> Array:
    sorts = np.full((len(values), len(schema.modelled)), _MASS, order="F")
    for own, index in zip(sorts.T, schema.modelled, strict=True):
        column, cells = schema.columns[index], values[:, index]
        if not isinstance(column, Numeric):
            continue
        state = column.state_of(cells)
        own[:] = np.where(state == BODY, _ORDINARY, _POINT)
        if column.axis is not None and column.axis.heaps is not None:
            own[(state == BODY) & column.axis.heaps.holds(cells)] = _HEAP
        for tie in schema.ties_of[index]:
            own[np.abs(tie.total(values)) <= tie.slack] = _POINT
        own[state == GAP] = _MASS
        formula = schema.formulas[index]
        if formula is not None and (value := schema.allowed(values, index).value) is not None:
            is_determined = ~np.isnan(value)
            if formula.exceptions:
                is_determined &= ~formula.is_broken(schema.columns, values)
            own[is_determined] = _MASS
    return sorts
