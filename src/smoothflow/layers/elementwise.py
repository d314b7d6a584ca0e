"""One scalar map per feature."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from smoothflow.families import Family, resolve_family
from smoothflow.kernels.networks.runs import Step
from smoothflow.layers.base import Layer
from smoothflow.layers.conditioned import Conditioned
from smoothflow.layers.networks import (
    HIDDEN,
    NetworkFactory,
    join_context,
    make_network,
    raw_parameters,
    starting_outputs,
)
from smoothflow.storage import stored
from smoothflow.validation import require_count


@stored("elementwise")
class Elementwise(Layer):
    r"""Maps each feature on its own, $z_i = f(x_i; \theta_i)$, where f is the family.

    The parameters θ are learned directly or, with a context, come from a network.

    Args:
        features: the size of a row.
        family: the scalar map, or its name.
        context: the size of a context vector that the network sees.
        hidden: the widths of the built-in network's hidden layers.
        dropout: the share of its hidden units that each row loses at random, in training mode.
        network: a factory `(inputs, outputs) -> Module` for batch-first rows, or a ready module.

    Example:
        >>> layer = sf.layers.Elementwise(2, family=sf.CubicRational(depth=4))
        >>> layer.raw().shape
        torch.Size([2, 12])
    """

    def __init__(
        self,
        features: int,
        *,
        family: Family | str | None = None,
        context: int = 0,
        hidden: Sequence[int] = HIDDEN,
        dropout: float = 0.0,
        network: NetworkFactory | nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.features = require_count("features", features)
        self.context = require_count("context", context, least=0)
        self.family = resolve_family(family)
        start = starting_outputs(self.family, features)
        self.network = make_network(network, context, start, hidden, dropout)

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("features", "family", "context", "network")}

    def raw(self, context: Tensor | None = None) -> Tensor:
        """The family's raw parameters, of shape `(*context batch, features, n_params)`."""
        nothing = torch.empty(0) if context is None else context.new_empty(0)
        inputs = join_context(nothing, context, self.context)
        return raw_parameters(self.network, inputs, self.features, self.family.n_params)

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        z, log_slope = self.family.forward(x, self.raw(context))
        return z, log_slope.sum(-1)

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        x, log_slope = self.family.inverse(z, self.raw(context))
        return x, log_slope.sum(-1)

    def step(self, inverse: bool) -> Step | None:
        sizes = self.features, 0, 0, self.context
        return Conditioned(self.family, self.network, *sizes).step(inverse)
