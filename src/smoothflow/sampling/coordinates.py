"""A flow, taken apart into the coordinates that suit each job.

Three sets of coordinates appear. An energy takes *data* x. Taking away the flow's leading
`Bounded` layer gives *free* points u, which are flat float64 rows on the CPU. Taking away its fixed
scaling layers too gives the *inner* points y of the trainable part. The fixed layers run in
float64, so that a parameter of 1000 ± 0.001 keeps its digits.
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
from smoothflow.layers.shrinkage import Shrinkage
from smoothflow.randomness import make_generator


class Coordinates:
    """Draws and scores free points. It copies the flow's fixed layers as they are now."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.shape, self.size = flow.event_shape, math.prod(flow.event_shape)
        layers: list[Any] = list(flow.layers)
        splits = type(flow) is Flow and len(self.shape) == 1
        self.bounds = _take_leading(layers, Bounded) if splits else []
        self.scaling = _take_leading(layers, Standardize, Decenter, Shrinkage) if splits else []
        self.inner = Flow(flow.base, layers) if self.bounds or self.scaling else flow

    def to_data(self, u: Tensor) -> Tensor:
        return backwards(self.bounds, u)[0].reshape(-1, *self.shape)

    def from_data(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The free points of `x`, and whether each lies inside the bounds."""
        u, log_det = forwards(self.bounds, x.detach().cpu().double().reshape(-1, self.size))
        return u, log_det > -math.inf

    def to_inner(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """The inner points of `u`, and log |det dy/du|."""
        y, log_det = forwards(self.scaling, u)
        return self.for_flow(y), log_det

    def for_flow(self, y: Tensor) -> Tensor:
        """Flat inner points in the shape, dtype and device of the trainable part."""
        return y.reshape(-1, *self.shape).to(self.inner.device, self.inner.dtype)

    def from_inner(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The free points of `y`, and log |det du/dy|."""
        return backwards(self.scaling, y.cpu().double().reshape(-1, self.size))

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
        """The log density of free points: −inf where they are so far out that it overflows."""
        y, log_det = self.to_inner(u)
        log_prob = self.inner.log_prob(y).cpu().double() + log_det
        return log_prob.nan_to_num(-math.inf, neginf=-math.inf)


def _take_leading(layers: list[Any], *kinds: type) -> list[Any]:
    """Remove the leading layers of these kinds, and return float64 copies of them."""
    taken = []
    while layers and isinstance(layers[0], kinds):
        taken.append(copy.deepcopy(layers.pop(0)).cpu().double())
    return taken


def forwards(layers: Sequence[Any], value: Tensor) -> tuple[Tensor, Tensor]:
    """Rows after all the layers, and their log determinants."""
    total = value.new_zeros(len(value))
    for layer in layers:
        value, log_det = layer(value)
        total = total + log_det
    return value, total


def backwards(layers: Sequence[Any], value: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse of `forwards`."""
    total = value.new_zeros(len(value))
    for layer in reversed(layers):
        value, log_det = layer.inverse(value)
        total = total + log_det
    return value, total
