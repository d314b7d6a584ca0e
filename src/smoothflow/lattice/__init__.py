"""Scalar fields on periodic lattices: the φ⁴ action, flows for it, and its observables."""

from smoothflow.lattice.action import Phi4
from smoothflow.lattice.baseline import mcmc
from smoothflow.lattice.builder import lattice_flow
from smoothflow.lattice.observables import Observables, measure

__all__ = ["Observables", "Phi4", "lattice_flow", "mcmc", "measure"]
