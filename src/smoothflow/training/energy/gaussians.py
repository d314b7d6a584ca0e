"""Fit a Gaussian to points and the energy's gradients there, by the Fisher divergence.

For a Gaussian target the gradient is Σ⁻¹(x − μ), so the fit is exact from any points that span the
space, where their own covariance would need many times as many (Seyboldt et al.'s nutpie does the
same to adapt its metric).
"""

from typing import NamedTuple

import torch
from torch import Tensor

from smoothflow.sampling.clustering import fit_gaussian


class FisherFit(NamedTuple):
    """A mean, a Cholesky factor, and the divergence that remains: zero for a Gaussian target."""

    mean: Tensor
    factor: Tensor
    misfit: float


def fisher_gaussian(x: Tensor, gradient: Tensor) -> FisherFit | None:
    """The fit to float64 rows, or None if they are too few or their gradients say too little."""
    rows, features = x.shape
    if rows < 2 * features + 4 or not gradient.isfinite().all():
        return None
    # Whitened first, so that strong correlations lose no digits below.
    centred = x - x.mean(0)
    first = torch.linalg.qr(centred / rows**0.5, mode="r").R.T
    white = torch.linalg.solve_triangular(first, centred.T, upper=False).T
    force = (gradient - gradient.mean(0)) @ first
    if not (white.isfinite().all() and force.square().sum().isfinite()):
        return None
    strengths, axes = torch.linalg.eigh(force.T @ force / rows)
    if not strengths[0] > 1e-14 * strengths[-1]:
        return None
    # The covariance is the geometric mean of the points' and of the inverse of the gradients'.
    root = first @ (axes * strengths**-0.25)
    factor = torch.linalg.qr(root.T, mode="r").R.T
    factor = factor * factor.diagonal().sign()
    misfit = 2 * (strengths.sqrt().sum() - (white * force).sum() / rows)
    return FisherFit(x.mean(0) - factor @ (factor.T @ gradient.mean(0)), factor, float(misfit))


def best_gaussian(x: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and factor of the Fisher fit where the target is nearly Gaussian, else the rows'."""
    fit = fisher_gaussian(x, gradient)
    if fit is not None and is_nearly_gaussian(fit):
        return fit.mean, fit.factor
    plain = fit_gaussian(x, torch.ones_like(x[:, 0]))
    return plain.means[0], plain.factors[0]


def is_nearly_gaussian(fit: FisherFit) -> bool:
    """Beyond this, curved directions make the Fisher fit far too narrow."""
    return fit.misfit < 0.4 * len(fit.mean)
