"""The ranges of the constrained parameters. Both back ends use them, and so does the file format.

The bounds keep the exact gradients of a deep stack inside float32.
"""

import math

RAW_LIMIT = 1e6
"""Raw values are clamped here, so that a network fed a wild input cannot overflow a square."""

LOG_SCALE_BOUND = 8.0
LOG_WIDTH_BOUND = 5.0
LOG_GAIN_BOUND = 2.0
LOG_ODDS_BOUND = 4.0
LOG_BIN_BOUND = 3.5
LOG_KNOT_SLOPE_BOUND = 5.0


def positive_constants(bound: float) -> tuple[float, float]:
    """k and c² of ((q + k r)/(q − k r))², q = √(c² + r²), whose logarithm spans ±bound.

    The map is smooth and agrees with exp(r) near zero, at the cost of a root and a division.
    """
    k = math.tanh(bound / 4)
    return k, 16 * k * k


def cubic_reach(largest_float: float) -> float:
    """The |u| beyond which a cubic member moves x by less than rounding, while u⁶ still fits."""
    return float(largest_float**0.125)


def sinh_reach(largest_float: float) -> float:
    """The |u| beyond which a sinh member is a pure shift, while its cosh² still fits."""
    return 0.43 * math.log(largest_float)
