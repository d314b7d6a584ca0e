"""Smooth normalizing flows for tables and energies.

Names resolve on first use, so importing the package loads nothing heavy.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_NAMES_BY_MODULE = {
    "families": (
        "Affine",
        "Chain",
        "CubicConjugation",
        "CubicRational",
        "Family",
        "SinhConjugation",
        "Spline",
    ),
    "kernels": ("use_kernels",),
    "layers": ("Layer",),
    "flows": ("Flow", "Normal", "StudentT", "autoregressive_flow", "coupling_flow", "radial_flow"),
    "sampling": ("importance_sample", "metropolis"),
    "training": ("fit", "fit_energy"),
    "lattice": ("lattice_flow",),
    "images": ("bits_per_dim", "image_flow"),
    "tables": ("FlowDensity", "FlowRegressor"),
    "diagnostics.contract": ("check",),
    "diagnostics.profile": ("layer_profile",),
    "flows.whitening": ("whitening_flow",),
    "training.blockwise": ("fit_blockwise",),
    "storage": ("save",),
    "loading": ("load",),
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
_SUBMODULES = (
    "adapters",
    "diagnostics",
    "images",
    "lattice",
    "layers",
    "report",
    "targets",
    "whitening",
)

__all__ = [*_HOMES, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
