"""Recipes for flows on periodic lattices."""

from collections.abc import Sequence

import numpy as np
import torch

from smoothflow.families import Family, resolve_family
from smoothflow.flows import Flow, Normal
from smoothflow.lattice.checkerboard import CheckerboardCoupling
from smoothflow.lattice.coarse_to_fine import CoarseToFine
from smoothflow.lattice.flow import LatticeFlow
from smoothflow.lattice.free_field import free_conditionals
from smoothflow.lattice.geometry import Integers, checked_shape
from smoothflow.lattice.ordering import plan_groups, wire
from smoothflow.lattice.stage import Stage
from smoothflow.lattice.zero_mode import FieldScale, ZeroMode
from smoothflow.layers import Layer
from smoothflow.randomness import seeded
from smoothflow.validation import require_count

DESIGNS = ("coarse_to_fine", "coupling")
# Given its neighbours, a site is close to Gaussian: it needs few members, and no narrow ones.
_FAMILY, _DEPTH, _WIDTH = "cubic-conjugation", 4, 1.0
# How many earlier sites a coarse, a middle and a finest site reads, for each axis of the lattice.
_NEIGHBOURS = (16, 10, 2)
# An untrained flow is close to a free field that is correlated over this share of the lattice.
_STARTING_LENGTH = 0.25
# The size of a site's value where the action's coefficients are of order one.
_SPREAD = 0.4


def lattice_flow(
    shape: Sequence[int],
    *,
    design: str = "coarse_to_fine",
    family: Family | str | None = None,
    hidden: Sequence[int] | None = None,
    symmetric: bool | None = None,
    layers: int | None = None,
    zero_mode: bool = False,
    seed: int | None = None,
) -> Flow:
    """A flow for a real field on a periodic lattice whose sides `shape` lists.

    `design="coarse_to_fine"` draws the sites in groups, from a sparse sublattice to the last
    checkerboard half. It suits actions that couple nearest neighbours and are the same at every
    site. With `symmetric`, φ and −φ have exactly the same density. By default the energy decides:
    `fit_energy` makes an untrained flow symmetric if `torch.neg` is among its `symmetries`.

    `design="coupling"` has `layers` checkerboard couplings (8) with circular convolutions.
    `zero_mode` adds a layer that can split the field's mean into two peaks, and `fit_energy` then
    trains that layer first.

    `hidden` gives the networks' widths: (32, 32), or channels (8, 8) for couplings. A `family`
    given by name has a stack of four, which start at width 1. The default is cubic conjugation.
    """
    shape = checked_shape(shape)
    chosen = resolve_family(family or _FAMILY, depth=_DEPTH, width=_WIDTH)
    if design not in DESIGNS:
        raise ValueError(f"design must be {' or '.join(DESIGNS)}, not {design!r}")
    if design == "coupling" and symmetric:
        raise ValueError("symmetric needs the coarse_to_fine design; couplings have zero_mode")
    if design != "coupling" and (zero_mode or layers is not None):
        raise ValueError("zero_mode and layers belong to the coupling design")
    if hidden is None:
        hidden = (8, 8) if design == "coupling" else (32, 32)
    if not isinstance(hidden, Sequence) or not hidden:
        raise ValueError(f"hidden must list one or more widths, as in (32, 32), not {hidden!r}")
    widths = [require_count("each of hidden", width) for width in hidden]
    with seeded(seed):
        body: list[Layer] = []
        if design == "coupling":
            body.append(FieldScale(shape, start=_SPREAD))
            body += [
                CheckerboardCoupling(shape, parity=index % 2, family=chosen, hidden=widths)
                for index in range(require_count("layers", 8 if layers is None else layers))
            ]
        else:
            body.append(_coarse_to_fine(shape, chosen, widths, symmetric))
        if zero_mode:
            body.append(ZeroMode(shape))
    return LatticeFlow(Normal(shape), body)


def _coarse_to_fine(
    shape: tuple[int, ...], family: Family, hidden: list[int], symmetric: bool | None
) -> CoarseToFine:
    # Half of all sites are finest ones, whose density depends only on their neighbours' sum.
    widths = (hidden, hidden, [max(1, hidden[0] // 2)])
    m2, dtype = (_STARTING_LENGTH * max(shape)) ** -2, torch.get_default_dtype()
    drawn: list[Integers] = [np.zeros(1, np.int64)]
    stages = []
    for groups, count, width in zip(plan_groups(shape), _NEIGHBOURS, widths, strict=True):
        if not groups:
            continue
        wiring = wire(shape, drawn, groups, count * len(shape))
        guess, spread = free_conditionals(shape, m2, wiring.offsets)
        stage = Stage(
            neighbours=torch.from_numpy(wiring.neighbours),
            kinds=torch.from_numpy(wiring.kinds),
            sizes=[len(group) for group in groups],
            guess=torch.from_numpy(guess).to(dtype),
            spread=torch.from_numpy(spread).to(dtype),
            family=family,
            hidden=width,
        )
        stages.append(stage)
        drawn += groups
    return CoarseToFine(
        shape=shape,
        order=torch.from_numpy(np.concatenate(drawn)),
        family=family,
        spread=_SPREAD,
        stages=stages,
        symmetric=symmetric,
    )
