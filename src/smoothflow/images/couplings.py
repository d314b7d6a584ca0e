"""The checkerboard and channel couplings of RealNVP (Dinh et al., 2017), for any family."""

from abc import abstractmethod
from collections.abc import Sequence
from contextvars import copy_context
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from smoothflow.families import Family
from smoothflow.images.network import ResidualNetwork
from smoothflow.layers import Layer
from smoothflow.layers.networks import join_context, start_last_linear, starting_outputs
from smoothflow.storage import stored


class ImageCoupling(Layer):
    """Maps one half of an image given the other; `parity` says which.

    With `recompute`, the network's activations are not kept but found again in the backward pass.
    """

    def __init__(
        self,
        shape: Sequence[int],
        *,
        parity: int,
        family: Family,
        hidden: int,
        blocks: int,
        context: int = 0,
        recompute: bool = False,
    ) -> None:
        super().__init__()
        self.shape, self.parity, self.family = tuple(shape), parity, family
        self.hidden, self.blocks, self.context, self.recompute = hidden, blocks, context, recompute
        inputs, moved = self._set_up()
        self.network = ResidualNetwork(inputs, hidden=hidden, blocks=blocks, context=context)
        self.head = nn.Linear(hidden, moved * family.n_params)
        start_last_linear(self.head, starting_outputs(family, moved))

    def arguments(self) -> dict[str, Any]:
        names = ("shape", "parity", "family", "hidden", "blocks", "context", "recompute")
        return {name: getattr(self, name) for name in names}

    @abstractmethod
    def _set_up(self) -> tuple[int, int]:
        """Prepare the partition, and return how many channels are read and how many move."""

    @abstractmethod
    def _couple(self, x: Tensor, context: Tensor | None, inverse: bool) -> tuple[Tensor, Tensor]:
        """Either direction, on one batch axis."""

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._on_batch(x, context, False)

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._on_batch(z, context, True)

    def _on_batch(self, x: Tensor, context: Tensor | None, inverse: bool) -> tuple[Tensor, Tensor]:
        context = join_context(x.new_empty(*x.shape[:-3], 0), context, self.context)
        batch = context.shape[:-1]
        images = x.expand(*batch, *self.shape).reshape(-1, *self.shape)
        arguments = self._couple, images, context.reshape(len(images), self.context), inverse
        if self.recompute and torch.is_grad_enabled():
            # The recomputation must see today's `use_kernels`, whenever it runs.
            result, log_det = checkpoint(copy_context().run, *arguments, use_reentrant=False)
        else:
            result, log_det = self._couple(*arguments[1:])
        return result.reshape(*batch, *self.shape), log_det.reshape(batch)

    def _map(self, values: Tensor, signals: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        """Map `(batch, channel, site)` given the network's `(batch, site, hidden)`."""
        batch, channels, sites = values.shape
        # Transposed, since the kernels want each parameter contiguous across the elements.
        raw = torch.addmm(self.head.bias[:, None], self.head.weight, signals.flatten(0, 1).T)
        raw = raw.view(self.family.n_params, channels, batch, sites).permute(2, 1, 3, 0)
        moved, log_slope = (self.family.inverse if inverse else self.family.forward)(values, raw)
        return moved, log_slope.sum((1, 2))


@stored("image_checkerboard_coupling")
class CheckerboardCoupling(ImageCoupling):
    """Moves every channel of the pixels whose row and column add up to `parity`."""

    kept: Tensor
    sites: Tensor

    def _set_up(self) -> tuple[int, int]:
        channels, height, width = self.shape
        moves = (torch.arange(height)[:, None] + torch.arange(width)) % 2 == self.parity
        self.register_buffer("kept", ~moves, persistent=False)
        self.register_buffer("sites", moves.flatten().nonzero()[:, 0], persistent=False)
        return channels + 1, channels

    def _couple(self, x: Tensor, context: Tensor | None, inverse: bool) -> tuple[Tensor, Tensor]:
        # The mask is a channel too, so that a hidden pixel differs from one that is zero.
        seen = torch.cat([x.where(self.kept, 0.0), self.kept.to(x).expand_as(x[:, :1])], 1)
        signals = self.network(seen, context).flatten(2).mT.index_select(1, self.sites)
        moved, log_det = self._map(x.flatten(2).index_select(2, self.sites), signals, inverse)
        return x.flatten(2).index_copy(2, self.sites, moved), log_det


@stored("image_channel_coupling")
class ChannelCoupling(ImageCoupling):
    """Moves the first half of the channels, or with `parity` the second."""

    def _set_up(self) -> tuple[int, int]:
        return self.shape[0] // 2, self.shape[0] // 2

    def _couple(self, x: Tensor, context: Tensor | None, inverse: bool) -> tuple[Tensor, Tensor]:
        order = slice(None, None, -1 if self.parity else 1)
        values, kept = x.chunk(2, 1)[order]
        signals = self.network(kept, context).flatten(2).mT
        moved, log_det = self._map(values.flatten(2), signals, inverse)
        return torch.cat([moved, kept.flatten(2)][order], 1), log_det
