"""The distributions of a flow's latent codes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from smoothflow.memory import require_event_size
from smoothflow.randomness import empty_for
from smoothflow.storage import stored
from smoothflow.validation import require_count, require_positive


class Base(nn.Module, ABC):
    """Independent coordinates in an event of `shape`, a number of features or a tuple."""

    anchor: Tensor

    def __init__(self, shape: int | Sequence[int]) -> None:
        super().__init__()
        sides = shape if isinstance(shape, Sequence) else (shape,)
        self.shape = tuple(require_count("the number of features", side) for side in sides)
        require_event_size(self.shape)
        # Follows `.to(...)`, so that a flow always knows its dtype and device.
        self.register_buffer("anchor", torch.zeros(()))

    def arguments(self) -> dict[str, Any]:
        return {"shape": self.shape}

    def extra_repr(self) -> str:
        return str(self.shape)

    def log_prob(self, z: Tensor) -> Tensor:
        """The log density of each event."""
        return self.coordinate_log_prob(z).flatten(-len(self.shape)).sum(-1)

    @abstractmethod
    def coordinate_log_prob(self, z: Tensor) -> Tensor:
        """The log density of each coordinate."""

    @abstractmethod
    def sample(self, batch: Sequence[int], generator: torch.Generator | None = None) -> Tensor:
        """Draws of shape `(*batch, *shape)`."""

    def _empty(self, batch: Sequence[int], generator: torch.Generator | None) -> Tensor:
        return empty_for(generator, (*batch, *self.shape), self.anchor)


@stored("normal")
class Normal(Base):
    """The standard normal distribution, as the base of a flow.

    Args:
        shape: the shape of one data point: a number of features, or a tuple.

    Example:
        >>> sf.Normal(2).log_prob(torch.zeros(1, 2))
        tensor([-1.8379])
    """

    def coordinate_log_prob(self, z: Tensor) -> Tensor:
        return -0.5 * (z * z + math.log(2 * math.pi))

    def sample(self, batch: Sequence[int], generator: torch.Generator | None = None) -> Tensor:
        return self._empty(batch, generator).normal_(generator=generator).to(self.anchor)


def is_plain_normal(base: Base) -> bool:
    """Whether this is our own normal on vectors, whose density the fused kernels can add."""
    replaced = "log_prob" in base.__dict__ or "coordinate_log_prob" in base.__dict__
    return type(base) is Normal and len(base.shape) == 1 and not replaced


@stored("student_t")
class StudentT(Base):
    """Independent Student-t coordinates, as the base of a flow with heavy tails.

    Every family is linear far out, so a flow has the tails of its base.

    Args:
        shape: the shape of one data point: a number of features, or a tuple.
        degrees: the degrees of freedom. The fewer, the heavier the tails.
        learn: train each coordinate's degrees, starting from `degrees`.

    Example:
        >>> flow = sf.coupling_flow(2, layers=2, base=sf.StudentT(2, learn=True))
        >>> flow.log_prob([1000.0, 0.0]).item() > -40
        True
    """

    def __init__(
        self, shape: int | Sequence[int], *, degrees: float = 4.0, learn: bool = False
    ) -> None:
        super().__init__(shape)
        self.degrees, self.learn = require_positive("degrees", degrees), learn
        self.log_ratio = nn.Parameter(torch.zeros(self.shape), requires_grad=learn)

    def arguments(self) -> dict[str, Any]:
        return {"shape": self.shape, "degrees": self.degrees, "learn": self.learn}

    def coordinate_log_prob(self, z: Tensor) -> Tensor:
        degrees = self.degrees * self.log_ratio.exp()
        half = degrees / 2
        constant = torch.lgamma(half + 0.5) - torch.lgamma(half) - 0.5 * (math.pi * degrees).log()
        # hypot, because z² overflows long before the density underflows.
        spread = torch.hypot(z * degrees.rsqrt(), torch.ones_like(degrees))
        return constant - (degrees + 1) * spread.log()

    def sample(self, batch: Sequence[int], generator: torch.Generator | None = None) -> Tensor:
        # Bailey's polar method (1994) takes a generator and is differentiable in the degrees.
        degrees = self.degrees * self.log_ratio.exp()
        exponential = self._empty(batch, generator).exponential_(generator=generator)
        angle = self._empty(batch, generator).uniform_(0, 2 * math.pi, generator=generator)
        exponential, angle = exponential.to(self.anchor), angle.to(self.anchor)
        return torch.sqrt(degrees * torch.expm1(2 * exponential / degrees)) * angle.cos()
