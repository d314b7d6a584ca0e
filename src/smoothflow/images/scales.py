"""Layers that run others on a rearranged or smaller image. A latent keeps the data's shape."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pixel_shuffle, pixel_unshuffle

from smoothflow.layers import Layer
from smoothflow.storage import stored


class _Nest(Layer):
    def __init__(self, layers: Iterable[Layer]) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(layers)

    def arguments(self) -> dict[str, Any]:
        return {"layers": list(self.layers)}

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._around(x, context, False)

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._around(z, context, True)

    def _around(self, x: Tensor, context: Tensor | None, inverse: bool) -> tuple[Tensor, Tensor]:
        total = x.new_zeros(x.shape[:-3])
        for layer in reversed(self.layers) if inverse else self.layers:
            x, log_det = layer.inverse(x, context) if inverse else layer(x, context)
            total = total + log_det
        return x, total


@stored("image_squeezed")
class Squeezed(_Nest):
    """Applies `layers` with each square of 2 × 2 pixels turned into four times the channels.

    The first half of those channels holds the squares' upper rows.
    """

    def _around(self, x: Tensor, context: Tensor | None, inverse: bool) -> tuple[Tensor, Tensor]:
        squeezed = _regrouped(pixel_unshuffle(x, 2), (-1, 4))
        result, log_det = super()._around(squeezed, context, inverse)
        return pixel_shuffle(_regrouped(result, (4, -1)), 2), log_det


def _regrouped(x: Tensor, groups: tuple[int, int]) -> Tensor:
    return x.unflatten(-3, groups).transpose(-4, -3).flatten(-4, -3)


@stored("image_factored_out")
class FactoredOut(_Nest):
    """Applies `layers` to the second half of the channels. The first half is finished."""

    def _around(self, x: Tensor, context: Tensor | None, inverse: bool) -> tuple[Tensor, Tensor]:
        finished, rest = x.chunk(2, -3)
        rest, log_det = super()._around(rest, context, inverse)
        return torch.cat([finished.expand_as(rest), rest], -3), log_det
