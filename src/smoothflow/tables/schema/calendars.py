"""The calendar of a column of times: which weekdays, hours, days of the month and months it keeps.

Time is made to pass in proportion to how busy it is. Office hours then follow each other without a
break, and the networks see a smooth distribution.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import xlogy

from smoothflow.storage import stored
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.schema.zones import write_times

CALENDAR_PARTS = ("year", "month", "day", "hour", "minute", "day_of_week", "day_of_year", "date")
_DAY, _HALF_HOUR = 86400.0, 1800.0
_MOST_BINS = 1_000_000
# Each cycle's number of slots, and the shortest span of times that shows it to repeat.
_CYCLES = {
    "hours": (48, 3 * _DAY),
    "weekdays": (7, 21 * _DAY),
    "days of the month": (31, 90 * _DAY),
    "last days of the month": (2, 90 * _DAY),
    "last working days": (2, 90 * _DAY),
    "first working days": (2, 90 * _DAY),
    "months": (12, 3 * 365 * _DAY),
    "weekend hours": (49, 21 * _DAY),
}
# In nats: what another run of slots with a rate of its own must gain, and what a cycle must.
_PRICE_OF_RUN, _PRICE_OF_CYCLE = 4.0, 6.0
# A run without a row, where this many were expected, is closed altogether.
_CLOSED_EVIDENCE = 8.0


def calendar_part(seconds: Array, part: str, zone: str | None) -> Array:
    """One of `CALENDAR_PARTS` of each time, as a clock in `zone` shows it; NaN at gaps."""
    times = write_times(seconds, zone)
    if part == "date":
        days = times.dt.tz_localize(None).to_numpy().astype("datetime64[D]")
        return np.where(np.isnan(seconds), np.nan, _DAY * days.astype(np.int64))
    return getattr(times.dt, part).to_numpy(np.float64, na_value=np.nan)


def _slots(seconds: Array, zone: str | None) -> dict[str, Array]:
    """The slot of each time in each cycle."""
    times = write_times(seconds, zone).dt
    weekday, day, length = (
        getattr(times, part).to_numpy(np.int64) for part in ("day_of_week", "day", "days_in_month")
    )
    half_hour = (2 * times.hour + times.minute // 30).to_numpy(np.int64)
    is_working = weekday < 5
    return {
        "hours": half_hour,
        "weekdays": weekday,
        "days of the month": day - 1,
        "last days of the month": 1 * (day == length),
        "last working days": 1 * (is_working & (day + np.where(weekday == 4, 3, 1) > length)),
        "first working days": 1 * (is_working & (day <= np.where(weekday == 0, 3, 1))),
        "months": times.month.to_numpy(np.int64) - 1,
        "weekend hours": np.where(is_working, 48, half_hour),
    }


@stored("table_calendar")
@dataclass(kw_only=True, eq=False)
class Calendar(Part):
    """`count` bins of `width` seconds, each as busy as the product of its slots' `rates`.

    The first bin's clock time is `first`, and it begins `lead` earlier, with its grid cell. The map
    leaves the ends of the range from `low` to `high` where they are.
    """

    first: float
    lead: float
    width: float
    count: int
    low: float
    high: float
    zone: str | None
    rates: dict[str, Array]

    def __post_init__(self) -> None:
        if not 0 < self.count <= _MOST_BINS + 2:
            raise ValueError(f"a calendar cannot have {self.count} bins")

    @property
    def clock_times(self) -> Array:
        return self.first + self.width * np.arange(self.count)

    @property
    def edges(self) -> Array:
        edges = self.first - self.lead + self.width * np.arange(self.count + 1)
        return np.clip(edges, self.low, self.high)

    @cached_property
    def _bins(self) -> tuple[Array, Array, Array]:
        """The bins' edges, those edges in busy time, and the pace of busy time in each."""
        slots, edges = _slots(self.clock_times, self.zone), self.edges
        pace = np.prod([rates[slots[cycle]] for cycle, rates in self.rates.items()], axis=0)
        passed = np.append(0.0, np.cumsum(pace * np.diff(edges)))
        unit = (self.high - self.low) / passed[-1]
        return edges, self.low + passed * unit, pace * unit

    def forward(self, seconds: Array) -> tuple[Array, Array]:
        """Busy time, and the log of its pace."""
        edges, busy, pace = self._bins
        passed = np.nan_to_num((seconds - self.first + self.lead) // self.width)
        number = np.clip(passed, 0, self.count - 1).astype(np.int64)
        with np.errstate(divide="ignore"):
            return busy[number] + pace[number] * (seconds - edges[number]), np.log(pace[number])

    def inverse(self, busy_time: Array) -> Array:
        edges, busy, pace = self._bins
        used = np.flatnonzero(np.diff(busy) > 0)
        number = used[np.searchsorted(busy[used[1:]], busy_time, side="right")]
        passed = (busy_time - busy[number]) / pace[number]
        # Just inside the bin, or rounding to the grid could end in a closed one.
        inset = 1e-3 * (self.lead or 1.0)
        return np.clip(edges[number] + passed, edges[number] + inset, edges[number + 1] - inset)


def fit_calendar(
    seconds: Array, low: float, high: float, origin: float, step: float, zone: str | None
) -> Calendar | None:
    """The cycles that the times keep too well for chance, on a grid from `low` to `high`."""
    span = high - low
    unit = _HALF_HOUR if span < _MOST_BINS * _HALF_HOUR else 2 * _HALF_HOUR
    unit = unit if span < _MOST_BINS * unit else _DAY
    width = step * np.ceil(unit / step) if step else unit
    if not 3 * width < span < _MOST_BINS * width:
        return None
    phase = origin % step if step else 0.0
    first = phase + (low - phase) // width * width
    calendar = Calendar(
        first=float(first),
        lead=step / 2,
        width=float(width),
        count=int((high - first) // width) + 1,
        low=low - step / 2,
        high=high + step / 2,
        zone=zone,
        rates={},
    )
    slots, edges = _slots(calendar.clock_times, zone), calendar.edges
    counts, expected = np.histogram(seconds, edges)[0], np.diff(edges)
    while True:
        expected = _with_trend(counts, expected, width)
        fits = {
            cycle: _fit_cycle(slots[cycle], size, counts, expected)
            for cycle, (size, shortest) in _CYCLES.items()
            if span >= shortest and cycle not in calendar.rates
        }
        best = max(fits, key=lambda cycle: fits[cycle][1], default=None)
        if best is None or fits[best][1] < _PRICE_OF_CYCLE:
            return calendar if calendar.rates else None
        calendar.rates[best] = fits[best][0]
        expected = expected * fits[best][0][slots[best]]


def _with_trend(counts: Array, expected: Array, width: float) -> Array:
    """The expected counts, scaled to the counts of each year: a trend is the networks' to learn."""
    year = (np.arange(len(counts)) * width // (365.25 * _DAY)).astype(np.int64)
    factors = (np.bincount(year, counts) + 0.01) / np.maximum(np.bincount(year, expected), 1e-300)
    return expected * np.minimum(factors, 1e100)[year]


def _fit_cycle(slots: Array, size: int, counts: Array, expected: Array) -> tuple[Array, float]:
    """Each slot's rate, shared along runs of slots (Scargle et al., 2013), and what that gains."""
    # Rows in one bin come in bursts, and together prove little more than one of them.
    burst = float(counts @ counts / max(counts.sum(), 1))
    seen, due = (np.append(0.0, np.bincount(slots, x, size).cumsum()) for x in (counts, expected))
    best, starts = np.zeros(size + 1), np.zeros(size + 1, dtype=np.int64)
    for end in range(1, size + 1):
        rows, mean = seen[end] - seen[:end], np.maximum(due[end] - due[:end], 1e-300)
        gains = best[:end] + (xlogy(rows, rows / mean) - rows + mean) / burst - _PRICE_OF_RUN
        best[end], starts[end] = gains.max(), gains.argmax()
    rates, end = np.ones(size), size
    while end:
        rows, mean = seen[end] - seen[starts[end]], due[end] - due[starts[end]]
        is_closed = not rows and mean > _CLOSED_EVIDENCE * burst
        rates[starts[end] : end] = 0.0 if is_closed else (rows + 0.5) / (mean + 0.5)
        end = starts[end]
    return rates, float(best[-1] + _PRICE_OF_RUN)
