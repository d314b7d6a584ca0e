"""The three sets of weights of a run: the live ones, their running average, and the best."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

# The average forgets at this many times the rate of a plain mean, so it spans about the last
# tenth of the run, however long that is.
_FORGETTING = 10


class Weights:
    """Keeps the running average and the best state of a module under training."""

    def __init__(self, module: nn.Module, *, average: bool) -> None:
        self.module = module
        self.live: list[Tensor] = [each for each in module.parameters() if each.requires_grad]
        self.averaged = [each.detach().clone() for each in self.live] if average else []
        self.best = self._snapshot()

    @torch.no_grad()
    def update_average(self, steps: int) -> None:
        if self.averaged:
            torch._foreach_lerp_(self.averaged, self.live, min(1.0, _FORGETTING / steps))

    @contextmanager
    def using_average(self) -> Iterator[None]:
        """Put the averaged weights into the module for the length of the block."""
        kept = [each.detach().clone() for each in self.live] if self.averaged else []
        try:
            _copy(self.live, self.averaged)
            yield
        finally:
            _copy(self.live, kept)

    def keep_as_best(self) -> None:
        self.best = self._snapshot()

    def restore_best(self) -> None:
        self.module.load_state_dict(self.best)
        _copy(self.averaged, self.live)

    def _snapshot(self) -> dict[str, Tensor]:
        return {name: tensor.clone() for name, tensor in self.module.state_dict().items()}


@torch.no_grad()
def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    if targets and sources:
        torch._foreach_copy_(targets, sources)
