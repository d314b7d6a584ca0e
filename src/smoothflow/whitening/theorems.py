"""Upper bounds on the mean of S after optimal blocks with Haar-random rotations."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from smoothflow.whitening.inputs import Array, as_count, as_spectrum, passive_count
from smoothflow.whitening.moments import excess
from smoothflow.whitening.schur_trace import log_mean_schur_variance


@dataclass(frozen=True)
class Bounds:
    """Bounds on the mean of S after one block, in nats, and the rate that holds at every depth.

    Attributes:
        non_standardness: S before the block, with the eigenvalues scaled to mean 1.
        precise: uses the whole spectrum. Proved for unitary rotations; close for orthogonal ones.
        var_max: uses the spectrum's variance and maximum. Proved for orthogonal rotations.
        loss_only: uses S alone. Proved for orthogonal rotations.
        log_gain: log(1 − ρ) with ρ = loss_only / S, which rounds to 1 once S is above about 18.
        limit: what ρ tends to as S → 0, 1 − 2KP/((D − 1)(D + 2)).

    Example:
        >>> proved = bounds([1, 2, 3, 4])
        >>> proved.after(10) < proved.loss_only < proved.non_standardness
        True
    """

    non_standardness: float
    precise: float
    var_max: float
    loss_only: float
    log_gain: float
    limit: float

    def after(self, blocks: int) -> float:
        """The proved bound at some depth, for blocks fitted one at a time.

        Args:
            blocks: their number L.

        Returns:
            ρᴸ S, which the mean of S does not exceed.
        """
        blocks = as_count(blocks, "blocks", minimum=0)
        return self.non_standardness * math.exp(blocks * math.log1p(-math.exp(self.log_gain)))

    def log10_blocks(self, tolerance: float) -> float:
        """The depth that the proof asks for, as a logarithm, since it overflows for S above 350.

        Args:
            tolerance: the S to reach, in nats.

        Returns:
            log₁₀ of the L at which ρᴸ S gets there; −∞ if S is already there.
        """
        if not tolerance > 0:
            raise ValueError(f"the tolerance must be positive, not {tolerance}")
        if self.non_standardness <= tolerance:
            return -math.inf
        log_fall = math.log(math.log(self.non_standardness / tolerance))
        return (log_fall - _log_minus_log1m(self.log_gain)) / math.log(10)


@dataclass(frozen=True)
class Spectrum:
    """Eigenvalues scaled to mean 1, held as λ − 1 and log λ so that neither end loses digits."""

    offsets: Array
    logs: Array

    @classmethod
    def of(cls, eigenvalues: Array) -> Self:
        # A power of two keeps the sum from overflowing and rounds nothing.
        values = np.ldexp(eigenvalues, -np.frexp(eigenvalues.max())[1])
        mean = values.mean()
        offsets = (values - mean) / mean
        # The mean's own rounding would otherwise show in an S of 1e-10.
        offsets -= offsets.mean()
        near = np.log1p(np.maximum(offsets, -0.5))
        return cls(offsets, np.where(offsets > -0.5, near, np.log(values / mean)))

    @property
    def non_standardness(self) -> float:
        return float(0.5 * excess(self.offsets, self.logs).sum())


def bounds(eigenvalues: ArrayLike, *, passive: int | None = None) -> Bounds:
    """Bound the mean of S after one optimal block, from the covariance's eigenvalues.

    The eigenvalues are scaled to mean 1 first; the block's result does not depend on their scale.
    With P passive and K = D − P active coordinates, each bound is S + (K/2) log r:

        precise      r = the mean variance of an active coordinate given the passive ones
        var-max      r = 1 − c Var(λ) / λ_max,                c = DP / ((D − 1)(D + 2))
        loss-only    r = 1 − 2c (1 − exp(−2S/D)) exp(−2S) / (1 + √(1 − exp(−2S)))²

    Args:
        eigenvalues: two or more positive numbers, in any order; they may repeat.
        passive: P; D // 2 by default.

    Returns:
        The `Bounds` of Theorems 1 to 3 in Draxler, Schnörr and Köthe (arXiv:2210.14032).

    Example:
        >>> result = bounds([1, 2, 3, 4])
        >>> round(result.precise, 6), round(result.var_max, 6), round(result.loss_only, 6)
        (0.119508, 0.186396, 0.219435)
    """
    values = as_spectrum(eigenvalues)
    features = len(values)
    passive = passive_count(features, passive)
    half_active = (features - passive) / 2
    mixing = features * passive / ((features - 1) * (features + 2))
    limit = 1 - 4 * half_active * mixing / features
    if values[0] == values[-1]:
        return Bounds(0.0, 0.0, 0.0, 0.0, log_gain=math.log1p(-limit), limit=limit)

    spectrum = Spectrum.of(values)
    s = spectrum.non_standardness
    log_variance = log_mean_schur_variance(spectrum.offsets, spectrum.logs, passive)
    spread = float(np.mean(spectrum.offsets**2) / (1 + spectrum.offsets.max()))
    log_shrinkage = (
        math.log(-2 * mixing * math.expm1(-2 * s / features))
        - 2 * s
        - 2 * math.log1p(math.sqrt(-math.expm1(-2 * s)))
    )
    log_fall = math.log(half_active) + _log_minus_log1m(log_shrinkage)
    return Bounds(
        non_standardness=s,
        precise=s + half_active * log_variance,
        var_max=s + half_active * math.log1p(-mixing * spread),
        loss_only=s - math.exp(log_fall),
        log_gain=log_fall - math.log(s),
        limit=limit,
    )


def _log_minus_log1m(log_x: float) -> float:
    """Return log(−log(1 − x)), also where x underflows."""
    return log_x if log_x < -40 else math.log(-math.log1p(-math.exp(log_x)))
