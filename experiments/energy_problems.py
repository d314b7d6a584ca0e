"""Unnormalised densities with known answers, shared by the energy experiments."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy import integrate, special
from torch import Tensor

LOG_TAU = math.log(math.tau)


@dataclass
class Problem:
    """An energy, its log Z, and named observables with their true means."""

    features: int
    energy: Callable[[Tensor], Tensor]
    log_z: float
    truths: dict[str, tuple[Callable[[Tensor], Tensor], float]]
    options: dict = field(default_factory=dict)


def funnel() -> Problem:
    """Neal's funnel: v ~ N(0, 3²), and nine more coordinates ~ N(0, e^v)."""

    def energy(x):
        v = x[:, 0]
        return v**2 / 18 + 4.5 * v + 0.5 * x[:, 1:].square().sum(1) * (-v).exp()

    truths = {"v": (lambda x: x[:, 0], 0.0), "v²": (lambda x: x[:, 0] ** 2, 9.0)}
    return Problem(10, energy, 5 * LOG_TAU + math.log(3), truths)


def eight_schools(centred: bool = False) -> Problem:
    """Rubin's (1981) data, with μ ~ N(0, 5²) and τ ~ half-Cauchy(5); x = (μ, τ, 8 schools)."""
    effects = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    errors = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    y, sigma = torch.tensor(effects), torch.tensor(errors)

    def school_effects(x):
        return x[:, 2:] if centred else x[:, :1] + x[:, 1:2] * x[:, 2:]

    def energy(x):
        mu, tau = x[:, 0], x[:, 1]
        offsets = (x[:, 2:] - mu[:, None]) / tau[:, None] if centred else x[:, 2:]
        prior = mu**2 / 50 + torch.log1p((tau / 5) ** 2) + 0.5 * offsets.square().sum(1)
        misfit = 0.5 * ((y - school_effects(x)) / sigma).square().sum(1)
        return prior + misfit + (8 * tau.log() if centred else 0.0)

    def given_tau(tau):
        # Everything but τ is Gaussian, and integrates in closed form.
        variances = errors**2 + tau**2
        precision = 1 / 25 + (1 / variances).sum()
        mu = (effects / variances).sum() / precision
        exponent = (effects**2 / variances).sum() - precision * mu**2
        mass = np.sqrt((errors**2 / variances).prod() / precision) * np.exp(-exponent / 2)
        first = (effects[0] * tau**2 + mu * errors[0] ** 2) / variances[0]
        moments = [1, mu, mu**2 + 1 / precision, tau, tau**2, first]
        return mass / (1 + (tau / 5) ** 2) * np.array(moments)

    total, *moments = integrate.quad_vec(given_tau, 0, np.inf)[0]
    observables = {
        "μ": lambda x: x[:, 0],
        "μ²": lambda x: x[:, 0] ** 2,
        "τ": lambda x: x[:, 1],
        "τ²": lambda x: x[:, 1] ** 2,
        "θ₁": lambda x: school_effects(x)[:, 0],
    }
    truths = {k: (f, m / total) for (k, f), m in zip(observables.items(), moments, strict=True)}
    return Problem(10, energy, math.log(total) + 4.5 * LOG_TAU, truths, {"bounds": {1: (0, None)}})


def mixture(centres: list[list[float]], widths: list[float], weights: list[float]) -> Problem:
    """Round Gaussians; the observables are the shares nearest to each centre but the last."""
    means, scales, shares = (torch.tensor(each).double() for each in (centres, widths, weights))
    features = means.shape[1]

    def parts(x):
        distances = (x[:, None] - means).square().sum(2) / scales**2
        return shares.log() - distances / 2 - features * (scales.log() + LOG_TAU / 2)

    truths = {
        f"weight {index + 1}": (lambda x, index=index: parts(x).argmax(1) == index, weight)
        for index, weight in enumerate(weights[:-1])
    }
    return Problem(features, lambda x: -parts(x).logsumexp(1), 0.0, truths)


