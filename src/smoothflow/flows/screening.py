"""Rows that no density could fit: those on or beyond a bound, and those with a wild cell."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from smoothflow.flows.robust import extent_of, median_and_spread
from smoothflow.layers import Bounded, Regression

# Rounding to the flow's dtype may move a typical cell by this share of its feature's spread.
_MOST_ROUNDING = 1e-3


def leading_bounds(layers: Sequence[nn.Module]) -> list[tuple[float, float]] | None:
    """Each feature's `(low, high)`, if the first of `layers` bounds any."""
    first = layers[0] if layers else None
    if isinstance(first, Bounded | Regression) and Bounded(first.bounds).has_bounds:
        return first.bounds
    return None


class Screen:
    """Learns from the finite vectors `x` what is usual for a flow of `layers`."""

    def __init__(self, layers: Sequence[nn.Module], x: Tensor) -> None:
        x = x.detach().cpu().double()
        bounds = leading_bounds(layers)
        self.bounded = None if bounds is None else Bounded(bounds, tails="normal")
        if self.bounded is not None:
            self.low, self.high = x.new_tensor(self.bounded.bounds).T
            inside = ~self._is_on_bound(x, torch.float32) & (x > self.low) & (x < self.high)
            middle = self.bounded.inverse(torch.zeros_like(self.low))[0]
            self.least = torch.where(inside, x, math.inf).amin(0).minimum(middle)
            self.greatest = torch.where(inside, x, -math.inf).amax(0).maximum(middle)
        self.extent = extent_of(self._free(self.moved_inside(x, torch.float32)))

    def _is_on_bound(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        rounded = x.to(dtype)
        return (rounded == self.low.to(rounded)) | (rounded == self.high.to(rounded))

    def _free(self, x: Tensor) -> Tensor:
        x = x.detach().cpu().double()
        return x if self.bounded is None else self.bounded(x)[0]

    def moved_inside(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """`x`, with a cell that is on a bound in `dtype` moved to the nearest usual value."""
        if self.bounded is None:
            return x
        x = x if x.is_floating_point() else x.to(dtype)
        nearest = x.clamp(self.least.to(x), self.greatest.to(x))
        return torch.where(self._is_on_bound(x, dtype), nearest, x)

    def is_beyond_bounds(self, x: Tensor) -> Tensor:
        """Marks the rows that the flow can never give."""
        if self.bounded is None:
            return torch.zeros(len(x), dtype=torch.bool)
        x = x.detach().cpu().double()
        # A bound such as 0.1 is a little off in the float32 of a prior's draws.
        return (((x < self.low) | (x > self.high)) & ~self._is_on_bound(x, torch.float32)).any(1)

    def is_wild(self, x: Tensor) -> Tensor:
        """Marks the rows with a cell that is absurdly far from all the others of its feature."""
        return self.extent.is_wild(self._free(x)).any(1)


def loses_precision(rows: Tensor, dtype: torch.dtype) -> bool:
    """Whether rounding to `dtype` would blur a feature, as float32 does with 10⁹ + noise."""
    if rows.dtype.itemsize <= dtype.itemsize or len(rows) < 2:
        return False
    rows = rows.detach().cpu().double().reshape(len(rows), -1)
    rows = rows[:, rows.isfinite().all(0)]
    spread = median_and_spread(rows)[1]
    error = (rows.to(dtype).double() - rows).abs().median(0).values
    return bool(((error > _MOST_ROUNDING * spread) & (spread > 0)).any())
