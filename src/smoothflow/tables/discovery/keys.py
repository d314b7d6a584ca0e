"""A column's values sorted into a few keys, and the implications that are made of those."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from smoothflow.messages import counted
from smoothflow.tables.discovery.evidence import shown, supported
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.relations import Implication, points_of, state_of
from smoothflow.tables.schema.states import BODY, GAP

MOST_LEVELS = 12
_PRESENCE = ["present", "missing"]


@dataclass
class Keys:
    """Each row's key, and each key's name."""

    of_rows: Array
    names: list[str]


def either(names: Sequence[str]) -> str:
    return " or ".join([*names[:4], *["..."] * (len(names) > 4)])


def _parent_points(column: Column) -> Array:
    if isinstance(column, Numeric):
        levels = column.common if len(column.common) <= MOST_LEVELS else lowest_of(column)
        return np.union1d(column.spikes, levels)
    return points_of(column)


def lowest_of(column: Column) -> Array:
    """The least value of a body of counts, such as zero, if enough rows have it."""
    if not isinstance(column, Numeric) or column.axis is None or not column.step:
        return np.zeros(0)
    return column.reach[:1][column.reach[:1] == column.axis.support[0]]


def blank_implication(column: Column, parent: int, child: int) -> Implication:
    """An implication whose cases are the parent's keys, and which rules nothing out yet."""
    points = _parent_points(column)
    reach = 0.01 * getattr(column, "step", 0.0)
    # One run is needed, and none of a column's values lies in this one.
    lows = points - reach if len(points) else np.array([np.inf])
    return Implication(
        kind="implication",
        text="",
        columns=[parent, child],
        lows=lows,
        highs=lows + 2 * reach,
        states=np.zeros(0, dtype=bool),
    )


def parent_keys(column: Column, cells: Array) -> Keys:
    names = [shown(column, point) for point in _parent_points(column)]
    other = f"not {either(names)}" if names else "present"
    return Keys(
        blank_implication(column, 0, 0).case_of(cells), [*(names or [""]), other, "missing"]
    )


def child_keys(column: Column, cells: Array) -> Keys:
    """The column's states, and then its least value if that has no state of its own."""
    keys, lowest = state_of(column, cells), lowest_of(column)
    names = [shown(column, point) for point in np.r_[points_of(column), lowest]]
    if len(lowest):
        keys = np.where(cells == lowest[0], len(names) + 1, keys)
    return Keys(keys, [f"not {either(names)}" if names else "present", "missing", *names])


def presence_keys(cells: Array) -> Keys:
    return Keys(np.where(np.isnan(cells), GAP, BODY), _PRESENCE)


def filled_implication(
    relation: Implication,
    columns: list[Column],
    table: Array,
    ruled_out: Array,
    cases: list[str],
    outcomes: list[str],
) -> Implication:
    column = columns[relation.child]
    states = len(column.possible_states)
    relation.states = ~ruled_out[:, :states]
    if outcomes == _PRESENCE:
        relation.states = ~ruled_out[:, np.where(np.arange(states) == GAP, GAP, BODY)]
    elif len(lowest := lowest_of(column)):
        assert isinstance(column, Numeric)
        no_rest, no_lowest = ruled_out[:, BODY], ruled_out[:, states]
        relation.states[:, BODY] = ~(no_rest & no_lowest)
        if np.any(no_rest != no_lowest):
            relation.least = np.where(no_lowest & ~no_rest, lowest + column.step / 2, -np.inf)
            relation.most = np.where(no_rest & ~no_lowest, lowest + column.step / 2, np.inf)
    applies = ruled_out.any(axis=1)
    # The clearest case leaves the child least.
    left = ~ruled_out & (table.sum(axis=0) > 0)
    case = int(np.argmin(np.where(applies, left @ table.sum(axis=0), np.inf)))
    kept, dropped = (np.array(outcomes)[marks[case]].tolist() for marks in (left, ruled_out))
    # The body's name may be "not 0" already.
    if len(kept) <= len(dropped) or outcomes[BODY] in dropped:
        outcome = either(kept)
    else:
        outcome = "present" if dropped == ["missing"] else f"not {either(dropped)}"
    parent = columns[relation.columns[0]]
    relation.text = f"if {parent.name} is {cases[case]}, {column.name} is {outcome}"
    if more := int(applies.sum()) - 1:
        relation.text += f" (and {counted(more, 'more case')})"
    return supported(relation, table[applies].sum(), table[ruled_out].sum())