def badly_scaled(features: int = 10) -> Problem:
    """Scales from 1e-3 to 1e3, means up to 1e4, neighbours correlated by 0.99, offset by 1e5."""
    scales = torch.logspace(-3, 3, features).double()
    mean = torch.linspace(1e3, -1e4, features).double()
    lags = (torch.arange(features)[:, None] - torch.arange(features)).abs()
    factor = scales[:, None] * torch.linalg.cholesky(0.99 ** lags.double())
    inverse = factor.inverse()
    log_z = float(factor.logdet()) + features * LOG_TAU / 2 - 1e5
    truths = {
        "narrowest": (lambda x: x[:, 0], 1e3),
        "its variance": (lambda x: (x[:, 0] - 1e3) ** 2, 1e-6),
        "widest": (lambda x: x[:, -1], -1e4),
    }
    return Problem(
        features, lambda x: 1e5 + 0.5 * ((x - mean) @ inverse.T).square().sum(1), log_z, truths
    )


def regression(rows: int = 500) -> Problem:
    """A line through raw years and incomes, with flat priors on the slopes and on log σ."""
    random = np.random.default_rng(0)
    design = np.column_stack(
        [np.ones(rows), random.uniform(2000, 2020, rows), random.normal(5e4, 1e4, rows)]
    )
    response = design @ [-6000, 3.0, 2e-3] + random.normal(0, 0.5, rows)
    best, (residual,), *_ = np.linalg.lstsq(design, response, rcond=None)
    half = (rows - 3) / 2
    log_z = 1.5 * LOG_TAU - np.linalg.slogdet(design.T @ design)[1] / 2
    log_z += special.gammaln(half) - half * np.log(residual / 2) - np.log(2)
    inputs, outputs = torch.tensor(design), torch.tensor(response)

    def energy(x):
        squares = (outputs - x[:, :3] @ inputs.T).square().sum(1)
        return rows * x[:, 3] + 0.5 * squares * (-2 * x[:, 3]).exp()

    truths = {
        "intercept": (lambda x: x[:, 0], best[0]),
        "σ²": (lambda x: (2 * x[:, 3]).exp(), residual / (rows - 5)),
    }
    return Problem(4, energy, log_z, truths)


def banana() -> Problem:
    """x ~ N(1, 1), and y ~ N(x², 0.1²)."""

    def energy(x):
        return 0.5 * (x[:, 0] - 1) ** 2 + 50 * (x[:, 1] - x[:, 0] ** 2) ** 2

    return Problem(2, energy, LOG_TAU + math.log(0.1), {"y": (lambda x: x[:, 1], 2.0)})


def ordered() -> Problem:
    """Three unit exponentials, with +inf unless 0 < x₁ < x₂ < x₃."""

    def energy(x):
        allowed = (x[:, 0] > 0) & (x.diff(dim=1) > 0).all(1)
        return torch.where(allowed, x.sum(1), math.inf)

    return Problem(3, energy, -math.log(6), {"largest": (lambda x: x[:, 2], 11 / 6)})


def student() -> Problem:
    """Five independent Student-t coordinates with three degrees of freedom."""
    inside = 2 * special.stdtr(3, 1.0) - 1
    return Problem(
        5,
        lambda x: 2 * torch.log1p(x**2 / 3).sum(1),
        5 * math.log(math.pi * math.sqrt(3) / 2),
        {"share within 1": (lambda x: x[:, 0].abs() < 1, inside)},
    )


PROBLEMS: dict[str, Callable[[], Problem]] = {
    "funnel": funnel,
    "schools": eight_schools,
    "wells": lambda: mixture([[-5] * 4, [5] * 4], [1, 1], [0.2, 0.8]),
    "centred-schools": lambda: eight_schools(centred=True),
    "scales": badly_scaled,
    "scales-50": lambda: badly_scaled(50),
    "regression": regression,
    "banana": banana,
    "three-modes": lambda: mixture(
        [[1000, -50, 0], [1020, -50, 10], [990, -30, 0]], [0.3, 2, 1], [0.05, 0.25, 0.7]
    ),
    "ordered": ordered,
    "student": student,
}
