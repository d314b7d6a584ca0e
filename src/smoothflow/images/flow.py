"""A flow of images, and its score in bits per dimension."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from smoothflow.arrays import as_tensor
from smoothflow.flows.flow import Flow
from smoothflow.images.logit import LEVELS
from smoothflow.randomness import make_generator
from smoothflow.storage import stored
from smoothflow.validation import require_count, require_positive

_VALUES_PER_BATCH = 2**20


@stored("class_labels")
class ClassLabels(nn.Module):
    """The embedding of labels from 0 to below the number of `names`, as one-hot vectors."""

    vectors: Tensor

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.names = list(names)
        self.register_buffer("vectors", torch.eye(len(self.names)), persistent=False)

    def arguments(self) -> dict[str, Any]:
        return {"names": self.names}

    def forward(self, labels: Tensor) -> Tensor:
        if labels.is_floating_point() or ((labels < 0) | (labels >= len(self.names))).any():
            raise ValueError(f"labels must be whole numbers from 0 to {len(self.names) - 1}")
        return self.vectors[labels.long()]


@stored("image_flow")
class ImageFlow(Flow):
    """A density of images `(channels, height, width)` with values from 0 to below 256.

    A whole-number pixel k stands for the cell from k to k + 1. `fit` and `bits_per_dim` draw a
    point of it, and the other methods take its middle. `image_flow` builds one, and its arguments
    and methods are those of `Flow`.

    Example:
        >>> flow = sf.image_flow((1, 4, 4), hidden=2, seed=0)
        >>> images = torch.randint(256, (3, 1, 4, 4), dtype=torch.uint8)
        >>> z, _ = flow.to_latent(images)
        >>> torch.equal(sf.images.to_pixels(flow.to_data(z)[0]), images)
        True
    """

    @property
    def classes(self) -> list[str]:
        """The names of the classes that the flow is conditioned on, if any."""
        return self.embedding.names if isinstance(self.embedding, ClassLabels) else []

    def labels(self, names: Sequence[str]) -> Tensor:
        """Turn the names of classes into a context.

        Args:
            names: one class for each image.

        Returns:
            Their numbers, `(len(names),)`.
        """
        places = {name: place for place, name in enumerate(self.classes)}
        if unknown := set(names) - places.keys():
            known = f"its classes are {', '.join(places)}" if places else "it has none"
            raise ValueError(f"the model has no class {min(unknown)!r}: {known}")
        return torch.tensor([places[name] for name in names])

    def dequantize(self, x: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return _dequantized(x, self.dtype, generator)

    def sample(
        self,
        n: int,
        context: Tensor | None = None,
        generator: torch.Generator | None = None,
        *,
        seed: int | None = None,
        temperature: float = 1.0,
    ) -> Tensor:
        """Draw images.

        Args:
            n: the number of images for each label.
            context: the labels, if the flow has classes.
            generator, seed: either makes the draws repeatable.
            temperature: scales the latent codes. Below 1 gives tamer images.

        Returns:
            Real values `(n, *labels' shape, channels, height, width)`, for `to_pixels`.
        """
        scale = require_positive("temperature", temperature)
        with torch.no_grad():
            return self.to_data(scale * self._noise(n, context, generator, seed), context)[0]

    def _checked(self, x: Tensor) -> Tensor:
        x = as_tensor(x)
        if x.is_floating_point():
            return super()._checked(x)
        require_levels(x)
        return super()._checked(x) + 0.5


def checked_shape(shape: Sequence[int]) -> tuple[int, int, int]:
    """An image's channels, height and width, or a message about what is wrong with them."""
    if not isinstance(shape, Sequence) or len(shape) != 3:
        raise ValueError(f"shape must be (channels, height, width), not {shape!r}")
    channels, height, width = (require_count("each side of shape", side) for side in shape)
    return channels, height, width


def require_levels(x: Tensor) -> None:
    """Refuse images that are not whole numbers from 0 to 255."""
    if x.dtype != torch.uint8 and (x.is_floating_point() or ((x < 0) | (x >= LEVELS)).any()):
        raise ValueError("images must be whole numbers from 0 to 255, such as a uint8 array")


def _dequantized(x: Tensor, dtype: torch.dtype, generator: torch.Generator | None) -> Tensor:
    require_levels(x)
    return x.to(dtype) + torch.rand(x.shape, generator=generator, dtype=dtype).to(x.device)


def to_pixels(x: Tensor) -> Tensor:
    """A flow's continuous images as 8-bit ones.

    Args:
        x: real values, of any shape.

    Returns:
        The uint8 level of each. What spills past black or white is cut.

    Example:
        >>> sf.images.to_pixels(torch.tensor([-3.0, 17.9, 256.2]))
        tensor([  0,  17, 255], dtype=torch.uint8)
    """
    if x.isnan().any():
        raise ValueError("the images hold NaN, which has no pixel value")
    return x.detach().clamp(0, LEVELS - 1).to(torch.uint8)


@torch.no_grad()
def log_probabilities(
    flow: Flow, images: Any, labels: Any = None, *, seed: int | None = 0
) -> Tensor:
    """For each uint8 image, the log density at a random point of its cell.

    On average this is a lower bound on the log probability of the image (Theis et al., 2016). A
    local flow draws no point, and gives that log probability itself.
    """
    images, generator = as_tensor(images), make_generator(seed)
    if images.ndim != 4 or len(images) == 0:
        raise ValueError(f"images must be (n, channels, height, width), not {tuple(images.shape)}")
    labels = None if labels is None else as_tensor(labels).expand(len(images))
    scores, size = [], max(1, _VALUES_PER_BATCH // images[0].numel())
    for start in range(0, len(images), size):
        part = slice(start, start + size)
        if isinstance(flow, ImageFlow):
            points = flow.dequantize(images[part], generator)
        else:
            points = _dequantized(images[part], flow.dtype, generator)
        scores.append(flow.log_prob(points, None if labels is None else labels[part]))
    return torch.cat(scores).cpu().double()


def in_bits(log_probability: Any, flow: Flow) -> Any:
    return -log_probability / (math.prod(flow.event_shape) * math.log(2))


def bits_per_dim(flow: Flow, images: Any, labels: Any = None, *, seed: int | None = 0) -> float:
    """The mean bits that `flow` needs for one channel of one pixel; 8 is no gain.

    Args:
        flow: a flow of images.
        images: uint8, of shape `(n, channels, height, width)`.
        labels: each image's class, if the flow has classes.
        seed: draws the dequantising noise, which the local design does without.

    Returns:
        The exact cost for the local design, and otherwise a bound on it from above.

    Example:
        >>> images = torch.randint(256, (20, 1, 4, 4), dtype=torch.uint8)
        >>> sf.bits_per_dim(sf.image_flow((1, 4, 4), hidden=2), images) > 8
        True
    """
    return float(in_bits(log_probabilities(flow, images, labels, seed=seed).mean(), flow))
