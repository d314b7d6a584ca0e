"""What holds in a table's real rows, found without any model's help.

A rule holds in nearly every row, as an order between two dates does. A habit is a share of the
rows, as that of round incomes. Either is only ever compared between samples and further real rows,
so one that was found by chance counts against both alike.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from smoothflow.diagnostics.features import as_floats, is_numeric
from smoothflow.messages import shortened

_EXCEPTIONS = 0.002
# Unrelated columns would give this many breaks or more; none at all has a chance below 1e-6.
_LEAST_EXPECTED_BREAKS = 15
_LEAST_ROWS = 20
_MOST_STATES_PER_COLUMN, _MOST_IMPLICATIONS = 40, 2000
_LEAST_HEAP, _HEAP_RATIO, _NEIGHBOURS = 5, 4, 5

Test = Callable[[pd.DataFrame], np.ndarray]


@dataclass(frozen=True)
class Pattern:
    """A rule, whose `test` marks the rows that break it, or a habit, and the rows that have it."""

    kind: str
    columns: tuple[str, ...]
    text: str
    test: Test


def find_rules(table: pd.DataFrame, categorical: Collection[str] = ()) -> list[Pattern]:
    """The table's orders, implications, sums and ranges."""
    numbers = {
        name: as_floats(column)
        for name, column in table.items()
        if name not in categorical and is_numeric(column) and column.nunique() > 1
    }
    is_time = {name: table[name].dtype.kind == "M" for name in numbers}
    return [
        *_orders(numbers, is_time),
        *_implications(table, numbers),
        *_sums({name: cells for name, cells in numbers.items() if not is_time[name]}),
        *(_range(name, cells) for name, cells in numbers.items()),
    ]


def find_habits(table: pd.DataFrame, categorical: Collection[str] = ()) -> list[Pattern]:
    """The table's heaps, round numbers and calendars."""
    habits: list[Pattern] = []
    for name, column in table.items():
        if name in categorical or not is_numeric(column) or column.count() < _LEAST_ROWS:
            continue
        if column.dtype.kind == "M":
            habits += _calendars(name, column.dropna())
        else:
            habits += _heaps(name, as_floats(column.dropna()))
    return habits


def _orders(numbers: dict[str, np.ndarray], is_time: dict[str, bool]) -> Iterator[Pattern]:
    def exceeds(lesser: str, greater: str, rows: pd.DataFrame) -> np.ndarray:
        return as_floats(rows[lesser]) > as_floats(rows[greater])

    if not numbers:
        return
    names, values = list(numbers), np.stack(list(numbers.values()))
    unrelated = np.random.default_rng(0).permuted(values, axis=1)
    present = (~np.isnan(values)).astype(np.float32)
    both = present @ present.T
    for place, lesser in enumerate(names):
        breaks, expected = ((values[place] > others).sum(axis=1) for others in (values, unrelated))
        holds = (breaks <= _EXCEPTIONS * both[place]) & (both[place] >= _LEAST_ROWS)
        for other in np.flatnonzero(holds & (expected >= _LEAST_EXPECTED_BREAKS + 10 * breaks)):
            if (greater := names[other]) != lesser and is_time[lesser] == is_time[greater]:
                test = partial(exceeds, lesser, greater)
                yield Pattern("order", (lesser, greater), f"{lesser} ≤ {greater}", test)


@dataclass(frozen=True)
class _State:
    """A column being `value` or, if that is None, having a gap or being filled in."""

    column: str
    value: object = None
    filled: bool = True

    def holds(self, rows: pd.DataFrame) -> np.ndarray:
        cells = rows[self.column]
        marks = cells.notna() == self.filled if self.value is None else cells == self.value
        return marks.to_numpy(dtype=bool, na_value=False)

    def __str__(self) -> str:
        if self.value is None:
            return f"{self.column} is {'filled in' if self.filled else 'a gap'}"
        value = f"{self.value:g}" if isinstance(self.value, float) else shortened(str(self.value))
        return f"{self.column} is {value}"


def _implications(table: pd.DataFrame, numbers: Collection[str]) -> Iterator[Pattern]:
    def fails(cause: _State, effect: _State, rows: pd.DataFrame) -> np.ndarray:
        return cause.holds(rows) & ~effect.holds(rows)

    states = []
    for name, column in table.items():
        counts = column.value_counts().iloc[:_MOST_STATES_PER_COLUMN]
        # A number is a state if it is one of the column's few values, or a large heap.
        least = max(_LEAST_ROWS, 0.02 * len(table) * (name in numbers))
        states += [_State(name, value) for value in counts.index[counts >= least]]
        if column.isna().any():
            states += [_State(name, filled=False), _State(name)]
    if not states:
        return
    marks = np.stack([state.holds(table) for state in states]).astype(np.float32)
    sizes, owners = marks.sum(axis=1), pd.factorize(np.array([s.column for s in states]))[0]
    breaks = sizes[:, None] - marks @ marks.T
    expected = np.outer(sizes, 1 - sizes / len(table))
    holds = (breaks <= _EXCEPTIONS * sizes[:, None]) & (owners[:, None] != owners)
    holds &= (expected >= _LEAST_EXPECTED_BREAKS + 10 * breaks) & (sizes[:, None] >= _LEAST_ROWS)
    strongest = np.argsort(-expected[holds], kind="stable")[:_MOST_IMPLICATIONS]
    for first, second in np.argwhere(holds)[strongest]:
        cause, effect = states[first], states[second]
        test = partial(fails, cause, effect)
        yield Pattern("implication", (cause.column, effect.column), f"if {cause}, {effect}", test)


