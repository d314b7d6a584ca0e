"""The network and the map that some consecutive groups of sites share."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from smoothflow.families import Family
from smoothflow.lattice.odd import signs
from smoothflow.layers.networks import start_last_linear
from smoothflow.storage import stored

# Neighbours come nearest first. Beyond this rank, a weight counts inversely to its rank.
_FULLY_WEIGHTED = 1.5
# A kind's own weights see few sites, so they learn at this share of the shared ones' rate.
_OWN_RATE = 0.4


@stored("lattice_stage")
class Stage(nn.Module):
    """Consecutive groups of sites, of `sizes`, that share a network. See `ordering.Wiring`.

    Sites of one kind see their neighbours at the same offsets, and share the first linear map.
    What follows it is much the same for every kind, and so is shared by the whole stage. A linear
    path beside the network predicts the site, which leaves the network only the corrections. That
    path starts at the weights `guess`, with `spread` as the size of what it leaves unexplained.
    The network reads its prediction too, which means the same to every kind.

    A *tile* is a run of sites of one kind and group, which takes one matrix product. `ties` gives,
    for each kind and neighbour, whose weight in the path it uses: its own, or a symmetric twin's.
    """

    neighbours: Tensor
    kinds: Tensor
    guess: Tensor
    spread: Tensor
    reach: Tensor
    tiles: Tensor
    ties: Tensor

    def __init__(
        self,
        *,
        neighbours: Tensor,
        kinds: Tensor,
        sizes: Sequence[int],
        guess: Tensor,
        spread: Tensor,
        family: Family,
        hidden: Sequence[int],
    ) -> None:
        super().__init__()
        self.sizes, self.family, self.hidden = list(sizes), family, tuple(hidden)
        count, inputs = guess.shape
        reach = (_FULLY_WEIGHTED / torch.arange(1.0, inputs + 1)).clamp(max=1).unsqueeze(1)
        self.register_buffer("reach", reach, persistent=False)
        tables = {"neighbours": neighbours, "kinds": kinds, "guess": guess, "spread": spread}
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)
        changes = (kinds.diff().nonzero().flatten() + 1).tolist()
        self.tile = math.gcd(*self.sizes, *changes)
        tiles = neighbours.view(-1, self.tile, inputs).mT.contiguous()
        self.register_buffer("tiles", tiles, persistent=False)
        self.register_buffer("ties", torch.arange(count * inputs))
        width = self.hidden[0]
        self.path_weight = nn.Parameter(2 * torch.randn(width))
        self.shared = nn.Parameter(torch.randn(inputs, width) / reach.norm())
        self.weight = nn.Parameter(torch.zeros(count, inputs, width))
        self.bias = nn.Parameter(0.5 * torch.randn(width).repeat(count, 1))
        self.skip = nn.Parameter(torch.zeros(count, inputs))
        linears = [nn.Linear(*pair) for pair in pairwise((*self.hidden, family.n_params))]
        start_last_linear(linears[-1], family.start())
        self.linears = nn.ModuleList(linears)

    def arguments(self) -> dict[str, Any]:
        names = ("neighbours", "kinds", "sizes", "guess", "spread", "family", "hidden")
        return {name: getattr(self, name) for name in names}

    def read(self, drawn: Tensor, tiles: Tensor) -> Tensor:
        """The rows of `drawn` that some of the `tiles` read, as `(tiles, count, tile × batch)`."""
        size = self.tile * drawn.shape[1]
        return drawn.index_select(0, tiles.flatten()).view(*tiles.shape[:2], size)

    def by_group(self, *tensors: Tensor) -> list[tuple[Tensor, ...]]:
        """Tensors with a row for each tile, split into the groups' shares."""
        sizes = [size // self.tile for size in self.sizes]
        return list(zip(*(each.split_with_sizes(sizes) for each in tensors), strict=True))

    def tied(self, weights: Tensor) -> Tensor:
        """Weights `(kinds, count)`, each replaced by the one that it is tied to."""
        return weights.flatten().index_select(0, self.ties).view_as(weights)

    def tile_tensors(self) -> list[Tensor]:
        """Each tile's first weights with the linear path as a last column, its bias and spread."""
        path = (self.guess + _OWN_RATE * self.tied(self.skip) * self.reach.T).unsqueeze(2)
        first = (self.shared + _OWN_RATE * self.weight) * self.reach + path * self.path_weight
        by_kind = torch.cat([first, path], 2), self.bias.unsqueeze(1), self.spread.unsqueeze(1)
        return [each.index_select(0, self.kinds[:: self.tile]) for each in by_kind]

    def transform(
        self, value: Tensor, inputs: Tensor, tensors: Sequence[Tensor], *, inverse: bool, fold: int
    ) -> tuple[Tensor, Tensor]:
        """Map `value`, `(sites, batch)`, given the `inputs` that its tiles `read`.

        With `fold`, the network only sees fields in which that many nearest neighbours have a
        positive sum. The others are mirrored on the way in and out, which makes the map odd. The
        log slope leaves out the constant of `spread`.
        """
        weight, bias, spread = tensors
        shape, value = value.shape, value.reshape(len(inputs), inputs.shape[2])
        first, prediction = torch.bmm(inputs.mT, weight).split_with_sizes([bias.shape[2], 1], 2)
        sign = signs(inputs.detach()[:, :fold].sum(1))
        raw = self._raw(torch.addcmul(bias, first, sign.unsqueeze(2)))
        if inverse:
            value, log_slope = self.family.inverse(value * sign, raw)
            value = torch.addcmul(prediction.squeeze(2), value, spread * sign)
        else:
            residual = (value - prediction.squeeze(2)) * (sign / spread)
            value, log_slope = self.family.forward(residual, raw)
            value = value * sign
        return value.reshape(shape), log_slope.reshape(shape)

    def _raw(self, first: Tensor) -> Tensor:
        """From the first map's output, `(tiles, sites × batch, width)`, to raw parameters."""
        rows = silu(first.flatten(0, 1))
        linears: Any = self.linears
        *inner, last = linears
        for linear in inner:
            rows = silu(linear(rows))
        # Transposed, since the kernels want each parameter contiguous across the elements.
        columns = torch.addmm(last.bias.unsqueeze(1), last.weight, rows.T)
        return columns.T.view(*first.shape[:2], len(columns))
