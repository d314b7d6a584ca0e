"""A linear regression on the context, as the start of a conditional flow."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from smoothflow.layers.base import Layer
from smoothflow.layers.bounded import Bounded, Interval
from smoothflow.layers.regression_fit import (
    FLAT,
    ROWS_PER_INPUT,
    cut_normal,
    is_straight,
    least_squares,
)
from smoothflow.layers.scaling import weighted_rows
from smoothflow.layers.truncation import truncated, untruncated
from smoothflow.storage import stored
from smoothflow.validation import require_count

# These keep the start within a second or two.
_MOST_INPUTS, _MOST_NUMBERS = 1000, 100_000


@stored("regression")
class Regression(Layer):
    r"""Takes out of each feature what a linear function of the context predicts.

    $u = (x - Wc - b)/\sigma$, where $W$, $b$ and $\sigma$ are fitted once, by `initialize`, and do
    not train. A flow that begins with this layer is a fitted linear-Gaussian model before its
    first step, which networks would need many more rows to learn as well. A feature that clearly
    follows a curve is not regressed.

    A feature with one bound is regressed as the logarithm of its distance from it. One with two
    bounds is modelled as a normal that is cut off at both, as a posterior under a uniform prior
    is, and is mapped to a nearly standard normal. Until it is initialised, the layer is
    `Bounded(bounds, tails="normal")`. Put it first.

    Args:
        bounds: `(low, high)` for each feature; None leaves a side, or the feature, open.
        context: the size of the context vector.
        reads: how many of its leading numbers the regression uses; by default all.

    Example:
        >>> context = torch.randn(500, 1)
        >>> x = 3 * context + 0.1 * torch.randn(500, 1)
        >>> layer = sf.layers.Regression([None], context=1)
        >>> layer.initialize_given(x, context)
        >>> round(layer.weight.item(), 1), round(layer.scale.item(), 1)
        (3.0, 0.1)
    """

    weight: Tensor
    bias: Tensor
    scale: Tensor
    initialized: Tensor

    def __init__(
        self, bounds: Sequence[Interval | None], *, context: int, reads: int | None = None
    ) -> None:
        super().__init__()
        self.context = require_count("context", context)
        self.reads = context if reads is None else require_count("reads", reads, most=context)
        self.bounds = Bounded(bounds).bounds
        self.features = len(self.bounds)
        is_boxed = [math.isfinite(high - low) for low, high in self.bounds]
        pairs = list(zip(self.bounds, is_boxed, strict=True))
        self.boxed = [index for index, each in enumerate(is_boxed) if each]
        self.logarithms = Bounded([None if boxed else pair for pair, boxed in pairs])
        start = [(low / 2 + high / 2, FLAT * (high - low)) for (low, high), _ in pairs]
        start = [each if boxed else (0.0, 1.0) for each, boxed in zip(start, is_boxed, strict=True)]
        self.register_buffer("weight", torch.zeros(self.features, self.reads))
        self.register_buffer("bias", torch.tensor([each[0] for each in start]))
        self.register_buffer("scale", torch.tensor([each[1] for each in start]))
        self.register_buffer("initialized", torch.tensor(False))

    def arguments(self) -> dict[str, Any]:
        bounds = Bounded(self.bounds).arguments()["bounds"]
        return {"bounds": bounds, "context": self.context, "reads": self.reads}

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        x, centre = torch.broadcast_tensors(x, self._centre(context))
        x, log_det = self.logarithms(x) if self.logarithms.has_bounds else (x, 0.0)
        z, log_slope = (x - centre) / self.scale, -self.scale.log().expand_as(x)
        if self.boxed:
            is_boxed, low, high = self._box(x)
            own = truncated(torch.where(is_boxed, x, 0.0), centre, self.scale, low, high)
            z, log_slope = own[0].where(is_boxed, z), own[1].where(is_boxed, log_slope)
        return z, log_slope.sum(-1) + log_det

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        z, centre = torch.broadcast_tensors(z, self._centre(context))
        x, log_slope = centre + z * self.scale, self.scale.log().expand_as(z)
        if self.boxed:
            is_boxed, low, high = self._box(z)
            own = untruncated(torch.where(is_boxed, z, 0.0), centre, self.scale, low, high)
            x, log_slope = own[0].where(is_boxed, x), own[1].where(is_boxed, log_slope)
        x, log_det = self.logarithms.inverse(x) if self.logarithms.has_bounds else (x, 0.0)
        return x, log_slope.sum(-1) + log_det

    def _centre(self, context: Tensor | None) -> Tensor:
        if context is None or context.shape[-1:] != (self.context,):
            given = None if context is None else tuple(context.shape)
            raise ValueError(
                f"this layer needs a context of shape (..., {self.context}), not {given}"
            )
        # Mixed precision is for networks: bfloat16 would blur the centre by more than the scale.
        with torch.autocast(context.device.type, enabled=False):
            return torch.nn.functional.linear(context[..., : self.reads], self.weight, self.bias)

    def _box(self, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Which features have two bounds, and those bounds; ±1 stands in for the others."""
        edges = like.new_tensor(self.bounds).T
        is_boxed = edges.isfinite().all(0)
        return is_boxed, edges[0].where(is_boxed, -1.0), edges[1].where(is_boxed, 1.0)

    def needs_data(self) -> bool:
        return not self.initialized

    def initialize_given(self, x: Tensor, context: Tensor, weights: Tensor | None = None) -> None:
        self.initialized.fill_(True)
        rows, shares = weighted_rows(self.logarithms(x.detach().cpu().double())[0], weights)
        most = min(_MOST_INPUTS, float(1 / shares.square().sum()) / ROWS_PER_INPUT - 1)
        if self.reads > most:
            return
        inputs = weighted_rows(context[..., : self.reads], None)[0]
        middle, spread = inputs.mean(0), inputs.std(0)
        spread = spread.where((inputs != inputs[0]).any(0), math.inf)
        inputs = (inputs - middle) / spread
        weight, bias, scale = least_squares(rows, inputs, shares)
        straight = is_straight(rows - inputs @ weight.T - bias, inputs, shares)
        if boxed := [index for index in self.boxed if straight[index]]:
            most_rows = max(_MOST_NUMBERS // len(boxed), 10 * ROWS_PER_INPUT * self.reads)
            some = slice(None, None, max(1, len(rows) // most_rows))
            start = weight[boxed], bias[boxed], scale[boxed]
            edges = rows.new_tensor(self.bounds)[boxed].T
            found = cut_normal(rows[some, boxed], inputs[some], shares[some], start, edges)
            weight[boxed], bias[boxed], scale[boxed] = found
        weight = weight / spread
        bias = bias - weight @ middle
        for buffer, value in ((self.weight, weight), (self.bias, bias), (self.scale, scale)):
            buffer[straight] = value[straight].to(buffer)
