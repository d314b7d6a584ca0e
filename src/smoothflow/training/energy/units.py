"""Find the order of magnitude of each coordinate, for an energy whose units are far from 1."""

import math

import torch
from torch import Tensor

from smoothflow.sampling.search import Deadline
from smoothflow.sampling.target import FlowAndEnergy

# The sizes of gradient from which chains find their own way.
_USUAL_GRADIENTS = (1e-6, 1e13)
_WIDEST_EXPONENT, _MOST_SWEEPS = 36, 12
# A bounded coordinate is a logarithm or a logit already.
_WIDEST_LOGARITHM = 160


def has_odd_units(values: Tensor, gradients: Tensor) -> bool:
    """Whether the energy is far too steep or too flat at these points, in some coordinate."""
    allowed = values.isfinite()
    if not allowed.any():
        return True
    sizes = gradients[allowed].abs().median(0).values
    return bool(((sizes < _USUAL_GRADIENTS[0]) | (sizes > _USUAL_GRADIENTS[1])).any())


def find_units(target: FlowAndEnergy, point: Tensor, is_late: Deadline) -> tuple[Tensor, Tensor]:
    """A point of low energy, and the step in each coordinate that raises it by about a nat.

    The coordinates are searched in turn, over steps of every size.
    """
    exponents = torch.arange(-2 * _WIDEST_EXPONENT, 2 * _WIDEST_EXPONENT + 1) / 2
    lengths = 10 ** exponents.double()
    even = torch.linspace(-_WIDEST_LOGARITHM, _WIDEST_LOGARITHM, 161, dtype=torch.float64)
    edges = target.bounds[0].bounds if target.bounds else [(-math.inf, math.inf)] * target.size
    point, scale = point.clone(), torch.ones_like(point)
    value = target.values(point[None], lenient=True)[0]
    for _ in range(_MOST_SWEEPS):
        before = value
        for place, sides in enumerate(edges):
            if is_late():
                return point, scale
            is_bounded = any(map(math.isfinite, sides))
            steps = lengths[lengths < _WIDEST_LOGARITHM] if is_bounded else lengths
            # A step cannot lead from 1 to 1e-30, so such places are tried themselves too.
            places = even if is_bounded else torch.cat([lengths, -lengths])
            trials = point.repeat(2 * len(steps) + len(places), 1)
            trials[:, place] = torch.cat([point[place] + steps, point[place] - steps, places])
            values = target.values(trials, lenient=True)
            rise = values[: 2 * len(steps)].view(2, -1).amax(0) - value
            gentle = int((rise.abs() < 1).cumprod(0).sum())
            scale[place] = steps[max(0, gentle - 1)] if value < math.inf else 1.0
            if values.min() < value - 0.5:
                value, point = values.min(), trials[values.argmin()].clone()
        if not before - value > 0:
            break
    return point, scale
