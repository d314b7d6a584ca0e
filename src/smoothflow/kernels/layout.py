"""How a broadcast batch of elements is walked as rows, so that `raw` is read where it lies."""

import math
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from smoothflow.kernels.memory import is_readable, require

# Rows shorter than this would leave most of a vector's lanes empty.
_SHORT_ROW = 24


class Layout(NamedTuple):
    """Elements as `outer` rows of `inner`, dense in that order; `raw` keeps its own strides."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    outer: int
    inner: int
    raw_strides: tuple[int, int, int]
    """Between rows, along a row, and between parameters."""
    inner_axes: tuple[int, ...]
    is_shared: bool
    """Whether a whole row has one set of parameters."""


@lru_cache(maxsize=1024)
def plan(
    value_shape: tuple[int, ...], raw_shape: tuple[int, ...], raw_strides: tuple[int, ...]
) -> Layout | None:
    """The layout for these operands, or None if two strides cannot reach all of `raw`."""
    shape = tuple(torch.broadcast_shapes(value_shape, raw_shape[:-1]))
    sizes = (1,) * (len(shape) + 1 - len(raw_shape)) + tuple(raw_shape[:-1])
    steps = [
        0 if size == 1 else raw_strides[axis - len(shape) - 1] for axis, size in enumerate(sizes)
    ]

    # Axes in raw's memory order, merged where one continues another.
    groups: list[list[int]] = []
    for axis in sorted((a for a in range(len(shape)) if shape[a] > 1), key=lambda a: -steps[a]):
        if groups and steps[groups[-1][-1]] == steps[axis] * shape[axis]:
            groups[-1].append(axis)
        else:
            groups.append([axis])
    if len(groups) > 2:
        return None
    rows, along = [[], [], *groups][-2:]
    outer, inner = (math.prod(shape[axis] for axis in group) for group in (rows, along))
    if inner < min(_SHORT_ROW, outer):
        rows, along, outer, inner = along, rows, inner, outer

    strides, stride = [1] * len(shape), 1
    for axis in reversed(rows + along):
        strides[axis], stride = stride, stride * shape[axis]
    between, within = (steps[group[-1]] if group else 0 for group in (rows, along))
    is_shared = inner > 1 and all(sizes[axis] == 1 for axis in along)
    walk = (between, within, raw_strides[-1])
    return Layout(shape, tuple(strides), outer, inner, walk, tuple(along), is_shared)


def empty(like: Tensor, layout: Layout) -> Tensor:
    return like.new_empty_strided(layout.shape, layout.strides)


def dense(tensor: Tensor, layout: Layout) -> Tensor:
    require(is_readable(tensor, on_card=tensor.is_cuda))
    if tensor.shape == layout.shape and tensor.stride() == layout.strides:
        return tensor
    return empty(tensor, layout).copy_(tensor)
