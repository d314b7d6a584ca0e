"""The network and the map that some consecutive groups of sites share."""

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

# Neighbours come nearest first. Beyond this many, a weight counts inversely to its rank.
_FULLY_WEIGHTED = 4


@stored("lattice_stage")
class Stage(nn.Module):
    """Consecutive groups of sites, of `sizes`, that share a network. See `ordering.Wiring`.

    Sites of one kind see their neighbours at the same offsets, and share the first linear map.
    What follows it is much the same for every kind, and so is shared by the whole stage. A linear
    path beside the network predicts the site, which leaves the network only the corrections. That
    path starts at the weights `guess`, with `spread` as the size of what it leaves unexplained.
    """

    neighbours: Tensor
    kinds: Tensor
    guess: Tensor
    spread: Tensor
    reach: Tensor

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
        width = self.hidden[0]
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

    def site_tensors(self) -> list[Tensor]:
        """Each site's first weights, first bias, linear path and spread."""
        by_kind = (
            (self.shared + self.weight) * self.reach,
            self.bias.unsqueeze(1),
            torch.addcmul(self.guess, self.skip, self.reach.T).unsqueeze(2),
            self.spread.unsqueeze(1),
        )
        if len(self.spread) == 1:
            return [each.expand(len(self.kinds), *each.shape[1:]) for each in by_kind]
        return [each.index_select(0, self.kinds) for each in by_kind]

    def transform(
        self, value: Tensor, inputs: Tensor, tensors: Sequence[Tensor], *, inverse: bool, fold: int
    ) -> tuple[Tensor, Tensor]:
        """Map `value`, `(sites, batch)`, given its neighbours' `inputs`, `(sites, count, batch)`.

        With `fold`, the network only sees fields in which that many nearest neighbours have a
        positive sum. The others are mirrored on the way in and out, which makes the map odd. The
        log slope leaves out the constant of `spread`.
        """
        weight, bias, skip, spread = tensors
        if fold:
            sign = signs(inputs.detach()[:, :fold].sum(1))
            inputs, value = inputs * sign.unsqueeze(1), value * sign
        raw = self._raw(torch.baddbmm(bias, inputs.mT, weight))
        prediction = (skip * inputs).sum(1)
        if inverse:
            value, log_slope = self.family.inverse(value, raw)
            value = torch.addcmul(prediction, value, spread)
        else:
            value, log_slope = self.family.forward((value - prediction) / spread, raw)
        return value * sign if fold else value, log_slope

    def _raw(self, first: Tensor) -> Tensor:
        """From the first linear map's output, `(sites, batch, width)`, to raw parameters."""
        rows = silu(first.flatten(0, 1))
        linears: Any = self.linears
        *inner, last = linears
        for linear in inner:
            rows = silu(linear(rows))
        # Transposed, since the kernels want each parameter contiguous across the elements.
        columns = torch.addmm(last.bias.unsqueeze(1), last.weight, rows.T)
        return columns.T.view(*first.shape[:2], len(columns))
