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
    r"""A stack of maps that each stretch or squeeze the line about a centre, and spare the tails.

    $$y = x + \frac{\lambda (x - \gamma)}{1 + u^2}, \qquad u = (x - \gamma)/\sigma$$

    A member's raw parameters are (γ, σ, λ), with −1 < λ < 8. Its inverse is the root of a cubic.
    From Gerdes and Cheng, *Analytic Bijections for Smooth and Interpretable Normalizing Flows*,
    arXiv:2601.10774.

    Args:
        depth: the number of members, which are applied one after another.
        span: the interval over which their centres start, evenly spread.
        width: the σ at which a new layer's members start, or several that they take in turn. By
            default these are 1, 0.4 and 0.15 times 8/depth, and at most 1.

    Example:
        >>> family, x = sf.CubicRational(depth=2), torch.linspace(-2, 2, 5)
        >>> raw = torch.linspace(-1, 1, family.n_params)
        >>> y, log_slope = family.forward(x, raw)
        >>> torch.allclose(family.inverse(y, raw)[0], x, atol=1e-4)
        True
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
