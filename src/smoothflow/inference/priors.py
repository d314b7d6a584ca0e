"""Priors that SciPy lacks, and the maps that turn standard normal numbers into any prior's."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from smoothflow.validation import require_count, require_positive

# Beyond this, a normal's tail probability underflows.
_FARTHEST = 37.0


@dataclass(frozen=True)
class Ordered:
    """A prior for `size` increasing numbers: independent draws of `distribution`, sorted.

    It gives the components of a mixture an order, and so one posterior mode in place of `size`!.
    The prior is normalised, so log Z is that of the model with free labels.

    Args:
        distribution: a continuous SciPy or PyTorch distribution of one number.
        size: the length of the vector.

    Example:
        >>> from scipy import stats
        >>> prior = {"centres": sf.inference.Ordered(stats.norm(0, 5), 3)}
    """

    distribution: Any
    size: int

    def __post_init__(self) -> None:
        require_count("size", self.size)


@dataclass(frozen=True)
class Periodic:
    """A uniform prior for a number that wraps around, such as a phase.

    A summary then gives the mean and the quantiles around the circle.

    Args:
        low: the start of the period.
        high: its end, which is the same place.

    Example:
        >>> prior = {"hour": sf.inference.Periodic(0, 24)}
    """

    low: float = 0.0
    high: float = math.tau

    def __post_init__(self) -> None:
        require_positive("high − low", self.high - self.low)


@dataclass(frozen=True)
class LKJCholesky:
    """A prior for the lower Cholesky factor L of a correlation matrix R = L Lᵀ.

    R has the density det(R)^(concentration − 1) of Lewandowski, Kurowicka and Joe (2009).

    Args:
        size: the side of the matrix.
        concentration: 1 is uniform over correlation matrices, and more favours the identity.

    Example:
        >>> prior = {"root": sf.inference.LKJCholesky(3, concentration=2)}
    """

    size: int
    concentration: float = 1.0

    def __post_init__(self) -> None:
        require_count("size", self.size, least=2)
        require_positive("concentration", self.concentration)


class NormalMap(NamedTuple):
    """Turns `(points, size)` standard normal numbers into draws of a prior."""

    size: int
    apply: Callable[[np.ndarray], np.ndarray]
    period: tuple[float, float] | None = None


def normal_map(name: str, prior: Any) -> NormalMap:
    """The map for the prior of the parameter `name`."""
    kind = type(prior).__name__
    if isinstance(prior, Periodic):
        uniform = normal_map(name, stats.uniform(prior.low, prior.high - prior.low))
        return uniform._replace(period=(prior.low, prior.high))
    if isinstance(prior, Ordered):
        if _shape(name, prior.distribution) != ():
            raise ValueError(f"the ordered prior of {name!r} needs a distribution of one number")
        return NormalMap(prior.size, partial(_ordered, prior.distribution))
    if isinstance(prior, LKJCholesky):
        return NormalMap(math.comb(prior.size, 2), partial(_correlation_factor, prior))
    if kind == "dirichlet_frozen":
        return NormalMap(len(prior.alpha) - 1, partial(_simplex, prior.alpha))
    if kind == "multivariate_normal_frozen":
        return NormalMap(prior.dim, partial(_correlated, prior.mean, np.linalg.cholesky(prior.cov)))
    shape = _shape(name, prior)
    period = None
    if _family(prior) == "vonmises" and shape == ():
        period = (float(prior.median()) - math.pi, float(prior.median()) + math.pi)
    return NormalMap(math.prod(shape), partial(_independent, prior, shape), period)


def _family(distribution: Any) -> str:
    return getattr(getattr(distribution, "dist", None), "name", "")


def _shape(name: str, distribution: Any) -> tuple[int, ...]:
    if not any(hasattr(distribution, method) for method in ("isf", "iccdf")):
        raise TypeError(
            f"the prior of {name!r} is a {type(distribution).__name__}: give a SciPy distribution "
            "such as stats.norm(0, 1), stats.dirichlet or stats.multivariate_normal, or one of "
            "Ordered, Periodic and LKJCholesky from sf.inference"
        )
    median = distribution.median()
    if not np.isfinite(median).all():
        raise ValueError(f"the prior of {name!r} has invalid arguments, such as a scale of zero")
    return np.shape(median)


def _quantiles(distribution: Any, z: np.ndarray) -> np.ndarray:
    """The quantiles at Φ(z), each from its nearer tail, so that both tails keep their digits."""
    if _family(distribution) == "norm":
        return distribution.mean() + distribution.std() * z
    tail = special.ndtr(-np.abs(z).clip(max=_FARTHEST))
    names = ("ppf", "isf") if hasattr(distribution, "isf") else ("icdf", "iccdf")
    lower, upper = (getattr(distribution, name)(tail) for name in names)
    # Some of SciPy's upper quantiles are computed from 1 − tail, which rounds to 1.
    if not np.isfinite(upper).all():
        upper = np.where(np.isfinite(upper), upper, getattr(distribution, names[1])(2e-16))
    return np.where(z < 0, lower, upper)


def _independent(distribution: Any, shape: tuple[int, ...], z: np.ndarray) -> np.ndarray:
    values = _quantiles(distribution, z.reshape(len(z), *shape))
    is_discrete = isinstance(getattr(distribution, "dist", None), stats.rv_discrete)
    return values.astype(np.int64) if is_discrete and (values % 1 == 0).all() else values


def _correlated(mean: np.ndarray, factor: np.ndarray, z: np.ndarray) -> np.ndarray:
    return mean + z @ factor.T


def _ordered(distribution: Any, z: np.ndarray) -> np.ndarray:
    # Each number is the least of the remaining ones, which are uniform above the one before.
    log_above = (special.log_ndtr(-z) / np.arange(z.shape[1], 0, -1)).cumsum(1)
    return _quantiles(distribution, -special.ndtri_exp(log_above))


def _simplex(alpha: np.ndarray, z: np.ndarray) -> np.ndarray:
    # Each share is a beta-distributed part of what the earlier ones left.
    own, later = alpha[:-1], alpha[::-1].cumsum()[::-1][1:]
    taken, left = _quantiles(stats.beta(own, later), z), _quantiles(stats.beta(later, own), -z)
    ones = np.ones((len(z), 1))
    return np.hstack([taken, ones]) * np.hstack([ones, left.cumprod(1)])


def _correlation_factor(prior: LKJCholesky, z: np.ndarray) -> np.ndarray:
    # The partial correlations of a vine are independent, and beta-distributed on (−1, 1).
    rows, places = np.tril_indices(prior.size, -1)
    shapes = prior.concentration + (prior.size - 2 - places) / 2
    partial_correlations = np.tile(np.eye(prior.size), (len(z), 1, 1))
    partial_correlations[:, rows, places] = 2 * _quantiles(stats.beta(shapes, shapes), z) - 1
    left = np.sqrt(1 - partial_correlations[:, :, :-1] ** 2).cumprod(2)
    partial_correlations[:, :, 1:] *= left
    return partial_correlations
