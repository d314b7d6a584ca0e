"""Where a score stands among those of ordinary rows, from summaries that hold no real row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from smoothflow.storage import stored
from smoothflow.tables.parts import Array, Part

_MOST_BLOCKS = 400
_TAIL_ROWS, _LEAST_EXACT_ROWS = 50, 10
# Deeper in the tail than this many factors of e, a share falls only as a power of the score. It
# would otherwise reach zero, and the strangest rows would tie.
_DEEP = 6.0
_CONTEXTS, _MOST_CONTEXT_CELLS = 500, 20_000
_ROWS_PER_CONTEXT_QUANTILE = 10


@stored("table_quantiles")
@dataclass(kw_only=True, eq=False)
class ScoreQuantiles(Part):
    """The distribution of scores: rising `scores`, and the share of rows below each.

    A row's exact score would identify it as a hash does, so each point is the mean of two or more.
    Below the first point, the share falls by a factor of e with every `tail` of score.
    """

    scores: Array
    shares: Array
    tail: float

    @classmethod
    def of(cls, scores: Array, *, exact_at: float | None = None, unseen: int = 0) -> Self:
        """The summary of some rows' scores, which is finest in the lower tail.

        It parts these very rows at the share `exact_at`, if enough of them lie below that. So many
        `unseen` rows count as lower than all of them.
        """
        ordered = np.sort(scores[np.isfinite(scores)])
        if not len(ordered):
            return cls(scores=np.zeros(1), shares=np.full(1, 0.5), tail=1.0)
        widest = max(2, len(ordered) // _MOST_BLOCKS)
        starts = [0]
        while (start := starts[-1] + int(np.clip(starts[-1] // 8, 2, widest))) < len(ordered) - 1:
            starts.append(start)
        sizes = np.diff([*starts, len(ordered)])
        means = np.round(np.add.reduceat(ordered, starts) / sizes, 4)
        # Equal scores are common in a table of categories, and count half.
        points, point = np.unique(means, return_inverse=True)
        counts = np.bincount(point, sizes)
        lowest = ordered[: max(2, min(_TAIL_ROWS, len(ordered) // 5))]
        # The median excess gives an exponential tail's scale, whatever a few wild rows do.
        tail = np.median(lowest[-1] - lowest) / np.log(2)
        shares = (unseen + np.cumsum(counts) - counts / 2) / (unseen + len(ordered))
        below = round((exact_at or 0) * len(ordered))
        if exact_at and below >= _LEAST_EXACT_ROWS and ordered[below - 1] < ordered[below]:
            cut = ordered[below - 1 : below + 1].mean()
            agrees = (points - cut) * (shares - exact_at) > 0
            points, shares = (
                np.sort(np.r_[points[agrees], cut]),
                np.sort(np.r_[shares[agrees], exact_at]),
            )
        return cls(scores=points, shares=shares, tail=float(f"{tail:.2g}") or 1.0)

    def score_at(self, share: float) -> float:
        """The score below which this share of ordinary rows lies."""
        if share >= self.shares[0]:
            return float(np.interp(share, self.shares, self.scores))
        depth = np.log(self.shares[0] / share)
        depth = depth if depth < _DEEP else _DEEP * np.exp(depth / _DEEP - 1)
        return float(self.scores[0] - self.tail * depth)

    def share_below(self, scores: Array) -> Array:
        """The share of ordinary rows that score lower, from 0 to 1; NaN for NaN."""
        inside = np.interp(scores, self.scores, self.shares)
        depth = np.maximum(self.scores[0] - scores, 0) / self.tail
        below = np.exp(-np.minimum(depth, _DEEP) - _DEEP * np.log(np.maximum(depth / _DEEP, 1)))
        last_step = np.ptp(self.scores[-2:]) or self.tail
        above = np.exp(np.minimum(self.scores[-1] - scores, 0) / last_step)
        return np.where(above < 1, 1 - (1 - inside) * above, inside * below)


def made_up_contexts(given: Array, is_category: Sequence[bool]) -> Array:
    """Rows like those of the `given` columns, which a model cannot draw by itself.

    They come from a Gaussian copula. Each number is the mean of a run of ten real ones.
    """
    rows, columns = given.shape
    count = int(np.clip(_MOST_CONTEXT_CELLS // max(columns, 1), 100, _CONTEXTS))
    if not columns or not rows:
        return np.zeros((0, columns))
    # Gaps rank last, as they sort.
    normal = ndtri((rankdata(np.nan_to_num(given, nan=np.inf), axis=0) - 0.5) / rows)
    covariance = 0.95 * np.atleast_2d(np.cov(normal.T, bias=True)) + 0.05 * np.eye(columns)
    drawn = np.random.default_rng(0).standard_normal((count, columns))
    levels = ndtr(drawn @ np.linalg.cholesky(covariance).T / np.sqrt(np.diag(covariance)))
    contexts = np.empty((count, columns))
    for index, cells in enumerate(np.sort(given, axis=0).T):
        places = np.minimum(levels[:, index] * rows, rows - 1).astype(np.int64)
        present = cells[~np.isnan(cells)]
        if not is_category[index] and len(present):
            blocks = np.array_split(present, max(1, len(present) // _ROWS_PER_CONTEXT_QUANTILE))
            means = np.repeat([block.mean() for block in blocks], [len(block) for block in blocks])
            cells = np.concatenate([means, cells[len(present) :]])
        contexts[:, index] = cells[places]
    return contexts
