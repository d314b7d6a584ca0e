"""What the commands that sample an energy share."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Option

from smoothflow.cli.console import notice

if TYPE_CHECKING:
    import torch

Device = Annotated[str, Option(metavar="NAME", help="Where to compute: cpu, cuda or cuda:1.")]


def open_device(name: str) -> torch.device:
    """The device of that name, if this computer can use it."""
    import torch

    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (AssertionError, ImportError, RuntimeError) as error:
        raise ValueError(f"--device {name} cannot be used: {str(error).splitlines()[0]}") from None
    return probe.device


@contextlib.contextmanager
def quiet_sampling() -> Iterator[None]:
    """Silence the samplers' warnings, which a verdict repeats, and show others as plain lines."""
    from smoothflow.sampling import SamplingWarning

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SamplingWarning)
        warnings.showwarning = lambda message, *_, **__: notice(f"warning: {message}")
        yield
