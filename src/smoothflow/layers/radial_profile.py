"""The map of radii f(r) = f̃(r) − f̃(0) that a family gives, accurate down to r = 0.

Near zero the difference cancels. There f(r)/r, which is the mean slope over [0, r], comes from
Simpson's rule. That needs only the family's slopes, so it serves any family, shares the kernel
call, and has no branch that depends on the data.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from smoothflow.families import Family

_LOG_SIMPSON_WEIGHTS = [math.log(weight / 6) for weight in (1, 4, 1)]
# Simpson's relative error is at most about a hundredth of the squared change in the log slope, and
# the difference usually carries two roundings. Above this change per rounding, the difference wins.
MOST_CHANGE = 200.0
# The roundings that the difference may carry, and the radius from which that limit holds.
WORST_ROUNDING = 8.0
TRUSTED_RADIUS = 0.01
# a + b of the core map, and so the most that it moves any radius. Part of the file format.
_CORE = 0.25


class Profile(NamedTuple):
    """f(r) = f̃(r − pivot) − f̃(−pivot), where f̃ is `family` with parameters `raw`.

    Families bend around zero, so `pivot` is a typical radius. With a `log_centre_slope`, f is
    followed by the core map h(ρ) = ρ (ρ + a)/(ρ + b), whose a/b gives the whole that slope at zero.

    With a `rounding` w, all of that acts on g(r) = √(r² + w²) − w, and g is undone afterwards. Near
    zero g is r²/2w, so the whole has no term in r², which would put a cone into the log det.

    Both directions take radii in the full batch shape, and return log(new radius / old radius) and
    the log slope.
    """

    family: Family
    raw: Tensor
    pivot: float
    log_centre_slope: Tensor | None = None
    rounding: float = 0.0

    def forward(self, radius: Tensor) -> tuple[Tensor, Tensor]:
        return _rounded(self._forward, radius, self.rounding)

    def inverse(self, image: Tensor) -> tuple[Tensor, Tensor]:
        return _rounded(self._inverse, image, self.rounding)

    def _forward(self, radius: Tensor) -> tuple[Tensor, Tensor]:
        if self.log_centre_slope is None:
            return self._logs(radius)[1:]
        reach = radius.clamp(min=_least_reach(radius))
        first, ratio, slope = _shortened(radius / reach, *self._logs(reach))
        ratio, slope = _core(
            radius * torch.exp(first + ratio), self.log_centre_slope - first, ratio, slope
        )
        return self.log_centre_slope + ratio, self.log_centre_slope + slope

    def _inverse(self, image: Tensor) -> tuple[Tensor, Tensor]:
        start, first = self.family.forward(torch.full_like(image, -self.pivot), self.raw)
        if self.log_centre_slope is None:
            _, ratio, slope = self._logs_at_rise(image, start)
            return -ratio, -slope
        log_gain = self.log_centre_slope - first
        rise = _undo_core(image, log_gain)
        reach = torch.maximum(rise, _least_reach(image) * first.detach().exp())
        _, ratio, slope = _shortened(rise / reach, *self._logs_at_rise(reach, start))
        ratio, slope = _core(rise, log_gain, ratio, slope)
        return -(self.log_centre_slope + ratio), -(self.log_centre_slope + slope)

    def _logs_at_rise(self, rise: Tensor, start: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # A tiny radius comes back with a large relative error, to which Simpson's rule is blind.
        return self._logs(self.family.inverse(start + rise, self.raw)[0] + self.pivot, rise)

    def _logs(self, radius: Tensor, rise: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """log f′(0), log(f(r)/r) and log f′(r). `rise` is f(r), where the caller has it."""
        values, log_slopes = self.family.forward(nodes(radius, self.pivot), self.raw)
        first, _, last = log_slopes.unbind()
        return first, log_ratio(radius, values, log_slopes, self.pivot, rise), last


def rounded_radius(radius: Tensor, width: float) -> Tensor:
    """g(r) = √(r² + w²) − w, without cancellation or overflow."""
    return radius * (radius / (radius.hypot(radius.new_tensor(width)) + width))


def plain_radius(rounded: Tensor, width: float) -> Tensor:
    """The inverse of `rounded_radius`, continued to negative values as an odd function."""
    return (rounded.abs() * (rounded.abs() + 2 * width)).sqrt().copysign(rounded)


def _rounded(
    direction: Callable[[Tensor], tuple[Tensor, Tensor]], radius: Tensor, width: float
) -> tuple[Tensor, Tensor]:
    """The log ratio and log slope of g⁻¹ ∘ `direction` ∘ g, where g⁻¹(s)² = s (s + 2w)."""
    if not width:
        return direction(radius)
    before = rounded_radius(radius, width)
    inner_ratio, inner_slope = direction(before)
    after = before * inner_ratio.exp()
    ratio = 0.5 * (inner_ratio + torch.log(after + 2 * width) - torch.log(before + 2 * width))
    return ratio, inner_slope + torch.log(after + width) - torch.log(before + width) - ratio


def nodes(radius: Tensor, pivot: float) -> Tensor:
    """Where the family is evaluated: at 0, r/2 and r, along a new first axis."""
    return torch.stack([torch.zeros_like(radius), 0.5 * radius, radius]) - pivot


def log_ratio(
    radius: Tensor, values: Tensor, log_slopes: Tensor, pivot: float, rise: Tensor | None = None
) -> Tensor:
    """log(f(r)/r), from the family's results at the `nodes`."""
    start, _, end = values.unbind()
    rise = end - start if rise is None else rise
    log_weights = radius.new_tensor(_LOG_SIMPSON_WEIGHTS).view(3, *[1] * radius.ndim)
    simpson = (log_slopes + log_weights).logsumexp(0)
    with torch.no_grad():
        by_rule = _rule_is_better(radius, rise, start, log_slopes, simpson, pivot)
    direct = (rise.masked_fill(by_rule, 1.0) / radius.masked_fill(by_rule, 1.0)).log()
    return torch.where(by_rule, simpson, direct)


