"""Counts that stop at a sharp border in some rows: no inquiry this year, so none 12 months ago.

A border is proven by the rows on it. If they thinned out as the column's other rows do, many would
lie on the next value, and none does.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from smoothflow.messages import counted
from smoothflow.tables.discovery.evidence import needed_evidence, supported, thinned
from smoothflow.tables.discovery.keys import (
    MOST_LEVELS,
    Keys,
    blank_implication,
    child_keys,
    filled_implication,
    lowest_of,
    parent_keys,
)
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.relations import Implication, as_numeric
from smoothflow.tables.schema.states import BODY, GAP

_MOST_CELLS, _MOST_PARTNERS = 1e8, 3
# Rows that have thinned out to less than this share of those on the value before are a tail.
_LEAST_CROWDING = 0.5


class _Borders(NamedTuple):
    """For each key: its least and greatest value, infinite without a border, and the evidence."""

    least: Array
    most: Array
    evidence: Array


def find_borders(
    columns: list[Column], values: Array, children: list[int], ordered: Collection[list[int]]
) -> list[Implication]:
    """Borders between a column of few numbers and another, unless the pair is `ordered`."""
    counts = [
        index
        for index, column in enumerate(columns)
        if isinstance(column, Numeric)
        and column.step
        and not column.period
        and len(column.common) > 2
    ]
    if not counts:
        return []
    sample = thinned(values, min(100_000, _MOST_CELLS / len(counts) / len(columns)))
    as_parents, as_children = (
        list(map(keys_of, columns, sample.T)) for keys_of in (parent_keys, child_keys)
    )
    needed = needed_evidence(len(counts) * sum(len(keys.names) for keys in as_parents))
    found = []
    for index in counts:
        column = as_numeric(columns[index])
        others = {i: as_parents[i] for i in range(index) if index in children}
        # The implications know each value of a column that has fewer.
        if len(column.common) > MOST_LEVELS:
            others |= {i: as_children[i] for i in children if i > index}
        others = {i: keys for i, keys in others.items() if sorted([i, index]) not in ordered}
        for other, borders in _strongest(column, sample[:, index], others, needed):
            if other < index:
                relation = _on_the_count(columns, other, index, others[other], borders)
            else:
                relation = _by_the_count(columns, index, other, others[other], borders, sample)
            if relation is not None and not relation.is_broken(columns, values).any():
                found.append(relation)
    return found


def _strongest(
    column: Numeric, cells: Array, others: dict[int, Keys], needed: float
) -> list[tuple[int, _Borders]]:
    """The few `others` whose keys give the column the clearest borders."""
    if not others:
        return []
    rows, common = np.flatnonzero(column.state_of(cells) == BODY), column.common
    # Common values get the odd codes, and the stretches round them the even ones.
    codes = np.searchsorted(common, cells[rows]) + np.searchsorted(common, cells[rows], "right")
    size, starts = 2 * len(common) + 1, np.cumsum([0, *(len(k.names) for k in others.values())])
    keys = np.array([each.of_rows[rows] for each in others.values()]) + starts[:-1, None]
    table = np.bincount((keys * size + codes).ravel(), minlength=starts[-1] * size)
    table, totals = table.reshape(-1, size), np.bincount(codes, minlength=size)
    (least, below), (most, above) = (
        _upper_borders(table[:, 1::2][:, ::side], table[:, ::side], totals[1::2][::side], needed)
        for side in (-1, 1)
    )
    least, most = common[::-1][least], common[most]
    # Whether a count is at its lowest, such as zero, is a key of the implications already.
    above[np.isin(most, lowest_of(column))] = 0
    below[np.isin(least - column.step, lowest_of(column))] = 0
    parts = np.where(below, least, -np.inf), np.where(above, most, np.inf), np.maximum(below, above)
    strength, names = np.maximum.reduceat(parts[2], starts[:-1]), list(others)
    return [
        (names[place], _Borders(*(part[starts[place] : starts[place + 1]] for part in parts)))
        for place in np.argsort(-strength)[: min(np.count_nonzero(strength), _MOST_PARTNERS)]
    ]


def _upper_borders(
    on_values: Array, table: Array, totals: Array, needed: float
) -> tuple[Array, Array]:
    """Each key's last common value, and the rows that should have come next if those are many."""
    last = table.shape[1] - 1 - np.argmax(table[:, ::-1] > 0, axis=1)
    keys, place = np.arange(len(table)), np.minimum(last // 2, len(totals) - 1)
    own = on_values[keys, place] * (last % 2)
    before = on_values[keys, np.maximum(place - 1, 0)]
    thinning = np.append(totals[1:], 0)[place] / np.maximum(totals[place], 1)
    expected = own * np.minimum(thinning, 1) * (own >= _LEAST_CROWDING * before)
    return place, np.where(expected > needed, expected, 0.0)


def _on_the_count(
    columns: list[Column], parent: int, child: int, keys: Keys, borders: _Borders
) -> Implication | None:
    """The count comes later, and its range depends on the key."""
    column, applies = as_numeric(columns[child]), borders.evidence > 0
    # A new word reads as the rare one, and can go with anything.
    applies &= np.arange(len(applies)) != getattr(columns[parent], "rare", None)
    if not applies.any():
        return None
    case = int(np.argmax(borders.evidence * applies))
    ends = {"at least": borders.least[case], "at most": borders.most[case]}
    limits = " and ".join(f"{k} {column.shown(end)}" for k, end in ends.items() if np.isfinite(end))
    text = f"if {columns[parent].name} is {keys.names[case]}, {column.name} is {limits}"
    more = int(applies.sum()) - 1
    relation = replace(
        blank_implication(columns[parent], parent, child),
        text=text + f" (and {counted(more, 'more case')})" * (more > 0),
        states=np.ones((len(applies), len(column.possible_states)), dtype=bool),
        least=np.where(applies, borders.least - column.step / 2, -np.inf),
        most=np.where(applies, borders.most + column.step / 2, np.inf),
    )
    return supported(relation, applies[keys.of_rows].sum(), 0)


def _by_the_count(
    columns: list[Column], parent: int, child: int, keys: Keys, borders: _Borders, values: Array
) -> Implication | None:
    """The count comes first, and beyond the border it rules the key out."""
    column, evidence = as_numeric(columns[parent]), borders.evidence.copy()
    # Gaps that start at a border are the implications' business.
    evidence[GAP] = 0
    key = int(np.argmax(evidence))
    side, border = (
        (1, borders.most[key]) if borders.most[key] < np.inf else (-1, borders.least[key])
    )
    run = np.sort([border + side * column.step / 2, side * np.inf])
    blank = replace(blank_implication(column, parent, child), lows=run[:1], highs=run[1:])
    size = len(keys.names)
    table = np.bincount(blank.case_of(values[:, parent]) * size + keys.of_rows, minlength=3 * size)
    table, ruled_out = table.reshape(3, size), np.zeros((3, size), dtype=bool)
    if not evidence[key] or not np.delete(table[0], GAP).any():
        return None
    ruled_out[0] = (evidence > 0) & (
        (borders.most if side > 0 else borders.least) * side <= border * side
    )
    case = f"{'above' if side > 0 else 'below'} {column.shown(border)}"
    return filled_implication(blank, columns, table, ruled_out, [case, "", ""], keys.names)
