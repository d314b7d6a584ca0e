"""Scalar fields on periodic lattices: the φ⁴ action, flows for it, and its observables."""

from smoothflow.lattice.action import Phi4
from smoothflow.lattice.baseline import mcmc
from smoothflow.lattice.builder import lattice_flow
from smoothflow.lattice.checkerboard import CheckerboardCoupling
from smoothflow.lattice.flow import LatticeFlow
from smoothflow.lattice.observables import Observables, measure
from smoothflow.lattice.zero_mode import FieldScale, ZeroMode

__all__ = [
    "CheckerboardCoupling",
    "FieldScale",
    "LatticeFlow",
    "Observables",
    "Phi4",
    "ZeroMode",
    "lattice_flow",
    "mcmc",
    "measure",
]
