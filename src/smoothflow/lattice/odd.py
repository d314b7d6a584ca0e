"""An odd map made of any family."""

import torch
from torch import Tensor

from smoothflow.families import Family


def signs(x: Tensor) -> Tensor:
    """±1 and never 0, without a gradient."""
    return torch.ones_like(x).copysign(x.detach())


def odd_map(family: Family, x: Tensor, raw: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
    """sign(x) (f(|x|) − f(0)) or its inverse, and the log slope, where f is `family` at `raw`."""
    sign = signs(x)
    origin = family.forward(torch.zeros_like(x), raw)[0]
    if inverse:
        value, log_slope = family.inverse(sign * x + origin, raw)
        return sign * value, log_slope
    value, log_slope = family.forward(sign * x, raw)
    return sign * (value - origin), log_slope
