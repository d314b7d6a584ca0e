"""Columns that one other determines: by a table, by bands, or by the calendar."""

import zoneinfo
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from smoothflow.tables.discovery.evidence import MOST_EXCEPTIONS, supported, thinned
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.calendars import CALENDAR_PARTS, calendar_part
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.relations import Lookup, Relation
from smoothflow.tables.schema.rounding import FEWEST_ROWS, blurred
from smoothflow.tables.schema.zones import write_times

_SCREENED_ROWS = 1000
# In agreeing pairs of neighbours that chance would have parted.
_LEAST_AGREEMENTS = 20
# Among zones that agree on the data, the best known one is the likeliest to be meant.
_USUAL_ZONES = ("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles")


def find_date_parts(columns: list[Column], values: Array, free: list[int]) -> list[Lookup]:
    """The `free` columns that are a part of a date, or a function of one, such as its name."""
    found: list[Lookup] = []
    screened = thinned(values, _SCREENED_ROWS)
    for parent, column in enumerate(columns):
        if not isinstance(column, Numeric) or column.dtype != "datetime":
            continue
        if parent in {relation.child for relation in found}:
            continue
        zone = _local_zone(screened[:, parent], screened[:, free], column.zone)
        parts = {part: calendar_part(screened[:, parent], part, zone) for part in CALENDAR_PARTS}
        for child in [i for i in free if i != parent and not _is_taken(found, i)]:
            for part, key in parts.items():
                if not _part_lookup(key, screened[:, child], part):
                    continue
                key = calendar_part(values[:, parent], part, zone)
                if lookup := _part_lookup(key, values[:, child], part):
                    text = f"{columns[child].name} follows from the {part} of {column.name}"
                    text += f" in {zone}" if zone else ""
                    lookup = replace(lookup, part=part, zone=zone)
                    found.append(_named(lookup, text, values, parent, child))
                    break
    return found


def _part_lookup(key: Array, child: Array, part: str) -> Lookup | None:
    present = ~np.isnan(key) & ~np.isnan(child)
    if present.sum() >= 10 and np.array_equal(key[present], child[present]):
        return supported(_lookup(key[:0], key[:0], key[:0]), present.sum(), 0)
    return _by_table(key, child) if part in CALENDAR_PARTS[:-2] else None


def _local_zone(seconds: Array, others: Array, zone: str | None) -> str | None:
    """A zone in which one of the `others` is the hour or the day in every row; else `zone`."""
    seconds, others = seconds[~np.isnan(seconds)], others[~np.isnan(seconds)]
    hours, days = (calendar_part(seconds, part, zone) for part in ("hour", "day"))
    for child in others.T:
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


