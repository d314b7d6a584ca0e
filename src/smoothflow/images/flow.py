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
from smoothflow.validation import require_positive

_IMAGES_PER_BATCH = 256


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
    point of it, and the other methods take its middle.
    """

    @property
    def classes(self) -> list[str]:
        """The names of the classes that the flow is conditioned on, if any."""
        return self.embedding.names if isinstance(self.embedding, ClassLabels) else []

    def labels(self, names: Sequence[str]) -> Tensor:
        """The context for images of the classes with these `names`."""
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
        """`n` images per label, for `to_pixels`. A `temperature` below 1 gives tamer ones."""
        scale = require_positive("temperature", temperature)
        with torch.no_grad():
            return self.to_data(scale * self._noise(n, context, generator, seed), context)[0]

    def _checked(self, x: Tensor) -> Tensor:
        x = as_tensor(x)
        if x.is_floating_point():
            return super()._checked(x)
        _require_levels(x)
        return super()._checked(x) + 0.5


def _require_levels(x: Tensor) -> None:
    if x.dtype != torch.uint8 and (x.is_floating_point() or ((x < 0) | (x >= LEVELS)).any()):
        raise ValueError("images must be whole numbers from 0 to 255, such as a uint8 array")


def _dequantized(x: Tensor, dtype: torch.dtype, generator: torch.Generator | None) -> Tensor:
    _require_levels(x)
    return x.to(dtype) + torch.rand(x.shape, generator=generator, dtype=dtype).to(x.device)


def to_pixels(x: Tensor) -> Tensor:
    """A flow's continuous images as uint8. The little that spills past black or white is cut."""
    if x.isnan().any():
        raise ValueError("the images hold NaN, which has no pixel value")
    return x.detach().clamp(0, LEVELS - 1).to(torch.uint8)


@torch.no_grad()
def log_probabilities(
    flow: Flow, images: Any, labels: Any = None, *, seed: int | None = 0
) -> Tensor:
    """For each uint8 image, the log density at a random point of its cell.

    On average this is a lower bound on the log probability of the image (Theis et al., 2016).
    """
    images, generator = as_tensor(images), make_generator(seed)
    if images.ndim != 4 or len(images) == 0:
        raise ValueError(f"images must be (n, channels, height, width), not {tuple(images.shape)}")
    labels = None if labels is None else as_tensor(labels).expand(len(images))
    scores = []
    for start in range(0, len(images), _IMAGES_PER_BATCH):
        part = slice(start, start + _IMAGES_PER_BATCH)
        points = _dequantized(images[part], flow.dtype, generator)
        scores.append(flow.log_prob(points, None if labels is None else labels[part]))
    return torch.cat(scores).cpu().double()


def in_bits(log_probability: Any, flow: Flow) -> Any:
    return -log_probability / (math.prod(flow.event_shape) * math.log(2))


def bits_per_dim(flow: Flow, images: Any, labels: Any = None, *, seed: int | None = 0) -> float:
    """The mean bits per channel of a pixel that `flow` needs for uint8 `images`; 8 is no gain.

    `images` has shape `(n, channels, height, width)`, and `seed` draws the dequantising noise.
    """
    return float(in_bits(log_probabilities(flow, images, labels, seed=seed).mean(), flow))
