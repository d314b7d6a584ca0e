"""The spikes, grid, range and scale of a column of numbers or times."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from smoothflow.tables.parts import Array
from smoothflow.tables.schema import grids
from smoothflow.tables.schema.axes import Axis
from smoothflow.tables.schema.calendars import fit_calendar
from smoothflow.tables.schema.columns import Numeric
from smoothflow.tables.schema.declarations import Declaration
from smoothflow.tables.schema.edges import lower_edge
from smoothflow.tables.schema.heap_fit import find_spikes, fit_heaps
from smoothflow.tables.schema.rounding import (
    FEWEST_ROWS,
    blurred,
    limit_above,
    limit_below,
    on_grid,
    round_unit,
)
from smoothflow.tables.schema.scales import Scale, fit_scale, is_wild, spread_of
from smoothflow.tables.schema.warp_fit import with_warp

_LARGEST_SAMPLE = 200_000
_MOST_COMMON_VALUES = 64


def _thinned(x: Array) -> Array:
    """The sorted values; of very many, a fixed random part and both extremes."""
    if len(x) > _LARGEST_SAMPLE:
        x = np.append(
            np.random.default_rng(0).choice(x, _LARGEST_SAMPLE, False), [x.min(), x.max()]
        )
    return np.sort(x)


def fit_numeric(
    values: Array, training: Array, declared: Declaration, facts: dict[str, Any], smooth: bool
) -> Numeric:
    """A column for the present `values`; `facts` are its spelling's fields and its gaps.

    A `smooth` column gets no spikes, heaps or calendar.
    """
    values, training = _thinned(values), _thinned(training)
    kinds, is_time = set(declared.kinds), facts["dtype"] == "datetime"
    facts |= {"declared_low": declared.low, "declared_high": declared.high}
    distinct, counts = np.unique(values, return_counts=True)
    spikes = np.unique(np.array(declared.spikes, dtype=np.float64))
    if not len(spikes) and not smooth and "real" not in kinds:
        spikes = find_spikes(distinct, counts)
        if "spike" in kinds and not len(spikes):
            spikes = distinct[[np.argmax(counts)]]
    rest = counts[~np.isin(distinct, spikes)]
    is_listed = not smooth and not kinds and rest.min(initial=FEWEST_ROWS) >= FEWEST_ROWS
    if len(distinct) == 1 or not len(rest) or (is_listed and 2 in (len(distinct), len(rest) + 1)):
        kind = "constant" if len(distinct) == 1 else "rounded"
        middle, spread = float(np.median(values)), spread_of(values)
        facts |= {"median": middle, "spread": spread, "reach": distinct[[0, -1]]}
        return Numeric(kind=kind, axis=None, spikes=distinct, **facts)
    if len(rest) < 2 and not declared.spikes:
        spikes = spikes[:0]
    body = values[~np.isin(values, spikes)]

    axis = _find_axis(facts["name"], body, spikes, declared, is_time, smooth)
    if axis.period is not None and axis.step and not declared.spikes:
        # A circle skips no cell, so a common value on it is a heap.
        spikes = spikes[(spikes < axis.support[0]) | (spikes > axis.support[1])]
        body = values[~np.isin(values, spikes)]
    if axis.period is not None and axis.step and values[0] == axis.support[0] - axis.step:
        spikes = np.union1d(spikes, values[:1])
    training = training[~np.isin(training, spikes)]
    if len(np.unique(training)) < 2:
        training = body
    usual = training if axis.period else training[~is_wild(training)]
    is_detailed = not smooth and declared.role != "given"
    if is_detailed and is_time:
        low, high = axis.bounds
        times = axis.snap(body[(body >= low) & (body <= high)])
        axis.calendar = fit_calendar(times, low, high, axis.origin, axis.step, facts.get("zone"))
    axis = _with_scale(axis, axis.snap(usual), heavy="heavy-tailed" in kinds)
    if declared.role == "given" and not kinds and axis.period is None:
        axis = _straight_at_edges(axis, axis.snap(usual))
    seen, seen_counts = _distinct_cells(usual, axis)
    if is_detailed and axis.calendar is None and "real" not in kinds:
        others = _others(body, training)
        axis.heaps = (
            fit_heaps(axis, seen, seen_counts, others) if axis.step or not axis.period else None
        )
        if declared.role == "joint" and (scale := _warped(axis, usual)) is not axis.scale:
            axis.scale = scale
            axis.heaps = axis.heaps and fit_heaps(axis, seen, seen_counts, others)
    spread = max(spread_of(body), axis.step)
    few = len(seen) <= _MOST_COMMON_VALUES and len(training) >= 10 * len(seen)
    return Numeric(
        kind=_kind_of(axis, body, declared, is_time),
        axis=axis,
        median=blurred(float(np.median(body)), spread / 20),
        spread=spread,
        spikes=spikes,
        quantiles=_quantiles(axis.even_place(usual).centre),
        common=seen[(seen_counts >= FEWEST_ROWS) & few],
        reach=np.array([-np.inf, np.inf] if axis.period else _limits(body, axis.step)),
        wraps="angle" in kinds,
        **facts,
    )


def _warped(axis: Axis, values: Array) -> Scale:
    """The axis's scale, with a warp if the values between its heaps need one."""
    ordinary = values if axis.heaps is None else values[~axis.heaps.holds(axis.unrolled(values))]
    if axis.levels is not None or 3 * len(ordinary) < len(values):
        return axis.scale
    within_cell = axis.step * np.random.default_rng(0).uniform(-0.49, 0.49, len(ordinary))
    return with_warp(axis.scale, axis.scaled(axis.position(axis.snap(ordinary)) + within_cell)[0])


