"""How a column appears to the networks of the later columns."""

from typing import NamedTuple

import numpy as np

from smoothflow.tables.parts import Array
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.schema.rounding import nearest
from smoothflow.tables.schema.states import BODY, GAP, Cells

PLAIN, WAVE, INDICATOR = 0, 1, 2
_CYCLES = (86400.0, 7 * 86400.0, 365.2425 * 86400.0)
_RANKS = np.linspace(0, 1, 33)
# Detail starts faint, and a network turns it up only where it helps.
_DETAIL = 0.15


class Feature(NamedTuple):
    """One of a column's inputs as it is, as sin(frequency · input + mark), or as input == mark."""

    source: int
    shape: int
    frequency: float
    mark: float
    gate: float


def has_body(column: Column) -> bool:
    return isinstance(column, Numeric) and column.axis is not None


def input_count(schema: Schema, index: int) -> int:
    column = schema.columns[index]
    if not has_body(column):
        return 1
    return 4 + len(_CYCLES) * (column.dtype == "datetime") + bool(schema.ties_of[index])


def inputs_of(
    column: Column, values: Array, cells: Cells, seen: Array, novelty: Array, tie: Array | None
) -> list[Array]:
    """A column's code, latent value, departure from its forecast, rank, cycles and tie."""
    if not isinstance(column, Numeric) or column.axis is None:
        return [cells.state]
    code, is_gap = cells.state, cells.state == GAP
    values = np.where(is_gap, 0.0, values)
    if len(column.common):
        level = len(column.possible_states) + nearest(column.common, values)
        code = np.where(code == BODY, level, code)
    if column.period is not None:
        rank = 2 * (values / column.period % 1)
    else:
        rank = np.interp(seen, column.quantiles, _RANKS)
    novelty = np.arcsinh(np.minimum(np.maximum(novelty, -30), 30))
    inputs = [code, seen, np.where(is_gap, 0.0, novelty), rank]
    if column.dtype == "datetime":
        inputs += [2 * (values / cycle % 1) for cycle in _CYCLES]
    return inputs if tie is None else [*inputs, tie]


def features_of(schema: Schema, index: int, first: int, octaves: int) -> list[Feature]:
    """The features made from a column's inputs, which start at position `first`.

    Waves of the rank let a small network follow sharp structure, such as places on a map. A given
    column can also be hidden: numbers then look like a gap, and categories like an unseen one.
    """
    column = schema.columns[index]
    possible = column.possible_states
    if not isinstance(column, Numeric) or column.axis is None:
        is_varied = possible.sum() > 1
        possible[BODY] = index < schema.given
        states = np.flatnonzero(possible & is_varied).tolist()
        return [Feature(first, INDICATOR, 0, state, 1) for state in states]
    possible[GAP] |= index < schema.given
    features = [Feature(first, INDICATOR, 0, state, 1) for state in np.flatnonzero(possible)[1:]]
    features += [Feature(first + 1, PLAIN, 0, 0, 1), Feature(first + 2, PLAIN, 0, 0, 1)]
    last = first + input_count(schema, index) - 1
    ties = len(possible) + np.arange(len(schema.ties_of[index]))
    features += [Feature(last, INDICATOR, 0, state, 1) for state in ties.tolist()]

    def waves(source: int, count: int, gate: float) -> list[Feature]:
        return [
            Feature(source, WAVE, np.pi * 2**octave, phase, _DETAIL if octave else gate)
            for octave in range(count)
            for phase in (0.0, np.pi / 2)
        ]

    if len(column.common) and octaves:
        codes = len(possible) + np.arange(len(column.common))
        features += [Feature(first, INDICATOR, 0, code, 3 * _DETAIL) for code in codes.tolist()]
        octaves = 1
    if column.period is not None:
        return features + waves(first + 3, max(octaves, 1), 1)
    if column.dtype == "datetime":
        features += [f for k in range(len(_CYCLES)) for f in waves(first + 4 + k, 2, 1)]
        octaves = 2 * octaves
    return features + waves(first + 3, octaves, _DETAIL)
