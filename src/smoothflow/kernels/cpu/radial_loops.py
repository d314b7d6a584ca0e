"""The geometry before and after a radial layer's family, as compiled loops over float32 rows.

`layers/radial.py` and `radial_profile.py` state the formulas. Each loop fills zeroed outputs, since
allocating them here would double the time to compile. Its backward twin takes the same inputs, the
gradients of the outputs, and the gradients of the inputs to fill. `work` is three rows of scratch
space, as long as a point. Scalars are float64, so no square overflows.
"""

import math
from functools import partial
from typing import Any, TypeAlias

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

from smoothflow.kernels.cpu.compiler import compile_function, once

Array: TypeAlias = NDArray[np.floating[Any]]

_PRECISION = float(np.finfo(np.float32).eps)
_LEAST = _PRECISION**2
_NEAR = _PRECISION ** (1 / 6)


_OPTIONS: dict[str, Any] = {"no_cfunc_wrapper": True, "_nrt": False}
_HELPER_OPTIONS: dict[str, Any] = {**_OPTIONS, "error_model": "numpy", "no_cpython_wrapper": True}
_helper: Any = numba.njit(**_HELPER_OPTIONS)


@_helper
def _set_scale(scale: Array, raw_scale: Array, bound: float) -> None:
    for axis in range(len(scale)):
        raw = raw_scale[axis]
        scale[axis] = math.exp(math.copysign(bound, raw) if abs(raw) > bound else raw)


@_helper
def _locate(x: Array, centre: Array, scale: Array, unit: Array) -> tuple[float, bool]:
    """Write a point's direction into `unit`, and return its radius and whether it is the centre."""
    square, is_centre = 0.0, True
    for axis in range(len(unit)):
        unit[axis] = (x[axis] - centre[axis]) * scale[axis]
        square += unit[axis] * unit[axis]
        is_centre = is_centre and abs(unit[axis]) <= _LEAST
    radius = _LEAST * math.sqrt(len(unit)) if is_centre else math.sqrt(square)
    for axis in range(len(unit)):
        unit[axis] = (_LEAST if is_centre else unit[axis]) / radius
    return radius, is_centre


def polar(options: Any, work: Array, inputs: Any, outputs: Any) -> None:
    """Each row's radius, its three nodes, and the numbers that describe its direction."""
    pivot, bound, order = options[0], options[1], int(options[2])
    (x, centre, raw_scale), (radii, nodes, bearing) = inputs, outputs
    scale, unit = work[0], work[1]
    _set_scale(scale, raw_scale, bound)
    for row in range(len(x)):
        radius, _ = _locate(x[row], centre, scale, unit)
        radii[row] = radius
        for node in range(3):
            nodes[node, row] = 0.5 * node * radius - pivot
        if order:
            bearing[0, row], cos, sin = 1.0, 1.0, 0.0
            for k in range(1, order + 1):
                cos, sin = cos * unit[0] - sin * unit[1], sin * unit[0] + cos * unit[1]
                bearing[k, row], bearing[order + k, row] = cos / k, sin / k
        else:
            for axis in range(len(bearing)):
                bearing[axis, row] = unit[axis] * math.sqrt(len(unit))


def polar_backward(options: Any, work: Array, inputs: Any, outputs: Any) -> None:
    bound, order = options[1], int(options[2])
    x, centre, raw_scale, by_radii, by_nodes, by_bearing = inputs
    by_x, by_centre, by_scale = outputs
    scale, unit, by_unit = work[0], work[1], work[2]
    _set_scale(scale, raw_scale, bound)
    for row in range(len(x)):
        radius, is_centre = _locate(x[row], centre, scale, unit)
        if is_centre:
            continue
        along = 0.0
        if order:
            by_angle, cos, sin = 0.0, 1.0, 0.0
            for k in range(1, order + 1):
                cos, sin = cos * unit[0] - sin * unit[1], sin * unit[0] + cos * unit[1]
                by_angle += cos * by_bearing[order + k, row] - sin * by_bearing[k, row]
            by_unit[0], by_unit[1] = -by_angle * unit[1], by_angle * unit[0]
        else:
            for axis in range(len(by_bearing)):
                by_unit[axis] = by_bearing[axis, row] * math.sqrt(len(unit))
                along += by_unit[axis] * unit[axis]
        by_radius = by_radii[row] + 0.5 * by_nodes[1, row] + by_nodes[2, row]
        for axis in range(len(unit)):
            by_u = by_radius * unit[axis] + (by_unit[axis] - along * unit[axis]) / radius
            by_x[row, axis] = by_u * scale[axis]
            by_centre[axis] -= by_u * scale[axis]
            if abs(raw_scale[axis]) <= bound:
                by_scale[axis] += by_u * unit[axis] * radius


