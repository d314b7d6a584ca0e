"""Conjugation of a shift by a cubic (Gerdes and Cheng, arXiv:2601.10774)."""

import torch
from torch import Tensor

from smoothflow.families.base import has_kernels
from smoothflow.families.stack import Stack
from smoothflow.storage import stored


@has_kernels
@stored("cubic_conjugation")
class CubicConjugation(Stack):
    r"""A stack of maps that each move the mass near a centre to one side, and spare the tails.

    $$y = \gamma + \sigma v, \qquad v^3 + 3v = u^3 + 3u + 2\delta, \qquad u = (x - \gamma)/\sigma$$

    A member's raw parameters are (γ, σ, δ). Its inverse is the same map with −δ.
    From Gerdes and Cheng, *Analytic Bijections for Smooth and Interpretable Normalizing Flows*,
    arXiv:2601.10774.

    Args:
        depth: the number of members, which are applied one after another.
        span: the interval over which their centres start, evenly spread.
        width: the σ at which a new layer's members start, or several that they take in turn. By
            default these are 1, 0.4 and 0.15 times 8/depth, and at most 1.

    Example:
        >>> family, raw = sf.CubicConjugation(depth=1), torch.tensor([0.0, 0.0, 2.0])
        >>> y, log_slope = family.forward(torch.zeros(1), raw)
        >>> round(y.item(), 4), round(log_slope.exp().item(), 4)
        (1.0, 0.5)
    """

    kind = "cubic_conjugation"
    member_params = 3

    def displace(self, u: Tensor, shape: list[Tensor], inverse: bool) -> tuple[Tensor, Tensor]:
        shift = -shape[0] if inverse else shape[0]
        v = 2 * torch.sinh(torch.asinh(0.5 * u * (u * u + 3) + shift) / 3)
        # v − u by factoring the difference of the two cubics, which cannot cancel.
        step = 2 * shift / (v * v + u * v + u * u + 3)
        return step, (1 + u * u) / (1 + (u + step).square())
