"""Dropout that grows for as long as a fit memorises its training rows."""

import math

import torch
from torch import Tensor, nn

from smoothflow.layers.networks import MLP

_DROPOUTS = (0.0, 0.1, 0.2, 0.3, 0.4)
# In nats. A loss, and the gap between the two, drift by less than these without any learning.
_LEAST_GAIN, _CLEAR_GAP = 0.03, 0.2
# A fit overfits once its held-out rows get less than this share of the training rows' gain.
_LEAST_SHARE = 0.2
# Dropout slows the gains below what patience can see, but they go on for this many passes.
_LEAST_PASSES = 150
# Beyond this share of the budget, a flow would have no time to get used to more dropout.
_LAST_REVIEW = 0.6


class Regularizer:
    """Acts on the built-in networks within `parts` that train and have no dropout of their own.

    Few rows need much dropout, and a sharp target with many rows is blurred by any. So it starts
    with none, and steps in only once the held-out rows have all but stopped gaining. The fit keeps
    its best weights, so a level that does not help cannot undo what came before it.
    """

    def __init__(self, *parts: nn.Module | None) -> None:
        self.networks = [
            each
            for part in parts
            if part is not None
            for each in part.modules()
            if isinstance(each, MLP)
            and each.dropout == 0
            and all(weight.requires_grad for weight in each.parameters())
        ]
        self.level, self.steps_to_wait, self.is_too_late = 0, 0, False
        self.forget_losses()

    def ask_for_passes(self, steps_per_pass: float) -> None:
        """Keep a fit that gets dropout from ending at its first stall."""
        self.steps_to_wait = int(_LEAST_PASSES * steps_per_pass)

    def count_step(self, progress: float) -> None:
        """Note a step, made when this share of the budget was used."""
        self.steps_to_wait, self.is_too_late = self.steps_to_wait - 1, progress > _LAST_REVIEW

    @property
    def needs_more_steps(self) -> bool:
        return self.level > 0 and self.steps_to_wait > 0

    def forget_losses(self) -> None:
        """Start the comparison afresh, as other rows call for."""
        self.first_gap, self.last_losses = math.nan, (math.nan, math.nan)

    def set_level(self, level: int) -> None:
        self.level = min(level, len(_DROPOUTS) - 1)
        for network in self.networks:
            network.dropout = _DROPOUTS[self.level]

    def review(self, training_loss: float, held_out_loss: float, has_stalled: bool) -> bool:
        """Go up a level if the losses show memorising, and return whether it did.

        Only changes count, since the held-out rows may just be harder.
        """
        training_gain = self.last_losses[0] - training_loss
        held_out_gain = self.last_losses[1] - held_out_loss
        self.last_losses, before = (training_loss, held_out_loss), self.level
        gap = held_out_loss - training_loss
        self.first_gap = gap if math.isnan(self.first_gap) else self.first_gap
        overfits = training_gain > _LEAST_GAIN and held_out_gain < _LEAST_SHARE * training_gain
        # The steps' noise can stall both losses at once, which hides what was memorised before.
        has_overfitted = has_stalled and self.level == 0 and gap - self.first_gap > _CLEAR_GAP
        if overfits or has_overfitted:
            self.set_level(self.level + 1)
        return self.level > before

    def state(self) -> Tensor:
        numbers = self.level, self.steps_to_wait, self.first_gap, *self.last_losses
        return torch.tensor(numbers, dtype=torch.float64)

    def resume(self, state: Tensor) -> None:
        level, steps_to_wait, self.first_gap, training_loss, held_out_loss = state.tolist()
        self.steps_to_wait = int(steps_to_wait)
        self.set_level(int(level))
        self.last_losses = training_loss, held_out_loss
