"""Likelihoods under a uniform prior on a box, with known evidence. Each takes rows of points."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Problem(NamedTuple):
    features: int
    low: float
    high: float
    log_likelihood: Callable[[np.ndarray], np.ndarray]
    log_z: float


def normal(x, mean, scale):
    return -0.5 * ((x - mean) / scale) ** 2 - math.log(scale * math.sqrt(math.tau))


def eggbox(x):
    """Feroz, Hobson and Bridges (2009), section 6.1: 18 modes, some cut by the edges."""
    return (2 + np.cos(x / 2).prod(1)) ** 5


def shells(x):
    """The same paper's section 6.2: two shells of radius 2 and width 0.1, with centres 7 apart."""
    others = np.square(x[:, 1:]).sum(1)
    radii = (np.sqrt((x[:, 0] - centre) ** 2 + others) for centre in (-3.5, 3.5))
    return np.logaddexp(*(normal(radius, 2, 0.1) for radius in radii))


def loggamma(x):
    """Beaujean and Caldwell (2013), on the unit cube as in Buchner (2016): four modes."""

    def skewed(values, mode):
        z = 30 * (values - mode)
        return z - np.exp(z) + math.log(30)

    half = x.shape[1] // 2 + 1
    first = np.logaddexp(skewed(x[:, 0], 1 / 3), skewed(x[:, 0], 2 / 3))
    second = np.logaddexp(normal(x[:, 1], 1 / 3, 1 / 30), normal(x[:, 1], 2 / 3, 1 / 30))
    others = skewed(x[:, 2:half], 2 / 3).sum(1) + normal(x[:, half:], 2 / 3, 1 / 30).sum(1)
    return first + second - math.log(4) + others


def paired_rosenbrock(x):
    """Five independent bananas, as in pocoMC's quick start."""
    return -(10 * (x[:, ::2] ** 2 - x[:, 1::2]) ** 2 + (x[:, ::2] - 1) ** 2).sum(1)


def chained_rosenbrock(x):
    """Each coordinate follows the square of the one before, as in Lange (2023)."""
    return -(100 * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (1 - x[:, :-1]) ** 2).sum(1)


def _paired_log_z():
    grid = (np.arange(2000) + 0.5) / 100 - 10
    plane = np.stack(np.meshgrid(grid, grid), -1).reshape(-1, 2)
    return 5 * math.log(np.exp(paired_rosenbrock(plane)).mean())


# The evidences are by quadrature: on a grid, along the radius, and by a transfer matrix.
PROBLEMS = {
    "eggbox": Problem(2, 0, 10 * math.pi, eggbox, 235.85594),
    "shells": Problem(10, -6, 6, shells, -14.59049),
    "loggamma": Problem(10, 0, 1, loggamma, 0.0),
    "paired": Problem(10, -10, 10, paired_rosenbrock, _paired_log_z()),
    "chained": Problem(10, -5, 5, chained_rosenbrock, -43.10836),
}
