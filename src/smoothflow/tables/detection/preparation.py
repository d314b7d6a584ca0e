"""From a user's table to the one that a detector's model sees.

Times give way to their clocks' columns. Unreadable cells are marked, as are those beyond a fence.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from smoothflow.storage import stored
from smoothflow.tables.detection.clocks import Clock, find_clocks, passes_with
from smoothflow.tables.detection.fences import LARGEST_SHARE, number_fences, time_fences
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.schema import zones
from smoothflow.tables.schema.declarations import Declaration
from smoothflow.tables.schema.inference import are_long_codes, may_be_serial_days, parse_as_declared
from smoothflow.tables.schema.notation import remembered_spelling
from smoothflow.tables.schema.parsing import Parsed, as_floats
from smoothflow.tables.schema.rounding import FEWEST_ROWS
from smoothflow.tables.schema.spelling import SpelledNumbers, spelling_facts
from smoothflow.tables.schema.unreadable import read_the_readable

# The years 2001 to 2065 as Unix time.
_UNIX_SECONDS = 1e9, 3e9
_NAME_OF_TIME = re.compile(r"(?i)time|date|epoch|created|updated|(^|_)(ts|at)$")


@stored("detector_source")
@dataclass(kw_only=True, eq=False)
class Source(SpelledNumbers):
    """A column of numbers or times, whose values beyond the `fences` are errors.

    If it tells the time, it has so many `ticks` in a second. Its `own_words`, such as "refused",
    are too common to be errors, and count as gaps. Times from `many_zones` keep their clocks.
    """

    fences: Array
    ticks: float = 0.0
    own_words: list[str] = field(default_factory=list)
    many_zones: bool = False

    def read_leniently(self, cells: pd.Series) -> tuple[Array, Array]:
        """The values, and the marks of the cells that cannot be read."""
        values, marks = read_the_readable(cells, self.read)
        if self.own_words:
            marks[marks] = ~_as_words(cells[marks]).isin(self.own_words)
        return values, marks

    def clock_shifts(self, cells: pd.Series, seconds: Array) -> Array:
        """By how many seconds the clock in each cell is ahead of that of the column's zone.

        Shops keep their hours when summer time begins, which a fit in winter cannot know. But a
        time in UTC, or in a far zone, has only been converted.
        """
        if self.zone is None:
            return np.zeros(len(cells))
        parsed, known = self.parsed(cells.mask(np.isnan(seconds))), np.nan_to_num(seconds)
        usual = zones.minutes_at(known, self.zone)
        if parsed.offsets is None:
            own = zones.minutes_at(known, zones.name_of_zone(parsed.values.dt.tz) or self.zone)
        else:
            codes, words = pd.factorize(parsed.offsets)
            own = np.array([*map(zones.minutes_east, words), 0.0])[codes]
        is_own_clock = self.many_zones | ((np.abs(own - usual) == 60) & (own != 0))
        return np.asarray(60 * (own - usual) * is_own_clock)

    def is_outside(self, values: Array) -> Array:
        return np.asarray((values < self.fences[0]) | (values > self.fences[1]))


class Prepared(NamedTuple):
    """A `table` for the model, and the same with gaps for the cells beyond a fence.

    The others have a column for each source: its `values`, and the marks of two kinds of errors.
    """

    table: pd.DataFrame
    cleaned: pd.DataFrame
    values: pd.DataFrame
    unreadable: pd.DataFrame
    outside: pd.DataFrame

    def without(self, names: Collection[str]) -> "Prepared":
        """The same, with no errors marked in these columns."""
        marks = (each.drop(columns=list(names), errors="ignore") for each in self[3:])
        return Prepared(self.table, self.cleaned, self.values, *marks)

    @property
    def has_errors(self) -> Array:
        return np.asarray(self.unreadable.any(axis=1) | self.outside.any(axis=1), dtype=bool)


@stored("detector_preparation")
@dataclass(kw_only=True, eq=False)
class Preparation(Part):
    """How a table is prepared. The columns that are `passing` only tell the time again."""

    sources: list[Source]
    clocks: list[Clock]
    passing: dict[str, str]

    @classmethod
    def of(
        cls, table: pd.DataFrame, names: Collection[str], declared: Mapping[str, Declaration]
    ) -> Self:
        """The preparation of the columns with these `names`."""
        sources, values = {}, {}
        for name in names:
            if found := _source(table[name], declared.get(name, Declaration())):
                sources[name], values[name] = found
        seconds = {name: values[name] / each.ticks for name, each in sources.items() if each.ticks}
        passing = {
            name: time
            for time in seconds
            for name in sources
            if name not in seconds and name not in declared
            if passes_with(values[name], seconds[time], sources[time].zone)
        }
        clocks = find_clocks(seconds, {name: sources[name].zone for name in seconds})
        for label in (label for clock in clocks for label in clock.labels.values()):
            if label in table:
                raise ValueError(f"The detector needs the name {label!r}: rename that column")
        kept = [source for name, source in sources.items() if name not in passing]
        return cls(sources=kept, clocks=clocks, passing=passing)

    def without(self, names: Collection[str]) -> Self:
        return replace(self, sources=[each for each in self.sources if each.name not in names])

    @property
    def owners(self) -> dict[str, Clock]:
        """For each of the model's columns that stands for a time, its clock."""
        return {label: clock for clock in self.clocks for label in clock.labels.values()}

    @property
    def cycles(self) -> list[str]:
        """The model's columns that hold a place in the calendar."""
        return [clock.labels[cycle] for clock in self.clocks for cycle in clock.cycles]

    def model_names(self, names: Collection[str]) -> list[str]:
        """What the model has in place of these columns."""
        labels = {clock.name: clock.labels.values() for clock in self.clocks}
        return [
            new for name in names if name not in self.passing for new in labels.get(name, [name])
        ]

    def apply(self, table: pd.DataFrame) -> Prepared:
        if absent := [repr(each.name) for each in self.sources if each.name not in table]:
            raise ValueError(
                f"The table lacks columns that the model needs: {', '.join(absent[:12])}"
            )
        values, unreadable, outside, inside, seconds, shifts = {}, {}, {}, {}, {}, {}
        for source in self.sources:
            name = source.name
            values[name], unreadable[name] = source.read_leniently(table[name])
            outside[name] = source.is_outside(values[name])
            inside[name] = np.where(outside[name], np.nan, values[name])
            if source.ticks:
                seconds[name] = inside[name] / source.ticks
                shifts[name] = source.clock_shifts(table[name], seconds[name])
        timed = {k: v for clock in self.clocks for k, v in clock.columns(seconds, shifts).items()}

        def with_numbers(numbers: Mapping[str, Array]) -> pd.DataFrame:
            new = {**numbers, **timed}
            names = self.model_names(table.columns)
            columns = {name: new[name] if name in new else table[name].array for name in names}
            return pd.DataFrame(columns, table.index, copy=False)

        frames = (pd.DataFrame(each, table.index) for each in (values, unreadable, outside))
        return Prepared(with_numbers(values), with_numbers(inside), *frames)


