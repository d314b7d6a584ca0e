"""A column of numbers or times, as a model sees it."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from smoothflow.storage import stored
from smoothflow.tables.parts import Array, no_values
from smoothflow.tables.schema.axes import Levels, Place, Ruler, nearest
from smoothflow.tables.schema.categorical import Categorical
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
)


@stored("table_numeric")
@dataclass(kw_only=True, eq=False)
class Numeric(SpelledNumbers):
    """A column of numbers or times: spikes, and a body along an axis (none for a constant).

    `quantiles` of the body's latent values and `common` values feed later columns' networks.
    """

    kind: str
    gaps: float
    axis: Ruler | Levels | None
    median: float
    spread: float
    spikes: Array = field(default_factory=no_values)
    quantiles: Array = field(default_factory=no_values)
    common: Array = field(default_factory=no_values)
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
        return self.axis.period if isinstance(self.axis, Ruler) else None

    @property
    def support(self) -> tuple[float, float]:
        """The least and greatest values that samples can take."""
        ends = [*self.spikes, *(() if self.axis is None else self.axis.support)]
        return float(min(ends)), float(max(ends))

    def state_of(self, values: Array) -> Array:
        state = np.where(np.isnan(values), GAP, BODY)
        for number, spike in enumerate(self.spikes):
            state[np.abs(values - spike) <= self.reach_of(spike)] = FIRST_VALUE + number
        return state

    def reach_of(self, spike: float) -> float:
        """A spike on the grid owns its whole cell; any other allows for float32 only."""
        if isinstance(self.axis, Ruler) and self.step:
            cells = (spike - self.axis.origin) / self.step
            if abs(cells - round(cells)) < 1e-3:
                return 0.4999 * self.step
        return min(2e-7 * abs(spike), 1e-4 * self.spread)

    def encode(self, values: Array) -> Cells:
        state = self.state_of(values)
        x = np.where(state == GAP, self.median, values)
        with np.errstate(over="ignore"):
            distance = np.minimum(np.abs(x - self.median) / self.spread, 1e300)
        log_tail = RESERVE_PEAK - np.log(self.spread)
        log_tail = log_tail - RESERVE_POWER * np.log(np.hypot(1.0, distance / RESERVE_WIDTH))
        log_floor = LOG_RESERVE + np.where(state == GAP, 0.0, log_tail)
        if self.axis is None:
            zeros = np.zeros(len(x))
            return Cells(state, Place(zeros, zeros, zeros, zeros), log_floor)
        in_body = state == BODY
        place = self.axis.place(self.axis.snap(x) if self.wraps else x)
        spike_unit = np.where(state == GAP, 0.0, -np.log(self.step or 1.0))
        centre = np.where(in_body, place.centre, np.clip(place.centre, *self.quantiles[[0, -1]]))
        if self.wraps:
            log_floor = np.full(len(x), LOG_RESERVE - np.log(self.period or 1.0))
        low, high = (np.where(in_body, edge, centre) for edge in (place.low, place.high))
        log_unit = np.where(in_body, place.log_unit, spike_unit)
        return Cells(state, Place(low, centre, high, log_unit), log_floor)

    def breaks_declared_range(self, values: Array) -> Array:
        low = -np.inf if self.declared_low is None else self.declared_low
        high = np.inf if self.declared_high is None else self.declared_high
        return ((values < low) | (values > high)) & (self.state_of(values) == BODY)

    def spelled(self, values: Array) -> Array:
        """Grid points with the very digits that they have in the table, such as 6.904679999."""
        if not len(self.common):
            return values
        twin = self.common[nearest(self.common, values)]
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
        snapped = np.full(len(values), np.inf)
        if self.axis is not None:
            snapped = self.spelled(self.axis.snap(values))
        for spike in self.spikes if self.period is None else ():
            snapped = np.where(np.abs(values - spike) <= np.abs(values - snapped), spike, snapped)
        return np.where(np.isnan(values), np.nan, snapped)

    def describe(self) -> str:
        def shown(value: float) -> str:
            if self.dtype == "datetime":
                return str(self.write(np.array([value]))[0])
            return f"{value:.7g}"

        if self.axis is None:
            return ", ".join(map(shown, self.spikes))
        facts = []
        if isinstance(self.axis, Levels):
            facts.append(f"{len(self.axis.values)} uneven levels")
        elif self.step and self.dtype == "datetime":
            facts.append(f"step {pd.Timedelta(seconds=self.step)}".replace("0 days ", ""))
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
        return "; ".join(fact for fact in facts if fact != self.kind)


Column = Categorical | Numeric
