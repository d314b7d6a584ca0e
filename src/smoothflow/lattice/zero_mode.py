"""Layers that act on the field as a whole: on its mean, and on its size."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from smoothflow.families import Affine, Chain, Family, SinhConjugation, resolve_family
from smoothflow.lattice.geometry import checked_shape
from smoothflow.lattice.odd import odd_map
from smoothflow.layers import Layer
from smoothflow.storage import stored
from smoothflow.validation import require_count, require_positive


@stored("zero_mode")
class ZeroMode(Layer):
    r"""Maps the field's mean, and leaves every other Fourier mode alone.

    On $V$ sites the zero mode is $\phi_0 = \sum_x \phi_x / \sqrt V$. It goes to
    $\mathrm{sign}(\phi_0) (f(|\phi_0|) - f(0))$, and the log det is $\log f'(|\phi_0|)$. That
    commutes with φ → −φ, so it can split the magnetisation into two equal peaks (Gerdes and Cheng,
    arXiv:2601.10774). In a `LatticeFlow`, `fit_energy` trains this layer first.

    Args:
        shape: the lattice's sides. Both directions take `(*batch, *shape)`.
        family: the map f, or its name. By default it is a scale and sinh conjugations, which can
            move the tails apart. Their centres and shifts are held at zero, since f is so steep
            between two peaks that the slightest offset would fill the valley.
        depth: the members of the default family, or of one given by name.

    Example:
        >>> layer = sf.lattice.ZeroMode((4, 4), family="cubic-rational")
        >>> z, log_det = layer(torch.randn(3, 4, 4))
        >>> z.shape, log_det.shape
        (torch.Size([3, 4, 4]), torch.Size([3]))
    """

    def __init__(
        self, shape: Sequence[int], *, family: Family | str | None = None, depth: int = 8
    ) -> None:
        super().__init__()
        self.shape, self.depth = checked_shape(shape), require_count("depth", depth)
        self.is_centred = family is None
        if self.is_centred:
            family = Chain(Affine(), SinhConjugation(self.depth, span=(0, 0)))
        self.family = resolve_family(family, depth=self.depth, width=1.0)
        start = torch.zeros(1 + 2 * self.depth) if self.is_centred else self.family.start()
        self.raw = nn.Parameter(start)

    def arguments(self) -> dict[str, Any]:
        family = None if self.is_centred else self.family
        return {"shape": self.shape, "family": family, "depth": self.depth}

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._move(x, False)

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._move(z, True)

    def _move(self, field: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        root = math.sqrt(math.prod(self.shape))
        mode = field.flatten(-len(self.shape)).sum(-1) / root
        raw: Tensor = self.raw
        if self.is_centred:
            # Every second raw parameter is a shift or a centre.
            raw = torch.stack([torch.zeros_like(raw), raw], 1).flatten()
        moved, log_slope = odd_map(self.family, mode, raw, inverse)
        change = ((moved - mode) / root).reshape((*mode.shape, *(1 for _ in self.shape)))
        return field + change, log_slope


@stored("field_scale")
class FieldScale(Layer):
    """Divides every site by one learned number, so that the other layers work at unit scale.

    Args:
        shape: the lattice's sides. Both directions take `(*batch, *shape)`.
        start: the number's first value, which should be the typical size of a site's.

    Example:
        >>> sf.lattice.FieldScale((2,), start=0.5)(torch.ones(2))[0].tolist()
        [2.0, 2.0]
    """

    def __init__(self, shape: Sequence[int], *, start: float) -> None:
        super().__init__()
        self.shape = checked_shape(shape)
        self.start = require_positive("start", start)
        self.log_scale = nn.Parameter(torch.tensor(math.log(start)))

    def arguments(self) -> dict[str, Any]:
        return {"shape": self.shape, "start": self.start}

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._scaled(x, -self.log_scale)

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._scaled(z, self.log_scale)

    def _scaled(self, field: Tensor, log_factor: Tensor) -> tuple[Tensor, Tensor]:
        log_det = math.prod(self.shape) * log_factor
        return field * log_factor.exp(), log_det.expand(field.shape[: -len(self.shape)])
