"""The symmetries that a coarse-to-fine layer takes on, once the energy is seen to have them."""

from collections.abc import Iterator
from itertools import combinations, product

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from smoothflow.lattice.coarse_to_fine import CoarseToFine
from smoothflow.lattice.geometry import Integers
from smoothflow.randomness import make_generator
from smoothflow.sampling.energy import Energy


@torch.no_grad()
def adopt_symmetries(layer: CoarseToFine, energy: Energy) -> None:
    """Make φ → −φ exact if it is declared, and tie weights if the energy is isotropic."""
    fields = torch.randn(4, *layer.shape, generator=make_generator(0), dtype=torch.float64)
    values = energy(fields, lenient=True)

    def keeps(moved: Tensor) -> bool:
        return bool(values.isfinite().all()) and torch.allclose(energy(moved, lenient=True), values)

    declared = getattr(energy.function, "symmetries", ())
    # A subclass that adds an external field may have inherited the declaration.
    if layer.symmetric is None and torch.neg in ([declared] if callable(declared) else declared):
        layer.is_odd = keeps(-fields)
    mirrored = [fields.flip(1 + axis) for axis in range(len(layer.shape))]
    turned = [fields.transpose(1 + a, 1 + b).contiguous() for a, b in _equal_axes(layer.shape)]
    if all(map(keeps, mirrored + turned)):
        tie_weights(layer)


def tie_weights(layer: CoarseToFine) -> None:
    """Give one weight to the neighbours that a rotation or reflection carries into each other."""
    for stage in layer.stages:
        stage.ties.copy_(torch.from_numpy(_orbits(layer.shape, layer.offsets(stage))))


def _orbits(shape: tuple[int, ...], offsets: Integers) -> Integers:
    """For each kind and neighbour, the first of those that are alike by symmetry."""
    numbers = np.arange(offsets[..., 0].size).reshape(offsets.shape[:2])

    def sorted_sites(moved: Integers) -> Iterator[tuple[bytes, Integers]]:
        """Each kind's set of neighbours, and their numbers in the set's order."""
        sites = np.ravel_multi_index(tuple(np.moveaxis(moved, -1, 0)), shape, mode="wrap")
        for own, row in zip(np.asarray(sites), numbers, strict=True):
            yield np.sort(own).tobytes(), row[own.argsort(kind="stable")]

    kinds = dict(sorted_sites(offsets))
    links = np.hstack(
        [
            [row, kinds[sites]]
            for moved in _images(shape, offsets)
            for sites, row in sorted_sites(moved)
            if sites in kinds
        ]
    )
    graph = coo_array((np.ones(links.shape[1]), tuple(links)), shape=(numbers.size,) * 2)
    labels = connected_components(graph, directed=False)[1]
    return np.asarray(np.unique(labels, return_index=True)[1][labels])


def _images(shape: tuple[int, ...], offsets: Integers) -> Iterator[Integers]:
    """The offsets under all eight symmetries of a square, or the simplest ones of a larger cube."""
    axes = len(shape)
    mirrors = [np.ones(axes, int), -np.ones(axes, int), *(1 - 2 * np.eye(axes, dtype=int))]
    for mirror, (a, b) in product(mirrors, [(0, 0), *_equal_axes(shape)]):
        moved = offsets * mirror
        moved[..., [a, b]] = moved[..., [b, a]]
        yield moved


def _equal_axes(shape: tuple[int, ...]) -> list[tuple[int, int]]:
    return [(a, b) for a, b in combinations(range(len(shape)), 2) if shape[a] == shape[b]]
