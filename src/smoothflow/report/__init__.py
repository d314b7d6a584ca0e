"""Plots, and the HTML pages that hold them. Printing a number does not load matplotlib."""

from typing import TYPE_CHECKING

from smoothflow.lazy import lazy_names

if TYPE_CHECKING:
    from smoothflow.report.checks import plot_calibration as plot_calibration
    from smoothflow.report.checks import plot_classifier as plot_classifier
    from smoothflow.report.checks import plot_copying as plot_copying
    from smoothflow.report.checks import plot_learning_curves as plot_learning_curves
    from smoothflow.report.comparisons import plot_column as plot_column
    from smoothflow.report.comparisons import plot_pair as plot_pair
    from smoothflow.report.comparisons import plot_predictions as plot_predictions
    from smoothflow.report.images import image_sheet as image_sheet
    from smoothflow.report.images import surprise_sheet as surprise_sheet
    from smoothflow.report.imputations import plot_imputations as plot_imputations
    from smoothflow.report.page import Finding as Finding
    from smoothflow.report.page import Verdict as Verdict
    from smoothflow.report.radial import plot_deformation as plot_deformation
    from smoothflow.report.radial import plot_radial_centres as plot_radial_centres
    from smoothflow.report.radial import plot_radial_map as plot_radial_map
    from smoothflow.report.radial import plot_radial_members as plot_radial_members
    from smoothflow.report.radial import plot_radial_profile as plot_radial_profile
    from smoothflow.report.radial_stack import plot_stack as plot_stack
    from smoothflow.report.table_report import write_report as write_report


_HOMES = {
    "Finding": "page",
    "Verdict": "page",
    "image_sheet": "images",
    "plot_calibration": "checks",
    "plot_classifier": "checks",
    "plot_copying": "checks",
    "plot_learning_curves": "checks",
    "plot_column": "comparisons",
    "plot_imputations": "imputations",
    "plot_pair": "comparisons",
    "plot_predictions": "comparisons",
    "plot_deformation": "radial",
    "plot_radial_centres": "radial",
    "plot_radial_map": "radial",
    "plot_radial_members": "radial",
    "plot_radial_profile": "radial",
    "plot_stack": "radial_stack",
    "surprise_sheet": "images",
    "write_report": "table_report",
}

__all__ = list(_HOMES)
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
