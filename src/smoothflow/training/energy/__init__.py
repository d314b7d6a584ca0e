"""Training on an unnormalised density: preparing a flow for it, the objective and its phases."""

from smoothflow.training.energy.fitting import fit_energy

__all__ = ["fit_energy"]
