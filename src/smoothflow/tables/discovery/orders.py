"""Columns that never exceed others, and columns that often equal others."""

from dataclasses import replace

import numpy as np

from smoothflow.tables.discovery.evidence import needed_evidence, supported, thinned
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.declarations import Rule
from smoothflow.tables.schema.relations import Linear, as_numeric
from smoothflow.tables.schema.states import BODY

_SCREENED_ROWS = 600
_MOST_INVERSIONS = 0.003
_MOST_TIES = 3


def _order(kind: str, text: str, lesser: int, greater: int, strict: bool) -> Linear:
    columns = sorted([lesser, greater])
    weights = np.where(np.array(columns) == greater, 1.0, -1.0)
    return Linear(kind=kind, text=text, columns=columns, weights=weights, strict=strict)


def from_rules(rules: list[Rule], names: list[str]) -> list[Linear]:
    """The declared orders, and those that follow from chains of them."""
    chained = {(str(rule.lesser), str(rule.greater)): (rule.strict, rule.text) for rule in rules}
    for middle in {name for pair in chained for name in pair}:
        below = [(a, strict) for (a, b), (strict, _) in chained.items() if b == middle]
        above = [(b, strict) for (a, b), (strict, _) in chained.items() if a == middle]
        for lesser, first in below:
            for greater, second in above:
                if lesser == greater:
                    raise ValueError(f"The rules on {lesser!r} form a circle: remove one of them")
                chained.setdefault((lesser, greater), (first or second, ""))
    return [
        _order("rule" if text else "room", text, names.index(lesser), names.index(greater), strict)
        for (lesser, greater), (strict, text) in sorted(chained.items())
    ]


def _comparable(columns: list[Column], child: int) -> list[int]:
    """The earlier columns that could be in the same units."""

    def sort_of(column: Column) -> bool | None:
        if not isinstance(column, Numeric) or column.axis is None or column.period is not None:
            return None
        return column.dtype == "datetime"

    own = sort_of(columns[child])
    return [] if own is None else [i for i in range(child) if sort_of(columns[i]) == own]


def find_orders(columns: list[Column], values: Array, children: list[int]) -> list[Linear]:
    """Orders between each of the `children` and the columns before it."""
    found, screened = [], thinned(values, _SCREENED_ROWS)
    needed = needed_evidence(len(columns) ** 2)
    for child in children:
        earlier = np.array(_comparable(columns, child), dtype=int)
        differences = screened[:, [child]] - screened[:, earlier]
        for sign in (1, -1):
            allowance = 2 + 3 * _MOST_INVERSIONS * len(screened)
            for parent in earlier[np.sum(sign * differences < 0, axis=0) <= allowance].tolist():
                lesser, greater = (parent, child) if sign > 0 else (child, parent)
                if order := _tested_order(columns, values, lesser, greater, needed):
                    found.append(order)
    return found


def _tested_order(
    columns: list[Column], values: Array, lesser: int, greater: int, needed: float
) -> Linear | None:
    first, second = as_numeric(columns[lesser]), as_numeric(columns[greater])
    a, b = values[:, lesser], values[:, greater]
    if np.nanmax(a) <= np.nanmin(b):
        return None
    margins = (b - a)[~np.isnan(a + b)]
    broken = int(np.sum(margins < 0))
    if broken > _MOST_INVERSIONS * len(margins):
        return None
    # Zeros that go together are an implication, so only the other rows can prove an order.
    rows = (first.state_of(a) == BODY) & (second.state_of(b) == BODY)
    if not rows.any() or not np.any(margins > 0):
        return None
    by_chance = np.searchsorted(np.sort(b[rows]), a[rows]).sum() / rows.sum()
    if by_chance < needed + 20 * broken:
        return None
    step, closest = max(first.step, second.step), np.sort(margins[margins >= 0])
    if broken:
        # A thin tail that just crosses zero is no order: the margins must crowd against it.
        if np.searchsorted(closest, -np.median(margins[margins < 0]), "right") < 10 * broken + 10:
            return None
    elif closest[0] > max(closest[:20][-1] - closest[0], 2 * step, np.median(closest) / 4):
        return None
    strict = closest[0] > 0 and np.searchsorted(closest, 1.5 * step) >= 20
    text = f"{first.name} {'<' if strict else '<='} {second.name}"
    return supported(_order("order", text, lesser, greater, bool(strict)), len(margins), broken)


def find_ties(columns: list[Column], values: Array, children: list[int]) -> list[Linear]:
    """For each of the `children`, the earlier columns that it equals far too often for chance."""
    found, screened, sample = [], thinned(values, _SCREENED_ROWS), thinned(values, 20_000)
    for child in children:
        earlier = np.array(_comparable(columns, child), dtype=int)
        if not len(earlier):
            continue
        column = as_numeric(columns[child])
        in_body = screened[column.state_of(screened[:, child]) == BODY]
        shares = np.sum(in_body[:, earlier] == in_body[:, [child]], axis=0) / max(len(in_body), 1)
        rest = sample[column.state_of(sample[:, child]) == BODY]
        least, ties = max(15, 0.02 * len(rest)), list[Linear]()
        for parent in earlier[np.argsort(-shares)[: min(np.sum(shares > 0.01), 8)]].tolist():
            own, other = rest[:, child], rest[:, parent]
            tied = own == other
            by_chance = np.sum(own == np.roll(other, len(own) // 3))
            near = np.sum(np.abs(np.abs(own - other) - column.step) < column.step / 2) / 2
            if len(ties) < _MOST_TIES and tied.sum() >= least + 3 * max(by_chance / 2, near):
                tie = _order("tie", f"{column.name} = {columns[parent].name}", parent, child, False)
                slack = 1e-3 * column.step or 1e-9 * column.spread
                ties.append(replace(tie, slack=slack, exact=True, support=int(tied.sum())))
                rest = rest[~tied]
        found += ties
    return found