def _others(ordered: Array, part: Array) -> Array:
    """The sorted values without those of a sorted part of them."""
    rank = np.arange(len(ordered)) - np.searchsorted(ordered, ordered)
    return ordered[rank >= np.searchsorted(part, ordered, "right") - np.searchsorted(part, ordered)]


def _quantiles(latent: Array) -> Array:
    """Knots for a value's rank, too coarse to show any one row."""
    outer = min((FEWEST_ROWS - 1) / len(latent), 0.1)
    knots = np.quantile(latent, np.linspace(outer, 1 - outer, 33))
    return np.round(knots, 2) + 0.0


def _limits(body: Array, step: float) -> tuple[float, float]:
    """The plausible range of a sorted body. One mistyped value does not widen it."""
    usual = body[~is_wild(body)]
    return limit_below(usual, step), limit_above(usual, step)


def _distinct_cells(x: Array, axis: Axis) -> tuple[Array, Array]:
    """The occupied grid points, each spelled as in the table where it occurs there."""
    snapped = axis.snap(x) if axis.step else x
    spelled = np.where(np.abs(snapped - x) <= 0.01 * axis.step, x, snapped)
    _, first, counts = np.unique(snapped, return_index=True, return_counts=True)
    return spelled[first], counts


def _find_axis(
    name: str, body: Array, spikes: Array, declared: Declaration, is_time: bool, smooth: bool
) -> Axis:
    """The grid and the range, or the circle, of a sorted body."""
    kinds = set(declared.kinds)
    origin, step = 0.0, declared.step or 0.0
    if "rounded" in kinds and step:
        offset = float(f"{np.median(body % step):.10g}")
        origin = offset if np.mean(np.abs(body % step - offset) < 1e-3 * step) > 0.9 else 0.0
        origin = 0.0 if min(origin, step - origin) < 1e-3 * step else origin
    elif not step and "real" not in kinds:
        find = grids.find_time_grid if is_time else grids.find_grid
        origin, step = find(*np.unique(body[~is_wild(body)], return_counts=True))
    if "rounded" in kinds and not step:
        raise ValueError(f"Column {name!r} shows no step: declare it, as in rounded:0.1")
    if declared.period:
        start = -declared.period / 2 if body[0] < 0 else 0.0
        return _circular_axis(body, start, declared.period, origin, step)

    low, high = declared.low, declared.high
    if is_time:
        if declared.role != "given":
            low, high = _limits(body, step)
    elif (smooth or declared.role == "given") and not kinds:
        low = _zero_bound(body, step)
    elif "real" not in kinds:
        # A target's trend may run on past where its training values stop.
        edges = declared.role != "target"
        if low is None:
            low = _lower_bound(body, spikes, step, edges)
            if low is None and "bounded" in kinds and declared.high is None:
                low = _limits(body, step)[0]
        if high is None:
            flipped = _lower_bound(-body[::-1], -spikes, step, edges)
            high = None if flipped is None else 0.0 - flipped
            if high is None and "bounded" in kinds and declared.low is None:
                high = _limits(body, step)[1]
    skipped = spikes[:0]
    if step:
        low = None if low is None else _grid_point(low, origin, step, math.ceil)
        high = None if high is None else _grid_point(high, origin, step, math.floor)
        is_on = np.abs(on_grid(spikes, origin, step) - spikes) < 1e-3 * step
        for spike in spikes[is_on]:
            low = _grid_point(spike + step, origin, step, round) if spike == low else low
            high = _grid_point(spike - step, origin, step, round) if spike == high else high
        ends = Axis(low=low, high=high).support
        skipped = spikes[is_on & (spikes > ends[0]) & (spikes < ends[1])]
    return Axis(step=step, origin=origin, low=low, high=high, skipped=skipped)


