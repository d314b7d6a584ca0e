"""Do samples lie closer to the training rows than to other real rows?"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from smoothflow.diagnostics.features import as_numbers, share_above

_PAIRS_PER_CHUNK = 2_000_000
_MOST_HELD_OUT_MEASURED = 1000


@dataclass(frozen=True)
class CopyingCheck:
    """How near samples and held-out rows come to the training rows.

    Attributes:
        sample_distances, held_out_distances: to the nearest training row.
        closer, standard_error: the chance that a sample lies closer than a held-out row does.
        sample_copies, held_out_copies: the shares that equal a training row, as rows of a coarse
            table do by chance.
        repeated: the share of training rows that equal another one.
        copied, copied_error: the share of samples that are in effect copies, exact or blurred.
    """

    sample_distances: np.ndarray
    held_out_distances: np.ndarray
    closer: float
    standard_error: float
    sample_copies: float
    held_out_copies: float
    repeated: float
    copied: float
    copied_error: float


def check_copying(
    training: pd.DataFrame,
    held_out: pd.DataFrame,
    samples: pd.DataFrame,
    *,
    categorical: Collection[str] = (),
) -> CopyingCheck:
    """Find each sample's nearest real row, and see whether that is a training row too often.

    If a share p of the real rows trained the model, and a share s of the samples lie nearest to one
    of those, then (s − p)/(1 − p) of the samples are in effect copies. The distance is the mean
    over columns of the difference as a share of the column's range, or of 1 where words differ or
    only one row has a gap.

    Args:
        training: the real rows that the model learned from.
        held_out: other real rows, with the same columns.
        samples: the synthetic rows to judge.
        categorical: the columns whose numbers are codes.

    Returns:
        A record whose `copied` is that share, with its standard error in `copied_error`.

    Example:
        >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["a", "b"])
        >>> sf.diagnostics.check_copying(rows[:60], rows[60:], rows[:30] + 1e-6).copied
        1.0
    """
    parts, is_category = as_numbers([training, held_out, samples], categorical=categorical)
    known, real = len(training), len(training) + len(held_out)
    distances = _Distances(np.vstack(parts), is_category, real)

    nearest, trained, owners = [], [], []
    for found in distances.between(real, real + len(samples), real):
        ties = found <= found.min(axis=1, keepdims=True) + 1e-12
        trained.append(ties[:, :known].sum(axis=1) / ties.sum(axis=1))
        owners.append(np.argmax(ties, axis=1))
        nearest.append(found[:, :known].min(axis=1))
    measured = distances.between(known, min(real, known + _MOST_HELD_OUT_MEASURED), known)
    drawn, fresh = np.concatenate(nearest), np.concatenate([d.min(axis=1) for d in measured])

    share = known / real
    # Without copying, each real row would have been held out by chance, with all its samples.
    claimed = np.bincount(np.concatenate(owners), minlength=real) / len(samples) - 1 / real
    closer, error = share_above(fresh, drawn)
    return CopyingCheck(
        sample_distances=drawn,
        held_out_distances=fresh,
        closer=closer,
        standard_error=error,
        sample_copies=float(np.mean(drawn == 0)),
        held_out_copies=float(np.mean(fresh == 0)),
        repeated=float(pd.DataFrame(parts[0]).duplicated(keep=False).mean()),
        copied=float((np.concatenate(trained).mean() - share) / (1 - share)),
        copied_error=float(np.sqrt(claimed @ claimed * share / (1 - share))),
    )


class _Distances:
    """Distances between rows, with each number scaled to its range in the first `real` rows."""

    def __init__(self, values: np.ndarray, is_category: np.ndarray, real: int) -> None:
        numbers = pd.DataFrame(values[:, ~is_category])
        low, high, gaps = numbers[:real].min(), numbers[:real].max(), numbers.isna().to_numpy()
        self.numbers = ((numbers - low) / (high - low).replace(0, 1)).fillna(0.5).to_numpy(float)
        codes = np.nan_to_num(values[:, is_category], nan=-1)
        self.labels = np.ascontiguousarray(np.hstack([codes, gaps[:, gaps.any(axis=0)]]))
        self.numbers, self.columns = np.ascontiguousarray(self.numbers), values.shape[1]

    def between(self, start: int, stop: int, others: int) -> Iterator[np.ndarray]:
        """From the rows `start` to `stop`, a few at a time, to the first `others` rows."""
        step = max(_PAIRS_PER_CHUNK // others, 1)
        for first in range(start, stop, step):
            rows = slice(first, min(first + step, stop))
            total = cdist(self.numbers[rows], self.numbers[:others], "cityblock")
            if width := self.labels.shape[1]:
                total += width * cdist(self.labels[rows], self.labels[:others], "hamming")
            yield total / self.columns
