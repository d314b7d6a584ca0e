"""What a time says of its row, apart from how late it is: its place in the calendar, its lag."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smoothflow.storage import stored
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.schema.scales import spread_of
from smoothflow.tables.schema.zones import write_times

_HOUR, _DAY = 3600.0, 86400.0
# The shortest span of times that shows each cycle at least twice.
_CYCLES = {"hour": 2 * _DAY, "weekday": 14 * _DAY, "day": 60 * _DAY, "month": 730 * _DAY}
_FIRST, _BETWEEN, _LAST = 0, 1, 2
_ROWS_COMPARED = 5000


@stored("detector_clock")
@dataclass(kw_only=True, eq=False)
class Clock(Part):
    """A column of times, seen as its `cycles` and as the time that has passed `since` another."""

    name: str
    zone: str | None
    cycles: list[str]
    since: str | None

    @property
    def labels(self) -> dict[str, str]:
        """The names of the model's columns that stand for this one, by cycle or by "lag"."""
        labels = {cycle: f"{self.name} ({cycle})" for cycle in self.cycles}
        return labels | ({"lag": f"{self.name} (days since {self.since})"} if self.since else {})

    def columns(self, seconds: Mapping[str, Array], shifts: Mapping[str, Array]) -> dict[str, Any]:
        """Those columns, from the times of all clocks and the `shifts` to each row's local time."""
        own, local = seconds[self.name], seconds[self.name] + shifts[self.name]
        found = {cycle: pd.array(_slots(local, cycle, self.zone), "Int64") for cycle in self.cycles}
        if self.since:
            found["lag"] = (own - seconds[self.since]) / _DAY
        return {self.labels[part]: values for part, values in found.items()}

    def moved(self, seconds: Array, label: str, present: Array, wanted: Array) -> Array:
        """The times, moved until their column `label` has the `wanted` values."""
        part = next(part for part, each in self.labels.items() if each == label)
        if part in ("hour", "weekday", "lag"):
            return seconds + (wanted - present) * (_HOUR if part == "hour" else _DAY)
        if part == "month":
            return seconds + np.round((wanted - present) * 30.44) * _DAY
        times = write_times(seconds, self.zone).dt
        day, length = (each.to_numpy(float) for each in (times.day, times.days_in_month))
        goal = np.select([wanted == _FIRST, wanted == _BETWEEN, wanted == _LAST], [1, 15, length])
        return np.where(np.isnan(wanted), np.nan, seconds + (goal - day) * _DAY)


def find_clocks(seconds: Mapping[str, Array], zones: Mapping[str, str | None]) -> list[Clock]:
    """A clock for each column of times. Its lag is from the fuller one that it follows best."""
    clocks, earlier = [], list[str]()
    for name in sorted(seconds, key=lambda name: np.isnan(seconds[name]).sum()):
        present = seconds[name][~np.isnan(seconds[name])]
        span = np.ptp(np.quantile(present, [0.01, 0.99]))
        cycles = [cycle for cycle, shortest in _CYCLES.items() if span >= 0.9 * shortest]
        if np.ptp(_slots(present, "hour", zones[name])) == 0:
            cycles = [cycle for cycle in cycles if cycle != "hour"]
        # Only dates that keep to the ends of months have a day of the month to speak of.
        if np.mean(_slots(present, "day", zones[name]) == _BETWEEN) > 0.5:
            cycles = [cycle for cycle in cycles if cycle != "day"]
        elif "day" in cycles:
            cycles.remove("weekday")
        lags = {other: (seconds[name] - seconds[other]) for other in earlier if span}
        spreads = {
            other: spread_of(lag - np.median(lag))
            for other, every in lags.items()
            if len(lag := every[~np.isnan(every)])
        }
        since = min(spreads, key=spreads.__getitem__, default=None)
        clocks.append(Clock(name=name, zone=zones[name], cycles=cycles, since=since))
        # A date that all rows share, as that of an export, would make every lag grow with time.
        earlier += [name] * bool(span)
    return clocks


def passes_with(values: Array, seconds: Array, zone: str | None) -> bool:
    """Whether numbers only tell the time again: as a running total does, or its year or month."""
    rows = np.flatnonzero(~np.isnan(values) & ~np.isnan(seconds))
    rows = rows[:: len(rows) // _ROWS_COMPARED + 1]
    if len(rows) < 20:
        return False
    values, times = values[rows], write_times(seconds[rows], zone).dt
    parts = [times.year, times.month, times.day, times.day_of_year, times.isocalendar().week]
    if any(np.mean(values == part.to_numpy(float)) > 0.98 for part in parts):
        return True
    ranks = pd.DataFrame({"value": values, "time": seconds[rows]}).corr("spearman")
    return bool(abs(ranks.iloc[0, 1]) > 0.99)


def _slots(seconds: Array, cycle: str, zone: str | None) -> Array:
    times = write_times(seconds, zone).dt
    if cycle == "day":
        slots = np.select([times.is_month_start, times.is_month_end], [_FIRST, _LAST], _BETWEEN)
    else:
        slots = getattr(times, "day_of_week" if cycle == "weekday" else cycle).to_numpy(float)
    return np.where(np.isnan(seconds), np.nan, slots)
