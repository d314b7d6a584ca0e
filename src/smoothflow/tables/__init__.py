"""Tables: their files, their columns, the table model and its estimators.

The estimators resolve on first use, so that a file is read, or refused, without loading PyTorch.
"""

from typing import TYPE_CHECKING

from smoothflow.lazy import lazy_names

if TYPE_CHECKING:
    from smoothflow.tables.classifier import FlowClassifier as FlowClassifier
    from smoothflow.tables.density import FlowDensity as FlowDensity
    from smoothflow.tables.detector import FlowDetector as FlowDetector
    from smoothflow.tables.regressor import FlowRegressor as FlowRegressor


_HOMES = {
    "FlowClassifier": "classifier",
    "FlowDensity": "density",
    "FlowDetector": "detector",
    "FlowRegressor": "regressor",
}

__all__ = list(_HOMES)
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
