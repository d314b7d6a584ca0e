"""The per-column model: each column is a small flow, or a softmax, given the earlier columns."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor

from smoothflow.storage import stored
from smoothflow.tables.models import features
from smoothflow.tables.models.conditional import Conditional
from smoothflow.tables.models.design import Guide, Regressors
from smoothflow.tables.models.interface import NO_CONDITIONS, Sweep
from smoothflow.tables.models.likelihood import Encoded, Likelihood
from smoothflow.tables.models.network import ColumnNetworks
from smoothflow.tables.models.proposals import Proposal, propose
from smoothflow.tables.models.tilts import Tilt
from smoothflow.tables.models.trends import Trend, open_ended
from smoothflow.tables.models.walk import LOG_MISMATCH, Walk
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.schema.columns import Numeric
from smoothflow.tables.schema.conditions import Condition
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.schema.states import BODY, LOG_IMPOSSIBLE

# Fewer rows would leave NumPy waiting for Python, and more would leave the cache.
_ROWS_PER_WALK = 8192
_NUMBERS_PER_CHUNK = 1_000_000
_LINK_ROWS = 12


def chunks(rows: int, size: int = _ROWS_PER_WALK) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, rows, size))


@stored("table_column_model")
@dataclass(kw_only=True, eq=False)
class ColumnModel(Part):
    """A `TableModel` whose columns each have a closed form, given those before them.

    `input_shares` are the frequencies of the given columns' states, or None if the networks were
    never trained with those columns hidden. `trends` carry each column on where a given one lies
    beyond its reach. `tilt` turns the recorded rows' distribution into that of whole rows.
    """

    schema: Schema
    guides: list[Guide | None]
    network: ColumnNetworks
    input_shares: list[Array] | None
    trends: list[Trend | None] = field(default_factory=list)
    tilt: Tilt | None = None

    def __post_init__(self) -> None:
        schema = self.schema
        self.likelihood = Likelihood(schema, self.network)
        self.regressors = Regressors(schema, self.input_shares)
        self.open_ended = open_ended(schema) if self.trends else {}
        self._for_filling: dict[bool, ColumnModel] = {}
        starts = np.cumsum(
            [0, *(features.input_count(schema, i) for i in range(len(schema.columns)))]
        )
        # For each feature, the first input of the column that it belongs to.
        self.feature_columns = starts[
            np.searchsorted(starts, self.network.listed[:, 0], "right") - 1
        ]
        # Each line of a walk holds a number for every row.
        lines = len(self.network.listed) + 20 * len(schema.columns) + self.regressors.starts[-1]
        self.rows_per_walk = int(np.clip(2e7 // lines, 512, _ROWS_PER_WALK))

    def move_to(self, device: torch.device) -> None:
        if device != self.network.device:
            self.network.to(device)
            self._for_filling.clear()

    def for_filling(self, *, everywhere: bool = False) -> "ColumnModel":
        """The model of rows without gaps, but for those that do not apply unless `everywhere`."""
        if everywhere not in self._for_filling:
            network = self.network.without_gaps()
            network.tilt = self.tilt
            schema = self.schema.always_applicable() if everywhere else self.schema
            self._for_filling[everywhere] = replace(self, schema=schema, network=network)
        return self._for_filling[everywhere]

    def tilted(self, tilt: Tilt) -> "ColumnModel":
        """A model for filling with a copy of `tilt` in the place of its own."""
        network = copy.copy(self.network)
        network.tilt = replace(tilt, weights=[weights.clone() for weights in tilt.weights])
        return replace(self, network=network)

    def walked(self, values: Array) -> Walk:
        """A walk through all the columns of rows whose cells are all known."""
        walk = Walk(self, values, records=True)
        for index in range(len(self.schema.columns)):
            walk.open(index)
            walk.close()
        return walk

    def encode(self, values: Array) -> Encoded:
        parts = [
            self.walked(np.asfortranarray(values[rows])).encoded()
            for rows in chunks(len(values), self.rows_per_walk)
        ]
        return (
            parts[0]
            if len(parts) == 1
            else Encoded(*(torch.cat(p, 1) for p in zip(*parts, strict=True)))
        )

    @torch.no_grad()
    def score_in_chunks(
        self, rows: Encoded, features: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """What the likelihood gives, a cache's worth of rows at a time."""
        each = len(self.network.listed) + 3 * self.network.width * len(self.schema.modelled)
        found = [
            self.likelihood(
                Encoded._make(lines[:, part] for lines in rows),
                None if features is None else features[:, part].contiguous(),
            )
            for part in chunks(rows.cells.shape[1], max(256, _NUMBERS_PER_CHUNK // each))
        ]
        scores, edges = (torch.cat(parts, -1).cpu() for parts in zip(*found, strict=True))
        return scores.double(), edges

    def cell_scores(self, values: Array) -> Array:
        """The log density of each modelled cell given those before it, of shape (row, column)."""
        scores = np.empty((len(values), len(self.schema.modelled)))
        for rows in chunks(len(values), self.rows_per_walk):
            scores[rows] = self.score_in_chunks(self.encode(values[rows]))[0].numpy().T
        return scores

    @cached_property
    def links(self) -> tuple[Array, Array]:
        """Each modelled cell's usual score, and how much it depends on each, from 0 to 1."""
        given, count = self.schema.given, len(self.schema.modelled)
        shape = _LINK_ROWS, given + count
        noise, unknown = np.random.default_rng(0).standard_normal(shape), np.ones(shape, bool)
        unknown[:, :given] = False
        rows = self.draw(np.full(shape, np.nan), unknown, noise, gaps=True)
        is_swapped = np.arange(shape[1]) == np.arange(given, shape[1])[:, None, None]
        swapped = np.where(is_swapped, np.roll(rows, 1, axis=0), rows).reshape(-1, shape[1])
        usual = self.cell_scores(rows)
        losses = (usual - self.cell_scores(swapped).reshape(count, *usual.shape)).mean(axis=1)
        losses = np.maximum(losses.T, 0)
        return np.median(usual, axis=0), np.maximum(losses / (losses + 0.5), np.eye(count))

    def log_density(self, values: Array, start: Array | None = None) -> Array:
        total = LOG_IMPOSSIBLE * self.schema.is_impossible(values)
        for rows in chunks(len(values), self.rows_per_walk):
            scores = self.cell_scores(values[rows])
            if start is not None:
                scores = scores * (np.array(self.schema.modelled) >= start[rows, None])
            total[rows] += scores.sum(axis=1)
        return total

    def coupled(self, unknown: Array) -> Array:
        known_later = np.logical_or.accumulate(~unknown[:, ::-1], axis=1)[:, ::-1]
        return unknown & known_later

    @torch.no_grad()
    def conditionals(self, values: Array, wanted: list[int]) -> Iterator[tuple[int, Conditional]]:
        """The `wanted` columns' distributions, each given the cells before it."""
        walk = Walk(self, values, records=False)
        for index in range(max(wanted) + 1):
            walk.open(index)
            if index in wanted:
                yield index, walk.conditional()
            walk.close()

    @torch.no_grad()
    def quantiles(self, values: Array, levels: Array) -> Array:
        """The rows with each modelled cell set to its quantile, given the cells before it."""
        walk = Walk(self, values.copy(), records=False)
        for index in range(len(self.schema.columns)):
            walk.open(index)
            if index >= self.schema.given:
                walk.values[:, index] = walk.conditional().quantile(levels[:, index])
            walk.close()
        return walk.values

    def calibration(self, values: Array, random: np.random.Generator) -> Array:
        """Each cell's conditional CDF, at a random point of its jump where it has one."""
        levels = np.full(values.shape, np.nan)
        for rows in chunks(len(values), self.rows_per_walk):
            for index, conditional in self.conditionals(values[rows], list(self.schema.modelled)):
                cells, column = values[rows, index], self.schema.columns[index]
                if column.kind == "constant" or self.schema.formulas[index] is not None:
                    continue
                if isinstance(column, Numeric) and column.step:
                    cells = np.where(column.state_of(cells) == BODY, column.snap(cells), cells)
                below, upto = conditional.cdf(cells, inclusive=False), conditional.cdf(cells)
                levels[rows, index] = below + (upto - below) * random.random(len(cells))
        return levels

    def _fill(
        self, walk: Walk, unknown: Array, noise: Array, gaps: bool, within: Mapping[int, Condition]
    ) -> dict[int, Proposal]:
        """Draw the walk's unknown cells in place."""
        proposals, is_far = {}, np.zeros(len(unknown), dtype=bool)
        is_drawn, has_known = unknown.sum(axis=0) > 0, unknown.sum(axis=0) < len(unknown)
        last = len(is_drawn) if walk.records else np.flatnonzero(is_drawn).max(initial=-1) + 1
        for index, column in enumerate(self.schema.columns):
            # Beside a known cell that lies far out, the others may well do so too.
            if has_known[index] and isinstance(column, Numeric):
                is_far |= column.is_far(walk.values[:, index]) & ~unknown[:, index]
        is_far |= any(c.lies_beyond(self.schema.columns[i]) for i, c in within.items())
        for index in range(last):
            walk.open(index)
            if is_drawn[index]:
                level = ndtr(noise[:, index])
                proposals[index] = propose(walk, unknown, level, is_far, gaps, within.get(index))
            if walk.records or index < last - 1:
                walk.close()
        return proposals

    @torch.no_grad()
    def draw(
        self,
        values: Array,
        unknown: Array,
        noise: Array,
        *,
        gaps: bool,
        within: Mapping[int, Condition] = NO_CONDITIONS,
    ) -> Array:
        values = np.array(values, order="F")
        for rows in chunks(len(values), self.rows_per_walk):
            walk = Walk(self, values[rows], records=False)
            self._fill(walk, unknown[rows], noise[rows], gaps, within)
        return values

    @torch.no_grad()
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
        schema, values = self.schema, np.array(values, order="F")
        known, drawn = np.zeros((2, len(values)))
        residuals = np.zeros(values.shape, order="F")
        bodies = [schema.given + column for column in self.likelihood.bodies]
        for rows in chunks(len(values), self.rows_per_walk):
            walk, own = Walk(self, values[rows], records=True), unknown[rows]
            # Columns after the last that any row knows tell nothing about those before.
            tells = trailing | ~own.all(axis=0) | np.isin(range(own.shape[1]), list(within))
            is_needed = np.logical_or.accumulate(tells[::-1])[::-1]
            proposals = self._fill(walk, own & is_needed, noise[rows], gaps, within)
            encoded = walk.encoded()
            found, edges = self.score_in_chunks(encoded, walk.features())
            counts = np.array(schema.modelled)[:, None] >= np.argmax(own, axis=1)
            counts &= is_needed[schema.given :, None]
            scores = found.numpy() * counts
            weights = scores.copy()
            for index, proposal in proposals.items():
                line = weights[index - schema.given]
                line[proposal.rows] = proposal.log_weight(line[proposal.rows])
            known[rows], drawn[rows] = weights.sum(axis=0), (scores - weights).sum(axis=0)
            is_left_out = own & ~is_needed
            known[rows] += LOG_MISMATCH * ~schema.is_consistent(values[rows], own, is_left_out)
            if bodies:
                state, log_unit = encoded.cells.unflatten(0, (-1, len(scores)))[:2].cpu().numpy()
                is_plain = (state == BODY) & (log_unit > LOG_IMPOSSIBLE) & ~own.T[schema.given :]
                off = self.likelihood.residuals(edges).numpy()
                residuals[rows, bodies] = (off * (is_plain & counts)[self.likelihood.bodies]).T
        known += LOG_IMPOSSIBLE * schema.is_impossible(values)
        return Sweep(values, known, drawn, residuals)
