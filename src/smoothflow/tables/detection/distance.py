"""The coarse view of a row: how far it lies from the crowd of the model's samples.

A density calls a tight cluster ordinary, however far out it lies. Here the samples with the fewest
others near them are dropped first, so such a cluster leaves none behind to vouch for it.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from smoothflow.storage import stored
from smoothflow.tables.models.column_model import chunks
from smoothflow.tables.models.features import has_body
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.schema.relations import as_numeric
from smoothflow.tables.schema.states import BODY, GAP, LOG_RESERVE

SAMPLES = 3000
_SAMPLES_COMPARED = 1000
# A sample's crowd is its nearest tenth, and the quarter whose crowd is farthest is dropped.
_CROWD, _DROPPED = 0.1, 0.25
_NEIGHBOURS = 5
# Beyond so many deviations a distance grows as a logarithm, or one long tail would decide all.
_LINEAR_REACH = 2.0
_MOST_INDICATORS = 20
# A number with few values is as good as a word: all its values have near samples, rare ones too.
_FEW_VALUES, _WEIGHT_OF_FEW_VALUES = 8, 0.3
# The share of ordinary rows that may have a cell that is extreme in its own column.
_EXTREME_ROWS = 0.01
_ROWS_PER_CHUNK = 1024
# The squared distance of a state that no row had, or of a number some forty deviations out.
UNHEARD_OF = -4 * LOG_RESERVE


class Distances(NamedTuple):
    """Each row's distance from the `crowd`, and what its cells say one by one.

    `cells` holds each cell's squared distance from the middle of its column, and `extreme` marks
    those that are out of the ordinary whatever the other cells hold.
    """

    crowd: Array
    cells: Array
    extreme: Array


@stored("detector_margin")
@dataclass(kw_only=True, eq=False)
class Margin(Part):
    """One column by itself.

    Numbers have a `middle`, a `width` and `usual` limits, and two states: a value and a gap. Other
    columns have the model's states. `shares` are those of the states.
    """

    shares: Array
    middle: float = 0.0
    width: float = 0.0
    usual: Array | None = None
    has_few_values: bool = False

    @classmethod
    def of(cls, states: Array, count: int, drawn: Array | None, tail: float) -> Self:
        """From the real rows' `states`, of which there are `count`, and the samples' numbers."""
        shares = np.bincount(states, minlength=count) / len(states)
        if drawn is None or not len(drawn := drawn[~np.isnan(drawn)]):
            return cls(shares=shares)
        low, first, middle, third, high = np.quantile(drawn, [tail, 0.25, 0.5, 0.75, 1 - tail])
        return cls(
            shares=shares,
            middle=float(middle),
            width=float((third - first) / 1.349 or drawn.std() or abs(middle) or 1.0),
            usual=np.array([low, high]),
            has_few_values=len(np.unique(drawn)) <= _FEW_VALUES,
        )

    def scaled(self, values: Array) -> Array:
        """Numbers in deviations from the middle, where a gap lies too."""
        with np.errstate(over="ignore"):
            return tamed(np.nan_to_num((values - self.middle) / self.width))

    def indicators(self, states: Array) -> Array:
        """Marks of the commonest states, scaled so that the column varies as much as a number."""
        shown = np.argsort(-self.shares, kind="stable")[:_MOST_INDICATORS]
        shown = shown[self.shares[shown] > 0]
        # Of two states, the rarer says it all.
        shown = shown[1:] if len(shown) <= 2 else shown
        variance = min(len(shown), 2) * self.shares[shown] @ (1 - self.shares[shown])
        return np.asarray((states[:, None] == shown) * tamed(1 / np.sqrt(variance + 1e-3)))

    def rarity(self, states: Array) -> Array:
        """How many nats rarer each state is than the commonest."""
        with np.errstate(divide="ignore"):
            nats = np.log(self.shares.max() / self.shares)
        return np.asarray(np.minimum(nats, UNHEARD_OF / 2)[states])


@stored("detector_crowd")
@dataclass(kw_only=True, eq=False)
class Crowd(Part):
    """The `margins` of a model's columns, and the `samples` that lie among many others."""

    margins: list[Margin]
    samples: Array

    @classmethod
    def of(cls, schema: Schema, rows: Array, samples: Array) -> Self:
        """The crowd of a model's `samples`. Its real `rows` give only the shares of the states."""
        margins, tail = [], _EXTREME_ROWS / (2 * len(schema.columns))
        for index, column in enumerate(schema.columns):
            drawn = samples[:, index] if has_body(column) else None
            count = len(column.possible_states)
            margins.append(Margin.of(_states(schema, rows, index), count, drawn, tail))
        samples = samples[:_SAMPLES_COMPARED]
        points = cls(margins=margins, samples=samples)._described(schema, samples)[0]
        place = int(_CROWD * len(points))
        reach = np.partition(_squared_distances(points, points), place, axis=1)[:, place]
        samples = samples[reach <= np.quantile(reach, 1 - _DROPPED)]
        # Errors among the rows are among the samples too, and must not pass for usual values.
        for margin, kept in zip(margins, samples.T, strict=True):
            if margin.usual is not None and len(np.unique(kept := kept[~np.isnan(kept)])) > 1:
                spare = np.ptp(kept) / 2
                margin.usual = np.clip(margin.usual, kept.min() - spare, kept.max() + spare)
        return cls(margins=margins, samples=samples)

    def __post_init__(self) -> None:
        self._points: Array | None = None

    def distances(self, schema: Schema, values: Array) -> Distances:
        if self._points is None:
            self._points = self._described(schema, self.samples)[0]
        points, rarity, cells, extreme = self._described(schema, values)
        nearest = np.empty(len(values))
        for rows in chunks(len(values), _ROWS_PER_CHUNK):
            squares = _squared_distances(points[rows], self._points)
            squares.partition(_NEIGHBOURS, axis=1)
            nearest[rows] = squares[:, :_NEIGHBOURS].mean(axis=1)
        return Distances(np.sqrt(np.maximum(nearest, 0) + rarity), cells, extreme)

    def _described(self, schema: Schema, values: Array) -> tuple[Array, Array, Array, Array]:
        """The rows as points, the rarity of their states, and the two last of `Distances`."""
        points, rarity = [], np.zeros(len(values))
        cells, extreme = np.zeros(values.shape), np.zeros(values.shape, dtype=bool)
        for index, margin in enumerate(self.margins):
            own, states = values[:, index], _states(schema, values, index)
            points.append(margin.indicators(states))
            rarity += (nats := margin.rarity(states))
            cells[:, index] = 2 * nats
            extreme[:, index] = margin.shares[states] < _EXTREME_ROWS * margin.shares.max()
            if margin.usual is not None:
                points.append((scaled := margin.scaled(own))[:, None])
                rarity += _WEIGHT_OF_FEW_VALUES * margin.has_few_values * scaled**2
                cells[:, index] += scaled**2
                if as_numeric(schema.columns[index]).period is None:
                    extreme[:, index] |= (own < margin.usual[0]) | (own > margin.usual[1])
        return np.hstack(points), rarity, cells, extreme


def _states(schema: Schema, values: Array, index: int) -> Array:
    column, cells = schema.columns[index], values[:, index]
    return np.where(np.isnan(cells), GAP, BODY) if has_body(column) else column.encode(cells).state


def tamed(deviations: Array) -> Array:
    """Deviations that grow only as a logarithm beyond the first few."""
    return np.asarray(_LINEAR_REACH * np.arcsinh(deviations / _LINEAR_REACH))


def _squared_distances(points: Array, others: Array) -> Array:
    squares = points @ (-2 * others.T)
    squares += np.square(others).sum(axis=1)
    squares += np.square(points).sum(axis=1, keepdims=True)
    return np.asarray(squares)
