"""Rounding: onto a grid, and so that a stored figure gives no single row's value away."""

import math

import numpy as np

from smoothflow.tables.parts import Array

# A value that fewer rows share could identify them, and is never stored.
FEWEST_ROWS = 5
_TAIL_ROWS = 10


def nearest(sorted_values: Array, x: Array) -> Array:
    """The position of the nearest of `sorted_values`."""
    return np.searchsorted((sorted_values[1:] + sorted_values[:-1]) / 2, x)


def on_grid(x: Array, origin: float, step: float) -> Array:
    """The nearest grid points, equal to what reading them from a file would give."""
    x = origin + np.round((x - origin) / step) * step
    if step % 1 == origin % 1 == 0:
        return x + 0.0
    for decimals in range(1, 13):
        if round(step, decimals) == step and round(origin, decimals) == origin:
            with np.errstate(over="ignore", invalid="ignore"):
                return np.where(np.abs(x) < 1e15, np.round(x, decimals), x) + 0.0
    return x


def round_unit(size: float) -> float:
    """The largest of 1, 2 and 5 times a power of ten that does not exceed `size`."""
    power = math.floor(math.log10(size))
    return max(unit for lead in (0.5, 1, 2, 5) if (unit := float(f"{lead}e{power}")) <= size)


def blurred(x: float, size: float) -> float:
    """`x` to within about `size`."""
    unit = round_unit(size)
    return float(f"{round(x / unit) * unit:.15g}")


def limit_below(ordered: Array, step: float) -> float:
    """How far below sorted values their own tail says that another could well lie.

    That is the least value itself if enough rows share it. Otherwise it is a round number, lower
    by about the tail's mean excess, which is small at an edge and large in a heavy tail.
    """
    least = float(ordered[0])
    if len(ordered) >= FEWEST_ROWS and ordered[FEWEST_ROWS - 1] == least:
        return least
    tail = ordered[: _TAIL_ROWS + 1]
    excess = max(float(np.mean(tail[-1] - tail)), step, 1e-13 * abs(least))
    if tail[-1] == least:
        excess = max(abs(least), 1.0)
    unit = round_unit(max(excess / 2, 2 * step))
    return float(f"{math.floor((least - excess / 2) / unit) * unit:.15g}")


def limit_above(ordered: Array, step: float) -> float:
    """`limit_below`, at the other end."""
    return 0.0 - limit_below(-ordered[::-1], step)
