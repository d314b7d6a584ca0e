"""The rational-quadratic spline (Durkan, Bekasov, Murray and Papamakarios, 2019)."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from smoothflow.families.base import MOST_PIECES, BuiltInFamily, has_kernels
from smoothflow.families.constraints import positive
from smoothflow.kernels import Member
from smoothflow.kernels.formulas.ranges import LOG_BIN_BOUND, LOG_KNOT_SLOPE_BOUND
from smoothflow.storage import stored
from smoothflow.validation import require_count, require_positive

# The kernel is unrolled over the bins, and more of them would take long to compile.
_MOST_FUSED_BINS = 32


@has_kernels
@stored("spline")
class Spline(BuiltInFamily):
    r"""A monotone rational-quadratic spline on [−bound, bound], and the identity outside.

    In a bin of width $w$ and height $h$ that starts at $(x_k, y_k)$, with $t = (x - x_k)/w$,
    $s = h/w$ and slopes $d_k$ and $d_{k+1}$ at its ends,

    $$y = y_k + h \frac{s t^2 + d_k t (1 - t)}{s + (d_k + d_{k+1} - 2s) t (1 - t)}$$

    The raw parameters are the bins' widths, their heights, and the slopes at the inner knots. The
    slope is continuous, but the second derivative jumps at each knot. From Durkan, Bekasov, Murray
    and Papamakarios, *Neural Spline Flows*, 2019.

    Args:
        bins: the number of pieces.
        bound: where the spline ends.

    Example:
        >>> family = sf.Spline(bins=4, bound=3.0)
        >>> family.forward(torch.tensor([10.0]), torch.ones(family.n_params))
        (tensor([10.]), tensor([0.]))
    """

    def __init__(self, bins: int = 8, *, bound: float = 5.0) -> None:
        self.bins = require_count("bins", bins, least=2, most=MOST_PIECES)
        self.bound = require_positive("bound", bound)
        self.n_params = 3 * self.bins - 1

    def kernel_members(self) -> tuple[Member, ...]:
        is_short = self.bins <= _MOST_FUSED_BINS
        return (Member("spline", 3 * self.bins - 1, self.bound),) if is_short else ()

    def arguments(self) -> dict[str, Any]:
        return {"bins": self.bins, "bound": self.bound}

    def plain(self, value: Tensor, raw: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        raw_widths, raw_heights, raw_slopes = raw.split([self.bins, self.bins, self.bins - 1], -1)
        sources, targets = self._knots(raw_widths), self._knots(raw_heights)
        slopes = pad(positive(raw_slopes, LOG_KNOT_SLOPE_BOUND), (1, 1), value=1.0)
        if inverse:
            sources, targets = targets, sources

        outside = value.abs() >= self.bound
        # Outside entries go through the formula at a harmless point, to keep gradients finite.
        inner = value.masked_fill(outside, 0.0)
        index = (inner.unsqueeze(-1) >= sources[..., 1:-1]).sum(-1, keepdim=True)
        ends = torch.cat([index, index + 1], -1)
        (source, source_end), (target, target_end), (left, right) = (
            table.expand(*index.shape[:-1], -1).gather(-1, ends).unbind(-1)
            for table in (sources, targets, slopes)
        )
        run, rise = source_end - source, target_end - target
        done, remaining = (inner - source) / run, (source_end - inner) / run

        if inverse:
            secant = run / rise
            fraction, rest = _solve_piece(done, remaining, secant, left, right)
            log_slope = -_piece(fraction, rest, secant, left, right)[1]
        else:
            fraction, log_slope = _piece(done, remaining, rise / run, left, right)
        result = torch.where(outside, value, target + rise * fraction)
        return result, log_slope.masked_fill(outside, 0.0)

    def _knots(self, raw: Tensor) -> Tensor:
        edges = pad(positive(raw, LOG_BIN_BOUND).cumsum(-1), (1, 0))
        return (2 * edges / edges[..., -1:] - 1) * self.bound


def _piece(
    done: Tensor, remaining: Tensor, secant: Tensor, left: Tensor, right: Tensor
) -> tuple[Tensor, Tensor]:
    """The fraction of a bin's height reached, and the log slope, as sums of positive terms."""
    below = done * (secant * done + left * remaining)
    total = below + remaining * (secant * remaining + right * done)
    blend = left * remaining * remaining + 2 * secant * done * remaining + right * done * done
    return below / total, torch.log(blend * (secant / total).square())


def _solve_piece(
    done: Tensor, remaining: Tensor, secant: Tensor, left: Tensor, right: Tensor
) -> tuple[Tensor, Tensor]:
    """The fractions of a bin's width before and after the point that reaches height `done`."""
    linear = remaining * left - done * right
    root = torch.sqrt(linear * linear + 4 * secant * secant * done * remaining)
    # Of the quadratic formula's two forms, take the one that adds like signs.
    before = torch.where(linear >= 0, 2 * secant * done, root - linear)
    after = torch.where(linear >= 0, root + linear, 2 * secant * remaining)
    return before / (before + after), after / (before + after)
