"""The per-column model: each column is a small flow, or a softmax, given the earlier columns."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor

from smoothflow.storage import stored
from smoothflow.tables.models import features
from smoothflow.tables.models.conditional import Conditional
from smoothflow.tables.models.guides import Guide
from smoothflow.tables.models.interface import Sweep
from smoothflow.tables.models.likelihood import Targets, cell_log_density
from smoothflow.tables.models.network import ColumnNetworks
from smoothflow.tables.models.walk import Walk, has_cells
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.schema.columns import Numeric
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.schema.states import BODY, LOG_IMPOSSIBLE

# Fewer rows would leave NumPy waiting for Python, and more would leave the cache.
_ROWS_PER_WALK = 4096
_NUMBERS_PER_CHUNK = 1_000_000


def chunks(rows: int, size: int = _ROWS_PER_WALK) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, rows, size))


@stored("table_column_model")
@dataclass(kw_only=True, eq=False)
class ColumnModel(Part):
    """A `TableModel` whose columns each have a closed form, given those before them."""

    schema: Schema
    guides: list[Guide | None]
    network: ColumnNetworks

    def __post_init__(self) -> None:
        self.has_cells = any(has_cells(self.schema, index) for index in self.schema.modelled)

    def move_to(self, device: torch.device) -> None:
        self.network.to(device)

    def encode(self, values: Array) -> tuple[Tensor, Tensor]:
        """The networks' inputs (row, input) and the `Targets` (row, field, column)."""
        schema, fields = self.schema, 10 if self.schema.inequalities else 6
        inputs = torch.empty(len(values), sum(map(features.input_count, schema.columns)))
        targets = torch.empty(len(values), fields, len(schema.modelled))
        for rows in chunks(len(values)):
            walk, found = Walk(self, np.asfortranarray(values[rows])), []
            for index in range(len(schema.columns)):
                walk.open(index)
                cells = walk.cells()
                if index >= schema.given:
                    found.append(walk.targets(cells, bounded=fields > 6))
                walk.close(cells)
            inputs[rows], targets[rows] = walk.inputs.T, torch.stack(found).permute(2, 1, 0)
        return inputs.to(self.network.device), targets.to(self.network.device)

    def score_encoded(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """The log density of each cell, of shape (column, row)."""
        heads = self.network(self.network.expand(inputs.T.contiguous()))
        cells = Targets(*targets.permute(1, 2, 0).contiguous())
        bare = cell_log_density(self.network.family, heads, cells, cells=self.has_cells)
        return torch.logaddexp(bare, cells.log_floor)

    @torch.no_grad()
    def score_in_chunks(self, inputs: Tensor, targets: Tensor) -> Tensor:
        each = len(self.network.features) + 3 * self.network.width * len(self.schema.modelled)
        parts = chunks(len(inputs), max(256, _NUMBERS_PER_CHUNK // each))
        return (
            torch.cat([self.score_encoded(inputs[p], targets[p]) for p in parts], 1).cpu().double()
        )

    def log_density(self, values: Array, start: Array | None = None) -> Array:
        total = LOG_IMPOSSIBLE * self.schema.is_impossible(values)
        for rows in chunks(len(values)):
            scores = self.score_in_chunks(*self.encode(values[rows])).numpy()
            if start is not None:
                scores = scores * (np.array(self.schema.modelled)[:, None] >= start[rows])
            total[rows] += scores.sum(axis=0)
        return total

    def coupled(self, unknown: Array) -> Array:
        known_later = np.logical_or.accumulate(~unknown[:, ::-1], axis=1)[:, ::-1]
        return unknown & known_later

    @torch.no_grad()
    def conditionals(self, values: Array, wanted: list[int]) -> Iterator[tuple[int, Conditional]]:
        """The `wanted` columns' distributions, each given the cells before it."""
        walk = Walk(self, values, expand=True)
        for index in range(max(wanted) + 1):
            walk.open(index)
            if index in wanted:
                yield index, walk.conditional(walk.heads())
            walk.close(walk.cells())

    def calibration(self, values: Array, random: np.random.Generator) -> Array:
        """Each cell's conditional CDF, at a random point of its jump where it has one."""
        levels = np.full(values.shape, np.nan)
        for rows in chunks(len(values)):
            for index, conditional in self.conditionals(values[rows], list(self.schema.modelled)):
                cells, column = values[rows, index], self.schema.columns[index]
                if column.kind == "constant" or self.schema.formulas[index] is not None:
                    continue
                if isinstance(column, Numeric) and column.step:
                    cells = np.where(column.state_of(cells) == BODY, column.snap(cells), cells)
                below, upto = conditional.cdf(cells, inclusive=False), conditional.cdf(cells)
                levels[rows, index] = below + (upto - below) * random.random(len(cells))
        return levels

    @torch.no_grad()
    def draw(self, values: Array, unknown: Array, noise: Array, *, gaps: bool) -> Array:
        values = np.array(values, order="F")
        for rows in chunks(len(values)):
            walk = Walk(self, values[rows], expand=True)
            for index in range(len(self.schema.columns)):
                walk.open(index)
                if (is_drawn := unknown[rows, index] & ~walk.solve(unknown[rows])).any():
                    walk.draw(walk.heads(), is_drawn, ndtr(noise[rows, index]), gaps)
                walk.close(walk.cells())
        return values

    @torch.no_grad()
    def sweep(
        self, values: Array, unknown: Array, noise: Array, *, gaps: bool, trailing: bool
    ) -> Sweep:
        values = np.array(values, order="F")
        known, drawn = np.zeros((2, len(values)))
        residuals = np.zeros(values.shape, order="F")
        for rows in chunks(len(values)):
            walk = Walk(self, values[rows], expand=True)
            start = np.argmax(unknown[rows], axis=1)
            needed = np.flatnonzero(trailing | ~unknown[rows].all(axis=0))
            for index in range(needed.max(initial=-1) + 1):
                walk.open(index)
                if index < start.min():
                    walk.close(walk.cells())
                    continue
                heads = walk.heads()
                if (is_drawn := unknown[rows, index] & ~walk.solve(unknown[rows])).any():
                    walk.draw(heads, is_drawn, ndtr(noise[rows, index]), gaps)
                cells = walk.cells()
                score, residual = walk.score(heads, cells)
                is_known = ~is_drawn & (index >= start)
                known[rows] += np.where(is_known, score, 0.0)
                drawn[rows] += np.where(is_drawn, score, 0.0)
                residuals[rows, index] = np.where(is_known, residual, 0.0)
                walk.close(cells)
        known += LOG_IMPOSSIBLE * self.schema.is_impossible(values)
        return Sweep(values, known, drawn, residuals)
