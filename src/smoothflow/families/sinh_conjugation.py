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
    r"""A stack of maps that each move the mass near a centre, and shift the tails too.

    $$y = \gamma + \sigma \, \operatorname{asinh}(g \, (g \, \sinh(u) + \delta))$$

    Here u = (x − γ)/σ. A member's raw parameters are (γ, σ, δ, g), and the tails shift by
    ±2σ log g. The paper's two gains $e^\mu$ and $e^\nu$ are both g here, which loses no map.
    From Gerdes and Cheng, *Analytic Bijections for Smooth and Interpretable Normalizing Flows*,
    arXiv:2601.10774.

    Args:
        depth: the number of members, which are applied one after another.
        span: the interval over which their centres start, evenly spread.
        width: the σ at which a new layer's members start, or several that they take in turn. By
            default these are 1, 0.4 and 0.15 times 8/depth, and at most 1.

    Example:
        >>> family, raw = sf.SinhConjugation(depth=1), torch.tensor([0.0, 0.0, 1.0, 0.0])
        >>> round(family.forward(torch.zeros(1), raw)[0].item(), 4)  # asinh(1)
        0.8814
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
