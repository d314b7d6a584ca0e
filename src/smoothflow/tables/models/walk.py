"""Rows on their way through the per-column model, one column at a time."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from smoothflow.tables.models import features
from smoothflow.tables.models.conditional import Conditional, latent_range, shares_of, standardised
from smoothflow.tables.models.guides import Design
from smoothflow.tables.models.likelihood import Targets, cell_log_density, possible_logits, to_base
from smoothflow.tables.models.network import NEVER, Heads
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.axes import Levels
from smoothflow.tables.schema.columns import Numeric
from smoothflow.tables.schema.formulas import Sum
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.schema.scales import FAR
from smoothflow.tables.schema.states import BODY, GAP, LOG_RESERVE, Cells

if TYPE_CHECKING:
    from smoothflow.tables.models.column_model import ColumnModel

# Far below the reserve, so that a condition on a determined column is met, however rare it is.
_LOG_MISMATCH = 2 * LOG_RESERVE
_LOGISTIC_DEVIATION = np.pi / np.sqrt(3)


def has_cells(schema: Schema, index: int) -> bool:
    column = schema.columns[index]
    return isinstance(column, Numeric) and (column.step > 0 or isinstance(column.axis, Levels))


class Walk:
    """Some rows on their way through the columns: `open` one, settle its cells, `close` it."""

    def __init__(self, model: "ColumnModel", values: Array, *, expand: bool = False) -> None:
        self.schema, self.guides, self.network = model.schema, model.guides, model.network
        self.values, self.design = values, Design(model.schema, values)
        self.starts = np.cumsum([0, *map(features.input_count, self.schema.columns)])
        self.inputs = torch.empty(self.starts[-1], len(values))
        size = len(self.network.features), len(values)
        self.features = torch.empty(size, device=self.network.device) if expand else None
        self.feature_starts = np.searchsorted(self.network.sources, self.starts)

    def open(self, index: int) -> None:
        self.index, self.column, guide = index, self.schema.columns[index], self.guides[index]
        self.forecast = self.design.forecast(index, guide)
        leads = guide is not None and guide.leads
        self.mean, self.deviation = self.forecast if leads else self.design.forecast(index, None)
        self.allowed = self.schema.allowed_range(self.values, index)
        self.determined = self.schema.determined(self.values, index)

    def cells(self) -> Cells:
        return self.column.encode(self.values[:, self.index])

    def close(self, cells: Cells) -> None:
        index, (mean, deviation) = self.index, self.forecast
        seen = self.design.record(index, cells, mean, deviation)
        novelty = (seen - mean) / deviation if self.determined is None else 0 * seen
        inputs = features.inputs_of(self.column, self.values[:, index], cells, seen, novelty)
        first, stop = self.starts[index : index + 2]
        self.inputs[first:stop] = torch.from_numpy(np.stack(inputs))
        if self.features is not None:
            own = slice(*self.feature_starts[index : index + 2])
            self.features[own] = self.network.expand(self.inputs[first:stop], own, int(first))

    def heads(self) -> Heads:
        assert self.features is not None
        heads = self.network(self.features, self.index - self.schema.given)
        return Heads._make(part.cpu() if isinstance(part, Tensor) else part for part in heads)

    def _bounds(self) -> list[Array]:
        if self.allowed is None or not isinstance(self.column, Numeric):
            return [np.full(len(self.values), end) for end in (-FAR, FAR, 0, FAR)]
        ends = latent_range(self.column, self.allowed)
        return [
            *(standardised(end, self.mean, self.deviation) for end in ends),
            np.searchsorted(self.column.spikes, self.allowed[0]),
            np.searchsorted(self.column.spikes, self.allowed[1], side="right") - 1,
        ]

    def targets(self, cells: Cells, *, bounded: bool) -> Tensor:
        """The fields of `Targets` for this column, of shape (field, row)."""
        place, log_floor, own = cells.place, cells.log_floor, self.values[:, self.index]
        low, high = (standardised(x, self.mean, self.deviation) for x in (place.low, place.high))
        width = (place.high - place.low) / self.deviation
        log_unit = place.log_unit
        if not has_cells(self.schema, self.index):
            log_unit = log_unit - np.where(cells.state == BODY, np.log(self.deviation), 0.0)
        log_width = (
            np.log(np.maximum(width, 1e-300)) if has_cells(self.schema, self.index) else 0 * low
        )
        if self.allowed is not None:
            slack = 1e-4 * getattr(self.column, "step", 0.0)
            outside = (own < self.allowed[0] - slack) | (own > self.allowed[1] + slack)
            log_unit = np.where(outside, NEVER, log_unit)
        if self.determined is not None:
            # A determined cell's score needs no network, so it takes the floor's place.
            settled, gaps = ~np.isnan(self.determined), self.column.gaps
            agrees = self.schema.agrees(self.values, self.index, self.determined)
            score = np.where(agrees, np.log1p(-gaps), _LOG_MISMATCH)
            score = np.where(cells.state == GAP, np.log(gaps) if gaps else LOG_RESERVE, score)
            log_unit, log_floor = (
                np.where(settled, NEVER, log_unit),
                np.where(settled, score, log_floor),
            )
        fields = [cells.state, low, high, log_width, np.maximum(log_unit, NEVER), log_floor]
        return torch.from_numpy(np.stack(fields + (self._bounds() if bounded else []))).float()

    def score(self, heads: Heads, cells: Cells) -> tuple[Array, Array]:
        """The cells' log densities, and how many standard deviations off the numbers lie."""
        targets = Targets(*self.targets(cells, bounded=self.allowed is not None)[:, None])
        family = self.network.family
        bare = cell_log_density(family, heads, targets, cells=has_cells(self.schema, self.index))
        score = torch.logaddexp(bare, targets.log_floor)[0].numpy()
        if not isinstance(self.column, Numeric):
            return score, np.zeros(len(score))
        centre = standardised(cells.place.centre, self.mean, self.deviation)
        base = to_base(family, heads, torch.from_numpy(centre).float()[None])[0][0].numpy()
        is_informative = (cells.state == BODY) & np.isfinite(cells.place.log_unit)
        return score, np.where(is_informative, base / _LOGISTIC_DEVIATION, 0.0)

    def conditional(self, heads: Heads) -> Conditional:
        logits = heads.logits
        if self.allowed is not None:
            bounds = torch.from_numpy(np.stack(self._bounds())).float()[:, None]
            logits = possible_logits(logits, Targets(*[bounds[0]] * 6, *bounds))
        shares, gap = shares_of(logits[0])
        if self.determined is not None:
            gap = np.where(np.isnan(self.determined), gap, self.column.gaps)
        return Conditional(
            column=self.column,
            family=self.network.family,
            heads=heads,
            shares=shares,
            gap=gap,
            mean=self.mean,
            deviation=self.deviation,
            allowed=self.allowed,
            determined=self.determined,
        )

    def draw(self, heads: Heads, rows: Array, level: Array, gaps: bool) -> None:
        conditional = self.conditional(heads)
        if gaps:
            level = level / np.maximum(1 - conditional.gap, 1e-300)
        drawn = conditional.quantile(np.minimum(level, 1 - 1e-12))
        self.values[rows, self.index] = np.where(level > 1, np.nan, drawn)[rows]

    def solve(self, unknown: Array) -> Array:
        """Fill the cells that are the last unknown term of a known sum, and mark them."""
        solved = np.zeros(len(unknown), dtype=bool)
        for child, formula in enumerate(self.schema.formulas):
            if isinstance(formula, Sum) and self.index in formula.parents:
                later = [child, *(parent for parent in formula.parents if parent > self.index)]
                value = formula.solve(self.values, self.index, self.values[:, child])
                rows = unknown[:, self.index] & ~unknown[:, later].any(axis=1) & ~np.isnan(value)
                assert isinstance(self.column, Numeric)
                self.values[rows, self.index] = self.column.snap(value[rows])
                solved |= rows
        return solved
