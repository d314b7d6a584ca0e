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

    Subclass it to add a layer. `check` tests it.

    Example:
        >>> class Flip(sf.Layer):
        ...     def forward(self, x, context=None):
        ...         return x.flip(-1), 0 * x[..., 0]
        ...     inverse = forward
        >>> sf.Flow(sf.Normal(2), [Flip()]).to_latent([1.0, 2.0])[0]
        tensor([2., 1.])
    """

    @abstractmethod
    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Map towards the latent codes.

        Args:
            x: points of shape `(*batch, *event)`.
            context: vectors of shape `(*batch, size)`, in a conditional flow.

        Returns:
            z, shaped like `x`, and the log of the absolute determinant of dz/dx in the batch shape.
        """

    @abstractmethod
    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Undo `forward`.

        Args:
            z: points of shape `(*batch, *event)`.
            context: the vectors that `forward` took.

        Returns:
            x, and the log of the absolute determinant of dx/dz.
        """

    def needs_data(self) -> bool:
        """Whether the layer still waits for `initialize`."""
        return False

    def initialize(self, x: Tensor, weights: Tensor | None = None) -> None:
        """Take starting values from rows `x` as they arrive at this layer. `fit` calls it once."""

    def initialize_given(self, x: Tensor, context: Tensor, weights: Tensor | None = None) -> None:
        """`initialize`, in a conditional flow. Override it to see each row's context vector too."""
        self.initialize(x, weights)


@stored("inverse")
class Inverse(Layer):
    """Another layer with its directions swapped.

    An inverted autoregressive layer samples in one pass and scores in many, which suits training
    on an energy.

    Args:
        layer: the layer whose `inverse` becomes the forward direction.

    Example:
        >>> layer = sf.layers.Inverse(sf.layers.Autoregressive(3))
        >>> sf.Flow(sf.Normal(3), [layer]).sample(2).shape
        torch.Size([2, 3])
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
