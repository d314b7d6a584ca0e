"""Whole jobs, from files to files: what each command does, as a Python function.

Names resolve on first use, so that a job loads only its own libraries.
"""

from typing import TYPE_CHECKING

from smoothflow.lazy import lazy_names

if TYPE_CHECKING:
    from smoothflow.jobs.depth import table_depth as table_depth
    from smoothflow.jobs.detection import fit_detector as fit_detector
    from smoothflow.jobs.energy import sample_energy as sample_energy
    from smoothflow.jobs.images import fit_images as fit_images
    from smoothflow.jobs.images import sample_images as sample_images
    from smoothflow.jobs.images import score_images as score_images
    from smoothflow.jobs.inference import infer_model as infer_model
    from smoothflow.jobs.lattice import sample_phi4 as sample_phi4
    from smoothflow.jobs.table_answers import predict_table as predict_table
    from smoothflow.jobs.table_answers import sample_table as sample_table
    from smoothflow.jobs.table_answers import score_table as score_table
    from smoothflow.jobs.table_fit import fit_table as fit_table
    from smoothflow.jobs.table_imputation import impute_table as impute_table
    from smoothflow.jobs.table_report import report_table as report_table

_HOMES = {
    "fit_table": "table_fit",
    "fit_detector": "detection",
    "score_table": "table_answers",
    "sample_table": "table_answers",
    "predict_table": "table_answers",
    "impute_table": "table_imputation",
    "report_table": "table_report",
    "table_depth": "depth",
    "fit_images": "images",
    "score_images": "images",
    "sample_images": "images",
    "sample_energy": "energy",
    "infer_model": "inference",
    "sample_phi4": "lattice",
}

__all__ = list(_HOMES)
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
