"""What some cells of a row leave possible for another: orders, sums, lookups and implications.

A column's distribution is cut to what the cells before it allow, so samples obey every relation by
construction. A row that breaks one is scored from the small mass that is set aside for exceptions.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from smoothflow.storage import stored
from smoothflow.tables.arrays import look_up
from smoothflow.tables.parts import Array, Part, no_values
from smoothflow.tables.schema.calendars import calendar_part
from smoothflow.tables.schema.categorical import Categorical
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.states import BODY, GAP


def overlap(ends: tuple[Array, Array] | None, low: Array, high: Array) -> tuple[Array, Array]:
    before = ends or (-np.inf, np.inf)
    return np.fmax(before[0], low), np.fmin(before[1], high)


@dataclass
class Allowed:
    """What is left to one column in each row. None stands for no limit in any row.

    `states` has shape (state, row). `range` holds for all values, and `body_range` for all but
    spikes; both are closed. Where `value` is not NaN, the cell has that value or is a gap.
    `exceptions` is the mass for cells that ignore all this.
    """

    states: Array | None = None
    range: tuple[Array, Array] | None = None
    body_range: tuple[Array, Array] | None = None
    value: Array | None = None
    exceptions: Array | float = 0.0

    def only(self, states: Array) -> None:
        self.states = states if self.states is None else self.states & states

    def within(self, low: Array, high: Array) -> None:
        """NaN, as from a gap in another column, sets no limit."""
        self.range = overlap(self.range, low, high)
        self.body_within(low, high)

    def body_within(self, low: Array, high: Array) -> None:
        self.body_range = overlap(self.body_range, low, high)

    def exactly(self, value: Array) -> None:
        self.value = value if self.value is None else np.where(np.isnan(value), self.value, value)


@dataclass(kw_only=True, eq=False)
class Relation(Part, ABC):
    """A fact about the `columns` of every row, or nearly every row. The last is the child.

    It applied to `support` rows, of which `broken` were exceptions; `exceptions` is the mass that
    the model leaves for those. Its `kind` is "rule" if the user declared it, and "room" if it
    only follows from others. A child that it determines is a gap with probability `gaps`; with
    None, its network gives that probability for each row.
    """

    kind: str
    text: str
    columns: list[int]
    support: int = 0
    broken: int = 0
    exceptions: float = 0.0
    gaps: float | None = 0.0

    @property
    def child(self) -> int:
        return self.columns[-1]

    @property
    def determines(self) -> bool:
        """Whether it gives the child's very value."""
        return False

    def restricted(self, columns: list[Column]) -> list[int]:
        """The columns whose distributions it cuts."""
        return [self.child]

    @abstractmethod
    def restrict(self, allowed: Allowed, columns: list[Column], values: Array, index: int) -> None:
        """Add what the cells before column `index` demand of it."""

    @abstractmethod
    def narrow(
        self, allowed: Allowed, columns: list[Column], values: Array, index: int, known: Array
    ) -> None:
        """Add what the `known` cells after column `index` demand of it."""

    @abstractmethod
    def is_broken(self, columns: list[Column], values: Array) -> Array:
        """Marks the rows that are exceptions."""

    def renumbered(self, position: list[int]) -> Self:
        return replace(self, columns=[position[index] for index in self.columns])


