"""The layer that draws a lattice's sites in groups, each given its nearest earlier sites."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from smoothflow.families import Family
from smoothflow.lattice.geometry import Integers, coordinates
from smoothflow.lattice.odd import odd_map
from smoothflow.lattice.stage import Stage
from smoothflow.layers import Layer
from smoothflow.storage import stored


@stored("coarse_to_fine")
class CoarseToFine(Layer):
    """An autoregressive map of a whole lattice, whose sites `order` lists as they are drawn.

    The first site has its own map from `family`, in units of `spread`, and `stages` draw the rest.
    Scoring takes one pass a stage, and sampling one pass a group. If `symmetric`, both directions
    commute exactly with φ → −φ. None leaves that open until training sets `is_odd`.

    Inside, a field is `(sites, batch)` in the order of drawing, so a site is one row of memory.
    """

    order: Tensor
    places: Tensor

    def __init__(
        self,
        *,
        shape: Sequence[int],
        order: Tensor,
        family: Family,
        spread: float,
        stages: Sequence[Stage],
        symmetric: bool | None,
    ) -> None:
        super().__init__()
        self.shape, self.family, self.spread = tuple(shape), family, spread
        self.symmetric, self.is_odd = symmetric, bool(symmetric)
        self.register_buffer("order", order, persistent=False)
        self.register_buffer("places", order.argsort(), persistent=False)
        self.first = nn.Parameter(family.start())
        self.stages: Any = nn.ModuleList(stages)

    def arguments(self) -> dict[str, Any]:
        names = ("shape", "order", "family", "spread", "symmetric")
        return {**{name: getattr(self, name) for name in names}, "stages": list(self.stages)}

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.is_odd)

    def set_extra_state(self, state: Tensor) -> None:
        self.is_odd = bool(state)

    @property
    def fold(self) -> int:
        """How many nearest neighbours decide whether a site is mirrored."""
        return 2 * len(self.shape) if self.is_odd else 0

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        field = self.in_order(x)
        return self._shaped_like(x, *self.encode(field, self.inputs(field)))

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._shaped_like(z, *self.decode(self.in_order(z)))

    def inputs(self, field: Tensor) -> list[Tensor]:
        """What each stage's sites read of an ordered field."""
        drawn = pad(field, (0, 0, 1, 0))
        return [stage.read(drawn, stage.tiles) for stage in self.stages]

    def encode(self, field: Tensor, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Each site's latent code and log slope."""
        first, *shares = self._by_stage(field)
        results = [self._first_site(first, inverse=False)]
        results += [
            stage.transform(share, read, stage.tile_tensors(), inverse=False, fold=self.fold)
            for stage, share, read in zip(self.stages, shares, inputs, strict=True)
        ]
        z, log_slope = (torch.cat(column) for column in zip(*results, strict=True))
        return z, log_slope - self._log_spreads()

    def decode(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Each site's value and log slope."""
        first, *shares = self._by_stage(noise)
        value, log_slope = self._first_site(first, inverse=True)
        drawn, log_slopes = pad(value, (0, 0, 1, 0)), [log_slope]
        for stage, share in zip(self.stages, shares, strict=True):
            groups = stage.by_group(stage.tiles, *stage.tile_tensors())
            for z, (tiles, *tensors) in zip(share.split(stage.sizes), groups, strict=True):
                read = stage.read(drawn, tiles)
                value, log_slope = stage.transform(z, read, tensors, inverse=True, fold=self.fold)
                drawn = torch.cat([drawn, value])
                log_slopes.append(log_slope)
        return drawn[1:], torch.cat(log_slopes) + self._log_spreads()

    def in_order(self, fields: Tensor) -> Tensor:
        return fields.reshape(-1, math.prod(self.shape)).T.contiguous().index_select(0, self.order)

    def on_lattice(self, field: Tensor) -> Tensor:
        return field.index_select(0, self.places).T.reshape(-1, *self.shape)

    def offsets(self, stage: Stage) -> Integers:
        """Where the neighbours of each kind of site lie, `(kinds, count, axes)`; zeros for none."""
        start = 1 + sum(len(each.kinds) for each in self.stages[: list(self.stages).index(stage)])
        examples = np.unique(stage.kinds.cpu().numpy(), return_index=True)[1]
        points, sides = coordinates(self.shape)[self.order.cpu().numpy()], np.array(self.shape)
        places = stage.neighbours.cpu().numpy()[examples]
        apart = points[places - 1] - points[start + examples, None]
        return np.asarray(((apart + sides // 2) % sides - sides // 2) * (places > 0)[..., None])

    def _by_stage(self, field: Tensor) -> tuple[Tensor, ...]:
        return field.split_with_sizes([1, *(len(stage.kinds) for stage in self.stages)])

    def _first_site(self, value: Tensor, *, inverse: bool) -> tuple[Tensor, Tensor]:
        value = value if inverse else value / self.spread
        if self.is_odd:
            # It has no neighbours to be mirrored with, so its own map must be odd.
            value, log_slope = odd_map(self.family, value, self.first, inverse)
        else:
            direction = self.family.inverse if inverse else self.family.forward
            value, log_slope = direction(value, self.first)
        return value * self.spread if inverse else value, log_slope

    def _log_spreads(self) -> Tensor:
        spreads = torch.cat([stage.spread[stage.kinds] for stage in self.stages])
        return pad(spreads, (1, 0), value=self.spread).log().unsqueeze(1)

    def _shaped_like(self, given: Tensor, value: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor]:
        batch = given.shape[: -len(self.shape)]
        return self.on_lattice(value).reshape(given.shape), slopes.sum(0).reshape(batch)
