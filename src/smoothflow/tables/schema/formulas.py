"""Columns that others determine: by a lookup, by the calendar, or by a sum.

A formula gives NaN where it has no answer, such as at a gap; the column's network then takes over.
"""

import zoneinfo
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from smoothflow.storage import stored
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.schema.zones import write_times

CALENDAR_PARTS = ("year", "month", "day", "hour", "minute", "day_of_week", "day_of_year", "date")
# Among zones that agree on the data, the best known one is the likeliest to be meant.
_USUAL_ZONES = ("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles")
_MOST_TERMS = 24


def calendar_part(seconds: Array, part: str, zone: str | None) -> Array:
    times = write_times(seconds, zone)
    if part == "date":
        midnights = times.dt.tz_localize(None).dt.normalize() - pd.Timestamp(0)
        return midnights.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    return getattr(times.dt, part).to_numpy(np.float64, na_value=np.nan)


@stored("table_lookup")
@dataclass(kw_only=True, eq=False)
class Lookup(Part):
    """Gives `results[k]` where the parent, or a `part` of its date, is in [lows[k], highs[k]].

    With no results it gives that part of the date itself.
    """

    parents: list[int]
    lows: Array
    highs: Array
    results: Array
    part: str | None = None
    zone: str | None = None

    def evaluate(self, values: Array) -> Array:
        key = values[:, self.parents[0]]
        if self.part is not None:
            key = calendar_part(key, self.part, self.zone)
        if not len(self.results):
            return key
        run = np.maximum(np.searchsorted(self.lows, key, side="right") - 1, 0)
        found = (key >= self.lows[run]) & (key <= self.highs[run])
        return np.where(found, self.results[run], np.nan)

    def open_outer_bands(self) -> None:
        """Where the results name bands of the parent, let the first and last run on for ever."""
        if np.any(self.lows < self.highs):
            self.lows[0], self.highs[-1] = -np.inf, np.inf

    def renumbered(self, position: list[int]) -> "Lookup":
        return replace(self, parents=[position[parent] for parent in self.parents])


@stored("table_sum")
@dataclass(kw_only=True, eq=False)
class Sum(Part):
    """A weighted sum of the parents plus an offset, to within `tolerance`."""

    parents: list[int]
    weights: Array
    offset: float
    tolerance: float

    def evaluate(self, values: Array) -> Array:
        return values[:, self.parents] @ self.weights + self.offset

    def solve(self, values: Array, parent: int, total: Array) -> Array:
        """The value of one parent that gives `total`."""
        others = [k for k, other in enumerate(self.parents) if other != parent]
        rest = values[:, [self.parents[k] for k in others]] @ self.weights[others] + self.offset
        return (total - rest) / self.weights[self.parents.index(parent)]

    def renumbered(self, position: list[int]) -> "Sum":
        return replace(self, parents=[position[parent] for parent in self.parents])


Formula = Lookup | Sum


def find_lookup(key: Array, child: Array, parent: int, *, ordered: bool) -> Lookup | None:
    """The child as a function of the key, if chance could not explain so many agreements."""
    present = ~np.isnan(key) & ~np.isnan(child)
    order = np.argsort(key[present], kind="stable")
    key, child = key[present][order], child[present][order]
    same_key, changes = key[1:] == key[:-1], child[1:] != child[:-1]
    if len(key) < 20 or np.any(same_key & changes):
        return None
    counts = np.unique(child, return_counts=True)[1]
    chance_of_change = 1 - np.sum((counts / len(child)) ** 2)
    if ordered and changes.sum() < len(counts) <= len(key) / 20:
        cuts, agreements = changes, np.sum(~changes) / 2
    else:
        cuts, agreements = ~same_key, same_key.sum() * (same_key.mean() > 0.6)
    if agreements * chance_of_change < 20:
        return None
    starts, ends = np.append(True, cuts), np.append(cuts, True)
    return Lookup(parents=[parent], lows=key[starts], highs=key[ends], results=child[starts])


def find_calendar(seconds: Array, child: Array, parent: int, zone: str | None) -> Lookup | None:
    """The child as a part of the date in `zone`, or as a function of one, such as its name."""
    present = ~np.isnan(seconds) & ~np.isnan(child)
    seconds, child = seconds[present], child[present]
    if len(child) < 10:
        return None
    keys = {part: calendar_part(seconds, part, zone) for part in CALENDAR_PARTS}
    for part, key in keys.items():
        if np.array_equal(key, child):
            none = child[:0]
            return Lookup(
                parents=[parent], lows=none, highs=none, results=none, part=part, zone=zone
            )
    for part in CALENDAR_PARTS[:-2]:
        if (lookup := find_lookup(keys[part], child, parent, ordered=False)) is not None:
            return replace(lookup, part=part, zone=zone)
    return None


