"""Finding a numeric column's step from its values alone."""

import math

import numpy as np

from smoothflow.tables.parts import Array
from smoothflow.tables.schema.scales import spread_of

_TIME_STEPS = (7 * 86400, 86400, 43200, 21600, 10800, 7200, 3600, 1800, 900, 600, 300, 60, 1)


def find_grid(values: Array, counts: Array) -> tuple[float, float]:
    """The origin and the coarsest step that fit nearly all the sorted distinct values, or step 0.

    Up to 3% of the cells may lie off the grid, provided that no such value is common.
    """
    whole = bool(np.all(values == np.round(values)))
    if len(values) < 3 or (whole and len(values) < 6):
        has_divisor = whole and len(values) >= 3 and np.ptp(values) < 2**53
        step = float(np.gcd.reduce(np.diff(values).astype(np.int64))) if has_divisor else 1.0
        return (float(values[0] % step), step) if whole else (0.0, 0.0)
    if len(values) > 4000:
        keep = np.linspace(0, len(values) - 1, 4000).astype(int)
        candidates = _candidate_steps(values, counts, whole)
        values, counts = values[keep], counts[keep]
    else:
        candidates = _candidate_steps(values, counts, whole)
    # One very common value, such as a cap, fits any grid and so proves nothing.
    weights = np.minimum(counts, np.sort(counts)[-2])
    total = weights.sum()
    anchors = (0.0, float(values[np.argsort(counts, kind="stable")[-2]]))
    steps = np.array(candidates)
    slacks = 2e-3 + np.minimum(0.02, 1e-7 * abs(values[-1]) / steps)
    # A few cells rule out most steps at once.
    few = values[np.searchsorted(np.cumsum(weights), (np.arange(32) + 0.5) / 32 * total)]
    trials = (few - np.array(anchors)[:, None, None]) / steps[:, None]
    is_likely = (
        np.mean(np.abs(trials - np.round(trials)) < slacks[:, None], axis=2).max(axis=0) > 0.5
    )
    for step, slack in zip(steps[is_likely].tolist(), slacks[is_likely], strict=True):
        for anchor in anchors:
            cells = (values - anchor) / step
            fits = np.abs(cells - np.round(cells)) < slack
            if weights @ fits < 0.97 * total:
                continue
            common_misfits = np.sum(~fits & (counts >= 10) & (counts < counts.max()))
            enough = len(np.unique(np.round(cells[fits]))) >= max(3, len(values) / 2)
            # Values with fewer digits fit by themselves, so those with more must confirm the step.
            coarser = values / 10.0 ** math.floor(math.log10(step) + 1.001)
            finer = np.abs(coarser - np.round(coarser)) > 1e-4
            enough = enough and weights[fits & finer].sum() >= 0.9 * weights[finer].sum()
            if enough and not common_misfits:
                origin = float(f"{anchor:.15g}") if abs(anchor) > 1e6 * step else anchor % step
                return (origin if abs(anchor) > 1e6 * step else float(f"{origin:.10g}")), step
    return (0.0, 1.0) if whole and np.ptp(values) < 2**50 else (0.0, 0.0)


def find_time_grid(seconds: Array, counts: Array) -> tuple[float, float]:
    """As `find_grid`, but never finer than a unit of the clock that all the times keep."""
    origin, step = find_grid(seconds, counts)
    for unit in _TIME_STEPS:
        phases = seconds % unit
        # Midnights speak for themselves, but a few times can share any other phase by chance.
        is_proven = len(seconds) >= 6 or (unit <= 86400 and phases[0] == 0)
        if is_proven and np.all(phases == phases[0]):
            return (origin, step) if step and step % unit == 0 else (float(phases[0]), float(unit))
    return origin, step


def _candidate_steps(values: Array, counts: Array, whole: bool) -> list[float]:
    spread = spread_of(values)
    top = math.ceil(math.log10(spread)) + 1
    steps = {float(f"{m}e{power}") for power in range(top - 8, top) for m in (1, 2, 2.5, 5)}
    for kept in (values, values[counts > 1]):
        if len(kept) >= 5 or (len(kept) >= 3 and counts.min() > 1):
            for gap in np.quantile(np.diff(kept), [0.0, 0.1, 0.5], method="lower"):
                steps.add(_refined(kept, float(gap)))
    finest = max(1.0 if whole else 1e-6 * spread, 1e-12 * float(np.abs(values).max()))
    steps = {step for step in steps if step >= finest and (step.is_integer() or not whole)}
    return sorted(steps, reverse=True)


def _refined(values: Array, gap: float) -> float:
    """A gap between neighbours, averaged over all such gaps and spelled as briefly as it can be."""
    gaps = np.diff(values)
    gap = float(gaps[np.abs(gaps - gap) <= 0.01 * gap].mean())
    for digits in range(1, 8):
        if abs(float(f"{gap:.{digits}g}") - gap) < (1e-4 if digits < 3 else 1e-8) * gap:
            return float(f"{gap:.{digits}g}")
    return float(f"{gap:.12g}")


def emptiest_direction(x: Array, start: float, period: float) -> float:
    """Where to open a circle so that the fewest values lie near the cut."""
    directions = start + period * np.arange(72) / 72
    closeness = np.cos(2 * np.pi * (x[:: len(x) // 2000 + 1, None] - directions) / period)
    return float(directions[np.argmin(np.exp(12 * closeness).sum(axis=0))])
