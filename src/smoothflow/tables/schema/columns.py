"""The two sorts of column, and how their cells are shown to a model.

Inside the package a table is a float64 matrix: numbers as they are, times as seconds, categories
as their positions (-1 if unseen), and NaN at gaps. Every cell is in one state: the body of a
numeric column, a gap, or one of its spikes or categories.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from smoothflow.storage import stored
from smoothflow.tables.parts import Array, Part, no_values
from smoothflow.tables.schema import parsing
from smoothflow.tables.schema.axes import Levels, Place, Ruler, nearest

BODY, GAP, FIRST_VALUE = 0, 1, 2

# The mass set aside in each column for what was never seen, so that it scores low but finite.
LOG_RESERVE = float(np.log(1e-6))
# Numbers share it as Student's t with nine degrees of freedom, twice as wide as their spread. One
# wild value then scores below a row of several odd ones, which a heavier tail would not ensure.
RESERVE_POWER, RESERVE_WIDTH = 10, 6.0
RESERVE_PEAK = float(np.log(128 / (35 * np.pi * RESERVE_WIDTH)))
# What breaking a declaration costs inside the package, where -inf would turn weights into NaN.
LOG_IMPOSSIBLE = -1e4


class Cells(NamedTuple):
    """A column's cells: state, place on the latent line, and the least log density they get."""

    state: Array
    place: Place
    log_floor: Array


@stored("table_categorical")
@dataclass(kw_only=True, eq=False)
class Categorical(Part):
    """A column of labels."""

    name: str
    kind: str
    dtype: str
    gaps: float
    labels: list[parsing.Label]

    @property
    def possible_states(self) -> Array:
        return np.array([False, self.gaps > 0] + [True] * len(self.labels))

    def read(self, cells: pd.Series) -> Array:
        codes, found = parsing.distinct_labels(cells)
        exact = {str(label): code for code, label in enumerate(self.labels)}
        loose = {parsing.canonical(label): code for code, label in enumerate(self.labels)}
        known = [exact.get(str(x), loose.get(parsing.canonical(x), -1)) for x in found]
        return np.array([*known, np.nan], dtype=np.float64)[codes]

    def write(self, values: Array) -> pd.Series:
        codes = np.where(np.isnan(values), -1, values).astype(np.int64)
        cells = pd.Series(np.array([*self.labels, np.nan], dtype=object)[codes])
        if self.dtype in ("category", "ordered"):
            return cells.astype(pd.CategoricalDtype(self.labels, ordered=self.dtype == "ordered"))
        if self.dtype in ("boolean", "Int64", "string"):
            return cells.astype(self.dtype)
        return cells.infer_objects()

    def encode(self, values: Array) -> Cells:
        state = np.where(np.isnan(values), GAP, np.where(values < 0, BODY, values + FIRST_VALUE))
        zeros = np.zeros(len(values))
        place = Place(zeros, zeros, zeros, zeros)
        return Cells(state.astype(np.int64), place, zeros + LOG_RESERVE - np.log(len(self.labels)))

    def describe(self) -> str:
        shown = ", ".join(str(label)[:24] for label in self.labels[:5])
        return shown if len(self.labels) <= 5 else f"{len(self.labels)} categories: {shown}, ..."


@stored("table_numeric")
@dataclass(kw_only=True, eq=False)
class Numeric(Part):
    """A column of numbers or times: spikes, and a body along an axis (none for a constant).

    `quantiles` of the body's latent values and `common` values feed later columns' networks.
    """

    name: str
    kind: str
    dtype: str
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
    zone: str | None = None
    day_first: bool | None = None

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

    def read(self, cells: pd.Series) -> Array:
        if self.dtype == "datetime":
            return parsing.read_seconds(cells, self.zone, self.day_first)
        return parsing.read_numbers(cells)

    def write(self, values: Array) -> pd.Series:
        if self.dtype == "datetime":
            return parsing.write_times(values, self.zone)
        if self.dtype == "timedelta":
            return pd.Series(pd.to_timedelta(values, unit="s"))
        present = values[~np.isnan(values)]
        whole = np.all((present == np.round(present)) & (np.abs(present) < 2.0**63))
        if self.dtype in ("int64", "Int64"):
            fits = whole and (self.dtype == "Int64" or len(present) == len(values))
            return pd.Series(values).astype(self.dtype if fits else "float64")
        return pd.Series(values).astype(self.dtype)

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
