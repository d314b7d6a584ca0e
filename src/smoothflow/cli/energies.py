"""What the commands that sample an energy share."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator

from smoothflow.cli.console import notice


@contextlib.contextmanager
def quiet_sampling() -> Iterator[None]:
    """Silence the samplers' warnings, which a verdict repeats, and show others as plain lines."""
    from smoothflow.sampling import SamplingWarning

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SamplingWarning)
        warnings.showwarning = lambda message, *_, **__: notice(f"warning: {message}")
        yield
