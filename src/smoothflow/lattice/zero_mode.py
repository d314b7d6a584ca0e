"""Layers that act on the field as a whole: on its mean, and on its size."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from smoothflow.families import Affine, Chain, SinhConjugation
from smoothflow.lattice.geometry import checked_shape
from smoothflow.lattice.odd import signs
from smoothflow.layers import Layer
from smoothflow.storage import stored
from smoothflow.validation import require_count, require_positive


@stored("zero_mode")
class ZeroMode(Layer):
    """Maps φ₀ = Σφ/√V to sign(φ₀) f(|φ₀|), and leaves every other Fourier mode alone.

    It commutes with φ → −φ, so it can split the magnetisation into two equal peaks (Gerdes and
    Cheng, arXiv:2601.10774). f is a scale and `depth` sinh conjugations, the family that can move
    the tails apart. Their centres and shifts are held at zero: f is so steep between two peaks that
    the slightest offset would fill the valley.
    """

    def __init__(self, shape: Sequence[int], *, depth: int = 8) -> None:
        super().__init__()
        self.shape, self.depth = checked_shape(shape), require_count("depth", depth)
        self.family = Chain(Affine(), SinhConjugation(self.depth, span=(0, 0)))
        self.raw = nn.Parameter(torch.zeros(1 + 2 * self.depth))

    def arguments(self) -> dict[str, Any]:
        return {"shape": self.shape, "depth": self.depth}

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._move(x, False)

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._move(z, True)

    def _move(self, field: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        root = math.sqrt(math.prod(self.shape))
        mode = field.flatten(-len(self.shape)).sum(-1) / root
        # Every second raw parameter is a shift or a centre.
        raw = torch.stack([torch.zeros_like(self.raw), self.raw], 1).flatten()
        sign, direction = signs(mode), self.family.inverse if inverse else self.family.forward
        size, log_slope = direction(sign * mode, raw)
        change = ((sign * size - mode) / root).reshape((*mode.shape, *(1 for _ in self.shape)))
        return field + change, log_slope


@stored("field_scale")
class FieldScale(Layer):
    """Divides every site by one learned number, so that the other layers work at unit scale."""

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
