"""A family whose parameters a network computes from the same row: the heart of two layers."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from smoothflow.families import Family
from smoothflow.families.base import members_of
from smoothflow.kernels.dispatch import should_fuse
from smoothflow.kernels.dropout import Dropout
from smoothflow.kernels.member import Conditioner
from smoothflow.kernels.networks.runs import FusedRun, Step
from smoothflow.layers.networks import (
    MLP,
    Constant,
    is_unmodified,
    join_context,
    raw_parameters,
    run_perceptron,
)

# Beyond this many weights, a matrix library's cache blocking gains more than fusing does.
_MOST_FUSED_WEIGHTS = 600_000


class Conditioned(NamedTuple):
    """Maps all but the first `kept` features, given the first `seen` and the context."""

    family: Family
    network: nn.Module
    features: int
    seen: int
    kept: int
    context: int

    def apply(self, value: Tensor, context: Tensor | None, inverse: bool) -> tuple[Tensor, Tensor]:
        """The mapped rows and their log determinants, from one fused call where one applies."""
        if are_fusable_rows(value) and (step := self.step(inverse)):
            return FusedRun(self.features, [step])(value, context)
        return self._plain(self.network, value, context, inverse)

    def _plain(
        self,
        network: Callable[[Tensor], Tensor],
        value: Tensor,
        context: Tensor | None,
        inverse: bool,
    ) -> tuple[Tensor, Tensor]:
        kept, moved = value.split([self.kept, value.shape[-1] - self.kept], -1)
        seen = kept if self.seen == self.kept else value[..., : self.seen]
        inputs = join_context(seen, context, self.context)
        raw = raw_parameters(network, inputs, moved.shape[-1], self.family.n_params)
        moved, log_slope = (self.family.inverse if inverse else self.family.forward)(moved, raw)
        kept = kept.expand(*moved.shape[:-1], -1)
        # Features first in memory, as the next network and kernel want them.
        joined = torch.cat([kept.movedim(-1, 0), moved.movedim(-1, 0)]).movedim(0, -1)
        return joined, log_slope.sum(-1)

    def step(self, inverse: bool) -> Step | None:
        """This layer as a part of a fused run, if it can be one."""
        network, members = self.network, members_of(self.family)
        if not members or not is_unmodified(network):
            return None
        outputs = (self.features - self.kept) * self.family.n_params
        conditioner = Conditioner(
            members, inverse, self.seen, self.kept, (self.seen + self.context, outputs)
        )

        def plain(
            value: Tensor,
            context: Tensor | None,
            dropout: Dropout | None,
            weights: Sequence[Tensor],
        ) -> tuple[Tensor, Tensor]:
            if conditioner.widths[0] == 0:
                return self._plain(lambda x: weights[1].expand(len(x), -1), value, context, inverse)
            return self._plain(partial(run_perceptron, weights, dropout), value, context, inverse)

        if type(network) is Constant and conditioner.widths[0] == 0:
            # A linear map of no inputs gives its bias.
            bias = network._parameters.get("value")
            matrix = torch.empty(outputs, 0, dtype=torch.float32, device="cpu")
            return None if bias is None else Step(conditioner, plain, [matrix, bias])
        if not isinstance(network, MLP) or type(network).forward is not MLP.forward:
            return None
        widths = (conditioner.widths[0], *network.hidden, outputs)
        weights = network.weights_and_biases() or []
        size = sum(before * after for before, after in pairwise(widths))
        if len(weights) != 2 * (len(widths) - 1) or size > _MOST_FUSED_WEIGHTS:
            return None
        conditioner = conditioner._replace(widths=widths, dropout=network.active_dropout())
        return Step(conditioner, plain, weights, network.masks())


def are_fusable_rows(value: Tensor) -> bool:
    return value.is_cpu and should_fuse(value, value) and value.ndim == 2