def _source(cells: pd.Series, declared: Declaration) -> tuple[Source, Array] | None:
    """A column's source and its values inside the fences, or None if it holds no measurements."""
    kinds = set(declared.kinds)
    if kinds & {"ignore", "categorical", "boolean"}:
        return None
    parsed, is_unreadable = read_the_readable(cells, partial(_finite, kinds=kinds))
    if parsed.nature == "words" or not parsed.values.count() or are_long_codes(parsed.values):
        return None
    is_bare = parsed.nature == "numbers" and not kinds
    # Taken for amounts, such days would make every later row an outlier.
    if is_bare and may_be_serial_days(str(cells.name), as_floats(parsed.values.dropna())):
        return _source(cells, replace(declared, kinds=("timestamp",)))
    facts = spelling_facts(cells, parsed, declared.zone)
    # A file's values that stand beside an unreadable cell no longer show its own spelling.
    facts["written"] |= remembered_spelling(cells).facts()
    values = as_floats(parsed.values, facts.get("zone"))
    ticks = 1.0 if parsed.nature == "times" else 0.0
    if is_bare:
        ticks = _unix_ticks(str(cells.name), values[~np.isnan(values)])
    if ticks:
        fences = ticks * np.array(time_fences(values / ticks))
    else:
        fences = np.array((-np.inf, np.inf) if declared.spikes else number_fences(values))
    for side, bound in enumerate((declared.low, declared.high)):
        fences[side] = fences[side] if bound is None else bound
    counts = _as_words(cells[is_unreadable]).value_counts()
    own_words = counts.index[counts > max(LARGEST_SHARE * len(cells), FEWEST_ROWS)].tolist()
    facts |= {"own_words": own_words, "many_zones": parsed.offsets is not None}
    source = Source(**facts, fences=fences, ticks=ticks)
    return source, np.where(source.is_outside(values), np.nan, values)


def _as_words(cells: pd.Series) -> pd.Series:
    return cells.astype(str).str.strip()


def _finite(cells: pd.Series, kinds: set[str]) -> Parsed:
    """The parsed cells. As in a fit, an infinite one is refused."""
    parsed = parse_as_declared(cells, kinds)
    if parsed.nature == "numbers":
        as_floats(parsed.values)
    return parsed


def _unix_ticks(name: str, values: Array) -> float:
    """The ticks in a second if the numbers are Unix times by their size, and by name or order."""
    low, high = np.quantile(values, [0.05, 0.95])
    for ticks in (1.0, 1e3):
        if _UNIX_SECONDS[0] <= low / ticks and low / ticks + 60 < high / ticks <= _UNIX_SECONDS[1]:
            is_sorted = len(values) >= 20 and abs(np.sign(np.diff(values)).mean()) > 0.9
            return ticks * bool(is_sorted or _NAME_OF_TIME.search(name))
    return 0.0