def _sums(numbers: dict[str, np.ndarray]) -> Iterator[Pattern]:
    """Each column is regressed on the earlier ones that are not sums themselves."""

    def differs(signs: dict[str, float], tolerance: float, rows: pd.DataFrame) -> np.ndarray:
        return np.abs(sum(sign * as_floats(rows[n]) for n, sign in signs.items())) > tolerance

    free: list[str] = []
    for name, cells in numbers.items():
        rows = np.flatnonzero(~np.isnan(cells))[: 1000 + 4 * len(numbers)]
        signs = {name: -1.0}
        if len(free) > 1 and len(rows) >= _LEAST_ROWS + 2 * len(free):
            terms = np.nan_to_num(np.column_stack([numbers[other][rows] for other in free]))
            slopes = np.round(_trimmed_slopes(terms, cells[rows]))
            signs |= {other: slope for other, slope in zip(free, slopes, strict=True) if slope}
        misses = np.abs(sum(sign * numbers[other] for other, sign in signs.items()))
        misses = misses[~np.isnan(misses)]
        if len(signs) > 2 and set(signs.values()) <= {-1, 1} and len(misses) >= _LEAST_ROWS:
            smallest = min(np.nanstd(numbers[other]) for other in signs)
            if (rounding := np.quantile(misses, 1 - _EXCEPTIONS)) <= 0.05 * smallest:
                sides = ([n for n in signs if signs[n] == sign] for sign in (-1, 1))
                text = " = ".join(" + ".join(side) or "0" for side in sorted(sides, key=len))
                test = partial(differs, signs, 2 * rounding + 1e-6 * smallest)
                yield Pattern("sum", tuple(signs), text, test)
                continue
        free.append(name)


def _trimmed_slopes(terms: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Least squares without the rows that fit worst, so that a few exceptions hide no sum."""
    scales = np.maximum(np.abs(terms).max(axis=0), 1e-300)
    terms, kept = terms / scales, np.ones(len(total), dtype=bool)
    for _ in range(2):
        gram = terms[kept].T @ terms[kept] + 1e-11 * np.eye(len(scales))
        slopes = np.linalg.solve(gram, terms[kept].T @ total[kept])
        misses = np.abs(terms @ slopes - total)
        kept = misses <= np.quantile(misses, 0.98)
    return np.asarray(slopes / scales)


def _range(name: str, cells: np.ndarray) -> Pattern:
    """Values keep their sign, stay whole, and go at most half the range beyond it."""
    low, high = np.nanmin(cells), np.nanmax(cells)
    least = max(low - (high - low) / 2, 0 if low >= 0 else -np.inf)
    most, is_whole = high + (high - low) / 2, not np.any(cells % 1 > 0)

    def outside(rows: pd.DataFrame) -> np.ndarray:
        values = as_floats(rows[name])
        return (values < least) | (values > most) | (is_whole & (values % 1 > 0))

    return Pattern("range", (name,), f"the range of {name}", outside)


def _heaps(name: str, cells: np.ndarray) -> Iterator[Pattern]:
    def on_heaps(heaps: np.ndarray, rows: pd.DataFrame) -> np.ndarray:
        # Single precision forgives a sample's last digits.
        return np.isin(as_floats(rows[name]).astype(np.float32), heaps.astype(np.float32))

    def is_round(unit: float, values: np.ndarray) -> np.ndarray:
        return (np.abs(values / unit - np.round(values / unit)) < 1e-6) & (values != 0)

    distinct, counts = np.unique(cells, return_counts=True)
    if len(distinct) <= 2 * _NEIGHBOURS:
        return
    around = sliding_window_view(np.pad(counts, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
    heaps = distinct[counts >= np.maximum(_LEAST_HEAP, _HEAP_RATIO * np.median(around, axis=1))]
    if len(heaps):
        yield Pattern("heap", (name,), f"{name} is on a common value", partial(on_heaps, heaps))
    # Of the units that many values are multiples of, the coarsest says most.
    top = 10.0 ** np.floor(np.log10(np.ptp(np.quantile(distinct, [0.1, 0.9]))))
    for unit in np.outer(top / 10.0 ** np.arange(4), [1, 0.5]).ravel().tolist():
        if is_round(unit, cells).mean() > 0.4:
            text = f"{name} is a multiple of {unit:g}"
            yield Pattern("heap", (name,), text, lambda r: is_round(unit, as_floats(r[name])))  # noqa: B023
            return


_CALENDARS: dict[str, tuple[int, Callable[[pd.Series], pd.Series]]] = {
    "weekdays": (7, lambda times: times.dt.day_of_week),
    "hours": (24, lambda times: times.dt.hour),
    "minutes": (60, lambda times: times.dt.minute),
    "days of the month": (31, lambda times: times.dt.day.where(~times.dt.is_month_end, 31)),
}


def _calendars(name: str, times: pd.Series) -> Iterator[Pattern]:
    def is_usual(
        part: Callable[[pd.Series], pd.Series], usual: pd.Index, rows: pd.DataFrame
    ) -> np.ndarray:
        return np.asarray(part(rows[name]).isin(usual))

    has_clock = (times.dropna() != times.dropna().dt.normalize()).any()
    for unit, (size, part) in _CALENDARS.items():
        if unit in ("hours", "minutes") and not has_clock:
            continue
        shares = part(times).value_counts(normalize=True)
        usual = shares.index[shares > 1 / size]
        if shares[usual].sum() > len(usual) / size + 0.1:
            text = f"{name} keeps its usual {unit}"
            yield Pattern("calendar", (name,), text, partial(is_usual, part, usual))
