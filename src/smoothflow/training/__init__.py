"""One training loop, and the objectives that drive it."""

from smoothflow.training.energy import fit_energy
from smoothflow.training.likelihood import fit
from smoothflow.training.result import FitResult

__all__ = ["FitResult", "fit", "fit_energy"]
