"""Ready-made densities with known answers, for trying flows out and for checking them.

>>> ring = Ring()
>>> rows = ring.sample(1000)        # data for `fit`
>>> energy = ring(rows)             # a target is also an energy for `fit_energy`
>>> round(ring.entropy, 3)          # no model's negative log-likelihood is lower
1.228
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from smoothflow.validation import require_count, require_positive

__all__ = ["Ring", "Ripple", "Shell", "Spiral", "StudentT", "Target"]

_LOG_TWO_PI = math.log(2 * math.pi)


class Target(ABC):
    """A density on vectors of `features` numbers. Calling it gives its energy.

    Example:
        >>> isinstance(sf.targets.Ring(), sf.targets.Target)
        True
    """

    features: int
    log_z = 0.0
    """The logarithm of the integral of exp(−energy)."""

    def __call__(self, x: Tensor) -> Tensor:
        """The energy, −log_prob(x) − log_z.

        Args:
            x: points of shape `(..., features)`.

        Returns:
            The energies, of shape `(...)`.
        """
        x = torch.as_tensor(x)
        if x.shape[-1:] != (self.features,):
            raise ValueError(
                f"this target needs points of shape (..., {self.features}), not {tuple(x.shape)}"
            )
        return self._energy(x if x.is_floating_point() else x.to(torch.get_default_dtype()))

    def log_prob(self, x: Tensor) -> Tensor:
        """The normalised log density.

        Args:
            x: points of shape `(..., features)`.

        Returns:
            The log densities, of shape `(...)`.
        """
        return -self(x) - self.log_z

    def sample(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        """Independent draws.

        Args:
            n: their number.
            generator: makes them repeatable.

        Returns:
            A tensor of shape `(n, features)`.
        """
        return self._draw(require_count("n", n, least=0), generator).to(torch.get_default_dtype())

    @property
    @abstractmethod
    def entropy(self) -> float:
        """The mean of −log_prob in nats. A model's test NLL minus this is its KL divergence."""

    @abstractmethod
    def _energy(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def _draw(self, n: int, generator: torch.Generator | None) -> Tensor: ...


class Ripple(Target):
    """Many peaks on a line: the energy is 0.2 x⁴ − sin(5x) exp(−5x²) − 2 cos(10x).

    From Gerdes and Cheng's tutorial for arXiv:2601.10774.

    Example:
        >>> sf.targets.Ripple().sample(5).shape
        torch.Size([5, 1])
    """

    features = 1

    def __init__(self) -> None:
        # The density is below 1e-20 outside this grid.
        self._step = 8 / 2**14
        self._grid = torch.arange(-4 + self._step / 2, 4, self._step, dtype=torch.float64)[:, None]
        self.log_z = float((-self._energy(self._grid)).logsumexp(0)) + math.log(self._step)

    @property
    def entropy(self) -> float:
        return _entropy_on_grid(self, self._grid, self._step)

    def _energy(self, x: Tensor) -> Tensor:
        x = x[..., 0]
        return 0.2 * x**4 - torch.sin(5 * x) * torch.exp(-5 * x * x) - 2 * torch.cos(10 * x)

    def _draw(self, n: int, generator: torch.Generator | None) -> Tensor:
        cumulative = self.log_prob(self._grid).softmax(0).cumsum(0)[:-1]
        level, within = torch.rand(2, n, generator=generator, dtype=torch.float64)
        return self._grid[torch.searchsorted(cumulative, level)] + self._step * (
            within[:, None] - 0.5
        )


class _Blurred(Target):
    """Weighted points in the plane, plus normal noise."""

    features = 2

    def __init__(self, points: Tensor, shares: Tensor, noise: float) -> None:
        self._points, self._shares, self._noise = points, shares, noise

    @cached_property
    def entropy(self) -> float:
        step = self._noise / 2
        reach = float(self._points.abs().max()) + 7 * self._noise
        side = torch.arange(-reach, reach, step, dtype=torch.float64)
        return _entropy_on_grid(self, torch.cartesian_prod(side, side), step * step)

    def _energy(self, x: Tensor) -> Tensor:
        (first, second), log_shares = self._points.to(x).T, self._shares.log().to(x)

        def mix(rows: Tensor) -> Tensor:
            squares = (rows[:, :1] - first).square() + (rows[:, 1:] - second).square()
            terms = log_shares - squares / (2 * self._noise**2)
            # Terms this small add nothing, and exp is many times slower where it underflows.
            return terms.clamp(min=terms.detach().amax(-1, keepdim=True) - 60).logsumexp(-1)

        # In pieces, because every row meets every point.
        mixed = torch.cat([mix(rows) for rows in x.reshape(-1, 2).split(2**18 // len(first))])
        return _LOG_TWO_PI + 2 * math.log(self._noise) - mixed.reshape(x.shape[:-1])

    def _blur(self, points: Tensor, generator: torch.Generator | None) -> Tensor:
        return points + self._noise * torch.randn(points.shape, generator=generator)


class Spiral(_Blurred):
    """The curve (t cos t, t sin t)/20 with t uniform on [0, 5π], plus normal noise of s.d. 0.02.

    From Gerdes and Cheng's tutorial for arXiv:2601.10774.

    Example:
        >>> sf.targets.Spiral().sample(5).shape
        torch.Size([5, 2])
    """

    _END = 5 * math.pi

    def __init__(self) -> None:
        # The density is an integral along the curve: Gauss–Legendre nodes closer than the noise.
        pieces = 64
        nodes, weights = map(torch.from_numpy, np.polynomial.legendre.leggauss(16))
        along = (torch.arange(pieces)[:, None] + (nodes + 1) / 2).flatten() / pieces
        super().__init__(self._curve(along), weights.repeat(pieces) / (2 * pieces), 0.02)

    def _curve(self, along: Tensor) -> Tensor:
        return _polar(along * self._END / 20, along * self._END)

    def _draw(self, n: int, generator: torch.Generator | None) -> Tensor:
        return self._blur(self._curve(torch.rand(n, generator=generator)), generator)


class Ring(_Blurred):
    """Five equal Gaussians of s.d. 0.2, evenly spaced on a circle of radius 2.

    Example:
        >>> sf.targets.Ring().sample(5).shape
        torch.Size([5, 2])
    """

    def __init__(self) -> None:
        shares = torch.full((5,), 0.2, dtype=torch.float64)
        super().__init__(_polar(2.0, 2 * math.pi * shares * torch.arange(5)), shares, 0.2)

    def _draw(self, n: int, generator: torch.Generator | None) -> Tensor:
        return self._blur(self._points[torch.randint(5, (n,), generator=generator)], generator)


class Shell(Target):
    """A thin sphere: a uniform direction, and log ‖x‖ normal with mean 0 and s.d. `width`.

    Args:
        features: the length of a point.
        width: the shell's thickness, as a share of its radius.

    Example:
        >>> sf.targets.Shell(3).sample(5).shape
        torch.Size([5, 3])
    """

    def __init__(self, features: int, *, width: float = 0.02) -> None:
        self.features = require_count("features", features)
        self.width = require_positive("width", width)
        log_area = math.log(2) + features / 2 * math.log(math.pi) - math.lgamma(features / 2)
        self._constant = log_area + math.log(width) + _LOG_TWO_PI / 2

    @property
    def entropy(self) -> float:
        return self._constant + 0.5

    def _energy(self, x: Tensor) -> Tensor:
        log_radius = torch.linalg.vector_norm(x, dim=-1).log()
        # Factored, so that the origin gets +inf and not inf − inf.
        return self._constant + log_radius * (log_radius / (2 * self.width**2) + self.features)

    def _draw(self, n: int, generator: torch.Generator | None) -> Tensor:
        normal = torch.randn(n, self.features + 1, generator=generator, dtype=torch.float64)
        direction = torch.nn.functional.normalize(normal[:, 1:], dim=-1)
        return direction * torch.exp(self.width * normal[:, :1])


class StudentT(Target):
    """The spherical multivariate Student-t: a normal vector divided by one shared random scale.

    Its coordinates are extreme together, unlike those of the base distribution `sf.StudentT`.

    Args:
        features: the length of a point.
        degrees: the degrees of freedom. Fewer give heavier tails.

    Example:
        >>> sf.targets.StudentT(3).sample(5).shape
        torch.Size([5, 3])
    """

    def __init__(self, features: int, *, degrees: int = 4) -> None:
        self.features = require_count("features", features)
        self.degrees = require_count("degrees", degrees)
        self._power = (degrees + features) / 2
        self._constant = (
            math.lgamma(degrees / 2)
            - math.lgamma(self._power)
            + features / 2 * math.log(degrees * math.pi)
        )

    @property
    def entropy(self) -> float:
        upper, lower = torch.tensor([self._power, self.degrees / 2], dtype=torch.float64).digamma()
        return self._constant + self._power * float(upper - lower)

    def _energy(self, x: Tensor) -> Tensor:
        return self._constant + self._power * torch.log1p(x.square().sum(-1) / self.degrees)

    def _draw(self, n: int, generator: torch.Generator | None) -> Tensor:
        sizes = [self.features, self.degrees]
        normal = torch.randn(n, sum(sizes), generator=generator, dtype=torch.float64)
        vector, others = normal.split(sizes, -1)
        return vector * others.square().mean(-1, keepdim=True).rsqrt()


def _polar(radius: Tensor | float, angle: Tensor) -> Tensor:
    return torch.stack([radius * angle.cos(), radius * angle.sin()], -1)


def _entropy_on_grid(target: Target, grid: Tensor, cell: float) -> float:
    log_prob = target.log_prob(grid)
    return -cell * float(log_prob.exp() @ log_prob)
