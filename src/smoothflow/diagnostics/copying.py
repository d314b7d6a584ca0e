"""Do samples lie closer to the training rows than new data does?"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from smoothflow.diagnostics.features import as_numbers, share_above

_PAIRS_PER_CHUNK = 2_000_000


@dataclass(frozen=True)
class CopyingCheck:
    """Distances to the nearest training row, for samples and for held-out rows."""

    sample_distances: np.ndarray
    held_out_distances: np.ndarray
    closer: float
    """The chance that a sample lies closer than a held-out row; 0.5 if nothing is copied."""
    standard_error: float
    sample_copies: float
    held_out_copies: float
    """The share of rows that equal a training row, as coarse tables have by chance."""


def check_copying(
    training: pd.DataFrame,
    held_out: pd.DataFrame,
    samples: pd.DataFrame,
    *,
    categorical: Collection[str] = (),
) -> CopyingCheck:
    """Compare how close samples and held-out rows come to the training rows.

    The distance between two rows is the mean over columns of the difference in rank (0 to 1),
    or of 1 where categories differ or only one row has a gap.
    """
    parts, is_category = as_numbers([training, held_out, samples], categorical=categorical)
    joined = np.vstack(parts)
    ranks = pd.DataFrame(joined[:, ~is_category]).rank(pct=True).to_numpy()
    gaps = np.isnan(ranks)
    numbers = np.nan_to_num(ranks, nan=0.5)
    labels = np.hstack([np.nan_to_num(joined[:, is_category], nan=-1), gaps[:, gaps.any(axis=0)]])

    known = len(training)
    nearest = []
    step = max(_PAIRS_PER_CHUNK // known, 1)
    for start in range(known, len(joined), step):
        rows = slice(start, start + step)
        distances = cdist(numbers[rows], numbers[:known], "cityblock")
        if labels.size:
            distances += cdist(labels[rows], labels[:known], "hamming") * labels.shape[1]
        nearest.append(distances.min(axis=1) / joined.shape[1])
    real, drawn = np.split(np.concatenate(nearest), [len(held_out)])
    closer, error = share_above(real, drawn)
    return CopyingCheck(
        drawn, real, closer, error, float(np.mean(drawn == 0)), float(np.mean(real == 0))
    )
