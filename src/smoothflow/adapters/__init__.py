"""smoothflow within other libraries. Each name loads only the library that it is for."""

from typing import TYPE_CHECKING

from smoothflow.lazy import lazy_names

if TYPE_CHECKING:
    from smoothflow.adapters.distributions import FamilyTransform as FamilyTransform
    from smoothflow.adapters.distributions import FlowDistribution as FlowDistribution
    from smoothflow.adapters.distributions import zuko_options as zuko_options
    from smoothflow.adapters.onnx_export import export_onnx as export_onnx
    from smoothflow.adapters.pyro_guide import PyroFlow as PyroFlow
    from smoothflow.adapters.sbi_estimator import sbi_builder as sbi_builder
    from smoothflow.adapters.sbi_estimator import sbi_posterior as sbi_posterior


_HOMES = {
    "FamilyTransform": "distributions",
    "FlowDistribution": "distributions",
    "zuko_options": "distributions",
    "PyroFlow": "pyro_guide",
    "sbi_builder": "sbi_estimator",
    "sbi_posterior": "sbi_estimator",
    "export_onnx": "onnx_export",
}

__all__ = list(_HOMES)
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
