"""The checkerboard coupling, with a network of circular convolutions."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from smoothflow.families import Family, resolve_family
from smoothflow.lattice.geometry import checked_shape, coordinates, sites_at
from smoothflow.layers import Layer
from smoothflow.layers.networks import start_last_linear
from smoothflow.storage import stored
from smoothflow.validation import require_count


@stored("checkerboard_coupling")
class CheckerboardCoupling(Layer):
    r"""Maps the sites of one colour of a checkerboard, given those of the other.

    A site $x$ that moves goes to $f(\phi_x; \theta_x)$, where $f$ is the family and a network of
    circular convolutions reads $\theta_x$ off the sites that stay. Each convolution is three sites
    wide, in any number of dimensions. This is the layer of Albergo, Kanwar and Shanahan (2019),
    with which Gerdes and Cheng compare families (arXiv:2601.10774).

    Args:
        shape: the lattice's sides. Both directions take `(*batch, *shape)`.
        parity: 0 moves the sites whose coordinates have an even sum, and 1 the others.
        family: the scalar map, or its name.
        hidden: the channels of each convolution. Each lets a site see one step further.

    Example:
        >>> layers = [sf.lattice.CheckerboardCoupling((4, 4), parity=k) for k in (0, 1)]
        >>> sf.lattice.LatticeFlow(sf.Normal((4, 4)), layers).sample(3).shape
        torch.Size([3, 4, 4])
    """

    windows: Tensor
    active: Tensor
    passive: Tensor

    def __init__(
        self,
        shape: Sequence[int],
        *,
        parity: int,
        family: Family | str | None = None,
        hidden: Sequence[int] = (8, 8),
    ) -> None:
        super().__init__()
        if parity not in (0, 1):
            raise ValueError(f"parity must be 0 or 1, not {parity!r}")
        if not isinstance(hidden, Sequence) or not hidden:
            raise ValueError(f"hidden must list one or more widths, as in (8, 8), not {hidden!r}")
        self.shape, self.parity = checked_shape(shape), parity
        self.family = resolve_family(family)
        self.hidden = tuple(require_count("each of hidden", width) for width in hidden)
        windows = sites_at(self.shape, coordinates([3] * len(self.shape)) - 1)
        moves = coordinates(self.shape).sum(1) % 2 == parity
        tables = {"windows": windows, "active": np.flatnonzero(moves), "passive": ~moves[:, None]}
        for name, table in tables.items():
            self.register_buffer(name, torch.from_numpy(table), persistent=False)
        self.convolutions = nn.ModuleList(
            nn.Linear(inputs * windows.shape[1], outputs)
            for inputs, outputs in pairwise((1, *self.hidden))
        )
        convolutions: Any = self.convolutions
        for convolution in convolutions:
            # PyTorch's default start shrinks the signal in each layer, and so slows learning.
            nn.init.kaiming_normal_(convolution.weight)
        self.head = nn.Linear(self.hidden[-1], self.family.n_params)
        start_last_linear(self.head, self.family.start())

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("shape", "parity", "family", "hidden")}

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._couple(self.family.forward, x)

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._couple(self.family.inverse, z)

    def _couple(
        self, direction: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]], value: Tensor
    ) -> tuple[Tensor, Tensor]:
        field = value.reshape(-1, math.prod(self.shape)).T.contiguous()
        raw = self._raw(field.where(self.passive, 0.0))
        moved, log_slope = direction(field.index_select(0, self.active), raw)
        result = field.index_copy(0, self.active, moved).T.reshape(value.shape)
        return result, log_slope.sum(0).reshape(value.shape[: -len(self.shape)])

    def _raw(self, masked: Tensor) -> Tensor:
        """From the passive sites, `(sites, batch)`, to `(active sites, batch, n_params)`."""
        channels = masked.unsqueeze(1)
        convolutions: Any = self.convolutions
        for convolution in convolutions:
            # Only the sites that move need the last convolution.
            is_last = convolution is convolutions[-1]
            windows = self.windows[self.active] if is_last else self.windows
            patches = channels.index_select(0, windows.flatten())
            patches = patches.view(len(windows), convolution.in_features, masked.shape[1])
            weight = convolution.weight.expand(len(windows), -1, -1)
            channels = silu(torch.baddbmm(convolution.bias.unsqueeze(1), weight, patches))
        columns = channels.transpose(0, 1).flatten(1)
        columns = torch.addmm(self.head.bias.unsqueeze(1), self.head.weight, columns)
        return columns.T.unflatten(0, (len(self.active), masked.shape[1]))