@stored("table_linear")
@dataclass(kw_only=True, eq=False)
class Linear(Relation):
    """weights · columns + offset is at least zero (above, if `strict`), or within `slack` of zero.

    With an `exact` sum the slack is only round-off, and the child is determined. An inequality that
    `leaves_room` keeps its earlier columns to where the later ones' ranges can still meet it.
    """

    weights: Array
    offset: float = 0.0
    strict: bool = False
    slack: float | None = None
    exact: bool = False
    leaves_room: bool = True

    @property
    def determines(self) -> bool:
        return self.exact

    def restricted(self, columns: list[Column]) -> list[int]:
        if self.slack is not None or not self.leaves_room:
            return [self.child]
        best, worst = self._terms(columns, max), self._terms(columns, min)

        def must_leave_room(index: int) -> bool:
            """Whether the later columns' ranges could fail to make up for this one."""
            later = [best[other] for other in self.columns if other > index]
            least = sum(worst[other] for other in self.columns if other <= index) + self.offset
            return np.inf not in later and not sum(later) + least > (0 if self.strict else -1e-300)

        return [i for i in self.columns if i == max(self.columns) or must_leave_room(i)]

    def _terms(self, columns: list[Column], choose: Callable[..., float]) -> dict[int, float]:
        """Each column's term at one end of its range."""
        return {
            index: choose(float(weight) * end for end in as_numeric(columns[index]).support)
            for index, weight in zip(self.columns, self.weights, strict=True)
        }

    def solve(
        self, columns: list[Column], values: Array, index: int, known: Array | None = None
    ) -> Array:
        """The value of one column that makes the total zero; NaN where the others do not tell.

        In an inequality, a later column that is not `known` counts at its most favourable.
        """
        rest = np.full_like(values[:, index], self.offset)
        for other, weight in zip(self.columns, self.weights, strict=True):
            if other < index:
                rest = rest + weight * values[:, other]
            elif other > index:
                most = np.nan if self.slack is not None else self._terms(columns, max)[other]
                own = most if known is None else weight * values[:, other]
                rest = rest + (own if known is None else np.where(known[:, other], own, most))
        return -rest / self.weights[self.columns.index(index)]

    def evaluate(
        self, columns: list[Column], values: Array, index: int, known: Array | None = None
    ) -> Array:
        """`solve` for an exact sum, without its round-off: 0.1 + 0.2 is written 0.3."""
        value = self.solve(columns, values, index, known)
        snapped = as_numeric(columns[index]).snap(value)
        return np.where(np.abs(snapped - value) <= self._slack_of(index), snapped, value)

    def _slack_of(self, index: int) -> float:
        return (self.slack or 0.0) / abs(float(self.weights[self.columns.index(index)]))

    def restrict(self, allowed: Allowed, columns: list[Column], values: Array, index: int) -> None:
        self._limit(allowed, columns, values, index, None)
        allowed.exceptions = allowed.exceptions + self.exceptions

    def narrow(
        self, allowed: Allowed, columns: list[Column], values: Array, index: int, known: Array
    ) -> None:
        self._limit(allowed, columns, values, index, known)

    def _limit(
        self,
        allowed: Allowed,
        columns: list[Column],
        values: Array,
        index: int,
        known: Array | None,
    ) -> None:
        if self.exact:
            allowed.exactly(self.evaluate(columns, values, index, known))
            return
        bound, column = self.solve(columns, values, index, known), as_numeric(columns[index])
        if self.slack is not None:
            allowed.within(bound - self._slack_of(index), bound + self._slack_of(index))
            return
        side, endless = (
            np.sign(self.weights[self.columns.index(index)]),
            np.full_like(bound, np.inf),
        )
        if self.strict:
            size = np.where(np.isfinite(bound), np.abs(bound), 0.0)
            nudge = 0.01 * column.step or 1e-7 * column.spread
            bound = bound + side * np.maximum(nudge, 1e-15 * size)
        allowed.within(*((bound, endless) if side > 0 else (-endless, bound)))

    def total(self, values: Array) -> Array:
        terms = zip(self.columns, self.weights, strict=True)
        return (
            np.sum(np.stack([weight * values[:, i] for i, weight in terms]), axis=0) + self.offset
        )

    def is_broken(self, columns: list[Column], values: Array) -> Array:
        total = self.total(values)
        if self.slack is not None:
            return np.abs(total) > max(self.slack, 1e-12)
        return total <= 0 if self.strict else total < 0


@dataclass(kw_only=True, eq=False)
class Cases(Relation):
    """A relation that depends on which of the runs from `lows` to `highs` its parent lies in."""

    lows: Array
    highs: Array

    def case_of(self, parent: Array) -> Array:
        """The number of the run. After the last come a case for other values, and one for gaps."""
        run = np.maximum(np.searchsorted(self.lows, parent, side="right") - 1, 0)
        is_inside = (parent >= look_up(run, self.lows)) & (parent <= look_up(run, self.highs))
        return np.where(is_inside, run, len(self.lows) + 1 * np.isnan(parent))

    @abstractmethod
    def breaks(self, column: Column, parent: Array, child: Array) -> Array:
        """Marks the pairs of values that are exceptions. `column` is the child's."""

    def is_broken(self, columns: list[Column], values: Array) -> Array:
        return self.breaks(columns[self.child], values[:, self.columns[0]], values[:, self.child])

    def narrow(
        self, allowed: Allowed, columns: list[Column], values: Array, index: int, known: Array
    ) -> None:
        parent = columns[index]
        if isinstance(parent, Numeric) and parent.dtype == "datetime":
            return
        points = np.r_[np.nan, np.nan, points_of(parent)][:, None]
        child, rows = np.unique(values[:, self.child], return_inverse=True)
        states = ~self.breaks(columns[self.child], points, child)[:, rows] | ~known[:, self.child]
        states[BODY] = True
        allowed.only(states)


