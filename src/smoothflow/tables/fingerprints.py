"""Recognising the rows that a model was trained on, without keeping them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from smoothflow.storage import stored
from smoothflow.tables.parts import Array, Part

_MOST_KEPT = 50_000
_LARGEST = 2**31 - 1


def row_hashes(values: Array) -> Array:
    # Adding zero gives −0 the bits of 0.
    return np.asarray(pd.util.hash_pandas_object(pd.DataFrame(values + 0.0), index=False))


def _hashes(values: Array) -> Array:
    return (row_hashes(values) >> np.uint64(33)).astype(np.int32)


@stored("table_fingerprints")
@dataclass(kw_only=True, eq=False)
class Fingerprints(Part):
    """Hashes of the training rows or, where those are not `complete`, of a random part."""

    training: Array
    held_out: Array
    complete: bool

    @classmethod
    def of(cls, training: Array, held_out: Array, *, streamed: bool) -> "Fingerprints":
        hashes = np.sort(_hashes(training))
        hashes = hashes[np.diff(hashes, prepend=-1) > 0]
        complete = len(hashes) <= _MOST_KEPT and not streamed
        unseen = np.unique(_hashes(held_out[: 0 if complete else None]))
        unseen = np.setdiff1d(unseen, hashes, assume_unique=True)[:_MOST_KEPT]
        return cls(training=hashes[:_MOST_KEPT], held_out=unseen, complete=complete)

    def recognise(self, values: Array) -> Array:
        """Marks the training rows. In doubt, a row counts as one."""
        hashes = _hashes(values)
        known = np.isin(hashes, self.training)
        by_chance = len(values) * len(self.training) / _LARGEST
        if self.complete or known.sum() <= by_chance + 5 * np.sqrt(by_chance) + 1:
            return known
        # This is the long table of the fit, so only its held-out rows are sure to be new.
        return ~np.isin(hashes, self.held_out)