def find_zone(seconds: Array, others: Array, zone: str | None) -> str | None:
    """The zone in which one of the `others` is the local hour or day; else `zone`."""
    rows = np.flatnonzero(~np.isnan(seconds))
    rows = rows[:: len(rows) // 3000 + 1]
    seconds = seconds[rows]
    hours, days = (calendar_part(seconds, part, zone) for part in ("hour", "day"))
    for child in others[rows].T:
        present = ~np.isnan(child)
        if len(np.unique(child[present])) < 6 or np.nanmax(child) > 31 or np.nanmin(child) < 0:
            continue
        shifts = np.unique((child - hours)[present] % 24)
        if len(shifts) <= 3 and shifts.any() and np.ptp(hours) > 0:
            part = "hour"
        elif 0.4 < np.mean((child == days)[present]) < 1:
            part = "day"
        else:
            continue
        known = zoneinfo.available_timezones()
        instants = pd.DatetimeIndex(write_times(seconds[present], "UTC"))
        for name in [name for name in _USUAL_ZONES if name in known] + sorted(known):
            if np.array_equal(getattr(instants.tz_convert(name), part), child[present]):
                return name
    return zone


def sparse_sum(candidates: Array, child: Array, names: list[int]) -> tuple[Sum, Array] | None:
    """The child's least-squares fit by as few candidates as explain 99% of it, and the residuals.

    `candidates` has one column for each of `names`, and may have gaps.
    """
    usable = np.flatnonzero(np.isnan(candidates).mean(axis=0) < 0.5)
    rows = ~np.isnan(child)
    if not len(usable) or rows.sum() < 15:
        return None
    x, y = candidates[rows][:, usable], child[rows]
    terms = _strong_terms(x, y)
    if terms is None:
        return None
    complete = ~np.isnan(x[:, terms]).any(axis=1)
    if complete.sum() < 10 + 2 * len(terms):
        return None
    x, y = x[complete][:, terms], y[complete]
    sizes = np.maximum(x.std(axis=0), 1e-300)
    weights = np.linalg.lstsq((x - x.mean(axis=0)) / sizes, y - y.mean())[0] / sizes
    offset = float(np.mean(y - x @ weights))
    residuals = y - x @ weights - offset
    if not residuals.std() < 0.1 * y.std():
        return None
    parents = [names[usable[term]] for term in terms]
    return Sum(parents=parents, weights=weights, offset=offset, tolerance=0.0), residuals


def _strong_terms(x: Array, y: Array) -> list[int] | None:
    """Forward selection, keeping the terms up to the last one that at least halves the variance."""
    gaps = np.isnan(x)
    if gaps.any() and (complete := ~gaps.any(axis=1)).sum() >= 30 + 2 * x.shape[1]:
        x, y = x[complete], y[complete]
    if np.isnan(x).all(axis=0).any():
        return None
    x = np.nan_to_num(x - np.nanmean(x, axis=0))
    x = x / np.maximum(np.linalg.norm(x, axis=0), 1e-300)
    left, total = y - y.mean(), float(np.sum((y - y.mean()) ** 2))
    whole = np.linalg.solve(x.T @ x + 1e-10 * np.eye(x.shape[1]), x.T @ left)
    if not np.sum((left - x @ whole) ** 2) < 0.01 * total:
        return None
    terms: list[int] = []
    kept, before = 0, total
    for _ in range(min(_MOST_TERMS, x.shape[1], len(y) // 4)):
        norms = np.sum(x * x, axis=0)
        best = int(np.argmax(np.where(norms > 1e-12, (left @ x) ** 2 / (norms + 1e-300), -1.0)))
        if norms[best] <= 1e-12 or before < 1e-22 * total:
            break
        direction = x[:, best] / np.sqrt(norms[best])
        left = left - direction * (direction @ left)
        x = x - np.outer(direction, direction @ x)
        terms.append(best)
        kept = len(terms) if left @ left < before / 2 else kept
        before = float(left @ left)
    return terms[:kept] or None


def find_sum(values: Array, child: int, candidates: list[int], step: float) -> Sum | None:
    """The child as an exact sum of candidates: a copy, a change of units, or a total."""
    sample = values[:: len(values) // max(1000, 3 * len(candidates)) + 1]
    fitted = sparse_sum(sample[:, candidates], sample[:, child], candidates)
    if fitted is None:
        return None
    found, size = fitted[0], float(np.nanstd(sample[:, child]))
    # Allows for values that were stored as float32, but never for a real part of their spread.
    tolerance = min(1e-6 * float(np.nanmax(np.abs(values[:, child]))), 1e-4 * size)
    needed = np.abs(found.weights) * np.nanstd(sample[:, found.parents], axis=0) > tolerance
    parents = [parent for parent, keep in zip(found.parents, needed, strict=True) if keep]
    for digits in (4, 12):
        weights = np.array([float(f"{weight:.{digits}g}") for weight in found.weights[needed]])
        residuals = values[:, child] - values[:, parents] @ weights
        offset = float(f"{np.nanmedian(residuals):.12g}")
        offset = 0.0 if abs(offset) < tolerance else offset
        if parents and np.nanmax(np.abs(residuals - offset)) <= min(tolerance, step / 4 or np.inf):
            return Sum(parents=parents, weights=weights, offset=offset, tolerance=2 * tolerance)
    return None
