"""Carry a lattice layer's weights over to a lattice of another size."""

from typing import Any

import numpy as np
import torch

from smoothflow.lattice.checkerboard import CheckerboardCoupling
from smoothflow.lattice.coarse_to_fine import CoarseToFine
from smoothflow.lattice.geometry import Integers
from smoothflow.lattice.stage import Stage
from smoothflow.lattice.stages import coarse_to_fine
from smoothflow.lattice.symmetries import tie_weights
from smoothflow.lattice.zero_mode import FieldScale, ZeroMode
from smoothflow.layers import Layer

# A side of two or three has no coarse stage to learn from.
_LEAST_SIDE = 4


@torch.no_grad()
def resized_layer(layer: Any, shape: tuple[int, ...]) -> Layer:
    if isinstance(layer, CoarseToFine):
        return _resized_coarse_to_fine(layer, shape)
    if not isinstance(layer, CheckerboardCoupling | FieldScale | ZeroMode):
        raise ValueError(f"a {type(layer).__name__} layer cannot be resized")
    resized = type(layer)(**{**layer.arguments(), "shape": shape})
    resized.load_state_dict(layer.state_dict())
    return resized


def _resized_coarse_to_fine(old: CoarseToFine, shape: tuple[int, ...]) -> CoarseToFine:
    if min(*old.shape, *shape) < _LEAST_SIDE or len(old.stages) < 3:
        raise ValueError(f"resizing needs sides of at least {_LEAST_SIDE}, before and after")
    new = coarse_to_fine(shape, old.family, old.stages[0].hidden, old.symmetric)
    new.is_odd = old.is_odd
    new.first.copy_(old.first)
    added = len(new.stages) - len(old.stages)
    for index, stage in enumerate(new.stages):
        # Stages match from the fine end. Added levels repeat the coarsest one below the top.
        source = old.stages[index and max(index - added, min(1, len(old.stages) - 3))]
        _copy(source, stage, *_most_alike(old.offsets(source), new.offsets(stage)))
    if any(len(stage.ties.unique()) < len(stage.ties) for stage in old.stages):
        tie_weights(new)
    return new


def _most_alike(old: Integers, new: Integers) -> tuple[list[int], list[bool]]:
    """For each new kind, the old one whose neighbours lie most alike, and whether they all do."""
    count = min(old.shape[1], new.shape[1])
    before, after = (each[:, :count] / abs(each[:, :1]).max(2)[..., None] for each in (old, new))
    kinds, is_same = [], []
    for kind, pattern in zip(new, after, strict=True):
        agrees = (before == pattern).all(2)
        # Nearer neighbours count for more, and the same scale breaks a tie.
        likeness = agrees @ (1 / np.arange(1, count + 1)) + (old[:, 0] == kind[0]).all(1) / 1e3
        kinds.append(int(likeness.argmax()))
        is_same.append(old.shape[1] == new.shape[1] and bool(agrees[kinds[-1]].all()))
    return kinds, is_same


def _copy(old: Stage, new: Stage, kinds: list[int], is_same: list[bool]) -> None:
    if any(is_same):
        # The weights are corrections to a free field, whose mass depends on the lattice's size.
        new.guess[is_same] = old.guess[kinds][is_same].to(new.guess)
        new.spread[is_same] = old.spread[kinds][is_same].to(new.spread)
    count = min(len(old.shared), len(new.shared))
    new.linears.load_state_dict(old.linears.state_dict())
    new.path_weight.copy_(old.path_weight)
    new.bias.copy_(old.bias[kinds])
    new.shared.zero_()[:count] = old.shared[:count]
    new.weight[:, :count] = old.weight[kinds, :count]
    new.skip[:, :count] = old.tied(old.skip)[kinds, :count]