@_helper
def _ratio(options: Any, row: int, radii: Array, values: Array, logs: Array) -> tuple[float, bool]:
    """f(r)/r, and whether it comes from Simpson's rule."""
    pivot, most_change, worst_rounding, trusted_radius = options
    radius, start = np.float64(radii[row]), np.float64(values[0, row])
    rise = values[2, row] - start
    is_lost = rise < _PRECISION * pivot or radius < _PRECISION * pivot
    if not (is_lost or radius < _NEAR):
        return rise / radius, False
    mean = change = 0.0
    for node in range(3):
        mean += math.exp(np.float64(logs[node, row])) * (4 if node == 1 else 1) / 6
    for node in range(3):
        gap = logs[node, row] - math.log(mean)
        change += gap * gap
    rounding = (abs(start) + pivot * (mean + 1)) * _PRECISION
    converged = radius * mean * change < rounding * most_change
    agrees = (abs(radius * mean - rise) / (worst_rounding * rounding) - 1) * radius < trusted_radius
    return (mean, True) if is_lost or (converged and agrees) else (rise / radius, False)


def stretch(options: Any, work: Array, inputs: Any, outputs: Any) -> None:
    """The moved rows and their log dets, from the family's values and log slopes at the nodes."""
    (x, centre, radii, values, logs), (y, log_det) = inputs, outputs
    rows, features = x.shape
    for row in range(rows):
        ratio, _ = _ratio(options, row, radii, values, logs)
        log_det[row] = logs[2, row] + (features - 1) * math.log(ratio)
        for axis in range(features):
            y[row, axis] = centre[axis] + (x[row, axis] - centre[axis]) * ratio


def stretch_backward(options: Any, work: Array, inputs: Any, outputs: Any) -> None:
    x, centre, radii, values, logs, by_y, by_log_det = inputs
    by_x, by_centre, by_radii, by_values, by_logs = outputs
    rows, features = x.shape
    for row in range(rows):
        ratio, by_rule = _ratio(options, row, radii, values, logs)
        by_log_ratio = (features - 1.0) * by_log_det[row]
        for axis in range(features):
            by_x[row, axis] = by_y[row, axis] * ratio
            by_centre[axis] += by_y[row, axis] * (1 - ratio)
            by_log_ratio += by_y[row, axis] * ratio * (x[row, axis] - centre[axis])
        if by_rule:
            for node in range(3):
                share = math.exp(np.float64(logs[node, row])) * (4 if node == 1 else 1) / 6 / ratio
                by_logs[node, row] = by_log_ratio * share
        else:
            by_radii[row] = -by_log_ratio / radii[row]
            by_values[2, row] = by_log_ratio / (ratio * radii[row])
            by_values[0, row] = -by_values[2, row]
        by_logs[2, row] += by_log_det[row]


_LOOPS = {loop.__name__: loop for loop in (polar, polar_backward, stretch, stretch_backward)}


@once
def compile_loop(name: str, options: int, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> Any:
    """A loop, for this many `options` and for arrays with these numbers of axes."""
    read = [types.Array(types.float32, axes, "C") for axes in inputs]
    filled = [
        types.Array(types.float64 if axes == 1 else types.float32, axes, "C") for axes in outputs
    ]
    numbers, work = types.UniTuple(types.float64, options), types.Array(types.float64, 2, "C")
    signature = types.void(numbers, work, types.Tuple(read), types.Tuple(filled))
    return compile_function(
        _LOOPS[name], signature, name, partial(numba.njit, nogil=True, **_OPTIONS)
    )
