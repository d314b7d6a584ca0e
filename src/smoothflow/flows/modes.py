"""Training and evaluation modes that respect what a user froze."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn


def frozen_modules(module: nn.Module) -> Iterator[nn.Module]:
    """The outermost modules within `module` that have weights, none of which train."""
    if all(parameter.requires_grad for parameter in module.parameters()):
        return
    for child in module.children():
        trains = [parameter.requires_grad for parameter in child.parameters()]
        if any(trains):
            yield from frozen_modules(child)
        elif trains:
            yield child


def held_statistics(module: nn.Module) -> list[nn.Module]:
    """The normalising layers that the user put in evaluation mode while `module` trains."""
    held = [
        each
        for each in module.modules()
        if not each.training and getattr(each, "track_running_stats", False)
    ]
    outermost = frozen_modules(module) if held else ()
    frozen = {inner for outer in outermost for inner in outer.modules()}
    return [each for each in held if each not in frozen]


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Try a module in evaluation mode, so that its running statistics learn nothing from it."""
    modes = [(each, each.training) for each in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for each, mode in modes:
            each.training = mode
