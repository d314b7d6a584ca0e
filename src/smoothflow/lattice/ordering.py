"""The order in which a coarse-to-fine flow draws the sites, and what each site is told.

Each level of the lattice keeps every second coordinate of the finer one. Sites that are drawn
together are independent given the earlier ones, so a level is split into groups of sites that lie
well apart. A site then depends on its nearest earlier sites, as in Vecchia's approximation.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from smoothflow.lattice.geometry import Integers, coordinates

# Sites that are drawn together lie further apart than this many spacings of their level: the
# coarse ones, and then the middle ones. What they share is lost, and that grows with the volume.
_SEPARATIONS = (5.6, 5.6)
# Correlations fall faster in more dimensions, while a ball holds many more sites.
_SEPARATIONS_BEYOND_PLANE = (2.1, 2.5)
# The coarsest levels have too few sites for a network each, so up to this many share one.
_MOST_TOP_SITES = 64


class Wiring(NamedTuple):
    """What the sites of some consecutive groups read, in the order of drawing."""

    neighbours: Integers
    """For each site, earlier sites by their place in the order, from 1. Zero stands for none."""
    kinds: Integers
    """For each site, a number shared by all whose neighbours lie at the same offsets."""
    offsets: Integers
    """For each kind, its neighbours' offsets, of shape `(kinds, count, axes)`; zeros for none."""


def plan_stages(shape: Sequence[int]) -> list[list[Integers]]:
    """The groups that are drawn after site 0, in order, as the stages that share a network.

    The last two stages, of which the first may be empty, fill the finest level: its *middle* sites,
    and then the *finest*. Those are a checkerboard half whose neighbours on the axes are all drawn.
    """
    points = coordinates(shape)
    coarse, middle = _SEPARATIONS if len(shape) <= 2 else _SEPARATIONS_BEYOND_PLANE
    *levels, (even, odd) = _levels(shape)
    stages: list[list[Integers]] = []
    count = 1
    for index, level in enumerate(levels):
        radius = coarse * 2 ** (len(levels) - index)
        count += sum(map(len, level))
        if not stages or count > _MOST_TOP_SITES:
            stages.append([])
        stages[-1] += [group for sites in level for group in _split(sites, points, shape, radius)]
    finest, *seams = _split(np.sort(odd), points, shape, 1.0)
    return [*stages, _split(even, points, shape, middle) + seams, [finest]]


def wire(
    shape: Sequence[int], earlier: Sequence[Integers], groups: Sequence[Integers], count: int
) -> Wiring:
    """Connect each site of `groups`, which follow the groups `earlier`, to `count` sites."""
    points, sides = coordinates(shape), np.array(shape)
    drawn = np.concatenate(earlier)
    count = min(count, len(drawn) + sum(map(len, groups[:-1])))
    neighbours, patterns = [], []
    for group in groups:
        places = np.zeros((len(group), count), np.int64)
        offsets = np.zeros((len(group), count, len(shape)), np.int64)
        # Spare candidates, so that ties are broken by offset, alike for every site.
        ranks = np.arange(1, min(len(drawn), 2 * count) + 1)
        found = KDTree(points[drawn], boxsize=sides).query(points[group], ranks)[1]
        apart = (points[drawn[found]] - points[group, None] + sides // 2) % sides - sides // 2
        squares = (apart**2).sum(-1)
        best = np.lexsort((*np.moveaxis(apart, -1, 0), squares))[:, :count]
        left_out = np.sort(squares)[:, count, None] if len(ranks) > count else np.inf
        rows = np.arange(len(group))[:, None]
        # Of sites at one distance, all are read or none, so that no direction is favoured.
        is_read = squares[rows, best] < np.maximum(left_out, squares.min(1, keepdims=True) + 1)
        places[:, : best.shape[1]] = (found[rows, best] + 1) * is_read
        offsets[:, : best.shape[1]] = apart[rows, best] * is_read[..., None]
        neighbours.append(places)
        patterns.append(offsets)
        drawn = np.concatenate([drawn, group])
    distinct, kinds = np.unique(np.concatenate(patterns), axis=0, return_inverse=True)
    return Wiring(np.concatenate(neighbours), kinds.reshape(-1), distinct)


def _levels(shape: Sequence[int]) -> list[tuple[Integers, Integers]]:
    """The sites that each level adds to site 0, coarsest level first, by checkerboard colour."""
    axes = [np.arange(side) for side in shape]
    levels = []
    while any(len(axis) > 1 for axis in axes):
        axes = [_widest_gap_last(axis, side) for axis, side in zip(axes, shape, strict=True)]
        sites = np.ravel_multi_index(np.meshgrid(*axes, indexing="ij"), shape).reshape(-1)
        indices = coordinates([len(axis) for axis in axes])
        order = _dither_order(indices)
        sites, odd_axes = sites[order], (indices[order] % 2).sum(1)
        levels.append((sites[(odd_axes % 2 == 0) & (odd_axes > 0)], sites[odd_axes % 2 == 1]))
        axes = [axis[::2] for axis in axes]
    origin = np.array([axis[0] for axis in axes])
    # The lattice is periodic, so the one site that remains can be moved to the origin.
    moved = np.ravel_multi_index(tuple((coordinates(shape) - origin).T), shape, mode="wrap")
    return [(moved[even], moved[odd]) for even, odd in reversed(levels)]


def _dither_order(indices: Integers) -> Integers:
    """An order of a grid's points that lists one regular sublattice after another (Bayer's).

    Colouring in this order gives those sublattices as groups, whose sites are all of one kind.
    """
    keys = []
    for bit in range(int(indices.max()).bit_length()):
        digits = (indices >> bit) & 1
        keys += [digits.sum(1) % 2, *digits.T[1:]]
    return np.lexsort(keys[::-1])


def _widest_gap_last(axis: Integers, side: int) -> Integers:
    """Of an odd number of gaps, halving leaves the last as it is, so that should be the widest."""
    if len(axis) % 2 == 0:
        return axis
    return np.roll(axis, -int(np.argmax((axis - np.roll(axis, 1)) % side)))


def _split(
    sites: Integers, points: Integers, shape: Sequence[int], radius: float
) -> list[Integers]:
    """Greedily colour `sites` so that no two of one colour lie within `radius`."""
    if not len(sites):
        return []
    close = KDTree(points[sites], boxsize=shape).query_ball_point(points[sites], radius)
    colours = np.full(len(sites), -1)
    for index, others in enumerate(close):
        taken = set(colours[others].tolist())
        colours[index] = min(set(range(len(taken) + 1)) - taken)
    return [sites[colours == colour] for colour in range(colours.max() + 1)]