def _grid_point(x: float, origin: float, step: float, rounding: Any) -> float:
    cells = rounding(round((x - origin) / step, 2))
    return float(on_grid(np.array(origin + cells * step), origin, step))


def _zero_bound(body: Array, step: float) -> float | None:
    return min(step / 2, float(body[0])) if body[0] >= 0 else None


def _lower_bound(body: Array, spikes: Array, step: float, edges: bool) -> float | None:
    """The tightest of: a spike below the body, zero, and an edge that held-out rows confirm.

    A least value that several rows share is such an edge: held out in turn, none would lie beyond
    the others. Without `edges`, only one that a good share of the rows have counts.
    """
    # A fill value such as -3.4e38 is no edge, and measuring from it would round the body away.
    near = body[0] - 1e3 * spread_of(body)
    bounds = [float(spike) for spike in spikes if near < spike < body[0]]
    if (zero := _zero_bound(body, step)) is not None:
        bounds.append(zero)
    least_rows = max(FEWEST_ROWS if len(body) >= 1000 else 8, 0 if edges else len(body) / 50)
    if step and np.searchsorted(body, body[0] + step / 2) >= least_rows:
        bounds.append(float(body[0]))
    elif edges and (edge := lower_edge(body, step)) is not None:
        bounds.append(edge)
    return max(bounds, default=None)


def _circular_axis(body: Array, start: float, period: float, origin: float, step: float) -> Axis:
    if step and abs(period / step - round(period / step)) > 1e-6:
        step = 0.0
    cut = grids.emptiest_direction(body, start, period)
    low, high = start, start + period
    if step:
        low = _grid_point(start, origin, step, math.ceil)
        # A column that writes north as 360 keeps 0 for something else, such as calm.
        low += step if body[-1] > low + period - step / 2 else 0.0
        high = _grid_point(low + period - step, origin, step, round)
        cut = _grid_point(cut, origin, step, round) - step / 2
    return Axis(step=step, origin=origin, low=low, high=high, period=period, cut=cut)


def _with_scale(axis: Axis, x: Array, *, heavy: bool) -> Axis:
    low, high, half = axis.low, axis.high, axis.step / 2
    if axis.period is not None:
        axis = replace(axis, margin=0.0 if half else 1e-6 * axis.period)
        low, high = 0.0, axis.period
    else:
        if not half:
            room = np.minimum(x - axis.support[0], axis.support[1] - x)
            closest = room[room > 0].min(initial=np.inf)
            margin = round_unit(min(closest / 2, spread_of(x) / len(x)))
            size = max((abs(end) for end in (low, high) if end is not None), default=0.0)
            axis = replace(axis, margin=float(max(margin, 1e-13 * size)))
        low = None if low is None else low - half
        high = None if high is None else high + half - axis.step * len(axis.skipped)
    x = axis.position(x)
    if axis.calendar is not None:
        x = axis.calendar.forward(x)[0]
    return replace(axis, scale=fit_scale(x, low, high, heavy=heavy))


def _straight_at_edges(axis: Axis, x: Array) -> Axis:
    """An input needs no density, so its edge is opened only where a logarithm suits its values."""
    position = axis.position(x)
    if axis.low is None or axis.scale.low_softness > spread_of(position) / 5:
        return axis
    return replace(axis, scale=fit_scale(position, None, None))


def _kind_of(axis: Axis, body: Array, declared: Declaration, is_time: bool) -> str:
    if named := [kind for kind in declared.kinds if kind != "spike"]:
        return named[0]
    if is_time:
        return "timestamp"
    if axis.period is not None:
        return "angle"
    if axis.step % 1 == 0 and axis.step and np.mean(body == np.round(body)) > 0.97:
        return "integer"
    if axis.levels is not None or axis.step > spread_of(body) / 500:
        return "rounded"
    if axis.low is not None and axis.high is not None:
        return "bounded"
    if axis.low is not None and axis.low >= 0:
        return "positive"
    if axis.scale.tail is not None:
        return "heavy-tailed"
    return "real" if axis.low is None and axis.high is None else "bounded"
