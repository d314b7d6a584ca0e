"""Which pairs of columns depend on each other, and do samples show the same dependence?"""

import itertools
from collections.abc import Collection

import numpy as np
import pandas as pd

from smoothflow.diagnostics.features import as_numbers


def compare_pairs(
    data: pd.DataFrame, samples: pd.DataFrame, *, categorical: Collection[str] = ()
) -> pd.DataFrame:
    """For every pair of columns, its dependence in the data and the samples' mismatch.

    Both are total variation distances on a coarse grid, from 0 to 1: `dependence` between the
    data and the product of its margins, `mismatch` between the data and the samples. `noise` is
    the mismatch that chance alone would give.
    """
    names = ["first", "second", "dependence", "mismatch", "noise"]
    if data.shape[1] < 2:
        return pd.DataFrame(columns=names)
    parts, is_category = as_numbers([data, samples], categorical=categorical)
    joined = np.vstack(parts)
    bins = int(np.clip(np.sqrt(min(len(data), len(samples)) / 20), 3, 10))
    by_rank = np.ceil(pd.DataFrame(joined).rank(pct=True).to_numpy() * bins) - 1
    cells = np.where(is_category, np.minimum(joined, bins - 1), by_rank)
    real, drawn = map(
        np.asfortranarray, np.split(np.nan_to_num(cells, nan=bins).astype(np.int64), [len(data)])
    )

    def shares(cells: np.ndarray, first: int, second: int) -> np.ndarray:
        side = bins + 1  # gaps have the last cell
        counts = np.bincount(cells[:, first] * side + cells[:, second], minlength=side**2)
        return counts.reshape(side, side) / len(cells)

    rows = []
    for first, second in itertools.combinations(range(data.shape[1]), 2):
        joint = shares(real, first, second)
        dependence = np.abs(joint - np.outer(joint.sum(axis=1), joint.sum(axis=0))).sum() / 2
        theirs = shares(drawn, first, second)
        mismatch, pooled = np.abs(joint - theirs).sum() / 2, (joint + theirs) / 2
        variances = pooled * (1 - pooled) * (1 / len(real) + 1 / len(drawn))
        noise = np.sqrt(variances / (2 * np.pi)).sum()
        rows.append((data.columns[first], data.columns[second], dependence, mismatch, noise))
    return pd.DataFrame(rows, columns=names)
