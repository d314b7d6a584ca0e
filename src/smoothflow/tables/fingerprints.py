"""Knowing the table of a fit again, without keeping anything that tells who was in it.

A file holds one digest of the whole table, and one bit for each row that says whether it trained.
Testing a guess at one row against the digest takes every other row of the table.
"""

import hashlib
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import stats

from smoothflow.storage import stored
from smoothflow.tables.parts import Array, Part

# Parsers of decimal text differ in the last bits, which must not make it another table.
_MANTISSA_BITS = 32


class Origin(IntEnum):
    """What a row was to a fit."""

    TRAINED = 0
    HELD_OUT = 1
    NEW = 2
    UNKNOWN = 3


def row_hashes(values: Array) -> Array:
    """A 64-bit number for each row, which equal rows share."""
    mantissas, exponents = np.frexp(values)
    rounded = np.ldexp(np.round(mantissas * 2.0**_MANTISSA_BITS), exponents - _MANTISSA_BITS)
    # Adding zero gives −0 the bits of 0, and every gap gets the same bits.
    rounded = np.where(np.isnan(values), np.nan, rounded + 0.0)
    return np.asarray(pd.util.hash_pandas_object(pd.DataFrame(rounded), index=False))


def _digest(sorted_hashes: Array) -> str:
    return hashlib.sha256(sorted_hashes.astype("<u8").tobytes()).hexdigest()


@stored("table_record")
@dataclass(kw_only=True, eq=False)
class TrainingRecord(Part):
    """Which table a model was fitted to, and which of its rows trained.

    `trained_bits` follow the rows in the order of their hashes, so a sorted or shuffled table is
    still known. A `streamed` fit also learned from rows beyond that table. `weights` and `groups`
    name the columns that held those, if any did. Without a `digest`, nothing is known.
    """

    rows: int = 0
    digest: str | None = None
    trained_bits: Array = field(default_factory=lambda: np.zeros(0, dtype=np.uint8))
    streamed: bool = False
    weighted: bool = False
    weights: str | None = None
    groups: str | None = None

    def __post_init__(self) -> None:
        self._hashes: Array | None = None
        self._weights: Array | None = None

    def __getstate__(self) -> dict[str, Any]:
        # A pickle is a saved model too.
        return self.__dict__ | {"_hashes": None, "_weights": None}

    @classmethod
    def of(
        cls, hashes: Array, trained: Array, row_weights: Array | None = None, **facts: Any
    ) -> Self:
        """The record of a table's `row_hashes`. It keeps them and the weights, in memory only."""
        order = np.argsort(hashes, kind="stable")
        bits = np.packbits(trained[order])
        record = cls(rows=len(hashes), digest=_digest(hashes[order]), trained_bits=bits, **facts)
        record._hashes = hashes[order]
        record._weights = None if row_weights is None else row_weights[order]
        return record

    def weights_of(self, hashes: Array) -> Array | None:
        """The rows' weights, if these are the rows of the fit and its weights are still at hand."""
        order = np.argsort(hashes, kind="stable")
        if self._weights is None or _digest(hashes[order]) != self.digest:
            return None
        return self._weights[np.argsort(order)]

    def origins(self, hashes: Array, training: Array | None = None) -> Array:
        """Each row's `Origin`. `training` holds the hashes of the fit's table, if it is at hand."""
        beyond = Origin.UNKNOWN if self.streamed else Origin.NEW
        if (own := self._by_position(hashes)) is not None:
            return np.concatenate([own, np.full(len(hashes) - len(own), beyond)])
        if training is not None:
            return _by_value(hashes, *self._checked(training), beyond)
        if self._hashes is not None:
            return _by_value(hashes, self._hashes, self._sorted_origins(), beyond)
        return np.full(len(hashes), Origin.UNKNOWN)

    def training_origins(self, training: Array) -> Array:
        """The origins of the rows of the fit's table, after checking that it is that table."""
        known = self._checked(training)[1]
        return np.concatenate([known, np.full(len(training) - len(known), Origin.UNKNOWN)])

    def _sorted_origins(self) -> Array:
        trained = np.unpackbits(self.trained_bits, count=self.rows)
        return np.where(trained, Origin.TRAINED, Origin.HELD_OUT)

    def _by_position(self, hashes: Array) -> Array | None:
        """The origins of the first rows, if those are the fit's table. More may be appended."""
        order = np.argsort(hashes[: self.rows], kind="stable")
        if _digest(hashes[order]) != self.digest:
            return None
        origins = np.empty(self.rows, dtype=np.int64)
        origins[order] = self._sorted_origins()
        return origins

    def _checked(self, training: Array) -> tuple[Array, Array]:
        if self.digest is None:
            return training, np.full(len(training), Origin.TRAINED)
        if (origins := self._by_position(training)) is None:
            raise ValueError(
                f"The training table is not the one that this model was fitted to, which had "
                f"{self.rows:,} rows: pass that table, with all its rows and cells unchanged"
            )
        return training[: self.rows], origins


def _by_value(hashes: Array, known: Array, origins: Array, beyond: Origin) -> Array:
    """Match rows with equal `known` ones, each of which accounts for one row only."""
    distinct, counts = np.unique(known, return_counts=True)
    matches = int(np.isin(hashes, distinct).sum())
    # Good and Turing's estimate of how often a new row equals a known one, as in a survey.
    chance = 1 - np.mean(counts == 1) * len(counts) / len(known)
    place = _numbered(known).get_indexer(_numbered(hashes))
    holds_all = np.sum(place >= 0) == len(known)
    if not holds_all and stats.binom.sf(matches - 1, len(hashes), chance) > 0.01:
        return np.full(len(hashes), beyond)
    return np.where(place >= 0, origins[place], beyond)


def _numbered(hashes: Array) -> pd.MultiIndex:
    """Each hash beside the number of equal ones before it."""
    return pd.MultiIndex.from_arrays([hashes, pd.Series(hashes).groupby(hashes).cumcount()])
