"""Turn lists, arrays and tensors into checked float64 arrays, or say what is wrong with them."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from smoothflow.arrays import real_array

Array = NDArray[np.float64]
Seed = int | np.random.Generator | None

_EPSILON = float(np.finfo(np.float64).eps)


def as_array(values: Any, what: str) -> Array:
    """Return finite real values in float64."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        # NumPy has no bfloat16.
        values = values.double() if values.is_floating_point() else values
        values = values.numpy()
    try:
        array = real_array(values).astype(np.float64, copy=False)
    except ValueError as error:
        raise ValueError(f"{what} must be a regular array of real numbers ({error})") from None
    if bad := np.count_nonzero(~np.isfinite(array)):
        raise ValueError(
            f"{what} must be finite, but {bad:,} values are missing (NaN), masked or infinite"
        )
    return array


def as_count(value: Any, what: str, *, minimum: int) -> int:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{what} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)


def as_mean(mean: ArrayLike | None, features: int) -> Array:
    if mean is None:
        return np.zeros(features)
    vector = as_array(mean, "the mean")
    if vector.shape != (features,):
        raise ValueError(
            f"the mean must have shape ({features},) to match the covariance, not {vector.shape}"
        )
    return vector


def as_spectrum(eigenvalues: ArrayLike) -> Array:
    """Return at least two positive eigenvalues, in ascending order."""
    spectrum = as_array(eigenvalues, "the eigenvalues")
    if spectrum.ndim != 1:
        raise ValueError(
            f"the eigenvalues must be a vector, not of shape {spectrum.shape}; "
            "for a covariance matrix, pass numpy.linalg.eigvalsh(cov)"
        )
    if len(spectrum) < 2:
        raise ValueError(f"a coupling needs at least two eigenvalues, not {len(spectrum)}")
    spectrum = np.sort(spectrum)
    if spectrum[0] <= 0:
        raise ValueError(
            f"the eigenvalues must be positive, but the smallest is {spectrum[0]:.3g}: the "
            "covariance is singular or not positive definite; drop redundant columns or add noise"
        )
    if np.log10(spectrum[-1]) - np.log10(spectrum[0]) > 300:
        raise ValueError("the eigenvalues span more than 300 decades, which is singular in float64")
    return spectrum


def passive_count(features: int, passive: int | None) -> int:
    """Return P, the number of coordinates that a coupling conditions on; D // 2 by default."""
    if features < 2:
        raise ValueError(f"a coupling needs at least two dimensions, not {features}")
    if passive is None:
        return features // 2
    if as_count(passive, "passive", minimum=1) >= features:
        raise ValueError(f"passive must be below the dimension, {features}, not {passive}")
    return int(passive)


def factor_covariance(cov: Any, names: Sequence[str] | None = None) -> tuple[Array, Array]:
    """Return the variances and the Cholesky factor of the correlation matrix.

    Judging the correlations rather than the covariance keeps the verdict free of the columns'
    units: a variance of 1e-30 beside one of 1e30 is not singular.
    """
    matrix = as_array(cov, "the covariance")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.size == 0:
        raise ValueError(
            f"the covariance must be a square matrix, not of shape {matrix.shape}; "
            "for rows of data, use Moments(rows)"
        )
    labels = [str(i) for i in range(len(matrix))] if names is None else [repr(n) for n in names]
    variance = np.diag(matrix).copy()
    if (variance < 0).any():
        raise ValueError(
            "the covariance is not positive definite: the variance is negative in "
            + _columns(labels, variance < 0)
        )
    if (variance == 0).any():
        raise ValueError(
            f"the covariance is singular: nothing varies in {_columns(labels, variance == 0)}; "
            "drop constant columns or add a little noise"
        )
    deviation = np.sqrt(variance)
    correlation = matrix / deviation[:, None] / deviation
    rounding = _rounding_of(cov)
    asymmetry = np.abs(correlation - correlation.T)
    if asymmetry.max() > max(1e-6, 100 * rounding):
        i, j = np.unravel_index(asymmetry.argmax(), asymmetry.shape)
        raise ValueError(
            f"the covariance is not symmetric: entry ({i}, {j}) is {matrix[i, j]:.7g} "
            f"but entry ({j}, {i}) is {matrix[j, i]:.7g}"
        )
    correlation = (correlation + correlation.T) / 2
    np.fill_diagonal(correlation, 1.0)
    _require_positive_definite(correlation, rounding, labels)
    return variance, np.asarray(np.linalg.cholesky(correlation))


def _rounding_of(values: Any) -> float:
    """The rounding that the entries suffered before they were widened to float64."""
    return _EPSILON if "float32" not in str(getattr(values, "dtype", "")) else 2.0**-23


def _require_positive_definite(correlation: Array, rounding: float, labels: list[str]) -> None:
    eigenvalues = np.linalg.eigvalsh(correlation)
    # The first term is the entries' own rounding; the second covers sums over rows and LAPACK.
    noise = rounding * np.sqrt(len(labels)) + 16 * _EPSILON * eigenvalues[-1]
    if eigenvalues[0] > noise:
        return
    if eigenvalues[0] < -100 * noise:
        raise ValueError(
            "the covariance is not positive definite: its correlation matrix has the negative "
            f"eigenvalue {eigenvalues[0]:.3g}"
        )
    eigenvalues, vectors = np.linalg.eigh(correlation)
    weight = np.linalg.norm(vectors[:, eigenvalues <= max(noise, eigenvalues[0])], axis=1)
    raise ValueError(
        f"the covariance is singular: {_columns(labels, weight > 1e-4 * weight.max())} are "
        "linearly dependent; drop the redundant ones or add a little noise"
    )


def _columns(labels: list[str], chosen: NDArray[np.bool_]) -> str:
    listed = [labels[i] for i in np.flatnonzero(chosen)]
    more = f" and {len(listed) - 8} more" if len(listed) > 8 else ""
    return ("column " if len(listed) == 1 else "columns ") + ", ".join(listed[:8]) + more
