"""The coupling layer."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from smoothflow.families import Family, resolve_family
from smoothflow.layers.base import Layer
from smoothflow.layers.networks import (
    HIDDEN,
    NetworkFactory,
    join_context,
    make_network,
    raw_parameters,
)
from smoothflow.storage import stored
from smoothflow.validation import require_count


@stored("coupling")
class Coupling(Layer):
    """Keeps the first `passive` features (half by default) and maps the rest, given those.

    Both directions take one pass. Put a mixing layer between couplings to change the roles.
    `network` is a factory `(inputs, outputs) -> Module` for batch-first rows, or a ready module.
    """

    def __init__(
        self,
        features: int,
        *,
        family: Family | str | None = None,
        context: int = 0,
        passive: int | None = None,
        hidden: Sequence[int] = HIDDEN,
        network: NetworkFactory | nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.features = require_count("features", features)
        self.context = require_count("context", context, least=0)
        self.passive = require_count(
            "passive", features // 2 if passive is None else passive, least=0
        )
        self.active = require_count("features − passive", features - self.passive)
        self.family = resolve_family(family)
        outputs = self.active * self.family.n_params
        self.network = make_network(network, self.passive + context, outputs, hidden)

    def arguments(self) -> dict[str, Any]:
        names = ("features", "family", "context", "passive", "network")
        return {name: getattr(self, name) for name in names}

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._couple(self.family.forward, x, context)

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._couple(self.family.inverse, z, context)

    def _couple(
        self,
        direction: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
        value: Tensor,
        context: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        kept, moved = value.split([self.passive, self.active], -1)
        inputs = join_context(kept, context, self.context)
        raw = raw_parameters(self.network, inputs, self.active, self.family.n_params)
        moved, log_slope = direction(moved, raw)
        kept = kept.expand(*moved.shape[:-1], -1)
        # Features first in memory, as the next network and kernel want them.
        joined = torch.cat([kept.movedim(-1, 0), moved.movedim(-1, 0)]).movedim(0, -1)
        return joined, log_slope.sum(-1)
