"""The non-Standardness S and its parts, from moments or from streamed rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from smoothflow.whitening.inputs import Array, as_array, as_count, as_mean, factor_covariance


@dataclass(frozen=True)
class Split:
    """S = correlation + diagonal, in nats.

    Attributes:
        correlation: −½ log det of the correlation matrix; standardising the columns leaves it.
        diagonal: ½ Σᵢ (mᵢ² + Σᵢᵢ − 1 − log Σᵢᵢ); standardising the columns removes it.

    Example:
        >>> split_non_standardness(np.eye(2), mean=[1.0, 0.0]).total
        0.5
    """

    correlation: float
    diagonal: float

    @property
    def total(self) -> float:
        """S itself."""
        return self.correlation + self.diagonal


def non_standardness(cov: ArrayLike, mean: ArrayLike | None = None) -> float:
    """Return S = ½ (‖m‖² + tr Σ − D − log det Σ), the divergence of N(m, Σ) from N(0, I).

    Args:
        cov: the covariance Σ, `(D, D)`.
        mean: the mean m, `(D,)`; zero by default.

    Returns:
        S, in nats.

    Example:
        >>> round(non_standardness([[1.5, 0.0], [0.0, 0.5]]), 9)
        0.143841036
    """
    return split_non_standardness(cov, mean).total


def split_non_standardness(cov: ArrayLike, mean: ArrayLike | None = None) -> Split:
    """Return the parts of S that lie in the correlations and in the means and variances.

    Args:
        cov: the covariance Σ, `(D, D)`.
        mean: the mean m, `(D,)`; zero by default.

    Returns:
        A `Split`, in nats.

    Example:
        >>> split = split_non_standardness([[1.0, 0.6], [0.6, 1.0]], mean=[1.0, 0.0])
        >>> round(split.correlation, 4), round(split.diagonal, 4)
        (0.2231, 0.5)
    """
    return _split(*factor_covariance(cov), mean)


def sampling_floor(features: int, rows: int) -> float:
    """Return the mean of the estimate of S on `rows` draws from a standard normal.

    It tends to D(D + 3)/(4n) for n ≫ D. Heavy tails raise it.

    Args:
        features: the dimension D.
        rows: the number n of draws, above D.

    Returns:
        The S that even a perfect flow shows on so many rows, in nats.

    Example:
        >>> round(sampling_floor(10, 10_000), 5)
        0.00325
    """
    # The layers import this package, and should not wait for SciPy.
    from scipy.special import digamma

    features = as_count(features, "features", minimum=1)
    _require_more_rows(as_count(rows, "rows", minimum=0), features)
    # The mean and trace terms cancel in expectation, which leaves a Wishart log determinant.
    freedom = rows - np.arange(1, features + 1)
    return float(-0.5 * np.sum(digamma(freedom / 2) - np.log(rows / 2)))


class Moments:
    """The mean and covariance of rows that may arrive in batches.

    The covariance divides by n, which makes "loss = G + S + entropy" exact on the rows.

    Args:
        rows: a first batch, of shape (rows, features).
        names: the columns' names, for messages; a DataFrame supplies its own.

    Example:
        >>> moments = Moments([[0.0], [1.0]]).update([[5.0]])
        >>> moments.count, moments.mean.tolist()
        (3, [2.0])
    """

    def __init__(self, rows: Any = None, *, names: Sequence[str] | None = None) -> None:
        self.count = 0
        self.names = None if names is None else [str(name) for name in names]
        self._origin = self._mean = np.zeros(0)
        self._scatter = np.zeros((0, 0))
        if rows is not None:
            self.update(rows)

    def update(self, rows: Any) -> Self:
        """Take in more rows. A refused batch changes nothing.

        Args:
            rows: a batch of shape `(rows, features)`.

        Returns:
            These moments, updated.
        """
        batch = as_array(rows, "the rows")
        if batch.ndim != 2 or batch.shape[1] == 0:
            raise ValueError(f"the rows must have shape (rows, features), not {batch.shape}")
        names = [str(name) for name in rows.columns] if hasattr(rows, "columns") else self.names
        if self.count and batch.shape[1] != len(self._mean):
            raise ValueError(
                f"this batch has {batch.shape[1]} columns but earlier ones had {len(self._mean)}"
            )
        if self.count and self.names is not None and names != self.names:
            raise ValueError(f"this batch has columns {names} but earlier ones had {self.names}")
        if names is not None and len(names) != batch.shape[1]:
            raise ValueError(f"there are {len(names)} names for {batch.shape[1]} columns")
        if len(batch) == 0:
            return self
        if self.count == 0:
            self.names = self.names or names
            # Measuring from one of the rows gives a constant column a variance of exactly zero.
            self._origin = batch[0].copy()
            self._mean = np.zeros(batch.shape[1])
            self._scatter = np.zeros((batch.shape[1], batch.shape[1]))
        centred = batch - self._origin
        batch_mean = centred.mean(axis=0)
        centred -= batch_mean
        step = batch_mean - self._mean
        share = len(batch) / (self.count + len(batch))
        self._scatter += centred.T @ centred + self.count * share * np.outer(step, step)
        self._mean += share * step
        self.count += len(batch)
        return self

    @property
    def mean(self) -> Array:
        """The mean so far, `(features,)`."""
        if self.count == 0:
            raise ValueError("there are no rows yet; call update(rows) first")
        return self._origin + self._mean

    @property
    def covariance(self) -> Array:
        """The covariance so far, `(features, features)`."""
        _require_more_rows(self.count, len(self.mean))
        return self._scatter / self.count

    @property
    def floor(self) -> float:
        """The S that this many rows of a standard normal would show."""
        return sampling_floor(len(self.mean), self.count)

    def split(self) -> Split:
        """Return the parts of S."""
        return _split(*factor_covariance(self.covariance, self.names), self.mean)

    def non_standardness(self) -> float:
        """Return S."""
        return self.split().total


def excess(offset: Array, log_value: Array) -> Array:
    """Return x − 1 − log x from x − 1 and log x, by its series where the two cancel."""
    near = np.abs(offset) < 1e-3
    d = np.where(near, offset, 0.0)
    series = d * d * (1 / 2 - d * (1 / 3 - d * (1 / 4 - d * (1 / 5 - d / 6))))
    return np.where(near, series, offset - log_value)


def correlation_part(factor: NDArray[Any]) -> Array:
    """Return −½ log det(L Lᴴ) for lower triangular L with rows of unit length, batched."""
    explained = np.sum(np.abs(np.tril(factor, -1)) ** 2, axis=-1)
    diagonal = np.abs(np.diagonal(factor, axis1=-2, axis2=-1))
    # A diagonal entry near 1 has lost the digits that the rest of its row still holds.
    weak = -0.5 * np.log1p(-np.minimum(explained, 0.5))
    return np.sum(np.where(explained < 0.5, weak, -np.log(diagonal)), axis=-1)


def _split(variance: Array, factor: Array, mean: ArrayLike | None) -> Split:
    centre = as_mean(mean, len(variance))
    diagonal = 0.5 * np.sum(centre**2 + excess(variance - 1, np.log(variance)))
    return Split(correlation=float(correlation_part(factor)), diagonal=float(diagonal))


def _require_more_rows(rows: int, features: int) -> None:
    if rows <= features:
        raise ValueError(
            f"a covariance needs more rows than columns, but there are {rows:,} rows and "
            f"{features:,} columns, so it is singular; add rows or drop columns"
        )
