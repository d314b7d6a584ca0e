"""Plots, and the HTML pages that hold them."""

import importlib
from typing import Any

# Resolved on first use, so that printing a number does not load matplotlib.
_HOMES = {
    "image_sheet": "images",
    "plot_calibration": "checks",
    "plot_classifier": "checks",
    "plot_column": "comparisons",
    "plot_copying": "checks",
    "plot_learning_curves": "checks",
    "plot_pair": "comparisons",
    "plot_predictions": "comparisons",
    "plot_deformation": "radial",
    "plot_radial_centres": "radial",
    "plot_radial_map": "radial",
    "plot_radial_profile": "radial",
    "plot_stack": "radial_stack",
    "write_report": "table_report",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
