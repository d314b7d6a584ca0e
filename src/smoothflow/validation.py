"""Checks of arguments that many parts share."""

import math
from numbers import Integral, Real

from smoothflow.messages import Message, Option


def require_count(name: str, value: object, *, least: int = 1, most: int | None = None) -> int:
    """Return `value` as an int, or say why it is not a whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise _refusal(name, f"a whole number of at least {least}", value)
    if most is not None and int(value) > most:
        raise _refusal(name, f"at most {most:,}", value)
    return int(value)


def require_positive(name: str, value: object) -> float:
    """Return `value` as a float, or say why it is not positive and finite."""
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise _refusal(name, "a positive number", value)
    return float(value)


def _refusal(name: str, wanted: str, value: object) -> ValueError:
    subject = Option(name, bare=True) if name.isidentifier() else name
    return ValueError(Message(subject, f" must be {wanted}, not {value!r}"))
