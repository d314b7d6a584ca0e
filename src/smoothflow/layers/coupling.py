"""The coupling layer."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from smoothflow.families import Family, resolve_family
from smoothflow.kernels.networks.runs import Step
from smoothflow.layers.base import Layer
from smoothflow.layers.conditioned import Conditioned
from smoothflow.layers.networks import HIDDEN, NetworkFactory, make_network, starting_outputs
from smoothflow.storage import stored
from smoothflow.validation import require_count


@stored("coupling")
class Coupling(Layer):
    r"""Keeps the first `passive` features (half by default) and maps the rest, given those.

    $$z_p = x_p, \qquad z_a = f(x_a; \operatorname{network}(x_p, c))$$

    f is the family, which acts on each active feature, and c the context. Both directions take one
    pass. Put a mixing layer between couplings to change the roles. From Dinh, Sohl-Dickstein and
    Bengio, *Density estimation using Real NVP*, 2017.

    Args:
        features: the size of a row.
        family: the scalar map, or its name.
        context: the size of a context vector that the network sees too.
        passive: how many leading features stay as they are.
        hidden: the widths of the built-in network's hidden layers.
        dropout: the share of its hidden units that each row loses at random, in training mode.
        network: a factory `(inputs, outputs) -> Module` for batch-first rows, or a ready module.

    Example:
        >>> z, log_det = sf.layers.Coupling(4, family="spline")(torch.randn(10, 4))
        >>> z.shape, log_det.shape
        (torch.Size([10, 4]), torch.Size([10]))
    """

    def __init__(
        self,
        features: int,
        *,
        family: Family | str | None = None,
        context: int = 0,
        passive: int | None = None,
        hidden: Sequence[int] = HIDDEN,
        dropout: float = 0.0,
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
        start = starting_outputs(self.family, self.active)
        self.network = make_network(network, self.passive + context, start, hidden, dropout)

    def arguments(self) -> dict[str, Any]:
        names = ("features", "family", "context", "passive", "network")
        return {name: getattr(self, name) for name in names}

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._conditioned().apply(x, context, False)

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._conditioned().apply(z, context, True)

    def step(self, inverse: bool) -> Step | None:
        return self._conditioned().step(inverse)

    def _conditioned(self) -> Conditioned:
        sizes = self.features, self.passive, self.passive, self.context
        return Conditioned(self.family, self.network, *sizes)
