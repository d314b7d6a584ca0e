"""How a column appears to the networks of the later columns."""

from typing import NamedTuple

import numpy as np

from smoothflow.tables.parts import Array
from smoothflow.tables.schema.axes import Ruler, nearest
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.states import BODY, GAP, Cells

PLAIN, WAVE, INDICATOR = 0, 1, 2
_CYCLES = (86400.0, 7 * 86400.0, 365.2425 * 86400.0)
# Detail starts faint, and a network turns it up only where it helps.
_DETAIL = 0.15


class Feature(NamedTuple):
    """One of a column's inputs as it is, as sin(frequency · input + mark), or as input == mark."""

    source: int
    shape: int
    frequency: float
    mark: float
    gate: float


def input_count(column: Column) -> int:
    if not isinstance(column, Numeric) or column.axis is None:
        return 1
    return 4 + len(_CYCLES) * (column.dtype == "datetime")


def inputs_of(
    column: Column, values: Array, cells: Cells, seen: Array, novelty: Array
) -> list[Array]:
    """A column's code, latent value, departure from its forecast, rank, and places in cycles."""
    if not isinstance(column, Numeric) or column.axis is None:
        return [cells.state]
    code, is_gap = cells.state, cells.state == GAP
    if len(column.common):
        level = len(column.possible_states) + nearest(column.common, np.nan_to_num(values))
        code = np.where(code == BODY, level, code)
    if column.period is not None and isinstance(column.axis, Ruler):
        rank = 2 * (np.nan_to_num(values) / column.period % 1)
    else:
        rank = np.interp(seen, column.quantiles, np.linspace(0, 1, len(column.quantiles)))
    inputs = [code, seen, np.where(is_gap, 0.0, np.arcsinh(np.clip(novelty, -30, 30))), rank]
    if column.dtype == "datetime":
        inputs += [2 * (np.nan_to_num(values) / cycle % 1) for cycle in _CYCLES]
    return inputs


def features_of(column: Column, first: int, octaves: int) -> list[Feature]:
    """The features made from a column's inputs, which start at position `first`.

    Waves of the rank let a small network follow sharp structure, such as places on a map.
    """
    states = np.flatnonzero(column.possible_states).tolist()
    if not isinstance(column, Numeric) or column.axis is None:
        return [Feature(first, INDICATOR, 0, state, 1) for state in states if len(states) > 1]
    features = [Feature(first, INDICATOR, 0, state, 1) for state in states[1:]]
    features += [Feature(first + 1, PLAIN, 0, 0, 1), Feature(first + 2, PLAIN, 0, 0, 1)]

    def waves(source: int, count: int, gate: float) -> list[Feature]:
        return [
            Feature(source, WAVE, np.pi * 2**octave, phase, _DETAIL if octave else gate)
            for octave in range(count)
            for phase in (0.0, np.pi / 2)
        ]

    if len(column.common) and octaves:
        codes = len(column.possible_states) + np.arange(len(column.common))
        features += [Feature(first, INDICATOR, 0, code, 3 * _DETAIL) for code in codes.tolist()]
        octaves = 1
    if column.period is not None:
        return features + waves(first + 3, max(octaves, 1), 1)
    if column.dtype == "datetime":
        features += [f for k in range(len(_CYCLES)) for f in waves(first + 4 + k, 2, 1)]
        octaves = 2 * octaves
    return features + waves(first + 3, octaves, _DETAIL)
