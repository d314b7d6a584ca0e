"""The spikes, grid, range and scale of a column of numbers or times."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from smoothflow.tables.parts import Array
from smoothflow.tables.schema import grids
from smoothflow.tables.schema.axes import Levels, Ruler, fit_levels, on_grid
from smoothflow.tables.schema.columns import Numeric
from smoothflow.tables.schema.declarations import Declaration
from smoothflow.tables.schema.scales import fit_scale, is_wild, spread_of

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
    """A column for the present `values`; `facts` are its spelling's fields and its gaps."""
    values, training = _thinned(values), _thinned(training)
    kinds, is_time = set(declared.kinds), facts["dtype"] == "datetime"
    facts |= {"declared_low": declared.low, "declared_high": declared.high}
    distinct, counts = np.unique(values, return_counts=True)
    spikes = np.unique(np.array(declared.spikes, dtype=np.float64))
    if not len(spikes) and not smooth and "real" not in kinds:
        spikes = grids.find_spikes(distinct, counts)
        if "spike" in kinds and not len(spikes):
            spikes = distinct[[np.argmax(counts)]]
    if len(distinct) > 2 and np.sum(~np.isin(distinct, spikes)) < 2 and not declared.spikes:
        spikes = spikes[:0]
    body = values[~np.isin(values, spikes)]
    repeated_pair = len(distinct) == 2 and len(values) >= 10 and not kinds and not smooth
    if len(distinct) == 1 or not len(body) or repeated_pair:
        kind = "constant" if len(distinct) == 1 else "rounded"
        middle, spread = float(np.median(values)), spread_of(values)
        return Numeric(kind=kind, axis=None, median=middle, spread=spread, spikes=distinct, **facts)

    ruler = _find_ruler(facts["name"], body, spikes, declared, is_time, smooth)
    if ruler.period is not None and ruler.step and values[0] == ruler.support[0] - ruler.step:
        spikes = np.union1d(spikes, values[:1])
    training = training[~np.isin(training, spikes)]
    if len(np.unique(training)) < 2:
        training = body
    tame = ruler.snap(training if ruler.period else training[~is_wild(training)])
    ruler = _with_scale(ruler, tame, heavy="heavy-tailed" in kinds)
    axis: Ruler | Levels = ruler
    seen, seen_counts = _distinct_cells(training[~is_wild(training)], ruler)
    may_be_uneven = not smooth and ruler.period is None and not kinds & {"real", "rounded"}
    if may_be_uneven and grids.has_uneven_levels(seen, seen_counts, ruler.step):
        plain = _with_scale(replace(ruler, skipped=spikes[:0]), tame, heavy=False)
        axis = fit_levels(seen, seen_counts, plain.scale, ruler.step)
    latent = axis.place(tame).centre
    few = len(seen) <= _MOST_COMMON_VALUES and len(training) >= 10 * len(seen)
    return Numeric(
        kind=_kind_of(axis, body, declared, is_time),
        axis=axis,
        median=float(np.median(body)),
        spread=max(spread_of(body), ruler.step),
        spikes=spikes,
        quantiles=np.quantile(latent, np.linspace(0, 1, 33)),
        common=seen if few else seen[:0],
        wraps="angle" in kinds,
        **facts,
    )


def _distinct_cells(x: Array, ruler: Ruler) -> tuple[Array, Array]:
    """The occupied grid points, each spelled as in the table where it occurs there."""
    snapped = ruler.snap(x) if ruler.step else x
    spelled = np.where(np.abs(snapped - x) <= 0.01 * ruler.step, x, snapped)
    _, first, counts = np.unique(snapped, return_index=True, return_counts=True)
    return spelled[first], counts