@stored("table_lookup")
@dataclass(kw_only=True, eq=False)
class Lookup(Cases):
    """The child is the run's entry in `results`, and is free in any other case.

    With a `part`, the runs are those of that part of the parent's date; with no runs either, the
    child is that part itself.
    """

    results: Array
    part: str | None = None
    zone: str | None = None

    @property
    def determines(self) -> bool:
        return True

    def evaluate(self, parent: Array) -> Array:
        if self.part is not None:
            parent = calendar_part(parent, self.part, self.zone)
        if not len(self.results):
            return parent
        return look_up(self.case_of(parent), np.r_[self.results, np.nan, np.nan])

    def restrict(self, allowed: Allowed, columns: list[Column], values: Array, index: int) -> None:
        allowed.exactly(self.evaluate(values[:, self.columns[0]]))
        allowed.exceptions = allowed.exceptions + self.exceptions

    def breaks(self, column: Column, parent: Array, child: Array) -> Array:
        return np.abs(self.evaluate(parent) - child) > 1e-12 + 1e-3 * getattr(column, "step", 0.0)

    def narrow(
        self, allowed: Allowed, columns: list[Column], values: Array, index: int, known: Array
    ) -> None:
        super().narrow(allowed, columns, values, index, known)
        if self.part is None and np.any(self.lows < self.highs):
            matches = (self.results[:, None] == values[:, self.child]) & known[:, self.child]
            ends = np.append(self.lows, np.nan), np.append(self.highs, np.nan)
            band = np.where(matches.sum(axis=0) == 1, matches.argmax(axis=0), -1)
            allowed.within(ends[0][band], ends[1][band])


@stored("table_implication")
@dataclass(kw_only=True, eq=False)
class Implication(Cases):
    """In each case the child is in one of `states`, of shape (case, state).

    The body of a numeric child also lies between the case's `least` and `most`, if there are any.
    """

    states: Array
    least: Array = field(default_factory=no_values)
    most: Array = field(default_factory=no_values)

    def restrict(self, allowed: Allowed, columns: list[Column], values: Array, index: int) -> None:
        case = self.case_of(values[:, self.columns[0]])
        allowed.only(look_up(case, self.states).T)
        applies = ~self.states[:, columns[index].possible_states].all(axis=1)
        if len(self.least):
            allowed.body_within(look_up(case, self.least), look_up(case, self.most))
            applies |= np.isfinite(self.least) | np.isfinite(self.most)
        allowed.exceptions = allowed.exceptions + look_up(
            case, np.where(applies, self.exceptions, 0)
        )

    def breaks(self, column: Column, parent: Array, child: Array) -> Array:
        return self._excludes(column, self.case_of(parent), child)

    def _excludes(self, column: Column, case: Array, child: Array) -> Array:
        state = state_of(column, child)
        broken = ~self.states[case, state]
        if len(self.least):
            broken |= (state == BODY) & ((child < self.least[case]) | (child > self.most[case]))
        return broken

    def explained_gaps(self, columns: list[Column], values: Array) -> tuple[Array, Array]:
        """Marks the rows where the child leaves the parent nothing but a gap, and the reverse."""
        column, child = columns[self.child], values[:, self.child]
        possible = column.possible_states
        only_gap = self.states[:, possible & (np.arange(len(possible)) != GAP)].sum(axis=1) == 0
        distinct, rows = np.unique(child, return_inverse=True)
        cases = np.arange(len(self.lows) + isinstance(columns[self.columns[0]], Numeric))
        needs_gap = self._excludes(column, cases[:, None], distinct).min(axis=0)[rows]
        return needs_gap, only_gap[self.case_of(values[:, self.columns[0]])]


def as_numeric(column: Column) -> Numeric:
    assert isinstance(column, Numeric)
    return column


def points_of(column: Column) -> Array:
    """The values that have states of their own: a column's spikes, or its categories' codes."""
    if isinstance(column, Categorical):
        return np.arange(len(column.labels), dtype=np.float64)
    return column.spikes


def state_of(column: Column, values: Array) -> Array:
    return column.state_of(values) if isinstance(column, Numeric) else column.encode(values).state
