"""The base distribution of a column, whose tails lie between the logistic's and the normal's.

A base value z has the CDF σ(z √(1 + c z²)). With c = 0 that is the logistic distribution, and with
`NORMAL_BEND` it is the normal one to within 0.0003. A column's flow leaves the tails alone, so each
column learns its own c: tails that are too long put draws where no real value lies, and those
flatten every slope that is fitted to them.
"""

import math

from torch import Tensor

NORMAL_BEND = 0.0385
# What one draw tells of its location and of its log scale, if logistic and if normal.
_SHIFT_INFORMATION = 1 / 3, math.pi / 8
_STRETCH_INFORMATION = (math.pi**2 + 3) / 9, 2.0


def bend_of(angle: Tensor) -> Tensor:
    """c from a free parameter. Neither end is a limit at which its gradient would stay zero."""
    return NORMAL_BEND * angle.sin().square()


def log_odds(z: Tensor, bend: Tensor) -> Tensor:
    """The log odds of a base value below `z`."""
    return z * (1 + bend * z * z).sqrt()


def log_odds_and_slope(z: Tensor, bend: Tensor) -> tuple[Tensor, Tensor]:
    """`log_odds`, and the logarithm of its slope."""
    square = bend * z * z
    root = (1 + square).sqrt()
    return z * root, (root + square / root).log()


def from_log_odds(odds: Tensor, bend: Tensor) -> Tensor:
    """The inverse of `log_odds`."""
    return odds / (0.5 + (0.25 + bend * odds * odds).sqrt()).sqrt()


def information(bend: Tensor) -> tuple[Tensor, Tensor]:
    """About what one draw tells of the base's location, and of its log scale."""
    share = bend / NORMAL_BEND
    shift, stretch = (
        low + share * (high - low) for low, high in (_SHIFT_INFORMATION, _STRETCH_INFORMATION)
    )
    return shift, stretch
