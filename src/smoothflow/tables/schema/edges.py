"""Whether a column ends at an edge or thins out in a tail. Held-out rows decide.

Half of the values propose an edge. Near it, the other half must then be far likelier as an even
spread that stops there than as the exponential tail that suits them best. That is a split
likelihood-ratio test (Wasserman, Ramdas and Balakrishnan, 2020), taken both ways round.
"""

import math

import numpy as np

from smoothflow.tables.parts import Array
from smoothflow.tables.schema.rounding import limit_below

# The outermost values that take part, and the largest share of a column that they may be.
_OUTER_VALUES, _LARGEST_SHARE = 80, 0.2
_FEWEST_VALUES = 40
_LEAST_NATS = 5.0
# The chance that a value lies beyond an edge, which the proposing half can only estimate.
_BEYOND = 0.02


def lower_edge(ordered: Array, step: float) -> float | None:
    """A round number at which the sorted values stop, or None unless held-out ones confirm it."""
    count = min(_OUTER_VALUES, int(_LARGEST_SHARE * len(ordered)))
    if count < _FEWEST_VALUES or ordered[count // 4] == ordered[0]:
        return None
    outer, start = ordered[:count], float(ordered[count])
    is_first = np.random.default_rng(0).permutation(count) % 2 == 0
    halves = outer[is_first], outer[~is_first]
    nats = sum(_evidence(*pair, start, step) for pair in (halves, halves[::-1]))
    return _proposed_edge(outer, step) if nats > _LEAST_NATS else None


def _proposed_edge(ordered: Array, step: float) -> float:
    """The roundest number just below the values, since limits are set by people."""
    least, reach = float(ordered[0]), float(ordered[len(ordered) // 4] - ordered[0])
    size = math.log10(reach)
    for power in range(math.ceil(size) + 3, math.floor(size) - 1, -1):
        rounded = round(math.floor(least / 10.0**power) * 10.0**power, max(-power, 0))
        if least - rounded <= reach / 2 and 10.0**power > reach:
            return float(rounded)
    return limit_below(ordered, step)


def _evidence(proposing: Array, held_out: Array, start: float, step: float) -> float:
    """The log-likelihood ratio of an edge against a tail, for values below `start`."""
    depths = start - held_out + step / 2
    width = (start - proposing[0] + step / 2) * (1 + 1 / len(proposing))
    if not (depths.any() and width):
        return 0.0
    tail = -depths / depths.mean() - np.log(depths.mean())
    even = np.where(depths <= width, np.log1p(-_BEYOND) - np.log(width), -np.inf)
    return float(np.sum(np.logaddexp(even, np.log(_BEYOND) + tail) - tail))
