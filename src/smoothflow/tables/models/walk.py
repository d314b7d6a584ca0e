"""Rows on their way through the per-column model, one column at a time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from smoothflow.tables.arrays import array_like, to_tensor
from smoothflow.tables.models import features
from smoothflow.tables.models.conditional import (
    Conditional,
    fitting_states,
    latent_range,
    standardised,
)
from smoothflow.tables.models.design import Design
from smoothflow.tables.models.hiding import as_hidden
from smoothflow.tables.models.likelihood import Encoded
from smoothflow.tables.models.network import NEVER
from smoothflow.tables.models.trends import excess, within_reach
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.columns import Numeric
from smoothflow.tables.schema.relations import Allowed, as_numeric, points_of
from smoothflow.tables.schema.states import BODY, FIRST_VALUE, GAP, LOG_RESERVE, Cells

if TYPE_CHECKING:
    from smoothflow.tables.models.column_model import ColumnModel

# Far below the reserve, so that a condition on a determined column is met, however rare it is.
LOG_MISMATCH = 2 * LOG_RESERVE


class Walk:
    """Some rows on their way through the columns: `open` one, settle its cells, `close` it.

    If it `records`, it gathers the cells as the likelihood takes them, for `encoded`.
    """

    def __init__(self, model: "ColumnModel", values: Array, *, records: bool) -> None:
        self.model, self.schema, self.network = model, model.schema, model.network
        self.values, self.excesses = values, None
        if any(column.is_far(values[:, i]).any() for i, column in model.open_ended.items()):
            beyond = [excess(column, values[:, i]) for i, column in model.open_ended.items()]
            self.excesses = np.concatenate(beyond)
        self.design = Design(model.regressors, values, self._as_seen)
        self.records, self.zeros = records, np.zeros_like(values[:, 0])
        self.inputs: list[Array] = []
        self._expanded = 0
        self._features: torch.Tensor | None = None
        self.fits: Array | None = None
        self.ends: Array | None = None
        self._cells: list[list[Array]] = []
        self._bodies: list[list[Array]] = []
        self._ends: list[Array] = []
        self._forbidden: dict[int, Array] = {}

    def _as_seen(self, index: int) -> Array:
        """A column's values as the later columns' forecasts and networks take them."""
        column, values = self.model.open_ended.get(index), self.values[:, index]
        return values if column is None or self.excesses is None else within_reach(column, values)

    def open(self, index: int) -> None:
        """Work out what the earlier cells say of a column, short of running its network."""
        self.index, self.column = index, self.schema.columns[index]
        self.axis = self.column.axis if isinstance(self.column, Numeric) else None
        guide = self.model.guides[index]
        self.mean, self.deviation = self.forecast = self.design.forecast(index, guide)
        if guide is not None and not guide.leads:
            self.mean, self.deviation = self.design.forecast(index, None)
        elif self.axis is not None and self.axis.heaps is not None:
            self.mean, self.deviation = self.axis.heaps.carry(*self.forecast)
        self.allowed = self.schema.allowed(self.values, index)
        self.points, self.fits, self.ends = points_of(self.column)[:, None], None, None
        allowed = self.allowed
        if self.schema.ties_of[index] or allowed.states is not None or allowed.body_range:
            self._restrict()
        if self.excesses is not None and (trend := self.model.trends[index]) is not None:
            assert self.axis is not None
            with torch.no_grad():
                quartiles = self.conditional().quartiles()
            self.mean, self.deviation = trend.continued(
                self.axis, self.excesses, quartiles, self.mean, self.deviation
            )

    def _restrict(self) -> None:
        """Find the states that fit, and the latent ends of the body."""
        available = self._add_ties()
        fits, self.ends = self._room(self.allowed, available)
        possible = self.schema.possible_states(self.index)[:, None]
        self.is_stuck = ~np.any(fits & possible, axis=0)
        if self.is_stuck.any():
            # Found relations can contradict each other in a row unlike any seen. They then yield.
            declared = self.schema.allowed(self.values, self.index, declared=True)
            if self.allowed.body_range is not None:
                ends = declared.body_range or (-np.inf, np.inf)
                low, high = map(np.where, [self.is_stuck] * 2, ends, self.allowed.body_range)
                self.allowed.body_range = declared.body_range = low, high
            spare, self.ends = self._room(declared, available)
            fits = np.where(self.is_stuck, spare, fits)
        self.fits = fits

    def _add_ties(self) -> list[Array]:
        """Add the ties' values to `points`, and mark where each is a new value of the body."""
        available, values = list[Array](), list[Array]()
        for tie in self.schema.ties_of[self.index]:
            column = as_numeric(self.column)
            total = tie.solve(self.schema.columns, self.values, self.index)
            value = np.where(np.isnan(total), column.median, column.snap(total))
            is_new = (np.abs(value - total) <= tie.slack) & (column.state_of(value) == BODY)
            for other, is_offered in zip(values, available, strict=True):
                is_new = is_new & ~(is_offered & (other == value))
            available.append(is_new)
            values.append(value)
        if values:
            self.points = np.concatenate([self.points + self.zeros, np.stack(values)])
        return available

    def _room(self, allowed: Allowed, ties: list[Array]) -> tuple[Array, Array | None]:
        count, ends = FIRST_VALUE + self.points.shape[0], None
        fits = fitting_states(allowed, self.points, count, self.zeros)
        if allowed.body_range is not None and self.axis is not None:
            ends = latent_range(self.axis, *allowed.body_range)
            fits[BODY] = fits[BODY] & (ends[1] > ends[0])
        for state, is_available in enumerate(ties, count - len(ties)):
            fits[state] = (
                fits[state]
                & is_available
                & _inside(self.points[state - FIRST_VALUE], allowed.body_range)
            )
        return fits, ends

    def close(self) -> None:
        """Take the column's cells as they now stand."""
        index, (mean, deviation), own = self.index, self.forecast, self.values[:, self.index]
        seen = self._as_seen(index)
        if getattr(self.schema.formulas[index], "part", None) and isinstance(self.column, Numeric):
            # A date just past the table's end may bring a year that no network has met.
            seen = np.where(own == self.allowed.value, within_reach(self.column, own), seen)
        cells = self.column.encode(seen)
        if index < self.schema.given and self.model.input_shares is not None:
            cells = as_hidden(self.column, cells)
        tie = self._tie_of(own)
        if self.records and index >= self.schema.given:
            self._record(cells, own, tie)
        seen = self.design.record(index, cells, mean, deviation)
        novelty = (seen - mean) / deviation if self.allowed.value is None else self.zeros
        self.inputs += features.inputs_of(self.column, own, cells, seen, novelty, tie)

    def _tie_of(self, own: Array) -> Array | None:
        """The state of the tie that each cell meets, or zero."""
        ties, found = self.schema.ties_of[self.index], None
        for state, tie in enumerate(ties, FIRST_VALUE + self.points.shape[0] - len(ties)):
            assert self.fits is not None and tie.slack is not None
            is_met = self.fits[state] & (
                np.abs(own - self.points[state - FIRST_VALUE]) <= tie.slack
            )
            found = np.where(is_met, state, 0 if found is None else found)
        return found

    def _record(self, cells: Cells, own: Array, tie: Array | None) -> None:
        likelihood, column = self.model.likelihood, self.index - self.schema.given
        place, log_unit, log_floor = cells.place, cells.place.log_unit, cells.log_floor
        step = getattr(self.column, "step", 0.0)
        if self.axis is not None:
            edges = np.stack([place.low, place.high])
            log_width = -np.log(self.deviation)
            if as_numeric(self.column).has_cells:
                log_width = log_width + np.log(
                    np.where(place.high > place.low, place.high - place.low, 1.0)
                )
            self._bodies.append([*standardised(edges, self.mean, self.deviation), log_width])
        if column in likelihood.bounded:
            assert self.ends is not None
            self._ends.append(standardised(self.ends, self.mean, self.deviation))
        if tie is not None:
            # Beside a tie's mass, the density at that very point counts for nothing.
            is_point = (tie > 0) & (place.high <= place.low) & (step == 0)
            log_unit = np.where(is_point, NEVER, log_unit)
        log_kept, log_excepted = self.zeros, self.zeros + NEVER
        if self.fits is not None:
            self._forbidden[column] = ~self.fits
            exceptions = np.minimum(self.allowed.exceptions + self.zeros, 0.5)
            log_excepted = np.where(exceptions > 0, np.log(np.maximum(exceptions, 1e-300)), NEVER)
            log_kept = np.where(self._is_allowed(cells, own, step), np.log(1 - exceptions), NEVER)
        if self.allowed.value is not None:
            log_unit, log_floor = self._determined(cells, own, step, log_unit)
        fields = [cells.state, np.maximum(log_unit, NEVER), log_floor]
        if likelihood.has_relations:
            log_tie_unit = (
                self.zeros if tie is None else np.where(tie > 0, -np.log(step or 1), NEVER)
            )
            fields += [log_kept, log_excepted, self.zeros if tie is None else tie]
            fields += [self.zeros + NEVER if tie is None else log_tie_unit]
        self._cells.append(fields)

    def _is_allowed(self, cells: Cells, own: Array, step: float) -> Array:
        assert self.fits is not None
        is_allowed = np.take_along_axis(self.fits, cells.state[None], axis=0)[0]
        in_range = _inside(own, self.allowed.body_range, 1e-4 * step)
        return is_allowed & (in_range | (cells.state != BODY))

    def _determined(
        self, cells: Cells, own: Array, step: float, unit: Array
    ) -> tuple[Array, Array]:
        """A determined value's score needs no network, so it takes the floor's place."""
        formula, value = self.schema.formulas[self.index], self.allowed.value
        assert formula is not None and value is not None
        tolerance = max(getattr(formula, "slack", 1e-3 * step), 1e-12)
        log_kept = np.log1p(-formula.exceptions)
        # With exceptions, the network says where those lie, above the usual floor.
        otherwise = cells.log_floor if formula.exceptions else LOG_MISMATCH
        # The likelihood adds the network's own share of gaps.
        log_present = log_gap = log_kept
        if formula.gaps is not None:
            log_present = np.log1p(-formula.gaps) + log_kept
            log_gap = np.log(formula.gaps) + log_kept if formula.gaps else LOG_RESERVE
        score = np.where(np.abs(own - value) <= tolerance, log_present, otherwise)
        score, is_silent = np.where(cells.state == GAP, log_gap, score), np.isnan(value)
        excepted = unit + np.log(formula.exceptions) if formula.exceptions else NEVER
        if formula.exceptions and not step:
            excepted = np.where(np.abs(own - value) <= tolerance, NEVER, excepted)
        return np.where(is_silent, unit, excepted), np.where(is_silent, cells.log_floor, score)

    def encoded(self) -> Encoded:
        """The rows, once every column is closed."""
        likelihood, lines = self.model.likelihood, sum(self.model.likelihood.state_lines)
        shape = lines * likelihood.has_relations, self.values.shape[0]
        forbidden = np.zeros_like(self.zeros, dtype=bool, shape=shape)
        for column, marks in self._forbidden.items():
            first = likelihood.first_states[column]
            forbidden[first : first + marks.shape[0]] = marks

        def stacked(columns: Sequence[Sequence[Array]]) -> Array:
            """Each field for every column in turn."""
            lines = [line for field in zip(*columns, strict=True) for line in field]
            return np.stack(lines, dtype=np.float32) if lines else self.zeros[None][:0]

        parts = [self.inputs], self._cells, self._bodies, [list(ends) for ends in self._ends]
        tensors = *map(to_tensor, map(stacked, parts)), to_tensor(forbidden)
        return Encoded._make(tensor.to(self.network.device) for tensor in tensors)

    def features(self) -> torch.Tensor:
        """The features of the columns that are closed; the other lines hold anything."""
        network = self.network
        if self._features is None:
            shape = max(len(network.listed), 1), self.values.shape[0]
            self._features = torch.empty(shape, dtype=torch.float32, device=network.device)
        first, stop = self._expanded, len(self.inputs)
        own = slice(*np.searchsorted(self.model.feature_columns, [first, stop]).tolist())
        if own.stop > own.start:
            inputs = to_tensor(np.stack(self.inputs[first:], dtype=np.float32))
            self._features[own] = network.expand(inputs, own, first)
        self._expanded = stop
        return self._features

    def conditional(self, rows: Array | None = None) -> Conditional:
        """The open column's distribution, in all rows or in some."""

        def part(array: Array) -> Array:
            return array if rows is None else array[..., rows]

        column = self.index - self.schema.given
        seen = self.features()[: max(self.network.reach[column], 1)]
        if rows is not None:
            seen = seen.index_select(1, torch.from_numpy(rows).to(seen.device))
        heads, scores = self.network.one_column(seen, column)
        if (
            self.fits is None
            and self.axis is not None
            and len(scores) == 2
            and not self.column.gaps
        ):
            gap = part(self.zeros)
            shares = np.stack([gap + 1, gap])
        else:
            logits = array_like(self.zeros, scores)
            shares, gap = _shares_of(
                logits if self.fits is None else np.where(part(self.fits), logits, NEVER)
            )
        allowed, formula = self.allowed, self.schema.formulas[self.index]
        if allowed.value is not None and formula is not None and formula.gaps is not None:
            gap = np.where(np.isnan(part(allowed.value)), gap, formula.gaps)
        is_cut = allowed.body_range is not None and self.axis is not None
        return Conditional(
            column=self.column,
            family=self.network.family,
            heads=heads if scores.is_cpu else heads.map(torch.Tensor.cpu),
            shares=shares,
            gap=gap,
            points=part(self.points) if self.schema.ties_of[self.index] else self.points,
            mean=part(self.mean),
            deviation=part(self.deviation),
            range=(part(allowed.body_range[0]), part(allowed.body_range[1]))
            if is_cut and allowed.body_range
            else None,
            value=None if allowed.value is None else part(allowed.value),
        )


def _inside(x: Array, ends: tuple[Array, Array] | None, slack: float = 0.0) -> Array | bool:
    return True if ends is None else (x >= ends[0] - slack) & (x <= ends[1] + slack)


def _exp(x: Array) -> Array:
    """e^x, without the slow path that NumPy takes where that underflows."""
    return np.where(x > -700, np.exp(np.maximum(x, -700)), 0.0)


def _shares_of(logits: Array) -> tuple[Array, Array]:
    """The states' probabilities given that the cell is not a gap, and the gap's probability.

    That is exactly one only where nothing else is possible.
    """
    is_gap = np.arange(logits.shape[0])[:, None] == GAP
    others = np.where(is_gap, NEVER, logits)
    top = np.max(others, axis=0)
    shares = np.where(is_gap, 0.0, _exp(others - top))
    total = np.sum(shares, axis=0)
    odds = _exp(np.minimum(logits[GAP] - top, 25)) / total
    gap = np.where(top < NEVER / 2, logits[GAP] > NEVER / 2, odds / (1 + odds))
    return shares / total, gap
