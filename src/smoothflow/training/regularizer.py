"""Dropout that grows for as long as a fit memorises its training rows."""

import math

import torch
from torch import Tensor, nn

from smoothflow.layers.networks import MLP

_DROPOUTS = (0.0, 0.1, 0.2, 0.3, 0.4)
# In nats. A loss drifts by less than this without any learning.
_LEAST_GAIN = 0.03
# A fit overfits once its held-out rows get less than this share of the training rows' gain.
_LEAST_SHARE = 0.2


class Regularizer:
    """Acts on the built-in networks within `layers` that train and have no dropout of their own.

    Few rows need much dropout, and a sharp target with many rows is blurred by any. So it starts
    with none, and steps in only once the held-out rows have all but stopped gaining. The fit keeps
    its best weights, so a level that does not help costs only time.
    """

    def __init__(self, layers: nn.Module) -> None:
        self.networks = [
            each
            for each in layers.modules()
            if isinstance(each, MLP)
            and each.dropout == 0
            and all(weight.requires_grad for weight in each.parameters())
        ]
        self.level = 0
        self.forget_losses()

    def forget_losses(self) -> None:
        """Start the comparison afresh, as other rows call for."""
        self.last_losses = math.nan, math.nan

    def set_level(self, level: int) -> None:
        self.level = min(level, len(_DROPOUTS) - 1)
        for network in self.networks:
            network.dropout = _DROPOUTS[self.level]

    def review(self, training_loss: float, held_out_loss: float) -> bool:
        """Go up a level if the losses show memorising, and return whether it did.

        Only changes count, since the held-out rows may just be harder.
        """
        training_gain = self.last_losses[0] - training_loss
        held_out_gain = self.last_losses[1] - held_out_loss
        self.last_losses, before = (training_loss, held_out_loss), self.level
        if training_gain > _LEAST_GAIN and held_out_gain < _LEAST_SHARE * training_gain:
            self.set_level(self.level + 1)
        return self.level > before

    def state(self) -> Tensor:
        return torch.tensor([self.level, *self.last_losses], dtype=torch.float64)

    def resume(self, state: Tensor) -> None:
        level, training_loss, held_out_loss = state.tolist()
        self.set_level(int(level))
        self.last_losses = training_loss, held_out_loss
