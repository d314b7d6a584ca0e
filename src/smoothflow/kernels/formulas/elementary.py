"""exp, log and the cube root on lanes, to float32 accuracy; a maths library would be scalar.

NaN in gives NaN out, except from `logistic`, whose callers multiply it by its argument.
"""

import math
from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from smoothflow.kernels.formulas.lanes import FLOATS, INTEGERS, WIDTH, Lanes

_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
_BITS_OF_ROOT_HALF = 0x3F3504F3
# Adding this rounds to a whole number, which then stands in the lowest bits.
_ROUNDER = 1.5 * 2**_MANTISSA_BITS
# log 2 in two parts; the first is short enough that its whole multiples are exact.
_LOG_TWO_HEAD = 0.693359375
_LOG_TWO_TAIL = math.log(2) - _LOG_TWO_HEAD
_SATURATION = 30.0
# 2^x between ±½, to 1e-7.
_POWER_OF_TWO = list(Chebyshev.interpolate(np.exp2, 5, [-0.5, 0.5]).convert(kind=Polynomial))


def _integers(number: int) -> Any:
    return INTEGERS([number] * WIDTH)


def _power_of_two(like: Lanes, exponent: Any) -> Lanes:
    builder = like.builder
    biased = builder.add(exponent, _integers(_EXPONENT_BIAS))
    return like.wrap(builder.bitcast(builder.shl(biased, _integers(_MANTISSA_BITS)), FLOATS))


def _polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


@singledispatch
def exp(x: Lanes) -> Lanes:
    """e^x for |x| below 87."""
    rounded = x * (1 / math.log(2)) + _ROUNDER
    whole = rounded - _ROUNDER
    rest = x - whole * _LOG_TWO_HEAD - whole * _LOG_TWO_TAIL
    series = _polynomial(rest, [1 / math.factorial(power) for power in range(8)])
    return series * _power_of_two(x, x.builder.bitcast(rounded.value, INTEGERS))


def logistic(x: Lanes) -> Lanes:
    """1/(1 + e^−x), and 0 far below zero, where its tail would breed slow subnormal numbers."""
    builder, bounded = x.builder, (x > _SATURATION).choose(_SATURATION, x)
    rounded = bounded * -math.log2(math.e) + _ROUNDER
    series = _polynomial(bounded * -math.log2(math.e) - (rounded - _ROUNDER), _POWER_OF_TWO)
    exponent = builder.shl(builder.bitcast(rounded.value, INTEGERS), _integers(_MANTISSA_BITS))
    power = builder.bitcast(builder.add(builder.bitcast(series.value, INTEGERS), exponent), FLOATS)
    return (x < -_SATURATION).choose(0, 1 / (1 + x.wrap(power)))


def split(x: Lanes) -> tuple[Lanes, Lanes]:
    """m between √½ and √2, and a whole e, with x = m 2^e; for positive x."""
    builder = x.builder
    shifted = builder.sub(builder.bitcast(x.value, INTEGERS), _integers(_BITS_OF_ROOT_HALF))
    exponent = builder.ashr(shifted, _integers(_MANTISSA_BITS))
    mantissa = x * _power_of_two(x, builder.sub(_integers(0), exponent))
    return mantissa, x.wrap(builder.sitofp(exponent, FLOATS))


def log_of_split(mantissa: Lanes, exponent: Lanes) -> Lanes:
    """log(m 2^e), by the series of 2 atanh((m − 1)/(m + 1))."""
    ratio = (mantissa - 1) / (mantissa + 1)
    series = _polynomial(ratio * ratio, [2 / odd for odd in (1, 3, 5, 7, 9)])
    return ratio * series + exponent * math.log(2)


@singledispatch
def log(x: Lanes) -> Lanes:
    return log_of_split(*split(x))


@singledispatch
def inverse_cube_root(x: Lanes) -> Lanes:
    """x^(−1/3) for positive x, with no division."""
    builder = x.builder
    # A float's bits are nearly linear in its logarithm, which gives a guess within 4%.
    bits = x.wrap(builder.sitofp(builder.bitcast(x.value, INTEGERS), FLOATS))
    guess = 4 / 3 * (_EXPONENT_BIAS - 0.05) * 2**_MANTISSA_BITS - bits * (1 / 3)
    root = x.wrap(builder.bitcast(builder.fptosi(guess.value, INTEGERS), FLOATS))
    for _ in range(2):
        # Three terms of (1 − error)^(−1/3), which cube the error each time.
        error = 1 - (x * root) * (root * root)
        root = root + (root * error) * (1 / 3 + error * (2 / 9))
    return root
