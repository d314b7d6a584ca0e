"""What the training loop needs to know about a loss."""

from abc import abstractmethod
from typing import Protocol

import torch
from torch import Tensor


class Objective(Protocol):
    """What the loop minimises. A subclass inherits defaults for all from `is_opening` on."""

    steps_per_check: int
    """The steps from one validation to the next."""
    generator: torch.Generator
    """What batches are drawn from. Its state joins the checkpoints."""

    @abstractmethod
    def loss(self, progress: float) -> Tensor:
        """The loss on a fresh batch. `progress` is the share of the budget used, or zero."""

    @abstractmethod
    def validation_loss(self) -> float:
        """The figure that chooses the best weights; computed in eval mode without gradients."""

    @property
    def is_opening(self) -> bool:
        """While this holds, a stalled validation loss does not end the run."""
        return False

    def review(self, validation_loss: float, has_stalled: bool) -> bool:
        """Change the objective, if the averaged weights call for it. Returns whether it did.

        It is called as `validation_loss` is, ever less often as the run goes on, and once
        more if the run `has_stalled` and would otherwise end.
        """
        return False

    def state(self) -> dict[str, Tensor]:
        """What else a checkpoint should hold."""
        return {}

    def resume(self, state: dict[str, Tensor]) -> None:
        """Take back the `state` of a checkpoint."""
        return
