"""Values that lie apart from their column, as a code such as -999 or a wrong unit does.

A model would learn them as ordinary as soon as they are common, so they are fenced off first.
"""

import numpy as np

from smoothflow.tables.parts import Array
from smoothflow.tables.schema.rounding import FEWEST_ROWS, blurred

# A larger share is the column's own way, and no error.
LARGEST_SHARE = 0.1
# The empty stretch before such values, as a multiple of the range of all the others.
_STRETCH = 2.0
_YEAR = 365.25 * 86400


def number_fences(values: Array) -> tuple[float, float]:
    """Bounds with groups of errors beyond them; infinite on a side that has none.

    Fewer than five rows are no group, since a heavy tail has such stretches by chance.
    """
    ordered = np.sort(values[~np.isnan(values)])
    first, last = _usual_run(ordered, FEWEST_ROWS)
    first = first or _negative_code(ordered)
    return (
        _between(ordered[first - 1], ordered[first]) if first else -np.inf,
        _between(ordered[last - 1], ordered[last]) if last < len(ordered) else np.inf,
    )


def time_fences(seconds: Array) -> tuple[float, float]:
    """Bounds that the passing of time does not cross, but a date such as 1970 or 9999 does."""
    ordered = np.sort(seconds[~np.isnan(seconds)])
    first, last = _usual_run(ordered, 1)
    reach = max(_STRETCH * (ordered[last - 1] - ordered[first]), 10 * _YEAR)
    return blurred(ordered[first] - reach, _YEAR), blurred(ordered[last - 1] + reach, _YEAR)


def _usual_run(ordered: Array, least: int) -> tuple[int, int]:
    """The slice of sorted values without groups of at least `least` that lie far off its ends."""
    count, most = len(ordered), int(LARGEST_SHARE * len(ordered))
    # Where nearly all rows have one value, as a zero, the others lie apart by nature.
    if not most or ordered[most] == ordered[-most - 1]:
        return 0, count
    sizes = np.arange(least, most + 1)

    def apart(rising: Array, start: int) -> int:
        stretches = rising[-sizes] - rising[-sizes - 1]
        return int(
            sizes[stretches > _STRETCH * (rising[-sizes - 1] - rising[start])].max(initial=0)
        )

    # Errors at one end must not widen the range that those at the other are measured by.
    above, below = apart(ordered, most), apart(-ordered[::-1], most)
    return apart(-ordered[::-1], above), count - apart(ordered, below)


def _negative_code(ordered: Array) -> int:
    """How many rows share the one negative value of a column, if that is no end of its own tail."""
    count = int(np.searchsorted(ordered, 0))
    if not FEWEST_ROWS <= count <= LARGEST_SHARE * len(ordered) or np.ptp(ordered[:count]):
        return 0
    lowest = np.unique(ordered[count:])[:11]
    is_apart = len(lowest) > 10 and lowest[0] - ordered[0] > 5 * np.median(np.diff(lowest))
    return count * bool(is_apart)


def _between(low: float, high: float) -> float:
    return blurred(low / 2 + high / 2, high / 4 - low / 4)
