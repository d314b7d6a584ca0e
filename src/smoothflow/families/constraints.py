"""From unconstrained numbers to bounded positive ones."""

import math

import torch
from torch import Tensor

from smoothflow.kernels.formulas.ranges import RAW_LIMIT, positive_constants


def positive(raw: Tensor, bound: float) -> Tensor:
    """A smooth increasing map onto (e^−bound, e^bound) that agrees with exp near zero."""
    k, c_squared = positive_constants(bound)
    raw = raw.clamp(-RAW_LIMIT, RAW_LIMIT)
    root = torch.sqrt(c_squared + raw * raw)
    return ((root + k * raw) / (root - k * raw)).square()


def raw_of_positive(value: float, bound: float) -> float:
    """The raw number that `positive` maps to `value`."""
    k, c_squared = positive_constants(bound)
    ratio = math.tanh(math.log(value) / 4)
    return ratio * math.sqrt(c_squared / (k * k - ratio * ratio))
