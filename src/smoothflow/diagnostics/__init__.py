"""Checks of a fitted model against data. They return plain numbers and draw nothing."""

from typing import TYPE_CHECKING

from smoothflow.lazy import lazy_names

if TYPE_CHECKING:
    from smoothflow.diagnostics.copying import check_copying as check_copying
    from smoothflow.diagnostics.two_sample import classifier_test as classifier_test
    from smoothflow.diagnostics.validity import check_validity as check_validity


_HOMES = {
    "check_copying": "copying",
    "check_validity": "validity",
    "classifier_test": "two_sample",
}

__all__ = list(_HOMES)
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
