"""What a layer is."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor, nn

from smoothflow.storage import stored


class Layer(nn.Module, ABC):
    """An invertible map whose forward direction goes from data to latent.

    Leading axes are batch axes. Both directions return the value and the log determinant of that
    direction's Jacobian, which has the batch shape. A context's batch axes broadcast against the
    input's, and a layer that has no use for a context ignores it.
    """

    @abstractmethod
    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return z and log |det dz/dx|."""

    @abstractmethod
    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return x and log |det dx/dz|."""

    def needs_data(self) -> bool:
        """Whether the layer still waits for `initialize`."""
        return False

    def initialize(self, x: Tensor, weights: Tensor | None = None) -> None:
        """Take starting values from rows `x` as they arrive at this layer. `fit` calls it once."""


@stored("inverse")
class Inverse(Layer):
    """Another layer with its directions swapped.

    An inverted autoregressive layer samples in one pass and scores in many, which suits training
    on an energy.
    """

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.layer = layer

    def arguments(self) -> dict[str, Any]:
        return {"layer": self.layer}

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self.layer.inverse(x, context)

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self.layer.forward(z, context)
