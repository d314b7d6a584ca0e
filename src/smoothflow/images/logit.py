"""The layer that opens the range of pixel values onto the real line."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from smoothflow.layers import Layer, Standardize
from smoothflow.storage import stored

LEVELS = 256


@stored("image_logit")
class Logit(Layer):
    """z = logit(m + (1 − 2m) x/256) for a `margin` m, standardised channel by channel."""

    def __init__(self, shape: Sequence[int], *, margin: float) -> None:
        super().__init__()
        if not 0 < margin < 0.5:
            raise ValueError(f"margin must lie between 0 and 0.5, not {margin!r}")
        self.shape, self.margin = tuple(shape), margin
        self.scaling = Standardize(self.shape[0])
        self._room = LEVELS * margin / (1 - 2 * margin)

    def arguments(self) -> dict[str, Any]:
        return {"shape": self.shape, "margin": self.margin}

    def needs_data(self) -> bool:
        return self.scaling.needs_data()

    def initialize(self, x: Tensor, weights: Tensor | None = None) -> None:
        self.scaling.initialize(self._opened(x)[0].movedim(-3, -1))

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        opened, log_det = self._opened(x)
        z, scaling = self.scaling(opened.movedim(-3, -1))
        return z.movedim(-1, -3), log_det + scaling.sum((-2, -1))

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        opened, scaling = self.scaling.inverse(z.movedim(-3, -1))
        opened, width = opened.movedim(-1, -3), z.new_tensor(LEVELS + 2 * self._room)
        log_slope = logsigmoid(opened) + logsigmoid(-opened) + width.log()
        x = width * opened.sigmoid() - self._room
        return x, log_slope.sum((-3, -2, -1)) + scaling.sum((-2, -1))

    def _opened(self, x: Tensor) -> tuple[Tensor, Tensor]:
        # Each end has its own distance, since 1 − p would round a small margin away.
        below, above = torch.log(x + self._room), torch.log((LEVELS - x) + self._room)
        log_slope = x.new_tensor(LEVELS + 2 * self._room).log() - below - above
        return below - above, log_slope.sum((-3, -2, -1))
