"""Smooth normalizing flows for tables and energies.

Names resolve on first use, so importing the package loads nothing heavy.
"""

from typing import TYPE_CHECKING

from smoothflow.lazy import lazy_names

if TYPE_CHECKING:
    from smoothflow import adapters as adapters
    from smoothflow import diagnostics as diagnostics
    from smoothflow import images as images
    from smoothflow import inference as inference
    from smoothflow import jobs as jobs
    from smoothflow import lattice as lattice
    from smoothflow import layers as layers
    from smoothflow import report as report
    from smoothflow import sampling as sampling
    from smoothflow import targets as targets
    from smoothflow import whitening as whitening
    from smoothflow.diagnostics.contract import CheckError as CheckError
    from smoothflow.diagnostics.contract import check as check
    from smoothflow.diagnostics.profile import layer_profile as layer_profile
    from smoothflow.families import Affine as Affine
    from smoothflow.families import Chain as Chain
    from smoothflow.families import CubicConjugation as CubicConjugation
    from smoothflow.families import CubicRational as CubicRational
    from smoothflow.families import Family as Family
    from smoothflow.families import SinhConjugation as SinhConjugation
    from smoothflow.families import Spline as Spline
    from smoothflow.flows import Flow as Flow
    from smoothflow.flows import Normal as Normal
    from smoothflow.flows import StudentT as StudentT
    from smoothflow.flows import autoregressive_flow as autoregressive_flow
    from smoothflow.flows import coupling_flow as coupling_flow
    from smoothflow.flows import radial_flow as radial_flow
    from smoothflow.flows.radial_reading import RadialReading as RadialReading
    from smoothflow.flows.radial_reading import read_radial as read_radial
    from smoothflow.flows.whitening import whitening_flow as whitening_flow
    from smoothflow.images import bits_per_dim as bits_per_dim
    from smoothflow.images import image_flow as image_flow
    from smoothflow.inference import infer as infer
    from smoothflow.kernels import use_kernels as use_kernels
    from smoothflow.lattice import lattice_flow as lattice_flow
    from smoothflow.layers import Layer as Layer
    from smoothflow.loading import load as load
    from smoothflow.messages import TableNotice as TableNotice
    from smoothflow.sampling import importance_sample as importance_sample
    from smoothflow.sampling import metropolis as metropolis
    from smoothflow.sampling.energy import EnergyError as EnergyError
    from smoothflow.storage import ModelFileError as ModelFileError
    from smoothflow.storage import save as save
    from smoothflow.tables import FlowClassifier as FlowClassifier
    from smoothflow.tables import FlowDensity as FlowDensity
    from smoothflow.tables import FlowDetector as FlowDetector
    from smoothflow.tables import FlowRegressor as FlowRegressor
    from smoothflow.tables.files.reading import read_table as read_table
    from smoothflow.tables.files.writing import write_table as write_table
    from smoothflow.tables.pooling import pool as pool
    from smoothflow.training import fit as fit
    from smoothflow.training import fit_energy as fit_energy
    from smoothflow.training.blockwise import fit_blockwise as fit_blockwise
    from smoothflow.training.result import FitResult as FitResult

__version__ = "0.1.0"

_HOMES = {
    "Affine": "families",
    "Chain": "families",
    "CubicConjugation": "families",
    "CubicRational": "families",
    "Family": "families",
    "SinhConjugation": "families",
    "Spline": "families",
    "use_kernels": "kernels",
    "Layer": "layers",
    "Flow": "flows",
    "Normal": "flows",
    "StudentT": "flows",
    "autoregressive_flow": "flows",
    "coupling_flow": "flows",
    "radial_flow": "flows",
    "RadialReading": "flows.radial_reading",
    "read_radial": "flows.radial_reading",
    "importance_sample": "sampling",
    "metropolis": "sampling",
    "infer": "inference",
    "inference": "inference",
    "fit": "training",
    "fit_energy": "training",
    "lattice_flow": "lattice",
    "bits_per_dim": "images",
    "image_flow": "images",
    "FlowClassifier": "tables",
    "FlowDensity": "tables",
    "FlowDetector": "tables",
    "FlowRegressor": "tables",
    "TableNotice": "messages",
    "read_table": "tables.files.reading",
    "write_table": "tables.files.writing",
    "pool": "tables.pooling",
    "CheckError": "diagnostics.contract",
    "check": "diagnostics.contract",
    "layer_profile": "diagnostics.profile",
    "whitening_flow": "flows.whitening",
    "fit_blockwise": "training.blockwise",
    "save": "storage",
    "ModelFileError": "storage",
    "EnergyError": "sampling.energy",
    "FitResult": "training.result",
    "load": "loading",
    "adapters": "adapters",
    "diagnostics": "diagnostics",
    "images": "images",
    "jobs": "jobs",
    "lattice": "lattice",
    "layers": "layers",
    "report": "report",
    "sampling": "sampling",
    "targets": "targets",
    "whitening": "whitening",
}

__all__ = list(_HOMES)
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
