"""Dropout whose mask is a hash of a key, the unit and the row.

The kernels compute it in passing and store nothing, and the plain path gets the very same mask.
"""

from numbers import Real
from typing import NamedTuple

import torch
from torch import Tensor

from smoothflow.randomness import current_generator

# Odd steps spread units and rows over 32 bits. The rounds of shifts and products that mix those
# bits take their constants from Chris Wellons's hash prospector.
UNIT_STEP, ROW_STEP = 0x2C1B3C6D, 0x61C88647
ROUNDS = ((16, 0x21F0AAAD), (15, 0x735A2D97))
_HASHES = 2**32


class Dropout(NamedTuple):
    """One pass's dropout: the share of the hidden units that it zeroes, and its random key."""

    rate: float
    key: Tensor

    def __call__(self, hidden: Tensor, first_unit: int | Tensor) -> Tensor:
        """Drop from `hidden`, `(..., unit, row)`, whose units are numbered from `first_unit`."""
        units, rows = (torch.arange(side, device=hidden.device) for side in hidden.shape[-2:])
        bits = (self.key + (first_unit + units[:, None]) * UNIT_STEP + rows * ROW_STEP) % _HASHES
        for shift, factor in ROUNDS:
            bits = ((bits ^ (bits >> shift)) * factor) & (_HASHES - 1)
        return hidden * (bits >= threshold(self.rate)) * (1 / (1 - self.rate))


def threshold(rate: float) -> int:
    """The hash below which a unit is dropped."""
    return int(rate * _HASHES)


def require_rate(rate: object) -> float:
    """Return `rate` as a float, or say why it is not a share of units that can be dropped."""
    if not isinstance(rate, Real) or not 0 <= float(rate) < 1:
        raise ValueError(f"dropout must be a share from 0 to below 1, not {rate!r}")
    return float(rate)


def draw_dropout(rate: float) -> Dropout | None:
    """A fresh mask that drops a share `rate` of the units, or None if that is zero."""
    if not rate:
        return None
    return Dropout(rate, torch.randint(_HASHES, (), device="cpu", generator=current_generator()))
