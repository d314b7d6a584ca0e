"""Recipes for flows on periodic lattices."""

import math
from collections.abc import Sequence

from smoothflow.families import Family, resolve_family
from smoothflow.flows import Normal
from smoothflow.lattice.checkerboard import CheckerboardCoupling
from smoothflow.lattice.flow import LatticeFlow
from smoothflow.lattice.geometry import checked_shape
from smoothflow.lattice.stages import SPREAD, coarse_to_fine
from smoothflow.lattice.zero_mode import FieldScale, ZeroMode
from smoothflow.layers import Layer
from smoothflow.randomness import seeded
from smoothflow.validation import require_count

DESIGNS = ("coarse_to_fine", "coupling")
# Given its neighbours, a site is close to Gaussian: it needs few members, and no narrow ones.
_FAMILY, _DEPTH, _WIDTH = "cubic-conjugation", 4, 1.0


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
) -> LatticeFlow:
    """A flow for a real field on a periodic lattice.

    The "coarse_to_fine" design draws the sites in groups, from a sparse sublattice to the last
    checkerboard half. It suits actions that couple nearest neighbours and are the same at every
    site. If the action is also the same under the lattice's rotations and reflections,
    `fit_energy` finds that out and ties the weights that they equate.

    The "coupling" design is Gerdes and Cheng's (arXiv:2601.10774): checkerboard couplings with
    circular convolutions.

    Args:
        shape: the lattice's sides.
        design: "coarse_to_fine" or "coupling".
        family: the scalar map; by default cubic conjugation. One given by name has a stack of
            four, which start at width 1.
        hidden: the networks' widths; by default (32, 32), and (64, 64) above 512 sites. The finest
            level takes at most 32. For couplings they are channels, by default (8, 8).
        symmetric: give φ and −φ exactly the same density. By default `fit_energy` does so if
            `torch.neg` is among the energy's `symmetries`. Coarse to fine only.
        layers: the number of couplings; by default 8.
        zero_mode: add to the couplings a layer that can split the field's mean into two peaks.
        seed: fixes the starting weights.

    Returns:
        An untrained `LatticeFlow` of fields `(*batch, *shape)`.

    Example:
        >>> action, flow = sf.lattice.Phi4((2, 2), m2=-4, lam=7), sf.lattice_flow((2, 2), seed=0)
        >>> _ = sf.fit_energy(flow, action, max_steps=2, seed=0)
        >>> flow.sample(5).shape
        torch.Size([5, 2, 2])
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
        # The errors of all sites add up, so a large lattice needs each to be more exact.
        width = 8 if design == "coupling" else 32 if math.prod(shape) <= 512 else 64
        hidden = (width, width)
    if not isinstance(hidden, Sequence) or not hidden:
        raise ValueError(f"hidden must list one or more widths, as in (32, 32), not {hidden!r}")
    widths = [require_count("each of hidden", width) for width in hidden]
    with seeded(seed):
        body: list[Layer] = []
        if design == "coupling":
            body.append(FieldScale(shape, start=SPREAD))
            body += [
                CheckerboardCoupling(shape, parity=index % 2, family=chosen, hidden=widths)
                for index in range(require_count("layers", 8 if layers is None else layers))
            ]
        else:
            body.append(coarse_to_fine(shape, chosen, widths, symmetric))
        if zero_mode:
            body.append(ZeroMode(shape))
    return LatticeFlow(Normal(shape), body)
