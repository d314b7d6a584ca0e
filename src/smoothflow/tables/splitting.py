"""The rows that train, the rows that validate, and the budget of a fit."""

import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from smoothflow.atomic import PathLike
from smoothflow.messages import Message, Option, notify
from smoothflow.tables.frames import without_mask
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.rounding import FEWEST_ROWS
from smoothflow.validation import require_count, require_positive

# More would add no useful precision.
_MOST_HELD_OUT = 20_000


class WeightedRows(NamedTuple):
    """Values with weights that average one."""

    values: Array
    weights: Array

    @classmethod
    def of(cls, values: Array, weights: Array | None = None) -> "WeightedRows":
        return cls(values, np.ones(len(values)) if weights is None else weights / weights.mean())

    def take(self, index: Array | slice) -> "WeightedRows":
        return WeightedRows(self.values[index], self.weights[index])

    def thinned(self, most: int) -> "WeightedRows":
        """At most `most` of the rows, evenly spread."""
        kept = self.take(slice(None, None, -(-len(self.values) // most)))
        return WeightedRows.of(*kept)


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The means and limits of a fit. Its clock starts at once, so inference counts too.

    `default_seconds` replaces what a fit with no limits aims at.
    """

    max_seconds: float | None
    max_steps: int | None
    seed: int
    progress: bool | None
    device: torch.device
    checkpoint: PathLike | None
    default_seconds: float | None = None
    started: float = field(default_factory=time.perf_counter)

    def __post_init__(self) -> None:
        if self.max_seconds is not None:
            require_positive("max_seconds", self.max_seconds)
        if self.max_steps is not None:
            require_count("max_steps", self.max_steps, least=0)

    def affords(self, seconds: float, *, share: float) -> bool:
        """Whether a step that can be left out, and takes about so long, fits in its `share`.

        Sizes decide this and not the clock, so that all processes and a resumed fit agree.
        """
        return self.max_seconds is None or seconds <= max(share * self.max_seconds, 1.0)

    def tell_of_skipping(self, step: str) -> None:
        notify("With so many columns, ", Option("max_seconds"), f" leaves no time for {step}.")

    def seconds_left(self) -> float | None:
        if self.max_seconds is None:
            return None
        return max(self.max_seconds - (time.perf_counter() - self.started), self.max_seconds / 4)


def checked_weights(weights: Any, rows: int) -> Array:
    weights = np.ones(rows) if weights is None else np.asarray(without_mask(weights), np.float64)
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight needs one number for each of {rows} rows: {weights.shape}")
    if not np.all(np.isfinite(weights) & (weights >= 0)):
        raise ValueError(
            Message("The weights in ", Option("sample_weight"), " must be finite and not negative")
        )
    if not weights.any():
        raise ValueError(
            Message("The weights in ", Option("sample_weight"), " must not be zero in every row")
        )
    return weights


def choose_held_out(
    table: pd.DataFrame, groups: Any, fraction: float | None, random: np.random.Generator
) -> Array:
    """Marks the validation rows. A group stays on one side, and so do copies of a row."""
    rows = len(table)
    if fraction is None:
        fraction = min(float(np.clip(100 / rows, 0.1, 0.15)), _MOST_HELD_OUT / rows)
    elif not 0 < fraction < 1:
        raise ValueError(
            Message(Option("validation_fraction"), f" must lie between 0 and 1, not {fraction!r}")
        )
    if groups is None:
        group = np.arange(rows)
        if rows <= 500_000:
            copies = pd.factorize(pd.util.hash_pandas_object(table, index=False))[0]
            # Where most rows repeat, the repeats are the distribution itself and not a leak.
            if 2 * copies.max() >= rows:
                # Nor is a row that many share, which is a heap.
                is_heap = np.bincount(copies)[copies] >= FEWEST_ROWS
                group = pd.factorize(np.where(is_heap, -1 - group, copies))[0]
    else:
        group = pd.factorize(np.asarray(groups).ravel(), use_na_sentinel=False)[0]
        if group.max() == 0:
            raise ValueError("groups must hold at least two different values")
    order = random.permutation(group.max() + 1)
    sizes = np.cumsum(np.bincount(group)[order])
    count = min(int(np.searchsorted(sizes, fraction * rows)) + 1, len(order) - 1)
    return np.isin(group, order[:count])
