"""The non-centred parametrisation of a hierarchical model, as a fixed layer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from smoothflow.layers.mixing import VectorLayer, divide
from smoothflow.storage import stored

# Only there so that no point overflows float32.
_MOST_LOG_SCALE = 20.0


@stored("decenter")
class Decenter(VectorLayer):
    """Straightens a funnel: z = (L x − shift) / exp(A x[hubs]), with L unit lower triangular.

    The `hubs` are the features that set the scale of others. They pass through unchanged, and come
    first in the output. Without hubs the layer only removes correlations. The model files of
    release 0.1 hold this layer; `fit_energy` adds a `Shrinkage` layer for the same purpose.

    Args:
        features: the size of a row.
        hubs: the places of the hubs in a row.
    """

    order: Tensor
    lower: Tensor
    shift: Tensor
    slopes: Tensor

    def __init__(self, features: int, *, hubs: Sequence[int]) -> None:
        super().__init__(features)
        self.hubs = [int(hub) for hub in hubs]
        rest = [index for index in range(features) if index not in self.hubs]
        if not rest or len(self.hubs) + len(rest) != features:
            raise ValueError(
                f"hubs must be distinct, from 0 to {features - 1}, and not all of them"
            )
        self.register_buffer("order", torch.tensor(self.hubs + rest), persistent=False)
        # The rows of the features that are not hubs.
        self.register_buffer("lower", torch.eye(features)[len(self.hubs) :].clone())
        self.register_buffer("shift", torch.zeros(len(rest)))
        self.register_buffer("slopes", torch.zeros(len(rest), len(self.hubs)))

    def arguments(self) -> dict[str, Any]:
        return {"features": self.features, "hubs": self.hubs}

    def extra_repr(self) -> str:
        return f"{self.features}, hubs={self.hubs}"

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        x = x[..., self.order]
        hubs = x[..., : len(self.hubs)]
        log_scale = self._log_scale(hubs)
        rest = (x @ self.lower.T - self.shift) * (-log_scale).exp()
        return torch.cat([hubs, rest], -1), -log_scale.sum(-1)

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        count = len(self.hubs)
        hubs = z[..., :count]
        log_scale = self._log_scale(hubs)
        mixed = z[..., count:] * log_scale.exp() + self.shift - hubs @ self.lower[:, :count].T
        rest = divide(self.lower[:, count:], mixed, upper=False)
        return torch.cat([hubs, rest], -1)[..., self.order.argsort()], log_scale.sum(-1)

    def _log_scale(self, hubs: Tensor) -> Tensor:
        return (hubs @ self.slopes.T).clamp(-_MOST_LOG_SCALE, _MOST_LOG_SCALE)
