"""The one place where a tensor becomes a raw pointer.

Compiled code checks nothing. So each launch says here what it will read or write, and a tensor
that is anything else raises `Unreadable`. The caller then takes the plain path, which gives the
answer or PyTorch's own error.
"""

from collections.abc import Sequence
from operator import attrgetter

import torch
from torch import Tensor, nn

_ORDINARY = frozenset((Tensor, nn.Parameter))
_FORMAT, _SHAPE = attrgetter("dtype", "is_cpu", "is_nested"), attrgetter("shape")


class Unreadable(Exception):
    """The kernels cannot take these tensors or sizes."""


def require(is_consistent: bool) -> None:
    """Refuse sizes or indices with which a kernel would leave its tensors."""
    if not is_consistent:
        raise Unreadable


def is_readable(tensor: Tensor, *, on_card: bool = False) -> bool:
    """Whether the tensor's values are float32 numbers in ordinary memory, or in a CUDA card's."""
    return (
        type(tensor) in _ORDINARY
        and tensor.dtype is torch.float32
        and (tensor.is_cuda if on_card else tensor.is_cpu)
        and torch._C._has_storage(tensor)
        and not (tensor.is_neg() or tensor.is_nested)
        # Autograd's ZeroTensor, and a tensor whose storage was freed, have a shape but no memory.
        and (tensor.data_ptr() != 0 or tensor.numel() == 0)
    )


def strided_address(tensor: Tensor, shape: Sequence[int], *, on_card: bool = False) -> int:
    """Where a tensor of `shape` starts, for a kernel that is also given its strides."""
    if not (is_readable(tensor, on_card=on_card) and tensor.shape == shape):
        raise Unreadable
    return tensor.data_ptr()


def address(tensor: Tensor, shape: Sequence[int]) -> int:
    """Where a contiguous tensor of `shape` starts."""
    if not (is_readable(tensor) and tensor.shape == shape and tensor.is_contiguous()):
        raise Unreadable
    return tensor.data_ptr()


def addresses(tensors: Sequence[Tensor], shapes: Sequence[tuple[int, ...]]) -> list[int]:
    """`address` of each tensor. One test at a time over all of them takes half as long."""
    if not (
        _ORDINARY.issuperset(map(type, tensors))
        and set(map(_FORMAT, tensors)) == {(torch.float32, True, False)}
        and all(map(torch._C._has_storage, tensors))
        and not any(map(Tensor.is_neg, tensors))
        and all(map(Tensor.is_contiguous, tensors))
        and list(map(_SHAPE, tensors)) == shapes
    ):
        raise Unreadable
    starts = list(map(Tensor.data_ptr, tensors))
    require(all(starts) or all(map(is_readable, tensors)))
    return starts


def laid_out_like(source: Tensor, gradient: Tensor) -> Tensor:
    """The gradient of `source`, summed to its shape and in its order in memory.

    PyTorch's fused optimisers assume that order, and silently misread any other.
    """
    gradient = gradient.sum_to_size(source.shape)
    if gradient.stride() == source.stride():
        return gradient
    return torch.empty_like(source).copy_(gradient)
