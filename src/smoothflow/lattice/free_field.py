"""The free field, λ = 0, whose distribution is Gaussian."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from smoothflow.lattice.geometry import Integers, coordinates

Reals = NDArray[np.float64]


def free_spectrum(shape: Sequence[int], m2: float) -> Reals:
    """The action's eigenvalues, m² + Σ_μ (2 − 2 cos k_μ), on the grid of momenta."""
    momenta = 2 * np.pi * coordinates(shape) / shape
    return np.reshape(m2 + (2 - 2 * np.cos(momenta)).sum(1), shape)


def free_conditionals(shape: Sequence[int], m2: float, offsets: Integers) -> tuple[Reals, Reals]:
    """A site's mean, as weights on the sites at `offsets`, and its standard deviation given those.

    `offsets` has shape `(cases, count, axes)`. An offset of zero is padding, and gets no weight.
    """
    propagator = np.fft.ifftn(0.5 / free_spectrum(shape, m2)).real

    def covariance(apart: Integers) -> Reals:
        return np.asarray(propagator[tuple(np.moveaxis(apart % shape, -1, 0))])

    present = np.asarray(offsets.any(-1))
    among = covariance(offsets[:, :, None] - offsets[:, None])
    among = np.where(present[:, :, None] & present[:, None], among, np.eye(offsets.shape[1]))
    towards = covariance(offsets) * present
    weights = np.asarray(np.linalg.solve(among, towards[..., None])[..., 0])
    return weights, np.sqrt(propagator.flat[0] - (weights * towards).sum(1))
