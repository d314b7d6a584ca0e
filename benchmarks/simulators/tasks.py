"""Five tasks of the sbibm benchmark (Lueckmann et al., 2021), and its two-sample test."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPClassifier
from torch import Tensor
from torch.distributions import Binomial, Distribution, Independent, LogNormal, Uniform


class Task(NamedTuple):
    prior: Distribution
    bounds: list[tuple[float, float | None]]
    simulate: Callable[[Tensor], Tensor]


def in_box(reach: float, features: int, simulate: Callable[[Tensor], Tensor]) -> Task:
    edge = torch.full((features,), reach)
    return Task(Independent(Uniform(-edge, edge), 1), [(-reach, reach)] * features, simulate)


def two_moons(theta: Tensor) -> Tensor:
    rows = len(theta)
    crescent = torch.polar(0.1 + 0.01 * torch.randn(rows), torch.pi * (torch.rand(rows) - 0.5))
    first, second = theta.T / 2**0.5
    return torch.stack(
        [crescent.real + 0.25 - (first + second).abs(), crescent.imag + second - first], 1
    )


def slcp(theta: Tensor) -> Tensor:
    """Four draws of a plane Gaussian whose mean, spreads and correlation the parameters set."""
    mean, spread, correlation = theta[:, None, :2], theta[:, None, 2:4] ** 2, theta[:, 4:].tanh()
    noise = torch.randn(len(theta), 4, 2)
    noise[..., 1] = correlation * noise[..., 0] + (1 - correlation**2).sqrt() * noise[..., 1]
    return (mean + spread * noise + 1e-3 * torch.randn_like(noise)).flatten(1)


def gaussian_mixture(theta: Tensor) -> Tensor:
    spread = torch.where(torch.rand(len(theta), 1) < 0.5, 1.0, 0.1)
    return theta + spread * torch.randn_like(theta)


def gaussian_linear(theta: Tensor) -> Tensor:
    return theta + 0.1**0.5 * torch.randn_like(theta)


def sir(theta: Tensor) -> Tensor:
    """Positives among 1,000 tests on days 0, 17, ..., 153, after one case in a million people."""
    contact, recovery = theta.double().T
    day = 0.25

    def change(shares: Tensor) -> Tensor:
        infections = contact * shares[0] * shares[1]
        return day * torch.stack([-infections, infections - recovery * shares[1]])

    shares = torch.tensor([[1 - 1e-6], [1e-6]], dtype=torch.float64).expand(2, len(theta))
    infected = [shares[1]]
    for _ in range(9):
        for _ in range(round(17 / day)):
            # The classical Runge-Kutta step.
            stages = [change(shares)]
            for fraction in (0.5, 0.5, 1.0):
                stages.append(change(shares + fraction * stages[-1]))
            shares = shares + (stages[0] + 2 * stages[1] + 2 * stages[2] + stages[3]) / 6
        infected.append(shares[1])
    return Binomial(1000, torch.stack(infected, 1).clamp(0, 1)).sample().float()


TASKS = {
    "two_moons": in_box(1.0, 2, two_moons),
    "slcp": in_box(3.0, 5, slcp),
    "gaussian_mixture": in_box(10.0, 2, gaussian_mixture),
    "gaussian_linear_uniform": in_box(1.0, 10, gaussian_linear),
    "sir": Task(
        Independent(LogNormal(torch.tensor([0.4, 0.125]).log(), torch.tensor([0.5, 0.2])), 1),
        [(0.0, None)] * 2,
        sir,
    ),
}


def c2st(reference: np.ndarray, draws: np.ndarray) -> float:
    """The accuracy with which a network tells as many draws from the reference; 0.5 is perfect."""
    points = np.concatenate([reference, draws])
    points = (points - reference.mean(0)) / reference.std(0)
    is_draw = np.repeat([False, True], len(reference))
    classifier = MLPClassifier(
        [10 * reference.shape[1]] * 2,
        max_iter=300,
        early_stopping=True,
        n_iter_no_change=30,
        random_state=1,
    )
    folds = KFold(3, shuffle=True, random_state=1)
    return float(cross_val_score(classifier, points, is_draw, cv=folds).mean())
