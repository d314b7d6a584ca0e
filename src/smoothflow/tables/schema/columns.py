"""A column of numbers or times, as a model sees it."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from smoothflow.messages import counted, listed
from smoothflow.storage import stored
from smoothflow.tables.arrays import look_up
from smoothflow.tables.parts import Array, no_values
from smoothflow.tables.schema.axes import Axis
from smoothflow.tables.schema.categorical import Categorical
from smoothflow.tables.schema.rounding import nearest
from smoothflow.tables.schema.spelling import SpelledNumbers
from smoothflow.tables.schema.states import (
    BODY,
    FIRST_VALUE,
    GAP,
    LOG_RESERVE,
    RESERVE_PEAK,
    RESERVE_POWER,
    RESERVE_WIDTH,
    Cells,
    Place,
)


@stored("table_numeric")
@dataclass(kw_only=True, eq=False)
class Numeric(SpelledNumbers):
    """A column of numbers or times: spikes, and a body along an axis (none for a constant).

    `quantiles` of the body's latent values and `common` values feed later columns' networks.
    `reach` holds the least and greatest values of the body that its tails make plausible.
    """

    kind: str
    gaps: float
    axis: Axis | None
    median: float
    spread: float
    spikes: Array = field(default_factory=no_values)
    quantiles: Array = field(default_factory=no_values)
    common: Array = field(default_factory=no_values)
    reach: Array = field(default_factory=lambda: np.array([-np.inf, np.inf]))
    declared_low: float | None = None
    declared_high: float | None = None
    wraps: bool = False

    @property
    def possible_states(self) -> Array:
        return np.array([self.axis is not None, self.gaps > 0] + [True] * len(self.spikes))

    @property
    def step(self) -> float:
        return 0.0 if self.axis is None else self.axis.step

    @property
    def period(self) -> float | None:
        return None if self.axis is None else self.axis.period

    @property
    def support(self) -> tuple[float, float]:
        """The least and greatest values that samples can take."""
        ends = [*self.spikes, *(() if self.axis is None else self.axis.support)]
        return float(min(ends)), float(max(ends))

    def state_of(self, values: Array) -> Array:
        state = np.where(np.isnan(values), GAP, BODY)
        for number, spike in enumerate(self.spikes, FIRST_VALUE):
            state = np.where(np.abs(values - spike) <= self._tolerance(spike), number, state)
        return state

    def _tolerance(self, spike: float) -> float:
        """A spike on the grid owns its whole cell; any other allows for float32 only."""
        if self.axis is not None and self.step and self.axis.levels is None:
            cells = (spike - self.axis.origin) / self.step
            if abs(cells - round(cells)) < 1e-3:
                return 0.4999 * self.step
        return min(2e-7 * abs(spike), 1e-4 * self.spread)

    @property
    def has_cells(self) -> bool:
        """Whether any value of the body has a mass, and not only a density."""
        return self.axis is not None and (self.step > 0 or self.axis.heaps is not None)

    def has_unit(self, values: Array) -> Array:
        """Marks the cells whose log density is per unit of the column, and no pure mass."""
        if self.step:
            return ~np.isnan(values)
        in_body = self.state_of(values) == BODY
        if self.axis is None or self.axis.heaps is None:
            return in_body
        return in_body & ~self.axis.heaps.holds(values)

    def is_far(self, values: Array) -> Array:
        """Marks the values beyond the reach of the training rows."""
        is_beyond = (values < self.reach[0]) | (values > self.reach[1])
        return is_beyond & (self.state_of(values) == BODY)

    def encode(self, values: Array) -> Cells:
        state = self.state_of(values)
        is_gap = state == GAP
        x = np.where(is_gap, self.median, values)
        log_floor = LOG_RESERVE + np.where(is_gap, 0.0, self._log_reserve(x))
        if self.axis is None:
            zeros = np.zeros_like(x)
            return Cells(state, Place(zeros, zeros, zeros, zeros), log_floor)
        place = self.axis.place(self.axis.snap(x) if self.wraps else x)
        if self.wraps:
            log_floor = np.full_like(x, LOG_RESERVE - np.log(self.period or 1.0))
        if (is_apart := state != BODY).any():
            typical = np.clip(place.centre, *self.quantiles[[0, -1]])
            log_unit = np.where(is_gap, 0.0, -np.log(self.step or 1.0))
            apart = Place(typical, typical, typical, log_unit)
            place = Place._make(map(np.where, [is_apart] * 4, apart, place))
        return Cells(state, place, log_floor)

    def _log_reserve(self, x: Array) -> Array:
        with np.errstate(over="ignore"):
            distance = np.abs(x - self.median) / (self.spread * RESERVE_WIDTH)
        # The root of 1 + distance², which cannot overflow.
        distance = np.minimum(distance, 1e300 / RESERVE_WIDTH)
        root = np.maximum(np.sqrt(1 + np.minimum(distance, 1e100) ** 2), distance)
        return RESERVE_PEAK - np.log(self.spread) - RESERVE_POWER * np.log(root)

    @property
    def has_declared_range(self) -> bool:
        return self.declared_low is not None or self.declared_high is not None

    def breaks_declared_range(self, values: Array) -> Array:
        low = -np.inf if self.declared_low is None else self.declared_low
        high = np.inf if self.declared_high is None else self.declared_high
        return ((values < low) | (values > high)) & (self.state_of(values) == BODY)

    def spelled(self, values: Array) -> Array:
        """Grid points with the very digits that they have in the table, such as 6.904679999."""
        if not len(self.common):
            return values
        twin = look_up(nearest(self.common, values), self.common)
        return np.where(np.abs(twin - values) <= 0.01 * self.step, twin, values)

    def average(self, values: Array, weights: Array) -> Array:
        """The mean along the last axis, with weights that sum to one; circular for an angle."""
        if self.axis is None or self.period is None:
            return self.median + np.sum(weights * (values - self.median), axis=-1)
        turn = np.angle(np.sum(weights * np.exp(2j * np.pi * values / self.period), axis=-1))
        start = self.axis.support[0] - self.step / 2
        return start + (turn * self.period / (2 * np.pi) - start) % self.period

    def snap(self, values: Array) -> Array:
        """The nearest values that the column can take."""
        snapped = np.full_like(values, np.inf)
        if self.axis is not None:
            snapped = self.spelled(self.axis.snap(values))
        for spike in self.spikes if self.period is None else ():
            snapped = np.where(np.abs(values - spike) <= np.abs(values - snapped), spike, snapped)
        return np.where(np.isnan(values), np.nan, snapped)

    def shown(self, value: float) -> str:
        """One value, as a message writes it."""
        if self.dtype == "datetime":
            return str(self.write(np.array([value]))[0]).removesuffix(" 00:00:00")
        return f"{value:.7g}"

    def describe(self) -> str:
        shown = self.shown
        if self.axis is None:
            return ", ".join(map(shown, self.spikes))
        facts = []
        if self.axis.levels is not None:
            facts.append(f"{len(self.axis.levels.values)} uneven levels")
        elif self.step and self.dtype == "datetime":
            days, rest = divmod(self.step, 86400)
            clock = str(pd.Timedelta(seconds=self.step)).removeprefix("0 days ")
            facts.append(f"step {clock if rest else counted(int(days), 'day')}")
        elif self.step and self.step != 1:
            facts.append(f"step {self.step:.7g}")
        low, high = self.support
        if self.period is not None:
            facts.append(f"period {self.period:.7g}")
        elif np.isfinite(low) and np.isfinite(high):
            facts.append(f"{shown(low)} to {shown(high)}")
        elif np.isfinite(high):
            facts.append(f"at most {shown(high)}")
        elif np.isfinite(low):
            facts.append("positive" if 0 < low <= self.step else f"at least {shown(low)}")
        if len(self.spikes):
            facts.append("spike at " + ", ".join(map(shown, self.spikes)))
        if self.axis.heaps is not None and self.axis.levels is None:
            facts.append(f"heaps on {counted(len(self.axis.heaps.values), 'value')}")
        if self.axis.calendar is not None:
            facts.append("keeps its " + listed(self.axis.calendar.rates, limit=8))
        return "; ".join(fact for fact in facts if fact != self.kind)


Column = Categorical | Numeric
