"""The three array operations that NumPy gives no way to override.

The table model is NumPy code round a PyTorch network. Export runs that same code on arrays that
record what is done to them. NumPy hands every other operation to such an array by itself, so code
on the way to a score or a quantile uses these three, and never branches on a single cell.
"""

from functools import singledispatch
from typing import Any

import numpy as np
import torch
from torch import Tensor

from smoothflow.tables.parts import Array


@singledispatch
def look_up(positions: Any, table: Array) -> Any:
    """`table[positions]`, for a table of constants."""
    return table[positions]


@singledispatch
def to_tensor(array: Any) -> Tensor:
    """Numbers in float32, as the networks take them; marks stay as they are."""
    return torch.from_numpy(array if array.dtype == bool else np.asarray(array, dtype=np.float32))


@singledispatch
def array_like(like: Any, tensor: Tensor) -> Any:
    """A tensor in float64, as the same sort of array as `like`."""
    return tensor.cpu().numpy().astype(np.float64)