def _find_ruler(
    name: str, body: Array, spikes: Array, declared: Declaration, is_time: bool, smooth: bool
) -> Ruler:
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
        return _circular_ruler(body, start, declared.period, origin, step)

    low, high = declared.low, declared.high
    if is_time:
        margin = float(np.ptp(body[~is_wild(body)])) * 3 / len(body)
        margin = margin if margin > 3 * step else 0.0
        low, high = float(body[0]) - margin, float(body[-1]) + margin
    elif smooth and not kinds:
        low = min(step / 2, float(body[0])) if body[0] >= 0 else None
    elif "real" not in kinds:
        if low is None:
            low = _lower_bound(body, spikes, step, "bounded" in kinds and declared.high is None)
        if high is None:
            flipped = _lower_bound(-body[::-1], -spikes, step, kinds == {"bounded"} and low is None)
            high = None if flipped is None else 0.0 - flipped
            if "bounded" in kinds and declared.low is None and high is None:
                high = float(body[-1])
    skipped = spikes[:0]
    if step:
        low = None if low is None else _grid_point(low, origin, step, math.ceil)
        high = None if high is None else _grid_point(high, origin, step, math.floor)
        is_on = np.abs(on_grid(spikes, origin, step) - spikes) < 1e-3 * step
        for spike in spikes[is_on]:
            low = _grid_point(spike + step, origin, step, round) if spike == low else low
            high = _grid_point(spike - step, origin, step, round) if spike == high else high
        ends = Ruler(low=low, high=high).support
        skipped = spikes[is_on & (spikes > ends[0]) & (spikes < ends[1])]
    return Ruler(step=step, origin=origin, low=low, high=high, skipped=skipped)


def _grid_point(x: float, origin: float, step: float, rounding: Any) -> float:
    cells = rounding(round((x - origin) / step, 2))
    return float(on_grid(np.array(origin + cells * step), origin, step))


def _lower_bound(body: Array, spikes: Array, step: float, insist: bool) -> float | None:
    """The tightest of: a spike below the body, zero, and an edge that the values crowd against."""
    # A fill value such as -3.4e38 is no edge, and measuring from it would round the body away.
    near = body[0] - 1e3 * spread_of(body)
    bounds = [float(spike) for spike in spikes if near < spike < body[0]]
    if body[0] >= 0:
        bounds.append(min(step / 2, float(body[0])))
    crowded = grids.find_lower_bound(body, step)
    if crowded is not None or insist:
        bounds.append(float(body[0]) if crowded is None else crowded)
    return max(bounds, default=None)


def _circular_ruler(body: Array, start: float, period: float, origin: float, step: float) -> Ruler:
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
    return Ruler(step=step, origin=origin, low=low, high=high, period=period, cut=cut)


def _with_scale(ruler: Ruler, x: Array, *, heavy: bool) -> Ruler:
    low, high, half = ruler.low, ruler.high, ruler.step / 2
    if ruler.period is not None:
        ruler = replace(ruler, margin=0.0 if half else 1e-6 * ruler.period)
        low, high = 0.0, ruler.period
    else:
        if not half:
            room = np.minimum(x - ruler.support[0], ruler.support[1] - x)
            closest = room[room > 0].min(initial=np.inf)
            margin = min(closest / 2, spread_of(x) / len(x))
            size = max((abs(end) for end in (low, high) if end is not None), default=0.0)
            ruler = replace(ruler, margin=float(max(margin, 1e-13 * size)))
        low = None if low is None else low - half
        high = None if high is None else high + half - ruler.step * len(ruler.skipped)
    return replace(ruler, scale=fit_scale(ruler.position(x), low, high, heavy=heavy))


def _kind_of(axis: Ruler | Levels, body: Array, declared: Declaration, is_time: bool) -> str:
    if named := [kind for kind in declared.kinds if kind != "spike"]:
        return named[0]
    if is_time:
        return "timestamp"
    if isinstance(axis, Ruler) and axis.period is not None:
        return "angle"
    if axis.step.is_integer() and axis.step and np.mean(body == np.round(body)) > 0.97:
        return "integer"
    if isinstance(axis, Levels) or axis.step > spread_of(body) / 500:
        return "rounded"
    if axis.low is not None and axis.high is not None:
        return "bounded"
    if axis.low is not None and axis.low >= 0:
        return "positive"
    if axis.scale.tail is not None:
        return "heavy-tailed"
    return "real" if axis.low is None and axis.high is None else "bounded"
