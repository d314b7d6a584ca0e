"""The map of radii f(r) = f̃(r) − f̃(0) that a family gives, accurate down to r = 0.

Near zero the difference cancels. There f(r)/r, which is the mean slope over [0, r], comes from
Simpson's rule. That needs only the family's slopes, so it serves any family, shares the kernel
call, and has no branch that depends on the data.

Logarithms are kept relative to the slope at zero until the end. They then vanish with r, and so do
their rounding errors, which the gradient with respect to the direction multiplies by 1/r.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from smoothflow.families import Family

# The rounding error of f̃(r) − f̃(0), in units of the precision times the size of the values.
_USUAL_ROUNDING = 2.0
_WORST_ROUNDING = 200.0
# Simpson's relative error is about this times the squared change in the log slope, or less.
_TRUNCATION = 0.01
_LARGEST_EXPONENT = 40.0
# a + b of the core map, and so the most that it moves any radius. Part of the file format.
_CORE = 0.25


class Profile(NamedTuple):
    """f(r) = f̃(r − pivot) − f̃(−pivot), where f̃ is `family` with parameters `raw`.

    Families bend around zero, so `pivot` is a typical radius. With a `log_centre_slope`, f is
    followed by the core map h(ρ) = ρ (ρ + a)/(ρ + b), whose a/b gives the whole that slope at zero.

    Both directions take radii in the full batch shape, and return log(new radius / old radius) and
    the log slope.
    """

    family: Family
    raw: Tensor
    pivot: float
    log_centre_slope: Tensor | None = None

    def forward(self, radius: Tensor) -> tuple[Tensor, Tensor]:
        reach = radius.clamp(min=_least_reach(radius))
        nodes = torch.stack([torch.zeros_like(reach), 0.5 * reach, reach]) - self.pivot
        values, log_slopes = self.family.forward(nodes, self.raw)
        start, _, end = values.unbind()
        first, middle, last = log_slopes.unbind()
        span = _Span(reach, start, first, middle - first, last - first)
        ratio, slope = span.relative_logs(radius, end - start, self.pivot)
        if self.log_centre_slope is None:
            return first + ratio, first + slope
        return self._with_core(radius * torch.exp(first + ratio), first, ratio, slope)

    def inverse(self, image: Tensor) -> tuple[Tensor, Tensor]:
        start, first = self.family.forward(torch.full_like(image, -self.pivot), self.raw)
        rise = image
        if self.log_centre_slope is not None:
            rise = _undo_core(image, self.log_centre_slope - first)
        least = _least_reach(image)
        linear = rise * torch.exp(-first)
        radius = self.family.inverse(start + rise, self.raw)[0] + self.pivot
        reach = radius.clamp(min=least)
        nodes = torch.stack([0.5 * reach, reach]) - self.pivot
        middle, last = (self.family.forward(nodes, self.raw)[1] - first).unbind()
        # The family's inverse has a small absolute error, but a tiny radius needs a relative one.
        bend = (linear.clamp(max=2 * least) / least * middle).clamp(-1, 1)
        radius = torch.where(radius < least, (linear * torch.exp(-bend)).clamp(max=least), radius)
        span = _Span(reach, start, first, middle, last)
        ratio, slope = span.relative_logs(radius, rise, self.pivot)
        if self.log_centre_slope is None:
            return -(first + ratio), -(first + slope)
        ratio, slope = self._with_core(rise, first, ratio, slope)
        return -ratio, -slope

    def _with_core(
        self, rise: Tensor, first: Tensor, ratio: Tensor, slope: Tensor
    ) -> tuple[Tensor, Tensor]:
        assert self.log_centre_slope is not None
        b_over_a = torch.exp(first - self.log_centre_slope)
        scaled = (rise * (1 + 1 / b_over_a) / _CORE).clamp(max=1e30)
        inner = 1 / (1 + scaled)
        outer = scaled * inner * b_over_a
        return (
            self.log_centre_slope + ratio + torch.log(inner + outer),
            self.log_centre_slope + slope + torch.log(inner * inner + outer * (1 + inner)),
        )


class _Span(NamedTuple):
    """f̃ on [0, reach]: its value and log slope at zero, and the log slope's change from there."""

    reach: Tensor
    start: Tensor
    first: Tensor
    middle: Tensor
    last: Tensor

    def relative_logs(self, radius: Tensor, rise: Tensor, pivot: float) -> tuple[Tensor, Tensor]:
        """log(f(r)/r) and log f′(r), each less log f′(0). `rise` is f(r) as a difference."""
        inside = radius < self.reach
        # Short of the reach, the log slope follows the parabola through the three nodes.
        part = radius / self.reach
        curve = 2 * self.last - 4 * self.middle
        tangent, bow = part * (self.last - curve), part * part * curve
        middle = torch.where(inside, 0.5 * tangent + 0.25 * bow, self.middle)
        last = torch.where(inside, tangent + bow, self.last)
        changes = torch.stack([middle, last]).clamp(max=_LARGEST_EXPONENT).expm1().unbind()
        simpson = torch.log1p((4 * changes[0] + changes[1]) / 6)
        by_rule = inside | self._rule_is_better(simpson.detach(), rise.detach(), pivot)
        direct = torch.log(torch.where(by_rule, self.reach, rise) / self.reach) - self.first
        return torch.where(by_rule, simpson, direct), last

    def _rule_is_better(self, simpson: Tensor, rise: Tensor, pivot: float) -> Tensor:
        reach, start, first, middle, last = (each.detach() for each in self)
        precision = torch.finfo(rise.dtype).eps
        slope = first.exp()
        rounding = precision * (start.abs() + pivot * (1 + slope))
        estimate = reach * slope * simpson.exp()
        truncation = _TRUNCATION * estimate * torch.maximum(middle * middle, last * last)
        # Three slopes can miss a narrow bump between them. The difference would show it.
        agrees = (estimate - rise).abs() < _WORST_ROUNDING * rounding
        converged = (reach < precision ** (1 / 6)) & (truncation < _USUAL_ROUNDING * rounding)
        return (converged & agrees) | (rise < rounding)


def _least_reach(like: Tensor) -> float:
    """Slopes at nodes closer than this would differ by little more than their rounding."""
    return float(torch.finfo(like.dtype).eps ** 0.5)


def _undo_core(image: Tensor, log_gain: Tensor) -> Tensor:
    """The root ρ ≥ 0 of ρ (ρ + a) = image (ρ + b), where a/b = exp(log_gain)."""
    a, b = _CORE * torch.sigmoid(log_gain), _CORE * torch.sigmoid(-log_gain)
    size = a + image
    gap, product = (a - image) / size, image / size * b
    # Of the quadratic formula's two forms, take the one that adds like signs.
    total = torch.sqrt(gap * gap + 4 * product / size) + torch.where(gap > 0, gap, -gap)
    return torch.where(gap > 0, 2 * product / total, size * total / 2)
