"""Conjugation of a shift by a cubic (Gerdes and Cheng, arXiv:2601.10774)."""

import torch
from torch import Tensor

from smoothflow.families.base import has_kernels
from smoothflow.families.stack import Stack
from smoothflow.storage import stored


@has_kernels
@stored("cubic_conjugation")
class CubicConjugation(Stack):
    """A stack of maps y = γ + σ v, where v³ + 3v = u³ + 3u + 2δ and u = (x − γ)/σ.

    A member's raw parameters are (γ, σ, δ). It moves the mass near its centre to one side and
    leaves the tails alone. The members' centres start evenly spread over `span`.
    """

    kind = "cubic_conjugation"
    member_params = 3

    def displace(self, u: Tensor, shape: list[Tensor], inverse: bool) -> tuple[Tensor, Tensor]:
        shift = -shape[0] if inverse else shape[0]
        v = 2 * torch.sinh(torch.asinh(0.5 * u * (u * u + 3) + shift) / 3)
        # v − u by factoring the difference of the two cubics, which cannot cancel.
        step = 2 * shift / (v * v + u * v + u * u + 3)
        return step, (1 + u * u) / (1 + (u + step).square())
