"""The coupling block that minimises S for a given rotation, in closed form."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from smoothflow.whitening.inputs import Array, as_array, as_mean, factor_covariance, passive_count
from smoothflow.whitening.moments import correlation_part


@dataclass(frozen=True, eq=False)
class Block:
    """A rotation, then an affine coupling. With u = rotation @ x, split after P coordinates:

        passive ↦ scale[:P] · u[:P] + shift[:P]
        active  ↦ scale[P:] · (u[P:] − regression @ u[:P]) + shift[P:]

    Attributes:
        rotation: (D, D).
        regression: (D − P, P), the least-squares prediction of active from passive coordinates.
        scale, shift: (D,).
        covariance: (D, D), of the block's output, whose mean is zero.
        non_standardness: S of the block's output.

    Example:
        >>> block = optimal_block([[2.0, 1.0], [1.0, 2.0]], np.eye(2))
        >>> block.regression.round(6).tolist()
        [[0.5]]
    """

    rotation: Array
    regression: Array
    scale: Array
    shift: Array
    covariance: Array
    non_standardness: float

    def __call__(self, rows: ArrayLike) -> Array:
        """Send rows of shape (..., D) through the block."""
        points = as_array(rows, "the rows")
        if points.shape[-1:] != self.scale.shape:
            raise ValueError(
                f"the rows must have shape (..., {len(self.scale)}), not {points.shape}"
            )
        return self.scale * _residual(points @ self.rotation.T, self.regression) + self.shift


def optimal_block(
    cov: ArrayLike,
    rotation: ArrayLike,
    *,
    mean: ArrayLike | None = None,
    passive: int | None = None,
) -> Block:
    """Return the coupling that minimises S after `rotation`.

    It is the best among couplings with a constant scale and a linear shift; on non-Gaussian
    data a nonlinear shift can do better. It leaves G unchanged. If the rotation's rows are the
    principal axes, it whitens completely.

    Args:
        cov: the data's covariance, (D, D).
        rotation: an orthogonal matrix, (D, D).
        mean: the data's mean; zero by default.
        passive: how many leading coordinates the coupling conditions on; D // 2 by default.

    Returns:
        The `Block`, which can be called on rows.

    Example:
        >>> round(optimal_block([[2.0, 1.0], [1.0, 2.0]], np.eye(2)).non_standardness, 9)
        0.0
    """
    variance, correlation_factor = factor_covariance(cov)
    features = len(variance)
    passive = passive_count(features, passive)
    rotation = as_array(rotation, "the rotation")
    if rotation.shape != (features, features):
        raise ValueError(
            f"the rotation must have the covariance's shape, ({features}, {features}), "
            f"not {rotation.shape}"
        )
    if not np.allclose(rotation @ rotation.T, np.eye(features), rtol=0, atol=1e-4):
        raise ValueError("the rotation is not orthogonal: its rows must be orthonormal")
    factor = triangular_factor(rotation @ (np.sqrt(variance)[:, None] * correlation_factor))
    regression = np.linalg.solve(factor[:passive, :passive].T, factor[passive:, :passive].T).T
    whitened, scale = couple(factor, passive)
    return Block(
        rotation=rotation,
        regression=regression,
        scale=scale,
        shift=-scale * _residual(rotation @ as_mean(mean, features), regression),
        covariance=whitened @ whitened.T,
        non_standardness=float(correlation_part(whitened)),
    )


def triangular_factor(root: NDArray[Any]) -> NDArray[Any]:
    """Return lower triangular L with L Lᴴ = A Aᴴ, batched.

    Forming A Aᴴ would round away every eigenvalue below 1e-16 of the largest. Householder
    reflections keep them, provided that the long columns of A come first.
    """
    order = np.argsort(-np.abs(root).max(axis=-2), axis=-1)
    graded = np.take_along_axis(root, order[..., None, :], axis=-1)
    return np.asarray(np.linalg.qr(graded.swapaxes(-1, -2), mode="r")).swapaxes(-1, -2)


def couple(factor: NDArray[Any], passive: int) -> tuple[NDArray[Any], Array]:
    """Return the covariance's triangular factor after the optimal coupling, and the scales.

    The factor's diagonal blocks are square roots of Σ_pp and of the Schur complement, so the
    coupling clears the block between them and gives each row unit length.
    """
    separated = factor.copy()
    separated[..., passive:, :passive] = 0
    scale = 1 / np.linalg.norm(separated, axis=-1)
    return separated * scale[..., None], scale


def _residual(rotated: Array, regression: Array) -> Array:
    passive, active = np.split(rotated, [regression.shape[1]], axis=-1)
    return np.concatenate([passive, active - passive @ regression.T], axis=-1)
