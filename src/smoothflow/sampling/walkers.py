"""A batch of Hamiltonian Monte Carlo chains, each of which measures its own surroundings."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from smoothflow.flows.mixture import GaussianMixture

Potential = Callable[[Tensor], tuple[Tensor, Tensor]]

# A full metric costs one gradient per feature at each measurement, and D² numbers per chain.
_MOST_DENSE_FEATURES = 128
_DIAGONAL_PROBES = 4
_PROBE_LENGTH = 0.2
# One measurement changes a direction's scale by at most these factors.
_MOST_NARROWING, _MOST_WIDENING = 1 / 30, 4.0
_DESCENT_LENGTHS = (4.0, 1.0, 1 / 4, 1 / 16, 1 / 256)


@dataclass
class Walkers:
    """Chains at `position`, `(chains, features)`, with the energy's `value` and `gradient` there.

    `factor` turns unit steps into steps of the local standard deviations. It is a matrix for each
    chain or, with many features, only a diagonal.
    """

    position: Tensor
    value: Tensor
    gradient: Tensor
    factor: Tensor
    step: Tensor

    @classmethod
    def at(cls, position: Tensor, scale: Tensor, potential: Potential) -> "Walkers":
        """Chains that start with `scale` as the guess of each feature's standard deviation."""
        factor = scale.expand_as(position).clone()
        if position.shape[1] <= _MOST_DENSE_FEATURES:
            factor = factor.diag_embed()
        step = position.new_full((len(position),), position.shape[1] ** -0.25)
        return cls(position, *potential(position), factor, step)

    @classmethod
    def within(cls, mixture: GaussianMixture, position: Tensor, potential: Potential) -> "Walkers":
        """Chains that each take their metric from the nearest component of a float64 mixture."""
        walkers = cls.at(position, position.new_ones(()), potential)
        owners = mixture.joint_log_prob(position).nan_to_num(-math.inf).argmax(1)
        factors = mixture.factors if walkers.is_dense else mixture.factors.norm(dim=2)
        walkers.factor = factors[owners]
        return walkers

    def tensors(self) -> dict[str, Tensor]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def take(self, index: Tensor) -> "Walkers":
        return Walkers(**{name: tensor[index] for name, tensor in self.tensors().items()})

    def put(self, index: Tensor, others: "Walkers") -> None:
        for name, tensor in self.tensors().items():
            tensor[index] = getattr(others, name)

    def joined(self, others: "Walkers") -> "Walkers":
        pairs = self.tensors().items()
        return Walkers(**{name: torch.cat([mine, getattr(others, name)]) for name, mine in pairs})

    @property
    def is_dense(self) -> bool:
        return self.factor.ndim == 3

    def log_volume(self) -> Tensor:
        return self.factor.slogdet()[1] if self.is_dense else self.factor.log().sum(1)

    def push(self, unit: Tensor) -> Tensor:
        """Unit steps `(..., chains, features)` as displacements."""
        if self.is_dense:
            return torch.einsum("kij,...kj->...ki", self.factor, unit)
        return self.factor * unit

    def pull(self, gradient: Tensor) -> Tensor:
        """Gradients `(..., chains, features)` per unit step."""
        if self.is_dense:
            return torch.einsum("kij,...ki->...kj", self.factor, gradient)
        return self.factor * gradient

    def move(self, chosen: Tensor, position: Tensor, value: Tensor, gradient: Tensor) -> None:
        self.position = torch.where(chosen[:, None], position, self.position)
        self.value = torch.where(chosen, value, self.value)
        self.gradient = torch.where(chosen[:, None], gradient, self.gradient)

    def hmc_step(
        self, potential: Potential, leapfrog_steps: int, generator: torch.Generator, *, adapt: bool
    ) -> None:
        """One Hamiltonian trajectory and its Metropolis test. Exact unless it may `adapt`."""
        momentum = torch.empty_like(self.position).normal_(generator=generator)
        # Random lengths avoid resonances, and the short ones get into narrow places.
        jitter = torch.empty_like(self.step).uniform_(-1.2, 0.3, generator=generator).exp()
        step = (self.step * jitter)[:, None]
        before = self.value + momentum.square().sum(1) / 2
        position, value, gradient = self.position, self.value, self.gradient
        kick = step / 2 * self.pull(gradient)
        for _ in range(leapfrog_steps):
            momentum = momentum - kick
            position = position + step * self.push(momentum)
            value, gradient = potential(position)
            kick = step / 2 * self.pull(gradient)
            momentum = momentum - kick
        gain = (before - value - momentum.square().sum(1) / 2).nan_to_num(-math.inf)
        slack = torch.empty_like(gain).exponential_(generator=generator)
        if adapt:
            # On a steep slope any step is rejected, and shorter ones would only slow the descent.
            change = (gain.clamp(max=0).exp() - 0.75) * (value.isinf() | ~self._is_steep())
            self.step = (self.step * change.exp()).clamp(0.03, 1.2)
        self.move(gain + slack > 0, position, value, gradient)

    def _is_steep(self) -> Tensor:
        """Which chains have a slope far steeper than a typical draw's."""
        return self.pull(self.gradient).square().sum(1) > 3 * self.gradient.shape[1] + 20

    def descend(self, potential: Potential) -> None:
        """A Newton step for the chains on steep ground."""
        steep = self._is_steep()
        if not steep.any():
            return
        some = self.take(steep)
        start, direction = some.position, some.push(some.pull(some.gradient))
        for length in _DESCENT_LENGTHS:
            position = start - length * direction
            value, gradient = potential(position)
            some.move(value < some.value, position, value, gradient)
        self.put(steep, some)

    def measure(self, potential: Potential, generator: torch.Generator) -> None:
        """Refine the metric from how the gradient changes over a fraction of a unit step.

        Differences, unlike second derivatives, see kinks and need nothing more from the energy.
        """
        chains, features = self.position.shape
        probes = features if self.is_dense else _DIAGONAL_PROBES
        shape = (probes, chains, 1 if self.is_dense else features)
        signs = 2.0 * torch.randint(2, shape, generator=generator).double() - 1
        units = signs * torch.eye(features)[:, None] if self.is_dense else signs
        points = self.position + _PROBE_LENGTH * self.push(units)
        value, gradient = potential(points.flatten(0, 1))
        change = self.pull(gradient.view_as(points) - self.gradient) / _PROBE_LENGTH
        blocked = ~(value.view(probes, chains, 1).isfinite() & (change.abs() < 1e100).all(2, True))
        # A probe that meets a wall halves its direction's scale.
        change = torch.where(blocked, 4 * units, change)
        # Between walls the energy may have no curvature, and only short steps show the scale.
        widest = (8 * self.step).clamp(0.5, _MOST_WIDENING)[:, None]

        def scales(curvature: Tensor) -> Tensor:
            return curvature.abs().rsqrt().clamp(min=_MOST_NARROWING).minimum(widest)

        if not self.is_dense:
            self.factor = self.factor * scales(change.square().mean(0).sqrt())
            return
        hessian = (change * signs).transpose(0, 1)
        # Of a pair's two estimates, the larger has met more of the energy's higher derivatives.
        hessian = torch.where(hessian.abs() < hessian.mT.abs(), hessian, hessian.mT)
        curvature, axes = torch.linalg.eigh(hessian)
        self.factor = self.factor @ (axes * scales(curvature)[:, None]) @ axes.mT
