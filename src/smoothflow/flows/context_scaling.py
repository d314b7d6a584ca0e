"""The centre and spread by which a real-valued context is scaled."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from smoothflow.flows.robust import mean_and_deviation, median_and_spread, tame_cells

# A plain context's tails are compressed from this many spreads on.
_KNEE = 3.0
# Neighbours along an axis are channels if one scale would shrink the narrower by this factor.
_MOST_SHRINKING = 5.0
# From this length on, an axis is likelier to count times or places than to list channels.
_LONG_AXIS = 16


class Scaling(NamedTuple):
    """Subtracts `centre` and divides by `spread`. Beyond ±`knee`, values grow logarithmically."""

    centre: Tensor
    spread: Tensor
    knee: Tensor

    def __call__(self, context: Tensor) -> Tensor:
        standard = (context - self.centre) / self.spread
        within = standard.clamp(-self.knee, self.knee)
        beyond = standard - within
        return within + beyond.sign() * beyond.abs().log1p()


def scaling_by_element(rows: Tensor) -> Scaling:
    """For contexts that the layers read as a vector, in which every number stands for itself."""
    centre, spread = median_and_spread(rows.flatten(1))
    shape = rows.shape[1:]
    spread = torch.where(spread > 0, spread, 1.0)
    return Scaling(centre.view(shape), spread.view(shape), rows.new_tensor(_KNEE))


def scaling_by_channel(rows: Tensor, is_label: Tensor, *, slides: bool) -> Scaling:
    """For an embedding: one affine map for each channel, the same at every time, place or member.

    A series then keeps its shape and a set its symmetry. `is_label` marks the elements that must
    stay as they are. `slides` says that the embedding applies the same weights along an axis.
    """
    own = rows.shape[1:]
    axis = _channel_axis(rows, is_label, slides)
    cells = tame_cells(_by_channel(rows, axis))
    centre, spread = mean_and_deviation(cells)
    is_label = _by_channel(is_label[None], axis).all(0)
    centre = centre.masked_fill(is_label, 0.0)
    spread = spread.masked_fill(is_label | (spread == 0), 1.0)
    # Nothing like the training rows is bent, but a wild cell cannot overflow the embedding.
    knee = 2 * ((cells - centre) / spread).abs().nan_to_num(0.0).amax(0).clamp(min=_KNEE)
    shape = [size if index == axis else 1 for index, size in enumerate(own)]
    knee = knee.masked_fill(is_label, math.inf)
    return Scaling(centre.view(shape), spread.view(shape), knee.view(shape))


def _by_channel(rows: Tensor, axis: int | None) -> Tensor:
    if axis is None:
        return rows.reshape(-1, 1)
    return rows.movedim(axis + 1, -1).reshape(-1, rows.shape[axis + 1])


def _channel_axis(rows: Tensor, is_label: Tensor, slides: bool) -> int | None:
    """The shortest of a context's axes along which one scale will not do, if there is one."""
    own = rows.shape[1:]
    if own and (len(own) == 1 or own[-1] < _LONG_AXIS):
        labels = _by_channel(is_label[None], len(own) - 1).all(0)
        if labels.any() and not labels.all():
            return len(own) - 1
    for axis in sorted(range(len(own)), key=own.__getitem__):
        is_long = own[axis] >= _LONG_AXIS
        if is_long and slides and own[axis] == max(own):
            continue
        shrinking = _shrinking(tame_cells(_by_channel(rows, axis)), is_long)
        # The dark rim of a picture is a jump too, but most neighbouring rows are alike.
        typical = shrinking.median if is_long and len(own) > 1 else shrinking.max
        if len(shrinking) and typical() > _MOST_SHRINKING:
            return axis
    return None


def _shrinking(cells: Tensor, is_long: bool) -> Tensor:
    """For neighbouring columns: how far the narrower shrinks if the two share one scale."""
    centre, spread = mean_and_deviation(cells)
    centre, spread = centre[spread > 0], spread[spread > 0]
    steps = centre.diff()
    if is_long and len(steps) > 1:
        # A series may follow a steep trend, but not a jagged one.
        steps = steps.diff(append=steps[-2:-1])
    wider, narrower = spread[1:].maximum(spread[:-1]), spread[1:].minimum(spread[:-1])
    return torch.hypot(wider, steps / 2) / narrower
