"""Kernel estimates of a distribution on the latent line."""

import math

import numpy as np
from scipy.ndimage import gaussian_filter1d

from smoothflow.tables.parts import Array

MESH_POINTS = 1024


def mesh_for(latent: Array, bandwidth: float) -> Array:
    # Whole numbers for ends, which would otherwise give the extremes away.
    ends = math.floor(latent.min() - 5 * bandwidth), math.ceil(latent.max() + 5 * bandwidth)
    return np.linspace(*ends, MESH_POINTS + 1)


def smoothed(mesh: Array, points: Array, masses: Array, bandwidth: float) -> Array:
    """The mass that a kernel estimate puts below each point of an even mesh."""
    ends = mesh[0], mesh[-1]
    binned = np.histogram(np.clip(points, *ends), len(mesh) - 1, ends, weights=masses)[0]
    binned = gaussian_filter1d(binned.astype(float), bandwidth / (mesh[1] - mesh[0]), truncate=6)
    return np.append(0.0, np.cumsum(binned + 1e-9 * masses.sum() / len(binned)))
