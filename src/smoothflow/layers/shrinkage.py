"""The partly non-centred parametrisation of a hierarchical model, as a fixed layer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from smoothflow.layers.mixing import VectorLayer
from smoothflow.storage import stored

# Only there so that no point overflows float32.
_MOST_LOG_PRECISION = 40.0


@stored("shrinkage")
class Shrinkage(VectorLayer):
    """Straightens funnels: z = (x − m)/s, where a few *hub* features h set m and s for the rest.

    In a hierarchical model, a group's effect is pulled by its prior and by its data. Each pull
    k has a centre cₖ and a log precision pₖ, here both linear in h, and together they give

        1/s² = exp(p₁) + exp(p₂),    m = s² (c₁ exp(p₁) + c₂ exp(p₂)).

    So each feature is non-centred where its prior dominates and centred where its data do, which
    extends the partial non-centring of Gorinova, Moore and Hoffman (2020). The hubs pass through
    unchanged, and come first in the output. `fit_energy` finds them and learns the coefficients.

    In a model that was written non-centred, an effect is in units of a hub, and so its data pull
    towards a centre that moves with that unit. For such a *relative* feature it is
    (c₁ − c₂) exp(p₁/2) that is linear in h.

    Args:
        features: the size of a row.
        hubs: the places of the hubs in a row.

    Example:
        >>> Shrinkage(4, hubs=[2])(torch.ones(3, 4))[0].shape
        torch.Size([3, 4])
    """

    order: Tensor
    coefficients: Tensor
    is_relative: Tensor

    def __init__(self, features: int, *, hubs: Sequence[int]) -> None:
        super().__init__(features)
        self.hubs = [int(hub) for hub in hubs]
        rest = [index for index in range(features) if index not in self.hubs]
        if not rest or len(self.hubs) + len(rest) != features:
            raise ValueError(
                f"hubs must be distinct, from 0 to {features - 1}, and not all of them"
            )
        self.register_buffer("order", torch.tensor(self.hubs + rest), persistent=False)
        # For each other feature p₁, p₂, c₁ and c₂: a constant, and then a slope for each hub.
        self.register_buffer("coefficients", torch.zeros(len(rest), 4, 1 + len(self.hubs)))
        self.register_buffer("is_relative", torch.zeros(len(rest), dtype=torch.bool))

    def arguments(self) -> dict[str, Any]:
        return {"features": self.features, "hubs": self.hubs}

    def extra_repr(self) -> str:
        return f"{self.features}, hubs={self.hubs}"

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        x = x[..., self.order]
        hubs, rest = x[..., : len(self.hubs)], x[..., len(self.hubs) :]
        mean, log_scale, *_ = pulls(self.coefficients, self.is_relative, hubs)
        return torch.cat([hubs, (rest - mean) * (-log_scale).exp()], -1), -log_scale.sum(-1)

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        hubs, rest = z[..., : len(self.hubs)], z[..., len(self.hubs) :]
        mean, log_scale, *_ = pulls(self.coefficients, self.is_relative, hubs)
        x = torch.cat([hubs, mean + rest * log_scale.exp()], -1)
        return x[..., self.order.argsort()], log_scale.sum(-1)


def pulls(coefficients: Tensor, is_relative: Tensor, hubs: Tensor) -> tuple[Tensor, ...]:
    """m and log s, the first pull's share of the precision, the linear gap, and its factor in m."""
    first, second, near, far = (
        hubs @ each[:, 1:].T + each[:, 0] for each in coefficients.unbind(1)
    )
    share, gap = (first - second).sigmoid(), near - far
    lever = share * (-first / 2).clamp(max=_MOST_LOG_PRECISION).exp().where(is_relative, 1.0)
    log_precision = torch.logaddexp(first, second).clamp(-_MOST_LOG_PRECISION, _MOST_LOG_PRECISION)
    return far + lever * gap, -log_precision / 2, share, gap, lever
