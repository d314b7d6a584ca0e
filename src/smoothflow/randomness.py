"""Seeds that leave the caller's random state alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Run code that draws from PyTorch's default generator from `seed`, then put the state back.

    Users' own modules can be seeded in no other way. Without a seed the default generator runs
    on, so `torch.manual_seed` works as it does for any module.
    """
    with torch.random.fork_rng(devices=[], enabled=seed is not None):
        if seed is not None:
            torch.default_generator.manual_seed(int(seed))
        yield


def make_generator(seed: int | None, device: torch.device | str = "cpu") -> torch.Generator:
    """A private generator, started from `seed` or else from one draw of the default generator."""
    if seed is None:
        seed = int(torch.randint(2**62, ()))
    return torch.Generator(device).manual_seed(int(seed))