def _rule_is_better(
    radius: Tensor, rise: Tensor, start: Tensor, log_slopes: Tensor, simpson: Tensor, pivot: float
) -> Tensor:
    precision = torch.finfo(rise.dtype).eps
    mean_slope = simpson.exp()
    estimate = radius * mean_slope
    rounding = torch.add(start.abs(), mean_slope + 1, alpha=pivot) * precision
    converged = estimate * (log_slopes - simpson).square().sum(0) < rounding * MOST_CHANGE
    # Three slopes can miss a narrow bump between them. The difference would show it, but a steep
    # stack magnifies its rounding, so it has less say the smaller the radius.
    agrees = ((estimate - rise).abs() / (WORST_ROUNDING * rounding) - 1) * radius < TRUSTED_RADIUS
    is_near = radius < precision ** (1 / 6)
    is_lost = torch.minimum(rise, radius) < precision * pivot
    return (is_near & converged & agrees) | is_lost


def _least_reach(like: Tensor) -> float:
    """Slopes at nodes closer than this would differ by little more than their rounding."""
    return float(torch.finfo(like.dtype).eps ** 0.5)


def _shortened(
    part: Tensor, first: Tensor, ratio: Tensor, slope: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """log f′(0), and the other logarithms' excess over it at `part` of the way to their radius.

    The core cancels log f′(0), and the gradient by the direction multiplies what is left by 1/r.
    Interpolation makes the rounding errors shrink with r too.
    """
    return first, part * (ratio - first), part * (slope - first)


def _core(rise: Tensor, log_gain: Tensor, ratio: Tensor, slope: Tensor) -> tuple[Tensor, Tensor]:
    """Add the core map's log ratio and log slope at `rise`, each less its value at zero."""
    # ρ/(ρ + b) as a sigmoid, since the quotient's gradient would overflow far out.
    share = torch.sigmoid(rise.log() + torch.log((1 + log_gain.exp()) / _CORE))
    inner, outer = 1 - share, share * torch.exp(-log_gain)
    return ratio + torch.log(inner + outer), slope + torch.log(inner * inner + outer * (1 + inner))


def _undo_core(image: Tensor, log_gain: Tensor) -> Tensor:
    """The root ρ ≥ 0 of ρ (ρ + a) = image (ρ + b), where a/b = exp(log_gain)."""
    a, b = _CORE * torch.sigmoid(log_gain), _CORE * torch.sigmoid(-log_gain)
    size = a + image
    gap, product = (a - image) / size, image / size * b
    # Of the quadratic formula's two forms, take the one that adds like signs.
    total = torch.sqrt(gap * gap + 4 * product / size) + torch.where(gap > 0, gap, -gap)
    return torch.where(gap > 0, 2 * product / total, size * total / 2)
