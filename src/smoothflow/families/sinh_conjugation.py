"""Conjugation of an affine map by sinh (Gerdes and Cheng, arXiv:2601.10774)."""

import torch
from torch import Tensor

from smoothflow.families.base import has_kernels
from smoothflow.families.constraints import positive
from smoothflow.families.stack import Stack
from smoothflow.kernels.formulas.ranges import LOG_GAIN_BOUND, sinh_reach
from smoothflow.storage import stored


@has_kernels
@stored("sinh_conjugation")
class SinhConjugation(Stack):
    """A stack of maps y = γ + σ asinh(g (g sinh u + δ)), where u = (x − γ)/σ.

    A member's raw parameters are (γ, σ, δ, g). The paper's two gains e^μ and e^ν are both g here,
    which loses no map. The tails shift by ±2σ log g, so this family also moves mass globally. The
    members' centres start evenly spread over `span`.
    """

    kind = "sinh_conjugation"
    member_params = 4

    def reach(self, dtype: torch.dtype) -> float:
        return sinh_reach(torch.finfo(dtype).max)

    def displace(self, u: Tensor, shape: list[Tensor], inverse: bool) -> tuple[Tensor, Tensor]:
        shift, raw_gain = (-shape[0], -shape[1]) if inverse else shape
        gain = positive(raw_gain, LOG_GAIN_BOUND)
        sinh_u = torch.sinh(u)
        sinh_v = gain * (gain * sinh_u + shift)
        slope = gain * gain * torch.cosh(u) / torch.sqrt(1 + sinh_v * sinh_v)
        # asinh(sinh u) in place of u makes the identity exact.
        return torch.asinh(sinh_v) - torch.asinh(sinh_u), slope
