"""The arrays that users pass, as NumPy arrays or tensors of real numbers."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor


def real_array(values: Any) -> NDArray[Any]:
    """An array, a data frame or nested lists as real numbers. Masked and missing cells are NaN."""
    if isinstance(values, Iterator):
        raise ValueError("an iterator can be read only once: pass an array")
    if isinstance(values, list | tuple) and any(np.ma.isMaskedArray(each) for each in values):
        values = np.ma.array(values)
    array = np.asarray(values)
    if array.dtype.kind == "O":
        # pandas' nullable columns arrive so. The cast also finds words.
        to_numpy = getattr(values, "to_numpy", None)
        try:
            array = (array if to_numpy is None else to_numpy(na_value=np.nan)).astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"expected an array of real numbers ({error})") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"expected an array of real numbers, not of {array.dtype}: give labels and times as "
            "numbers, or use FlowDensity, which reads them"
        )
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        return np.where(values.mask, np.nan, array)
    return array


def as_tensor(values: Any) -> "Tensor":
    """A tensor as it is; a copy of anything that `real_array` takes."""
    # The whitening planner reads arrays too, and starts without PyTorch.
    import torch

    if isinstance(values, torch.Tensor):
        if values.is_complex():
            raise ValueError(f"expected an array of real numbers, not of {values.dtype}")
        return values
    array = real_array(values)
    dtype = array.dtype.newbyteorder("=")
    # PyTorch has few operations for the wider unsigned types, and no long double.
    if dtype.kind == "u" and dtype.itemsize > 1:
        dtype = np.dtype(np.int64 if dtype.itemsize < 8 else np.float64)
    elif dtype.itemsize > 8:
        dtype = np.dtype(np.float64)
    return torch.from_numpy(np.array(array, dtype=dtype, order="C"))
