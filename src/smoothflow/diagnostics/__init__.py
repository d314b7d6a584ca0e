"""Checks of a fitted model against data. They return plain numbers and draw nothing."""

import importlib
from typing import Any

# Resolved on first use, so that checking a flow loads neither pandas nor scikit-learn.
_HOMES = {
    "check_copying": "copying",
    "classifier_test": "two_sample",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
