"""From unconstrained numbers to bounded positive ones."""

import torch
from torch import Tensor

from smoothflow.kernels.formulas.ranges import RAW_LIMIT, positive_constants


def positive(raw: Tensor, bound: float) -> Tensor:
    """A smooth increasing map onto (e^−bound, e^bound) that agrees with exp near zero."""
    k, c_squared = positive_constants(bound)
    raw = raw.clamp(-RAW_LIMIT, RAW_LIMIT)
    root = torch.sqrt(c_squared + raw * raw)
    return ((root + k * raw) / (root - k * raw)).square()
