"""What a fused member provides, and the chain rule that serves both of its directions."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from smoothflow.kernels.formulas.lanes import Lanes
from smoothflow.kernels.formulas.ranges import positive_constants


class Derivatives(NamedTuple):
    """First derivatives of a member's forward map y(x) and of its log slope L(x)."""

    slope: Lanes
    log_slope_by_x: Lanes
    pull_back: Callable[[Lanes, Lanes], list[Lanes]]
    """From the gradients of y and of L to those of the raw parameters."""


class FusedMember(Protocol):
    """One member, built from its raw parameters and its constant. Unused results cost nothing."""

    def __init__(self, raw: list[Lanes], constant: Lanes) -> None: ...

    def apply(self, value: Lanes, inverse: bool) -> tuple[Lanes, Lanes]:
        """The value and the slope (not its logarithm) of one direction."""

    def derivatives(self, x: Lanes, y: Lanes) -> Derivatives:
        """The derivatives at a point x that maps to y. Knowing both ends spares every root."""


def backward(
    member: FusedMember, before: Lanes, after: Lanes, by_value: Lanes, by_log: Lanes, inverse: bool
) -> tuple[Lanes, list[Lanes]]:
    """The gradients of a member's input and raw parameters, from those of its two outputs."""
    if not inverse:
        slope, log_slope_by_x, pull_back = member.derivatives(before, after)
        return by_value * slope + by_log * log_slope_by_x, pull_back(by_value, by_log)
    # The implicit function theorem: ∂x/∂y = 1/slope and ∂x/∂θ = −(∂y/∂θ)/slope.
    slope, log_slope_by_x, pull_back = member.derivatives(after, before)
    by_input = (by_value - by_log * log_slope_by_x) / slope
    return by_input, pull_back(-by_input, -by_log)


class Positive:
    """`families.constraints.positive` of a clamped raw value, with its reciprocal and growth."""

    def __init__(self, raw: Lanes, bound: float) -> None:
        k, c_squared = positive_constants(bound)
        root = (raw * raw + c_squared).sqrt()
        above, below = root + k * raw, root - k * raw
        ratio, inverse_ratio = above / below, below / above
        self.value = ratio * ratio
        self.reciprocal = inverse_ratio * inverse_ratio
        self.log_by_raw = 4 * k * c_squared / (root * above * below)
