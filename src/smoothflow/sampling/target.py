"""A flow and an energy, in the coordinates that suit each job.

Three sets of coordinates appear. The energy takes *data* x. Taking away the flow's leading
`Bounded` layer gives *free* points u, where Markov chains move; these are flat float64 rows on
the CPU. Taking away its fixed scaling layers too gives the *inner* points y of the trainable part.
The fixed layers run in float64, so that a parameter of 1000 ± 0.001 keeps its digits.
"""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from smoothflow.flows.flow import Flow
from smoothflow.layers import Standardize
from smoothflow.layers.bounded import Bounded
from smoothflow.layers.decenter import Decenter
from smoothflow.randomness import make_generator
from smoothflow.sampling.energy import Energy, EnergyFunction, require_gradient

# An energy may hold a large table, which it broadcasts against every point of a batch.
_ENERGY_ROWS = 1024


class Target:
    """Evaluates `energy` and `flow` on free points. It copies the fixed layers as they are now."""

    def __init__(self, flow: Flow, energy: EnergyFunction) -> None:
        if not isinstance(flow, Flow):
            raise ValueError(f"the first argument must be a Flow, not a {type(flow).__name__}")
        if flow.is_conditional:
            raise ValueError(
                "an energy has no context, so it takes no conditional flow: build one without "
                "context=, or fit this one to samples with fit"
            )
        # Fields are large and near zero, so on a GPU they keep the flow's faster dtype.
        dtype = torch.float64 if len(flow.event_shape) == 1 else flow.dtype
        self.energy = Energy(energy, dtype, flow.device)
        self.shape, self.size = flow.event_shape, math.prod(flow.event_shape)
        layers: list[Any] = list(flow.layers)
        splits = type(flow) is Flow and len(self.shape) == 1
        self.bounds = _take_leading(layers, Bounded) if splits else []
        self.scaling = _take_leading(layers, Standardize, Decenter) if splits else []
        self.inner = Flow(flow.base, layers) if self.bounds or self.scaling else flow

    def to_data(self, u: Tensor) -> Tensor:
        return _backwards(self.bounds, u)[0].reshape(-1, *self.shape)

    def from_data(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The free points of `x`, and whether each lies inside the bounds."""
        u, log_det = _forwards(self.bounds, x.detach().cpu().double().reshape(-1, self.size))
        return u, log_det > -math.inf

    def to_inner(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """The inner points of `u`, and log |det dy/du|."""
        y, log_det = _forwards(self.scaling, u)
        return y.reshape(-1, *self.shape).to(self.inner.device, self.inner.dtype), log_det

    def from_inner(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The free points of `y`, and log |det du/dy|."""
        return _backwards(self.scaling, y.cpu().double().reshape(-1, self.size))

    def device_generator(self, generator: torch.Generator) -> torch.Generator:
        """A generator for the flow's device that follows from `generator`."""
        if self.inner.device.type == "cpu":
            return generator
        return make_generator(int(torch.randint(2**62, (), generator=generator)), self.inner.device)

    @torch.no_grad()
    def draw(self, n: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """`n` free points from the flow, and their log densities."""
        y, log_prob = self.inner.sample_and_log_prob(n, generator=self.device_generator(generator))
        if not (y.isfinite().all() and log_prob.isfinite().all()):
            raise ValueError("the flow gave NaN or infinite draws: fit it again from a fresh start")
        u, log_det = self.from_inner(y)
        return u, log_prob.cpu().double() - log_det

    @torch.no_grad()
    def log_prob(self, u: Tensor) -> Tensor:
        y, log_det = self.to_inner(u)
        return self.inner.log_prob(y).cpu().double() + log_det

    @torch.no_grad()
    def values(self, u: Tensor, *, lenient: bool = False) -> Tensor:
        """The energy of free points, which includes the Jacobian of the bounds."""
        return torch.cat([self._free_energy(part, lenient) for part in u.split(_ENERGY_ROWS)])

    def values_and_gradients(
        self, points: Tensor, *, inner: bool = False, lenient: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The energy of free or of `inner` points and its gradient, zero where forbidden."""
        with torch.inference_mode(False), torch.enable_grad():
            points = points.detach().clone().requires_grad_()
            u, scaling = self.from_inner(points) if inner else (points, 0.0)
            x, log_det = _backwards(self.bounds, u)
            log_det = log_det + scaling
            energies = self.energy(x.reshape(-1, *self.shape), lenient=lenient)
            along_x = None
            if energies.requires_grad:
                (along_x,) = torch.autograd.grad(energies.sum(), x, allow_unused=True)
            require_gradient(energies, along_x)
            gradient = torch.zeros_like(x) if along_x is None else along_x
            if x is not points:
                total = (x * gradient).sum() - log_det.sum()
                (gradient,) = torch.autograd.grad(total, points)
        values = (energies - log_det).detach()
        forbidden = ~(values < math.inf)
        rows = forbidden.to(gradient.device).view(-1, *[1] * (gradient.ndim - 1))
        return values.masked_fill(forbidden, math.inf), gradient.masked_fill(rows, 0.0)

    def _free_energy(self, u: Tensor, lenient: bool) -> Tensor:
        x, log_det = _backwards(self.bounds, u)
        return self.energy(x.reshape(-1, *self.shape), lenient=lenient) - log_det


def _take_leading(layers: list[Any], *kinds: type) -> list[Any]:
    """Remove the leading layers of these kinds, and return float64 copies of them."""
    taken = []
    while layers and isinstance(layers[0], kinds):
        taken.append(copy.deepcopy(layers.pop(0)).cpu().double())
    return taken


def _forwards(layers: Sequence[Any], value: Tensor) -> tuple[Tensor, Tensor]:
    total = value.new_zeros(len(value))
    for layer in layers:
        value, log_det = layer(value)
        total = total + log_det
    return value, total


def _backwards(layers: Sequence[Any], value: Tensor) -> tuple[Tensor, Tensor]:
    total = value.new_zeros(len(value))
    for layer in reversed(layers):
        value, log_det = layer.inverse(value)
        total = total + log_det
    return value, total
