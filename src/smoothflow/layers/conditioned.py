"""A family whose parameters a network computes from the same row: the heart of two layers."""

from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from smoothflow.families import Family
from smoothflow.families.base import members_of
from smoothflow.kernels.dispatch import should_fuse
from smoothflow.kernels.member import Wiring
from smoothflow.kernels.networks.runs import Step, apply_run
from smoothflow.layers.networks import (
    MLP,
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
    seen: int
    kept: int
    context: int

    def apply(self, value: Tensor, context: Tensor | None, inverse: bool) -> tuple[Tensor, Tensor]:
        """The mapped rows and their log determinants, from one fused call where one applies."""
        if are_fusable_rows(value) and (step := self.step(value, context, inverse)):
            return apply_run([step], value, context)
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

    def step(self, value: Tensor, context: Tensor | None, inverse: bool) -> Step | None:
        """This layer as a part of a fused run on rows like `value`, if it can be one."""
        network, members = self.network, members_of(self.family)
        if not members or not isinstance(network, MLP) or not _is_perceptron(network):
            return None
        rows, features = value.shape
        if self.context and (context is None or context.shape != (rows, self.context)):
            return None
        outputs = (features - self.kept) * self.family.n_params
        widths = (self.seen + self.context, *network.hidden, outputs)
        if not _is_worth_fusing(widths) or (weights := network.weights_and_biases()) is None:
            return None
        if len(weights) != 2 * (len(widths) - 1):
            return None
        dropout = network.draw_dropout()

        def plain(value: Tensor, context: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
            return self._plain(partial(run_perceptron, weights, dropout), value, context, inverse)

        rate = dropout.rate if dropout else 0.0
        wiring = Wiring(members, inverse, self.seen, self.kept, widths, rate)
        return Step(wiring, weights, plain, dropout)


def are_fusable_rows(value: Tensor) -> bool:
    return value.is_cpu and should_fuse(value, value) and value.ndim == 2


def _is_perceptron(network: MLP) -> bool:
    """Whether the weights alone describe a call."""
    return type(network).forward is MLP.forward and is_unmodified(network)


@cache
def _is_worth_fusing(widths: tuple[int, ...]) -> bool:
    return sum(before * after for before, after in pairwise(widths)) <= _MOST_FUSED_WEIGHTS
