"""Tensors that pass for NumPy arrays, so that export can trace the table model's own code.

Only what that code uses is here. Whatever would depend on the cells' values, such as `any()`,
answers so that the general case is taken.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy.special import expit
from torch import Tensor

from smoothflow.adapters import onnx_arithmetic as accurate
from smoothflow.tables.arrays import array_like, look_up, to_tensor

_DTYPES = {"b": torch.bool, "i": torch.long, "f": torch.float64}
_LONGEST_SCAN = 128


def _dtype_of(x: Any) -> torch.dtype:
    return x.tensor.dtype if isinstance(x, Traced) else _DTYPES[np.asarray(x).dtype.kind]


def _tensor(x: Any, dtype: torch.dtype | None = None) -> Tensor:
    dtype = dtype or _dtype_of(x)
    if isinstance(x, Traced):
        return x.tensor if x.tensor.dtype == dtype else x.tensor.to(dtype)
    return torch.tensor(np.array(x), dtype=dtype)


def _alike(*values: Any) -> list[Tensor]:
    kinds = {_dtype_of(value) for value in values}
    dtype = next(d for d in (torch.float64, torch.long, torch.bool) if d in kinds)
    return [_tensor(value, dtype) for value in values]


def _where(marks: Any, first: Any, second: Any) -> Tensor:
    marks, (first, second) = _tensor(marks), _alike(first, second)
    if first.dtype == torch.bool:
        return (marks & first) | (~marks & second)
    return torch.where(marks, first, second)


def _is_nan(x: Tensor) -> Tensor:
    return x != x


def _search(table: Any, x: "Traced", side: str = "left") -> Tensor:
    """Counts the blocks passed, and then the entries in the next: fewer nodes than bisection."""
    passes, value = torch.ge if side == "right" else torch.gt, x.tensor[..., None]
    if len(table) <= _LONGEST_SCAN:
        return passes(value, _tensor(np.append(table, np.nan))).long().sum(-1)
    size = math.isqrt(len(table))
    blocks = np.r_[table, np.full(size - len(table) % size, np.nan)].reshape(-1, size)
    block = passes(value, _tensor(blocks[:, -1])).long().sum(-1)
    return block * size + passes(value, _tensor(blocks)[block]).long().sum(-1)


def _interpolate(x: "Traced", knots: Any, images: Any) -> Tensor:
    slopes = np.append(np.diff(images) / np.maximum(np.diff(knots), 1e-300), 0.0)
    piece = Traced((_search(knots, x, "right") - 1).clamp(min=0))
    rise = look_up(piece, slopes) * (x - look_up(piece, knots))
    return _where(x < knots[0], images[0], look_up(piece, images) + rise)


def _filled(like: "Traced", fill: Any, dtype: Any = None, shape: Any = None, **_: Any) -> Tensor:
    value = _tensor(np.array(fill, dtype=dtype or like.dtype))
    return value.expand(like.shape if shape is None else [_size(each) for each in shape])


def _size(size: Any) -> Any:
    return int(size) if isinstance(size, np.integer) else size


def _round(x: "Traced", decimals: int = 0) -> Tensor:
    unit = 10.0**decimals
    return (x.tensor * unit).round() / unit if decimals else x.tensor.round()


def _count(x: "Traced") -> Tensor:
    return x.tensor.long() if x.dtype is bool else x.tensor


_UFUNCS: dict[Any, Callable[..., Tensor]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: lambda a, b: a & b if a.dtype == torch.bool else a * b,
    np.true_divide: operator.truediv,
    np.matmul: lambda a, b: (a[:, None] * b).sum(0),
    np.negative: operator.neg,
    np.absolute: torch.abs,
    np.sign: torch.sign,
    np.floor: torch.floor,
    np.sqrt: torch.sqrt,
    np.exp: torch.exp,
    np.log: torch.log,
    np.expm1: torch.expm1,
    np.logaddexp: torch.logaddexp,
    np.arcsinh: accurate.asinh,
    np.sinh: lambda x: (accurate.expm1(x) - accurate.expm1(-x)) / 2,
    np.hypot: lambda a, b: a.abs() * accurate.log_hypot(b / a).exp(),
    expit: lambda x: torch.exp(-accurate.softplus(-x)),
    np.maximum: torch.maximum,
    np.minimum: torch.minimum,
    np.fmax: lambda a, b: torch.where(_is_nan(b) | (a > b), a, b),
    np.fmin: lambda a, b: torch.where(_is_nan(b) | (a < b), a, b),
    np.isnan: _is_nan,
    np.isfinite: lambda x: x.abs() < math.inf,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.invert: operator.invert,
}

_FUNCTIONS: dict[Any, Callable[..., Tensor]] = {
    np.where: _where,
    np.searchsorted: _search,
    np.interp: _interpolate,
    np.round: _round,
    np.clip: lambda x, low, high: np.minimum(np.maximum(x, low), high).tensor,
    np.full_like: _filled,
    np.zeros_like: lambda like, **options: _filled(like, 0, **options),
    np.ones_like: lambda like, **options: _filled(like, 1, **options),
    np.stack: lambda parts, **_: torch.stack(_alike(*parts)),
    np.concatenate: lambda parts: torch.cat(_alike(*parts)),
    np.take_along_axis: lambda x, chosen, axis: _count(x).gather(axis, chosen.tensor) > 0,
    np.sum: lambda x, axis: _count(x).sum(axis),
    np.any: lambda x, axis: _count(x).sum(axis) > 0,
    np.max: lambda x, axis: x.tensor.amax(axis),
}


class Traced(NDArrayOperatorsMixin):
    """An array whose operations are done, and so recorded, by PyTorch."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    @property
    def shape(self) -> torch.Size:
        return self.tensor.shape

    @property
    def dtype(self) -> type:
        return {torch.bool: bool, torch.long: np.int64}.get(self.tensor.dtype, np.float64)

    @property
    def T(self) -> "Traced":
        return Traced(self.tensor.T)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None) -> "Traced":
        if ufunc is np.power:
            return Traced(functools.reduce(operator.mul, [inputs[0].tensor] * inputs[1]))
        return Traced(_UFUNCS[ufunc](*_alike(*inputs)))

    def __array_function__(self, function: Any, types: Any, given: Any, named: Any) -> "Traced":
        return Traced(_FUNCTIONS[function](*given, **named))

    def __getitem__(self, key: Any) -> "Traced":
        key = tuple(map(_size, key)) if isinstance(key, tuple) else _size(key)
        return Traced(self.tensor[key])

    def __setitem__(self, key: Any, new: Any) -> None:
        """Replaces a line, some neighbouring lines, or `[:, column]`."""
        axis, place = (1, key[1]) if isinstance(key, tuple) else (0, key)
        whole, new = self.tensor.transpose(0, axis), _tensor(new, self.tensor.dtype)
        if not isinstance(place, slice):
            place, new = slice(place, place + 1), new[None]
        parts = whole[: int(place.start)], new, whole[int(place.stop) :]
        self.tensor = torch.cat([part for part in parts if part.shape[0]]).transpose(0, axis)

    def __iter__(self) -> Iterator["Traced"]:
        return map(Traced, self.tensor.unbind())

    def any(self) -> bool:
        return True

    def copy(self) -> "Traced":
        return Traced(self.tensor)


@look_up.register
def _(positions: Traced, table: Any) -> Traced:
    if table.dtype == bool:
        return Traced(_tensor(table.astype(np.int64))[positions.tensor] > 0)
    return Traced(_tensor(table)[positions.tensor])


@to_tensor.register
def _(array: Traced) -> Tensor:
    return array.tensor if array.dtype is bool else array.tensor.float()


@array_like.register
def _(like: Traced, tensor: Tensor) -> Traced:
    return Traced(tensor.double())
