"""A family whose parameters a network computes from the same row: the heart of two layers."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from smoothflow.families import Family
from smoothflow.families.base import members_of
from smoothflow.kernels.dispatch import is_readable, should_fuse
from smoothflow.kernels.layer_dispatch import apply_fused_layer
from smoothflow.kernels.member import Wiring
from smoothflow.layers.networks import MLP, join_context, raw_parameters, run_perceptron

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
        network = self.network
        if isinstance(network, MLP) and value.is_cpu and should_fuse(value, value):
            fused = self._fuse(network, value, context, inverse)
            if fused is not None:
                return fused
        return self._plain(network, value, context, inverse)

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

    def _fuse(
        self, network: MLP, value: Tensor, context: Tensor | None, inverse: bool
    ) -> tuple[Tensor, Tensor] | None:
        members = members_of(self.family)
        if not members or value.ndim != 2 or not network.is_unmodified():
            return None
        rows, features = value.shape
        if not self.context:
            context = value.new_empty(rows, 0)
        elif context is None or context.shape != (rows, self.context) or not is_readable(context):
            return None
        weights = network.weights_and_biases()
        outputs = (features - self.kept) * self.family.n_params
        widths = (self.seen + self.context, *network.hidden, outputs)
        shapes = [shape for pair in pairwise(widths) for shape in (pair[::-1], pair[1:])]
        if (
            features < self.seen
            or [each.shape for each in weights] != shapes
            or not all(is_readable(each) and each.is_contiguous() for each in weights)
            or sum(before * after for before, after in pairwise(widths)) > _MOST_FUSED_WEIGHTS
        ):
            return None

        def plain(value: Tensor, context: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
            return self._plain(partial(run_perceptron, weights), value, context, inverse)

        wiring = Wiring(members, inverse, features, self.seen, self.kept, widths)
        return apply_fused_layer(wiring, plain, value, context, weights)
