"""S through optimal blocks with Haar-random rotations, many runs at a time."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from smoothflow.whitening.blocks import couple, triangular_factor
from smoothflow.whitening.inputs import Array, Seed, as_count, as_spectrum, passive_count
from smoothflow.whitening.moments import correlation_part
from smoothflow.whitening.theorems import Spectrum

Group = Literal["orthogonal", "unitary"]

# Runs are taken in batches of this many matrix entries, to bound memory.
_BATCH_ENTRIES = 2**20


def random_rotations(
    features: int, count: int, *, group: Group = "orthogonal", seed: Seed = None
) -> NDArray[Any]:
    """Draw matrices from the uniform (Haar) measure.

    Args:
        features: their side D.
        count: how many.
        group: "orthogonal", or "unitary" for complex ones.
        seed: a number or a NumPy generator.

    Returns:
        An array `(count, D, D)`.

    Example:
        >>> (rotation,) = random_rotations(3, 1, seed=0)
        >>> np.allclose(rotation @ rotation.T, np.eye(3))
        True
    """
    features = as_count(features, "features", minimum=1)
    shape = (as_count(count, "count", minimum=0), features, features)
    _check_group(group)
    generator = np.random.default_rng(seed)
    noise: NDArray[Any] = generator.standard_normal(shape)
    if group == "unitary":
        noise = noise + 1j * generator.standard_normal(shape)
    q, r = np.linalg.qr(noise)
    # LAPACK's choice of phases is not uniform; making R's diagonal positive undoes it.
    diagonal = np.diagonal(r, axis1=-2, axis2=-1)
    return q * (diagonal / np.abs(diagonal))[:, None, :]


def simulate(
    eigenvalues: ArrayLike,
    *,
    blocks: int = 1,
    runs: int = 100,
    group: Group = "orthogonal",
    passive: int | None = None,
    seed: Seed = None,
) -> Array:
    """Return S after 0, 1, ..., `blocks` optimal blocks.

    Every block of every run draws its own rotation. As in `bounds`, the eigenvalues are first
    scaled to mean 1. Rounding stops the fall of S near 1e-30 D².

    Args:
        eigenvalues: those of the data's covariance, `(D,)`.
        blocks: the depth to follow.
        runs: the number of independent sequences of rotations.
        group: "orthogonal", or "unitary", for which the precise bound is proved.
        passive: how many coordinates a coupling conditions on; D // 2 by default.
        seed: a number or a NumPy generator.

    Returns:
        S in nats, `(runs, blocks + 1)`.

    Example:
        >>> simulate([1, 2, 3, 4], blocks=3, runs=10, seed=0).shape
        (10, 4)
    """
    spectrum = as_spectrum(eigenvalues)
    passive = passive_count(len(spectrum), passive)
    blocks = as_count(blocks, "blocks", minimum=0)
    result = np.empty((as_count(runs, "runs", minimum=1), blocks + 1))
    _check_group(group)
    generator = np.random.default_rng(seed)
    batch = max(1, _BATCH_ENTRIES // len(spectrum) ** 2)
    for start in range(0, runs, batch):
        rows = result[start : start + batch]
        path = descend(spectrum, len(rows), group, passive, generator)
        rows[:] = np.stack(list(islice(path, blocks + 1)), axis=1)
    return result


def descend(
    spectrum: Array, runs: int, group: Group, passive: int, generator: np.random.Generator
) -> Iterator[Array]:
    """Yield each run's S before the first block, then after one block after another."""
    yield np.full(runs, Spectrum.of(spectrum).non_standardness)
    factor: NDArray[Any] = np.diag(np.sqrt(spectrum / spectrum.max()))
    while True:
        rotations = random_rotations(len(spectrum), runs, group=group, seed=generator)
        factor, _ = couple(triangular_factor(rotations @ factor), passive)
        yield correlation_part(factor)


def _check_group(group: str) -> None:
    if group not in ("orthogonal", "unitary"):
        raise ValueError(f"group must be 'orthogonal' or 'unitary', not {group!r}")