def find_lookups(
    columns: list[Column], values: Array, free: list[int], earlier: list[Relation]
) -> list[Lookup]:
    """The `free` columns that are functions of one other, and in no `earlier` relation."""
    found: list[Lookup] = []
    screened = thinned(values, _SCREENED_ROWS)
    sizes = np.array([len(np.unique(cells)) for cells in screened.T])
    with np.errstate(invalid="ignore"):
        by_chance = np.mean(np.abs(screened - np.roll(screened, len(screened) // 3, 0)) > 0, axis=0)
    candidates = np.array([index for index in free if sizes[index] <= len(screened) / 2], dtype=int)
    # A column can determine only those with no more values than its own.
    # Between near equals a category is the better parent, since implications can restrict it.
    is_category = np.array([not isinstance(column, Numeric) for column in columns])
    for parent in np.argsort(-sizes - 1.5 * is_category, kind="stable").tolist():
        if parent in {relation.child for relation in (*earlier, *found)}:
            continue
        column = columns[parent]
        keys = _without_rare_words(column, screened[:, parent])
        order = np.argsort(keys)
        with np.errstate(invalid="ignore"):
            changes = np.abs(np.diff(screened[:, candidates][order], axis=0)) > 0
            ties = np.diff(keys[order]) == 0
        is_tabled = changes[ties].sum(axis=0) < 0.15 * ties.sum() * by_chance[candidates]
        is_banded = (changes.sum(axis=0) < sizes[candidates]) & isinstance(column, Numeric)
        for child in candidates[is_tabled | is_banded].tolist():
            if child == parent or _is_taken([*earlier, *found], child):
                continue
            key, cells = _without_rare_words(column, values[:, parent]), values[:, child]
            lookup = None
            if isinstance(column, Numeric):
                lookup = _by_bands(column, key, cells, isinstance(columns[child], Numeric))
            if lookup := lookup or _by_table(
                key, cells, 0.9 if isinstance(column, Numeric) else 0.5
            ):
                text = f"{columns[child].name} follows from {column.name}"
                found.append(_named(lookup, text, values, parent, child))
    return found


def _without_rare_words(column: Column, cells: Array) -> Array:
    """The words that were too rare to keep have nothing in common, and so determine nothing."""
    return np.where(cells == getattr(column, "rare", None), np.nan, cells)


def _is_taken(relations: Sequence[Relation], index: int) -> bool:
    """Whether a column is determined or determines another; either way it gets no new formula."""
    return any(index in relation.columns for relation in relations)


def _lookup(lows: Array, highs: Array, results: Array) -> Lookup:
    return Lookup(kind="lookup", text="", columns=[], lows=lows, highs=highs, results=results)


def _named(lookup: Lookup, text: str, values: Array, parent: int, child: int) -> Lookup:
    applies = ~np.isnan(lookup.evaluate(values[:, parent]))
    gaps = None if np.isnan(values[applies, child]).any() else 0.0
    return replace(lookup, text=text, columns=[parent, child], gaps=gaps)


def _chance_of_change(child: Array) -> float:
    return float(1 - np.sum((np.unique(child, return_counts=True)[1] / len(child)) ** 2))


def _by_table(key: Array, child: Array, coverage: float = 0.9) -> Lookup | None:
    """The usual result of each common key, if nearly all of its rows have that result.

    Such keys must cover the share `coverage` of all the rows.
    """
    present = ~np.isnan(key) & ~np.isnan(child)
    if present.sum() < 20:
        return None
    keys, key_codes, rows = np.unique(key[present], return_inverse=True, return_counts=True)
    results, result_codes = np.unique(child[present], return_inverse=True)
    pairs, counts = np.unique(key_codes * len(results) + result_codes, return_counts=True)
    order = np.lexsort((counts, pairs // len(results)))
    usual = order[np.append(np.diff(pairs[order] // len(results)) > 0, True)]
    agreeing, results = counts[usual], results[pairs[usual] % len(results)]
    # A key with several results of its own is left to the network.
    is_common = rows >= FEWEST_ROWS
    kept = (agreeing >= FEWEST_ROWS) & (rows - agreeing <= np.maximum(MOST_EXCEPTIONS * rows, 1))
    support, broken = rows[kept].sum(), (rows - agreeing)[kept].sum()
    if support < max(0.9 * rows[is_common].sum(), coverage * present.sum()):
        return None
    change = _chance_of_change(child[present][kept[key_codes]])
    if (support - kept.sum()) * change < _LEAST_AGREEMENTS or broken > 0.01 * change * support:
        return None
    return supported(_lookup(keys[kept], keys[kept], results[kept]), support, broken)


def _by_bands(parent: Numeric, key: Array, child: Array, is_numeric: bool) -> Lookup | None:
    """The child as a name for stretches of the key, each of them in one piece."""
    present = ~np.isnan(key) & ~np.isnan(child)
    order = np.argsort(key[present], kind="stable")
    key, child = key[present][order], child[present][order]
    changes = np.flatnonzero(child[1:] != child[:-1])
    counts = np.unique(child, return_counts=True)[1]
    if (
        not len(changes) < len(counts) <= len(key) / 20
        or counts.min() < FEWEST_ROWS
        or len(np.unique(key)) == len(counts)
        or np.any(key[changes] == key[changes + 1])
        or (len(key) - len(counts)) / 2 * _chance_of_change(child) < _LEAST_AGREEMENTS
    ):
        return None
    # The borders are round numbers between the bands, and no row's own value.
    spans = list(zip(key[changes].tolist(), key[changes + 1].tolist(), strict=True))
    cuts = np.array([blurred((low + high) / 2, (high - low) / 2) for low, high in spans])
    # A numeric child goes on to further values, and the outer names of words run on for ever.
    ends = parent.reach if is_numeric else (-np.inf, np.inf)
    lookup = _lookup(
        np.append(min(ends[0], np.nextafter(cuts[0], -np.inf)), cuts),
        np.append(np.nextafter(cuts, -np.inf), max(ends[1], cuts[-1])),
        np.append(child[changes], child[-1]),
    )
    lookup = supported(lookup, len(key), 0)
    unsure = sum(high - low > 1.5 * parent.step for low, high in spans)
    lookup.exceptions = unsure / len(key)
    return lookup
