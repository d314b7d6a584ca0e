"""Finding the values that repeat: spikes, which get states of their own, and heaps."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import pdtrc

from smoothflow.tables.parts import Array
from smoothflow.tables.schema.axes import Axis
from smoothflow.tables.schema.heaps import Heaps
from smoothflow.tables.schema.kernel_estimates import MESH_POINTS, mesh_for, smoothed
from smoothflow.tables.schema.limits import MOST_SPIKES
from smoothflow.tables.schema.rounding import FEWEST_ROWS, nearest, on_grid
from smoothflow.tables.schema.scales import FAR, spread_of

_MOST_LEVELS = 600
# Heaps with the fewest rows are the first to go, and cost the least.
_MOST_HEAPS = 20_000
_MOST_ROUND_NUMBERS = 5000
_NEIGHBOURS = 10
# In standard deviations of the column: how far a heap may push the values round it.
_BANDWIDTH = 0.2


def find_spikes(values: Array, counts: Array) -> Array:
    """The distinct values that are a case apart: a crowded end or zero, a large share, or codes."""
    total, last = counts.sum(), len(values) - 1
    is_spike = _are_codes(values, counts) | _are_codes(-values[::-1], counts[::-1])[::-1]
    for place in np.argsort(-counts, kind="stable")[:50]:
        if counts[place] < FEWEST_ROWS:
            break
        around = np.delete(counts[max(place - 3, 0) : place + 4], min(place, 3))
        special = place in (0, last) or values[place] == 0
        least = max(FEWEST_ROWS, (0.001 if special else 0.1) * total)
        is_spike[place] |= counts[place] >= max(least, 4 * around.max(initial=0) + 1)
    commonest = np.argsort(-counts * is_spike, kind="stable")[: min(is_spike.sum(), MOST_SPIKES)]
    return np.sort(values[commonest])


def _are_codes(values: Array, counts: Array) -> Array:
    """Marks the lowest values, such as −9, −8 and −7, if they all repeat and stand apart."""
    marks = np.zeros(len(values), dtype=bool)
    spread = spread_of(values)
    for size in range(1, min(MOST_SPIKES, len(values) - _NEIGHBOURS)):
        if counts[size - 1] < FEWEST_ROWS:
            break
        rest = slice(size, size + _NEIGHBOURS)
        gap, spacing = values[size] - values[size - 1], np.diff(values[rest]).max()
        is_apart = gap > max(3 * spacing, spread / 5) or values[size - 1] < 0 <= values[size] > 3
        if is_apart or counts[:size].min() > 4 * counts[rest].max():
            marks[:size] = True
    return marks | ((counts >= FEWEST_ROWS) & (values < np.median(values) - 100 * spread))


def fit_heaps(axis: Axis, values: Array, counts: Array, held_out: Array) -> Heaps | None:
    """Heaps for the distinct training `values`, if they need any and `held_out` ones agree."""
    values, counts = (
        each[np.argsort(axis.unrolled(values))] for each in (axis.unrolled(values), counts)
    )
    is_uneven = axis.period is None and _has_uneven_levels(values, counts, axis.step)
    is_heap = counts >= FEWEST_ROWS
    if axis.step and not is_uneven:
        is_heap &= _stand_out(values, counts, axis.step)
    is_heap &= counts >= np.sort(counts)[-_MOST_HEAPS:][0]
    if is_uneven and is_heap.all():
        return _levels(axis, values, counts)
    # Rows of one subject repeat their values, which no other subject then has.
    expected = len(held_out) * counts[is_heap].sum() / counts.sum()
    if np.isin(axis.snap(held_out), axis.snap(values[is_heap])).sum() < expected / 3 - 5:
        is_heap[:] = False
    rounded, shares, is_round = _round_numbers(axis, values, counts, is_heap)
    heaped = np.r_[values[is_heap], rounded]
    masses, order = np.r_[counts[is_heap], shares], np.argsort(heaped)
    if masses.sum() < 0.003 * counts.sum():
        return None
    ordinary = ~is_heap & ~is_round
    return _among_others(axis, heaped[order], masses[order], values[ordinary], counts[ordinary])


def _has_uneven_levels(values: Array, counts: Array, step: float) -> bool:
    """Whether a short list of values accounts for the column better than a smooth density does."""
    total = counts.sum()
    if not 2 <= len(values) <= _MOST_LEVELS or np.sum(counts == 1) > 0.03 * total or total < 30:
        return False
    if not step:
        return True
    adjacent = np.abs(np.diff(values) - step) < 0.1 * step
    below = np.append(counts[0], np.where(adjacent, counts[:-1], 0))
    above = np.append(np.where(adjacent, counts[1:], 0), counts[-1])
    expected = (below + above) / 2
    # Less its expectation under Poisson noise, so that a smooth column gives about zero.
    roughness = np.sum(((counts - expected) ** 2 - counts - expected / 2) / (counts + expected))
    return bool(roughness > 0.02 * total + 6 * math.sqrt(len(values)))


def _stand_out(values: Array, counts: Array, step: float) -> Array:
    """Marks the grid points that hold more rows than their neighbours make plausible."""
    marks, size = np.zeros(len(values), dtype=bool), 2 * _NEIGHBOURS + 1
    if len(values) < size:
        return marks
    tested = np.flatnonzero(counts >= FEWEST_ROWS)
    first = np.clip(tested - _NEIGHBOURS, 0, len(values) - size)
    around = sliding_window_view(counts, size)[first]
    # Other heaps nearby must not pass for the usual level.
    usual = np.minimum(around, 2 * np.median(around, axis=1, keepdims=True) + 1).sum(axis=1)
    expected = usual / ((values[first + size - 1] - values[first]) / step + 1)
    # Nor may a smooth peak pass for heaps: one of the next cells must be much emptier.
    adjacent = np.diff(values) < 1.5 * step
    lesser = np.minimum(np.r_[np.inf, counts[:-1] * adjacent], np.r_[counts[1:] * adjacent, np.inf])
    expected = np.maximum(expected, lesser[tested])
    is_unlikely = pdtrc(counts[tested] - 1, expected) < 1e-4
    marks[tested] = is_unlikely & (counts[tested] > 1.5 * expected)
    return marks


def _round_numbers(
    axis: Axis, values: Array, counts: Array, is_heap: Array
) -> tuple[Array, Array, Array]:
    """The multiples of units that people round to, their masses, and marks of the rows on them.

    These are too rare to be heaps one by one. Their masses are smoothed, so they are the same
    whether or not any row has that very value.
    """
    rows = np.repeat(values, counts)
    is_round, found = np.zeros(len(values), dtype=bool), [(values[:0], values[:0])]
    if len(rows) < 10 * FEWEST_ROWS:
        return *found[0], is_round
    low, high = rows[FEWEST_ROWS - 1], rows[-FEWEST_ROWS]
    taken, spread = np.r_[values[is_heap], axis.skipped], spread_of(rows)
    top = math.floor(math.log10(spread))
    for unit in (float(f"{lead}e{p}") for p in range(top, top - 4, -1) for lead in (5, 1)):
        is_free = ~is_heap & ~is_round & (values >= low) & (values <= high)
        hits = is_free & (np.abs(on_grid(values, 0.0, unit) - values) <= 1e-9 * unit)
        free, chance = counts[is_free].sum(), min(axis.step / unit, 1.0)
        # Twice the odds that chance gives, by a margin of five standard deviations.
        needed = free * 2 * chance / (1 + chance) + 5 * math.sqrt(free * chance * (1 - chance))
        is_wanted = chance < 1 and counts[hits].sum() >= max(15, 0.01 * len(rows), needed)
        if not is_wanted or max(high - low, 7 * spread) / unit > _MOST_ROUND_NUMBERS:
            continue
        multiples = on_grid(np.arange(low // unit, high // unit + 1) * unit, 0.0, unit)
        is_valid = np.abs(axis.unrolled(axis.snap(multiples)) - multiples) <= 1e-9 * unit
        multiples = multiples[is_valid & (multiples >= low) & _are_apart(multiples, taken, unit)]
        if not len(multiples):
            continue
        latent, log_slope = axis.scaled(axis.position(multiples))
        seen = axis.scaled(axis.position(values[hits]))[0]
        mesh = mesh_for(np.r_[latent, seen], _BANDWIDTH)
        density = np.diff(smoothed(mesh, seen, counts[hits], 2 * _BANDWIDTH))
        masses = density[np.searchsorted(mesh[1:-1], latent)] * np.exp(log_slope - log_slope.max())
        found.append((multiples, masses * counts[hits].sum() / masses.sum() + 1e-3))
        taken, is_round = np.r_[taken, multiples], is_round | hits
    rounded, masses = map(np.concatenate, zip(*found, strict=True))
    return rounded, masses, is_round


def _are_apart(x: Array, others: Array, unit: float) -> Array:
    if not len(others):
        return np.ones(len(x), dtype=bool)
    others = np.sort(others)
    return np.abs(x - others[nearest(others, x)]) > 1e-6 * unit


def _bandwidth(latent: Array, masses: Array, least: float) -> float:
    """Wide enough to reach from a typical heap to the next."""
    gaps = np.diff(latent)
    nearest_gap = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    order = np.argsort(nearest_gap)
    typical = nearest_gap[order[np.searchsorted(np.cumsum(masses[order]), masses.sum() / 2)]]
    return float(np.clip(0.7 * typical, least, 1.0))


def _tolerance(axis: Axis, values: Array, spread: float) -> float:
    """A heap on a grid owns its cell. Any other allows for little more than float32."""
    gap = np.diff(values).min(initial=np.inf)
    return axis.step / 2 or float(min(1e-3 * gap, 1e-6 * spread))


def _levels(axis: Axis, values: Array, counts: Array) -> Heaps:
    """Heaps that fill the line, with the masses of their counts under a kernel estimate."""
    latent = axis.even_place(values).centre
    bandwidth = _bandwidth(latent, counts, _BANDWIDTH / 2)
    mesh = mesh_for(latent, bandwidth)
    edges = np.interp(np.cumsum(counts)[:-1], smoothed(mesh, latent, counts, bandwidth), mesh)
    heaps = Heaps(
        values=values,
        lows=np.append(-FAR, edges),
        highs=np.append(edges, FAR),
        step=axis.step,
        tolerance=axis.step / 2 or 1e-3 * float(np.diff(values).min()),
    )
    has_room = np.diff(heaps.territories) > 1.25 * axis.step
    heaps.unseen = np.where(has_room, 0.5 / (counts + 1), 0.0)
    return heaps


def _among_others(axis: Axis, values: Array, masses: Array, others: Array, counts: Array) -> Heaps:
    """Heaps with room between them for the `others`, so that together they look smooth."""
    place, ordinary = axis.even_place(values), axis.even_place(others).centre
    is_dense = masses.sum() > 4 * counts.sum()
    bandwidth = _bandwidth(place.centre, masses, _BANDWIDTH) if is_dense else _BANDWIDTH
    mesh = mesh_for(np.r_[place.centre, ordinary], bandwidth)
    lows, highs = (np.clip(edge, mesh[0], mesh[-1]) for edge in (place.low, place.high))

    # Between knots the ordinary values keep their proportions. One row more is spread among the
    # heaps, so that a new value is possible anywhere.
    free = mesh[:: MESH_POINTS // 128]
    before = np.maximum(np.searchsorted(lows, free, side="right") - 1, 0)
    free = free[(free < lows[before]) | (free > highs[before])]
    highs = np.minimum(highs, np.append(lows[1:], np.inf))
    knots = np.r_[np.column_stack([lows, highs]).ravel(), free]
    order = np.argsort(knots, kind="stable")
    knots, first = knots[order], np.argsort(order)[: 2 * len(values) : 2]
    below = smoothed(mesh, place.centre, masses / masses.sum(), 2 * bandwidth)
    below = below + smoothed(mesh, ordinary, counts, bandwidth)
    pieces = np.diff(np.interp(knots, mesh, below))
    pieces[first] = 0
    # Heaps in neighbouring cells leave only a sliver of round-off between them.
    pieces[np.diff(knots) < 1e-11] = 0
    pieces *= (counts.sum() + 0.5) / max(pieces.sum(), 1e-3)
    pieces[first] = masses

    middles = (knots[1:] + knots[:-1]) / 2
    middles[first] = place.centre
    smooth = smoothed(mesh, middles, pieces, bandwidth)
    images = np.interp(np.append(0.0, np.cumsum(pieces)), smooth, mesh)
    return Heaps(
        values=values,
        lows=np.where(place.low <= -FAR, -FAR, images[first]),
        highs=np.where(place.high >= FAR, FAR, images[first + 1]),
        step=axis.step,
        tolerance=_tolerance(axis, values, spread_of(np.r_[values, others])),
        knots=knots,
        images=images,
    )
