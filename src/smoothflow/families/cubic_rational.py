"""The identity plus a rational bump (Gerdes and Cheng, arXiv:2601.10774)."""

import torch
from torch import Tensor

from smoothflow.families.base import has_kernels
from smoothflow.families.constraints import positive
from smoothflow.families.stack import Stack
from smoothflow.kernels.formulas.ranges import LOG_ODDS_BOUND
from smoothflow.storage import stored


@has_kernels
@stored("cubic_rational")
class CubicRational(Stack):
    """A stack of maps y = x + λ (x − γ)/(1 + u²), where u = (x − γ)/σ and −1 < λ < 8.

    A member's raw parameters are (γ, σ, λ). It stretches or squeezes the line about its centre and
    leaves the tails alone. The members' centres start evenly spread over `span`.
    """

    kind = "cubic_rational"
    member_params = 3

    def displace(self, u: Tensor, shape: list[Tensor], inverse: bool) -> tuple[Tensor, Tensor]:
        odds = positive(shape[0], LOG_ODDS_BOUND)
        strength = 8 * (odds - 1) / (8 + odds)
        if not inverse:
            return _bump(u, strength)
        root = _solve_cubic(u.detach(), 1 + strength.detach())
        # Newton steps from the detached root carry the implicit function's derivatives, exact to
        # third order, without differentiating the radicals.
        for _ in range(2):
            step, slope = _bump(root, strength)
            root = root - (root - u + step) / slope
        step, slope = _bump(root, strength)
        return -step, 1 / slope


def _bump(u: Tensor, strength: Tensor) -> tuple[Tensor, Tensor]:
    decay = 1 / (1 + u * u)
    return strength * u * decay, 1 + strength * decay * (2 * decay - 1)


def _solve_cubic(v: Tensor, k: Tensor) -> Tensor:
    """The one real root u of u³ − v u² + k u − v."""
    s, square = k.sqrt(), v * v
    # The negated discriminant as a sum of non-negative terms: the textbook form cancels.
    discriminant = 4 * (square - s * k).square() + (3 - s) ** 3 * (1 + s) * square
    odd = v * (2 * square - 9 * k + 27)
    size = ((odd.abs() + torch.sqrt(27 * discriminant)) / 2) ** (1 / 3)
    cube_root = torch.where(odd < 0, -size, size)
    return (v + cube_root + (square - 3 * k) / cube_root) / 3
