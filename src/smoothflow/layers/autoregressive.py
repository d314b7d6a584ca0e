"""The masked autoregressive layer."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from smoothflow.families import Family, resolve_family
from smoothflow.kernels.networks.runs import Step
from smoothflow.layers.base import Layer
from smoothflow.layers.conditioned import Conditioned
from smoothflow.layers.networks import (
    HIDDEN,
    MLP,
    NetworkFactory,
    join_context,
    make_network,
    raw_parameters,
    start_last_linear,
    starting_outputs,
)
from smoothflow.storage import stored
from smoothflow.validation import require_count


class MaskedLinear(nn.Linear):
    """A linear map whose weights count only where its buffer `mask` is true."""

    mask: Tensor

    def forward(self, input: Tensor) -> Tensor:
        return nn.functional.linear(input, self.weight * self.mask, self.bias)


@stored("masked_mlp")
class MaskedMLP(MLP):
    """An MLP whose outputs for a feature see only earlier features and the context.

    Each unit has a degree, the number of leading features that it may see (Germain et al., 2015).
    """

    linear = MaskedLinear

    def __init__(
        self,
        features: int,
        context: int,
        n_params: int,
        hidden: Sequence[int],
        dropout: float = 0.0,
    ) -> None:
        super().__init__(features + context, features * n_params, hidden=hidden, dropout=dropout)
        self.features, self.context, self.n_params = features, context, n_params
        lowest = 0 if context or features == 1 else 1
        degrees = [
            torch.cat([torch.arange(1, features + 1), torch.zeros(context, dtype=torch.long)]),
            *(lowest + torch.arange(width) * (features - lowest) // width for width in hidden),
            torch.arange(features).repeat(n_params),
        ]
        for linear, (before, after) in zip(self.linears, pairwise(degrees), strict=True):
            linear.register_buffer("mask", before <= after[:, None], persistent=False)

    def arguments(self) -> dict[str, Any]:
        names = ("features", "context", "n_params", "hidden", "dropout")
        return {name: getattr(self, name) for name in names}

    def masks(self) -> list[Tensor]:
        linears: Any = self.linears
        return [linear.mask for linear in linears]


@stored("autoregressive")
class Autoregressive(Layer):
    r"""Maps each feature given all earlier ones: one pass forward, one pass per feature back.

    $$z_i = f(x_i; \operatorname{network}(x_1, \ldots, x_{i-1}, c))$$

    f is the family, and c the context. From Papamakarios, Pavlakou and Murray, *Masked
    Autoregressive Flow for Density Estimation*, 2017.

    Args:
        features: the size of a row.
        family: the scalar map, or its name.
        context: the size of a context vector that the network sees too.
        hidden: the widths of the built-in network's hidden layers.
        dropout: the share of its hidden units that each row loses at random, in training mode.
        network: a factory `(inputs, outputs) -> Module`, in place of one masked network. Nothing
            can mask an unknown module, so it is called once per feature, for its inputs alone.

    Example:
        >>> layer, x = sf.layers.Autoregressive(3), torch.randn(5, 3)
        >>> torch.allclose(layer.inverse(layer(x)[0])[0], x, atol=1e-4)
        True
    """

    def __init__(
        self,
        features: int,
        *,
        family: Family | str | None = None,
        context: int = 0,
        hidden: Sequence[int] = HIDDEN,
        dropout: float = 0.0,
        network: NetworkFactory | MaskedMLP | list[nn.Module] | None = None,
    ) -> None:
        super().__init__()
        self.features = require_count("features", features)
        self.context = require_count("context", context, least=0)
        self.family = resolve_family(family)
        n_params = self.family.n_params
        self.network: MaskedMLP | nn.ModuleList
        if network is None:
            self.network = MaskedMLP(features, context, n_params, hidden, dropout)
            start_last_linear(self.network, starting_outputs(self.family, features))
        elif isinstance(network, MaskedMLP):
            self.network = network
        elif isinstance(network, nn.Module):
            raise ValueError("an autoregressive layer needs a network factory, not a ready module")
        elif isinstance(network, list):
            self.network = nn.ModuleList(network)
        else:
            self.network = nn.ModuleList(
                make_network(network, index + context, self.family.start(), hidden, dropout)
                for index in range(features)
            )

    def arguments(self) -> dict[str, Any]:
        network = self.network if isinstance(self.network, MaskedMLP) else list(self.network)
        names = ("features", "family", "context")
        return {**{name: getattr(self, name) for name in names}, "network": network}

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if isinstance(self.network, MaskedMLP):
            return self._conditioned().apply(x, context, False)
        each = [self._raw_of_next(x[..., :index], context) for index in range(self.features)]
        z, log_slope = self.family.forward(x, torch.cat(torch.broadcast_tensors(*each), -2))
        return z, log_slope.sum(-1)

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        x = join_context(z, context, self.context)[..., :0]
        log_det = z.new_zeros(())
        for column in z.split(1, -1):
            column, log_slope = self.family.inverse(column, self._raw_of_next(x, context))
            x, log_det = torch.cat([x, column], -1), log_det + log_slope.squeeze(-1)
        return x, log_det

    def step(self, inverse: bool) -> Step | None:
        return None if inverse else self._conditioned().step(inverse)

    def _conditioned(self) -> Conditioned:
        return Conditioned(self.family, self.network, self.features, self.features, 0, self.context)

    def _raw_of_next(self, earlier: Tensor, context: Tensor | None) -> Tensor:
        index = earlier.shape[-1]
        if isinstance(self.network, MaskedMLP):
            padded = nn.functional.pad(earlier, (0, self.features - index))
            inputs = join_context(padded, context, self.context)
            raw = raw_parameters(self.network, inputs, self.features, self.family.n_params)
            return raw[..., index : index + 1, :]
        inputs = join_context(earlier, context, self.context)
        return raw_parameters(self.network[index], inputs, 1, self.family.n_params)
