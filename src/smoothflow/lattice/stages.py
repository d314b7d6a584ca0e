"""An untrained coarse-to-fine layer for a lattice: its stages, wired and set to a free field."""

from collections.abc import Sequence

import numpy as np
import torch

from smoothflow.families import Family
from smoothflow.lattice.coarse_to_fine import CoarseToFine
from smoothflow.lattice.free_field import free_conditionals
from smoothflow.lattice.geometry import Integers
from smoothflow.lattice.ordering import plan_stages, wire
from smoothflow.lattice.stage import Stage

# How many earlier sites a coarse and a middle site read. A drawn site screens those behind it only
# weakly in a plane, and fully on a line.
_NEIGHBOURS = {1: (16, 10), 2: (64, 48)}
_NEIGHBOURS_PER_AXIS = (16, 10)
# Three quarters of the sites lie on the finest level, and depend on few others.
_WIDEST_FINE = 32
# An untrained flow is close to a free field that is correlated over this share of the lattice.
_STARTING_LENGTH = 0.25
# The size of a site's value where the action's coefficients are of order one.
SPREAD = 0.4


def coarse_to_fine(
    shape: tuple[int, ...], family: Family, hidden: Sequence[int], symmetric: bool | None
) -> CoarseToFine:
    axes, plan = len(shape), plan_stages(shape)
    coarse, middle = _NEIGHBOURS.get(axes, [axes * each for each in _NEIGHBOURS_PER_AXIS])
    fine = [min(width, _WIDEST_FINE) for width in hidden]
    # Half of all sites are finest ones, whose density depends only on their neighbours' sum.
    finest = (2 * axes, [max(1, fine[0] // 2)])
    sizes = [(coarse, hidden)] * (len(plan) - 2) + [(middle, fine), finest]
    m2, dtype = (_STARTING_LENGTH * max(shape)) ** -2, torch.get_default_dtype()
    drawn: list[Integers] = [np.zeros(1, np.int64)]
    stages = []
    for groups, (count, widths) in zip(plan, sizes, strict=True):
        if not groups:
            continue
        wiring = wire(shape, drawn, groups, count)
        guess, spread = free_conditionals(shape, m2, wiring.offsets)
        stage = Stage(
            neighbours=torch.from_numpy(wiring.neighbours),
            kinds=torch.from_numpy(wiring.kinds),
            sizes=[len(group) for group in groups],
            guess=torch.from_numpy(guess).to(dtype),
            spread=torch.from_numpy(spread).to(dtype),
            family=family,
            hidden=widths,
        )
        stages.append(stage)
        drawn += groups
    return CoarseToFine(
        shape=shape,
        order=torch.from_numpy(np.concatenate(drawn)),
        family=family,
        spread=SPREAD,
        stages=stages,
        symmetric=symmetric,
    )
