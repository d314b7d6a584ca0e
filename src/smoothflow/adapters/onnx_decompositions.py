"""PyTorch's operations that ONNX lacks, or has inexactly, by way of those that it has."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from smoothflow.adapters import onnx_arithmetic as accurate

aten: Any = torch.ops.aten


def _transpose(x: Tensor, first: int, second: int) -> Tensor:
    axes = list(range(x.ndim))
    axes[first], axes[second] = axes[second], axes[first]
    return x.permute(axes)


def _split(x: Tensor, sizes: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    sizes = [sizes] * -(-x.shape[axis] // sizes) if isinstance(sizes, int) else sizes
    stops = accumulate(sizes)
    return [aten.slice(x, axis, stop - size, stop) for size, stop in zip(sizes, stops, strict=True)]


def _with_lines(x: Tensor, axis: int, places: Tensor, new: Tensor) -> Tensor:
    """`x` with `new` lines along an axis, at constant places."""
    order = torch.arange(x.shape[axis])
    order = order.scatter(0, places, x.shape[axis] + torch.arange(len(places)))
    return torch.cat([x, new], axis).index_select(axis, order)


def _with_slice(
    x: Tensor, new: Tensor, axis: int = 0, start: Any = None, stop: Any = None, step: int = 1
) -> Tensor:
    if new.shape == x.shape:
        return new.clone()
    return _with_lines(x, axis, torch.arange(x.shape[axis])[start:stop:step], new)


def _with_line(x: Tensor, new: Tensor, axis: int, place: int) -> Tensor:
    return _with_lines(x, axis, torch.tensor([place % x.shape[axis]]), new.unsqueeze(axis))


def _pad(x: Tensor, widths: Sequence[int], fill: float = 0) -> Tensor:
    for number, width in enumerate(widths):
        shape, axis = list(x.shape), -1 - number // 2
        shape[axis] = width
        parts = [x, x.new_full(shape, fill)]
        x = torch.cat(parts if number % 2 else parts[::-1], axis)
    return x


def _flip(x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes:
        x = x.index_select(axis, torch.arange(x.shape[axis] - 1, -1, -1))
    return x


def _affine(bias: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    product = (torch.mm if left.ndim == 2 else torch.bmm)(left, right)
    return torch.add(bias if beta == 1 else beta * bias, product, alpha=alpha)


def _norm(x: Tensor, order: float = 2, axes: Any = None, keep: bool = False, **_: Any) -> Tensor:
    return (x.abs() ** order).sum(axes, keep) ** (1 / order)


def _angle(y: Tensor, x: Tensor) -> Tensor:
    angle = torch.where(y == 0, 0.0, y / x).atan()
    return torch.where(x < 0, torch.where(y < 0, angle - math.pi, angle + math.pi), angle)


def _hypotenuse(x: Tensor, y: Tensor) -> Tensor:
    larger = torch.maximum(x.abs(), y.abs())
    ratio = torch.where(larger > 0, torch.minimum(x.abs(), y.abs()) / larger, 0.0)
    return larger * (1 + ratio * ratio).sqrt()


def _log_sum_exp(x: Tensor, axes: list[int], keep: bool = False) -> Tensor:
    return (x - x.amax(axes, True)).exp().sum(axes, keep).log() + x.amax(axes, keep)


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.t: lambda x: _transpose(x, 0, -1),
    aten.transpose: _transpose,
    aten.split: _split,
    aten.split_with_sizes: _split,
    aten.unbind: lambda x, axis=0: [x.select(axis, place) for place in range(x.shape[axis])],
    aten.stack: lambda parts, axis=0: torch.cat([part.unsqueeze(axis) for part in parts], axis),
    aten.index_copy: _with_lines,
    aten.slice_scatter: _with_slice,
    aten.select_scatter: _with_line,
    aten.constant_pad_nd: _pad,
    aten.flip: _flip,
    aten.masked_fill: lambda x, marks, fill: torch.where(marks, fill, x),
    aten.ne: lambda left, right: ~(left == right),
    aten.isnan: lambda x: ~(x == x),
    aten.rsub: lambda x, other, alpha=1: -alpha * x + other,
    aten.rsqrt: lambda x: x.sqrt().reciprocal(),
    aten.clamp_min: lambda x, low: x.clamp(min=low),
    aten.clamp_max: lambda x, high: x.clamp(max=high),
    aten.addcmul: lambda x, left, right, value=1: torch.add(x, left * right, alpha=value),
    aten.lerp: lambda start, end, share: start + share * (end - start),
    aten.addmm: _affine,
    aten.baddbmm: _affine,
    aten.linalg_vector_norm: _norm,
    aten.atan2: _angle,
    aten.hypot: _hypotenuse,
    aten.silu: lambda x: x * x.sigmoid(),
    aten.softplus: lambda x, beta=1, threshold=None: accurate.softplus(beta * x) / beta,
    aten.log_sigmoid_forward: lambda x: (-accurate.softplus(-x), x),
    aten.logsumexp: _log_sum_exp,
    aten.logaddexp: accurate.log_add_exp,
    aten.expm1: accurate.expm1,
    aten.log1p: accurate.log1p,
}
