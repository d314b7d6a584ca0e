"""From a box of allowed values to the whole space."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from smoothflow.layers.base import Layer
from smoothflow.layers.truncation import logit_of, normal_of
from smoothflow.storage import stored

Interval = Sequence[float | None]
Bounds = Sequence[Interval | None] | Mapping[int, Interval]


@stored("bounded")
class Bounded(Layer):
    """Keeps each feature inside its `(low, high)`, where None or infinity leaves a side open.

    A feature with one bound becomes the logarithm of its distance from it, and one with two
    becomes log(x − low) − log(high − x). Put the layer first. Points on or beyond a bound have a
    log determinant, and so a log density, of −inf.

    That logit y turns a uniform distribution into a logistic one. With `tails="normal"` it goes on
    to the z of y = z √(8/π + z²/4), which is close to normal. A normal base then gives a density
    that stays positive up to both bounds, as a posterior under a uniform prior often does.

    Args:
        bounds: a pair for each feature, or None for a feature without bounds.
        tails: "logistic" or "normal".

    Example:
        >>> layer = sf.layers.Bounded([(0, 1), (0, None)])
        >>> layer(torch.tensor([0.5, 1.0]))[0]
        tensor([0., 0.])
    """

    def __init__(self, bounds: Sequence[Interval | None], *, tails: str = "logistic") -> None:
        super().__init__()
        if tails not in ("logistic", "normal"):
            raise ValueError(f"tails must be logistic or normal, not {tails!r}")
        self.tails = tails
        self.bounds = [_interval(index, pair) for index, pair in enumerate(bounds)]
        self.features = len(self.bounds)
        self.has_bounds = any(map(math.isfinite, chain.from_iterable(self.bounds)))

    def arguments(self) -> dict[str, Any]:
        bounds = [[edge if math.isfinite(edge) else None for edge in pair] for pair in self.bounds]
        return {"bounds": bounds, "tails": self.tails}

    def extra_repr(self) -> str:
        return str(self.bounds)

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        low, high, has_low, has_high = self._edges(x)
        outside = (has_low & (x <= low)) | (has_high & (x >= high))
        above = torch.where(has_low & ~outside, x - low, 1.0).log()
        below = torch.where(has_high & ~outside, high - x, 1.0).log()
        log_width = torch.where(has_low & has_high, high - low, 1.0).log()
        log_slope = (log_width - above - below).masked_fill(outside, -math.inf)
        z = torch.where(has_low | has_high, above - below, x)
        if self.tails == "normal":
            both = has_low & has_high
            normal = normal_of(torch.where(both, z, 0.0))
            z = torch.where(both, normal, z)
            log_slope = log_slope - torch.where(both, logit_of(normal)[1], 0.0)
        return z, log_slope.sum(-1)

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        low, high, has_low, has_high = self._edges(z)
        both, one = has_low & has_high, has_low ^ has_high
        width, log_stretch = torch.where(both, high - low, 1.0), z.new_zeros(())
        if self.tails == "normal":
            logit, log_stretch = logit_of(torch.where(both, z, 0.0))
            z = torch.where(both, logit, z)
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
        log_slope = width.log() + logsigmoid(z) + logsigmoid(-z) + log_stretch
        return x, torch.where(both, log_slope, log_gap).sum(-1)

    def _edges(self, like: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The bounds in the input's own precision, zero where open, and which of them exist."""
        edges = like.new_tensor(self.bounds).T
        closed = edges.isfinite()
        low, high = edges.masked_fill(~closed, 0.0)
        return low, high, closed[0], closed[1]


def bounded_layer(bounds: Bounds, features: int, *, tails: str = "logistic") -> Bounded:
    """The layer for a pair for each of `features`, or for a mapping from some features to pairs."""
    if isinstance(bounds, Mapping):
        if stray := [key for key in bounds if key not in range(features)]:
            raise ValueError(f"bounds names feature {stray[0]!r}: count from 0 to {features - 1}")
        bounds = [bounds.get(index) for index in range(features)]
    layer = Bounded(bounds, tails=tails)
    if layer.features != features:
        raise ValueError(f"bounds needs {features} pairs, one per feature, not {layer.features}")
    return layer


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
