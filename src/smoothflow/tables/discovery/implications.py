"""Values that never go together: no garage, so no area; a question that was skipped.

Each column's values are sorted into a few keys. A pair of keys is ruled out if it is empty, or
nearly so, where chance would have filled it.
"""

import numpy as np
from scipy.special import gammaln

from smoothflow.tables.discovery.evidence import needed_evidence, supported, thinned
from smoothflow.tables.discovery.keys import (
    MOST_LEVELS,
    blank_implication,
    child_keys,
    filled_implication,
    parent_keys,
    presence_keys,
)
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.relations import Implication
from smoothflow.tables.schema.rounding import FEWEST_ROWS
from smoothflow.tables.schema.states import GAP

_MOST_CELLS = 2e8
_MOST_PARENTS = 12
# An implication is kept if it still spares this many rows, after the stronger ones.
_LEAST_NEW_ROWS = 3.0


def find_implications(
    columns: list[Column], values: Array, children: list[int], determined: list[int]
) -> list[Implication]:
    """What the columns before each of the `children` rule out for it.

    Of a column that is `determined`, they can tell only whether it is a gap.
    """
    sample = thinned(values, 100_000)
    parents = [parent_keys(column, cells) for column, cells in zip(columns, sample.T, strict=True)]
    varied = [index for index, keys in enumerate(parents) if np.ptp(keys.of_rows)]
    needed = needed_evidence(sum(len(parents[index].names) for index in varied) ** 2 / 20)
    starts = np.cumsum([0, *(len(parents[index].names) for index in varied)])
    step = int(len(sample) * len(varied) ** 2 / 2 // _MOST_CELLS) + 1
    all_keys = np.array([parents[i].of_rows[::step] for i in varied]).reshape(
        len(varied), -1 if varied else 0
    )
    all_keys = all_keys + starts[:-1, None]
    found = []
    for child in sorted([*children, *determined]):
        own = sample[:, child]
        keys = presence_keys(own) if child in determined else child_keys(columns[child], own)
        found += _thresholds(columns, sample, child, needed)
        count, size = int(np.searchsorted(varied, child)), len(keys.names)
        if not count or not np.ptp(keys.of_rows):
            continue
        cells = (all_keys[:count] * size + keys.of_rows[::step]).ravel()
        tables = np.bincount(cells, minlength=starts[count] * size).reshape(-1, size)
        evidence = _evidence(tables, tables[: starts[1]].sum(axis=0)).sum(axis=1)
        strength = np.add.reduceat(evidence, starts[:count])
        allowed = np.ones((len(sample[::step]), size), dtype=bool)
        shares = np.bincount(keys.of_rows, minlength=size) / len(sample)
        for place in np.argsort(-strength)[: min(np.sum(strength > needed / 2), _MOST_PARENTS)]:
            parent = parents[varied[place]]
            table = np.bincount(
                parent.of_rows * size + keys.of_rows, None, len(parent.names) * size
            )
            table = table.reshape(-1, size)
            ruled_out = _ruled_out(table, needed)
            _keep_rare_words_free(ruled_out, columns[varied[place]], columns[child])
            new = ruled_out[parent.of_rows[::step]] & allowed
            spared = np.sum(new @ shares / np.maximum(allowed @ shares, 1e-9)) * step
            if spared >= _LEAST_NEW_ROWS or (spared and allowed.all()):
                allowed &= ~new
                blank = blank_implication(columns[varied[place]], varied[place], child)
                found.append(
                    filled_implication(blank, columns, table, ruled_out, parent.names, keys.names)
                )
    return found


def _log_chance_apart(first: Array, second: Array, total: int) -> Array:
    """The log of the chance that random sets of these sizes have no row in common."""
    rest = np.maximum(total - first - second, 0)
    apart = gammaln(total - first + 1) + gammaln(total - second + 1)
    return apart - gammaln(total + 1) - gammaln(rest + 1)


def _allowance(expected: Array, total: int) -> Array:
    """How many exceptions a pair may have. With more it is merely uncommon."""
    return np.minimum(expected / 60, 2 + total / 5000)


def _evidence(table: Array, totals: Array) -> Array:
    """In nats, against chance, for each pair of keys that is empty but for rare exceptions."""
    rows, total = table.sum(axis=1, keepdims=True), int(totals.sum())
    expected = rows * totals / total
    is_empty = table <= _allowance(expected, total)
    # Each exception could have been any of the rows that were expected.
    price = table * np.log1p(np.minimum(rows, totals) * expected)
    evidence = np.zeros(table.shape)
    first, second = np.nonzero(is_empty & (expected > 0))
    evidence[first, second] = -_log_chance_apart(rows[first, 0], totals[second], total)
    return np.maximum(evidence - price, 0.0)


def _ruled_out(table: Array, needed: float) -> Array:
    """The pairs that are proven empty: alone, or because a key goes with just one other."""
    ruled_out = _evidence(table, table.sum(axis=0)) > 1.5 * needed
    for counts, marks in ((table, ruled_out), (table.T, ruled_out.T)):
        partner, rows = counts.argmax(axis=1), counts.sum(axis=1)
        merged = np.column_stack([rows - counts.max(axis=1), counts.max(axis=1)])
        others = counts.sum() - counts.sum(axis=0)[partner]
        evidence = -_log_chance_apart(rows, others, int(counts.sum()))
        evidence -= merged[:, 0] * np.log1p(rows * rows)
        allowance = _allowance(rows * others / counts.sum(), int(counts.sum()))
        is_pure = (merged[:, 0] <= allowance) & (evidence > needed) & (rows >= FEWEST_ROWS)
        marks[is_pure] = np.arange(counts.shape[1]) != partner[is_pure, None]
    # Keys that never occur are judged by the reserve, and a key must keep some partner.
    ruled_out &= (table.sum(axis=1, keepdims=True) > 0) & (table.sum(axis=0) > 0)
    return ruled_out & (table < table.max(axis=1, keepdims=True))


def _keep_rare_words_free(ruled_out: Array, parent: Column, child: Column) -> None:
    """A new word reads as the rare one, and can go with anything."""
    if (rare := getattr(parent, "rare", None)) is not None:
        ruled_out[rare] = False


def _thresholds(
    columns: list[Column], values: Array, child: int, needed: float
) -> list[Implication]:
    """A question that is skipped on one side of a sharp border in a column of whole numbers."""
    is_present = ~np.isnan(values[:, child])
    if min(is_present.sum(), (~is_present).sum()) < 30:
        return []
    for index, parent in enumerate(columns[:child]):
        if not isinstance(parent, Numeric) or not parent.step or parent.period is not None:
            continue
        if len(parent.common) and len(parent.common) <= MOST_LEVELS:
            continue
        for side in (1, -1):
            key = side * values[:, index]
            border = np.nanmin(np.append(key[is_present], np.inf))
            beyond, at_border = np.sum(key < border), key == border
            just_beyond = np.sum(np.abs(key - border + parent.step) < parent.step / 2)
            if min(just_beyond, np.sum(at_border & is_present)) < FEWEST_ROWS:
                continue
            # Gaps that only grow likelier along the column are gaps at random, and have no border.
            share = is_present[at_border].mean()
            if share < 0.7 or just_beyond * -np.log1p(-min(share, 0.95)) < 8 or beyond < 2 * needed:
                continue
            states = np.ones((3, len(columns[child].possible_states)), dtype=bool)
            states[0] = np.arange(states.shape[1]) == GAP
            run = np.sort(side * np.array([-np.inf, border - parent.step / 2]))
            words = f"{'below' if side > 0 else 'above'} {parent.shown(side * border)}"
            relation = Implication(
                kind="implication",
                text=f"if {parent.name} is {words}, {columns[child].name} is missing",
                columns=[index, child],
                lows=run[:1],
                highs=run[1:],
                states=states,
            )
            return [supported(relation, beyond, 0)]
    return []
