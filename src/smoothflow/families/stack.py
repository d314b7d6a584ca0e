"""What the three analytic families share: members with a centre and a width, composed."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, ClassVar

import torch
from torch import Tensor

from smoothflow.families.base import MOST_PIECES, BuiltInFamily
from smoothflow.families.constraints import positive, raw_of_positive
from smoothflow.kernels import Member
from smoothflow.kernels.formulas.ranges import LOG_WIDTH_BOUND, RAW_LIMIT, cubic_reach
from smoothflow.validation import require_count

Width = float | Sequence[float] | None
_LEAST_WIDTH, _MOST_WIDTH = 0.01, 100
# Wide members move a smooth density as a whole, and narrow ones find sharp peaks. These are divided
# by the depth, since the more members there are, the smaller the part of the line that each serves.
_WIDTHS_BY_DEPTH = (8.0, 3.2, 1.2)


class Stack(BuiltInFamily):
    """`depth` members, each moving x by σ d(u), where u = (x − γ)/σ.

    `raw` lists the members in order, each as its centre γ, its width σ and then its shape.
    Adding a displacement to x keeps its precision far from the centre, and lets u be clamped
    where the member no longer bends, so that nothing overflows.
    """

    kind: ClassVar[str]
    member_params: ClassVar[int]

    def __init__(
        self, depth: int = 8, *, span: tuple[float, float] = (-2.0, 2.0), width: Width = None
    ) -> None:
        self.depth = require_count("depth", depth, most=MOST_PIECES)
        low, high = self.span = (float(span[0]), float(span[1]))
        if not -math.inf < low <= high < math.inf:
            raise ValueError(f"span must be two finite numbers, the lower first, not {span!r}")
        self.width = _default_widths(depth) if width is None else _checked_widths(width)
        self.n_params = self.depth * self.member_params
        # Members that started at one centre would receive identical gradients for ever.
        fractions = [index / (depth - 1) for index in range(depth)] if depth > 1 else [0.5]
        self.members = tuple(
            Member(self.kind, self.member_params, low + (high - low) * fraction)
            for fraction in fractions
        )

    def kernel_members(self) -> tuple[Member, ...]:
        return self.members

    def arguments(self) -> dict[str, Any]:
        return {"depth": self.depth, "span": self.span, "width": self.width}

    def start(self) -> Tensor:
        widths = [raw_of_positive(each, LOG_WIDTH_BOUND) for each in self.width]
        raw = torch.zeros(self.depth, self.member_params)
        raw[:, 1] = torch.tensor([widths[index % len(widths)] for index in range(self.depth)])
        return raw.flatten()

    def reach(self, dtype: torch.dtype) -> float:
        """The |u| at which a member's displacement has settled, to the precision of `dtype`."""
        return cubic_reach(torch.finfo(dtype).max)

    @abstractmethod
    def displace(self, u: Tensor, shape: list[Tensor], inverse: bool) -> tuple[Tensor, Tensor]:
        """One member's displacement, in units of its width, and its slope."""

    def plain(self, value: Tensor, raw: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        raw = raw.to(torch.promote_types(value.dtype, raw.dtype)).clamp(-RAW_LIMIT, RAW_LIMIT)
        reach = self.reach(raw.dtype)
        far = reach * math.exp(LOG_WIDTH_BOUND)
        parameters = raw.unbind(-1)
        log_slope = torch.zeros_like(value)
        for index in reversed(range(self.depth)) if inverse else range(self.depth):
            first = index * self.member_params
            centre, raw_width, *shape = parameters[first : first + self.member_params]
            width = positive(raw_width, LOG_WIDTH_BOUND)
            # Clamped before dividing, or the quotient's gradient would be zero times infinity.
            distance = (value - (centre + self.members[index].constant)).clamp(-far, far)
            step, slope = self.displace((distance / width).clamp(-reach, reach), shape, inverse)
            value = value + width * step
            log_slope = log_slope + slope.log()
        return value, log_slope


def _default_widths(depth: int) -> tuple[float, ...]:
    return tuple(min(1.0, max(_LEAST_WIDTH, each / depth)) for each in _WIDTHS_BY_DEPTH)


def _checked_widths(width: float | Sequence[float]) -> tuple[float, ...]:
    widths = tuple(width) if isinstance(width, Iterable) else (width,)
    if not widths or not all(
        isinstance(each, Real) and _LEAST_WIDTH <= float(each) <= _MOST_WIDTH for each in widths
    ):
        raise ValueError(
            f"width must be one or more numbers from {_LEAST_WIDTH} to {_MOST_WIDTH}, not {width!r}"
        )
    return tuple(map(float, widths))
