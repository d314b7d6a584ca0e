"""Tables: their files, their columns, the table model and its estimators.

The estimators resolve on first use, so that a file is read, or refused, without loading PyTorch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from smoothflow.tables.density import FlowDensity
    from smoothflow.tables.regressor import FlowRegressor

__all__ = ["FlowDensity", "FlowRegressor"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        module = name.removeprefix("Flow").lower()
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
