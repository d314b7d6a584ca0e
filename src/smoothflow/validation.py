"""Checks of arguments that many parts share."""

import math
from numbers import Integral, Real


def require_count(name: str, value: object, *, least: int = 1) -> int:
    """Return `value` as an int, or say why it is not a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def require_positive(name: str, value: object) -> float:
    """Return `value` as a float, or say why it is not positive and finite."""
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}")
    return float(value)
