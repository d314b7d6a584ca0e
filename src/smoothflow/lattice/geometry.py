"""Periodic lattices, with their sites numbered in row-major order."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from smoothflow.memory import require_event_size
from smoothflow.validation import require_count

Integers = NDArray[np.int64]


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """The lattice's sides as a tuple, or a message about what is wrong with them."""
    if isinstance(shape, str) or not isinstance(shape, Sequence) or not shape:
        raise ValueError(f"shape must list the lattice's sides, as in (20, 20), not {shape!r}")
    sides = tuple(require_count("each side of the lattice", side, least=2) for side in shape)
    return require_event_size(sides)


def coordinates(shape: Sequence[int]) -> Integers:
    """Every site's coordinates, of shape `(sites, axes)`."""
    return np.indices(shape).reshape(len(shape), -1).T


def sites_at(shape: Sequence[int], offsets: Integers) -> Integers:
    """The number of the site at each of `offsets` from each site, of shape `(sites, offsets)`."""
    reached = coordinates(shape)[:, None] + offsets
    return np.asarray(np.ravel_multi_index(tuple(np.moveaxis(reached, -1, 0)), shape, mode="wrap"))


def nearest_neighbours(shape: Sequence[int]) -> Integers:
    """Each site's neighbours along the axes. On a side of two, one site fills both places."""
    steps = np.eye(len(shape), dtype=np.int64)
    return sites_at(shape, np.concatenate([steps, -steps]))
