"""From a box of allowed values to the whole space."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from smoothflow.layers.base import Layer
from smoothflow.storage import stored

Interval = Sequence[float | None]


@stored("bounded")
class Bounded(Layer):
    """Keeps each feature inside its `(low, high)`, where None or infinity leaves a side open.

    A feature with one bound becomes the logarithm of its distance from it, and one with two
    becomes log(x − low) − log(high − x). Put the layer first. Points on or beyond a bound have a
    log determinant, and so a log density, of −inf.
    """

    def __init__(self, bounds: Sequence[Interval | None]) -> None:
        super().__init__()
        self.bounds = [_interval(index, pair) for index, pair in enumerate(bounds)]
        self.features = len(self.bounds)

    def arguments(self) -> dict[str, Any]:
        return {"bounds": [[e if math.isfinite(e) else None for e in pair] for pair in self.bounds]}

    def extra_repr(self) -> str:
        return str(self.bounds)

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        low, high, has_low, has_high = self._edges(x)
        outside = (has_low & (x <= low)) | (has_high & (x >= high))
        above = torch.where(has_low & ~outside, x - low, 1.0).log()
        below = torch.where(has_high & ~outside, high - x, 1.0).log()
        log_width = torch.where(has_low & has_high, high - low, 1.0).log()
        log_slope = (log_width - above - below).masked_fill(outside, -math.inf)
        return torch.where(has_low | has_high, above - below, x), log_slope.sum(-1)

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        low, high, has_low, has_high = self._edges(z)
        both, one = has_low & has_high, has_low ^ has_high
        width = torch.where(both, high - low, 1.0)
        # Measured from the nearer bound, so that both ends keep their precision.
        between = torch.where(z < 0, low + width * z.sigmoid(), high - width * (-z).sigmoid())
        log_gap = torch.where(one, torch.where(has_low, z, -z), 0.0)
        beside = torch.where(has_low, low + log_gap.exp(), high - log_gap.exp())
        x = torch.where(both, between, torch.where(one, beside, z))
        # Rounding must not put a draw on a bound, where an energy is often infinite.
        infinity = torch.full_like(low, math.inf)
        x = x.clamp(
            torch.where(has_low, low.nextafter(infinity), -infinity),
            torch.where(has_high, high.nextafter(-infinity), infinity),
        )
        log_slope = torch.where(both, width.log() + logsigmoid(z) + logsigmoid(-z), log_gap)
        return x, log_slope.sum(-1)

    def _edges(self, like: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The bounds in the input's own precision, zero where open, and which of them exist."""
        edges = like.new_tensor(self.bounds).T
        closed = edges.isfinite()
        low, high = edges.masked_fill(~closed, 0.0)
        return low, high, closed[0], closed[1]


def _interval(index: int, pair: Interval | None) -> tuple[float, float]:
    try:
        first, last = (None, None) if pair is None else pair
        low = -math.inf if first is None else float(first)
        high = math.inf if last is None else float(last)
    except (TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        raise ValueError(
            f"the bounds of feature {index} must be (low, high) with low < high, not {pair!r}"
        )
    return low, high
