"""Refuse a size that cannot fit before it is allocated, since the system would kill us after."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import psutil
import torch
from torch.overrides import TorchFunctionMode

from smoothflow.messages import Message

# The sites of a lattice of 4096² or 64⁴.
MOST_EVENT_ELEMENTS = 2**24

_TAKE_A_SHAPE = {torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn}


@cache
def machine_bytes() -> int:
    """The size of this computer's main memory."""
    return int(psutil.virtual_memory().total)


def require_memory(size: float, *purpose: Any) -> None:
    """Refuse `size` bytes if the computer lacks them. `purpose` starts the `Message`."""
    if size > machine_bytes():
        needed = f"{size / 1e9:,.0f} GB, and this computer has {machine_bytes() / 1e9:,.0f} GB"
        raise ValueError(Message(*purpose, f" would need {needed} of memory"))


def require_event_size(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return `shape`, or refuse a data point of that many numbers."""
    if math.prod(shape) > MOST_EVENT_ELEMENTS:
        raise ValueError(
            f"one data point may hold {MOST_EVENT_ELEMENTS:,} numbers, not {math.prod(shape):,}"
        )
    return shape


class allocation_limit(TorchFunctionMode):
    """In this thread, raise `refusal` before new tensors would total more than `size` bytes."""

    def __init__(self, size: float, refusal: Exception) -> None:
        super().__init__()
        self.left, self.refusal = size, refusal

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        dtype = kwargs.get("dtype") or torch.get_default_dtype()
        self.left -= _elements(function, args, kwargs) * dtype.itemsize
        if self.left < 0:
            raise self.refusal
        return function(*args, **kwargs)


def _elements(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> int:
    """How many numbers a call that makes a tensor out of sizes asks for; zero for any other."""
    if function is torch.eye:
        return int(args[0] * args[-1])
    if function is torch.randperm or (function is torch.arange and len(args) == 1):
        return int(args[0])
    if function is torch.full or function in _TAKE_A_SHAPE:
        first = args[0] if args else kwargs["size"]
        return int(math.prod(first if isinstance(first, list | tuple) else args))
    return 0
