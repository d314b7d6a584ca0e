"""The image flow that gives each image its exact probability."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from smoothflow.arrays import as_tensor
from smoothflow.flows.bases import Base
from smoothflow.images.flow import ImageFlow, checked_shape, require_levels
from smoothflow.images.local import Local
from smoothflow.storage import stored

# The pixels of one image are much alike, so a step takes a few from each of many images.
_PIXELS_PER_STEP, _PIXELS_PER_CHECK, _FEWEST_PER_IMAGE = 1024, 16_384, 32


@stored("logistic")
class Logistic(Base):
    """Independent standard logistic coordinates, whose tails suit the differences of pixels."""

    def coordinate_log_prob(self, z: Tensor) -> Tensor:
        return logsigmoid(z) + logsigmoid(-z)

    def sample(self, batch: Sequence[int], generator: torch.Generator | None = None) -> Tensor:
        uniform = self._empty(batch, generator).uniform_(generator=generator)
        return uniform.logit(torch.finfo(uniform.dtype).eps / 2).to(self.anchor)


@stored("local_image_flow")
class LocalImageFlow(ImageFlow):
    """What `image_flow(design="local")` builds: an autoregressive flow with exact masses.

    `log_prob` of whole-number images is their log probability, and those of all images total 1.
    Of real-valued images it is the log density. The cells of levels 0 and 255 have no outer end.

    Example:
        >>> flow = sf.image_flow((1, 1, 1), design="local", seed=0)
        >>> every_image = torch.arange(256).reshape(256, 1, 1, 1)
        >>> round(flow.log_prob(every_image).exp().sum().item(), 4)
        1.0
    """

    usual_learning_rate = 6e-3

    @property
    def _local(self) -> Any:
        return self.layers[0]

    def log_prob(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        if as_tensor(x).is_floating_point():
            return super().log_prob(x, context)

        def score(rows: Tensor, embedded: Tensor | None) -> tuple[Tensor]:
            return (self._local.log_masses(rows, embedded).sum((1, 2, 3)),)

        return self._map_rows(score, x, context)[0]

    @torch.no_grad()
    def surprise(self, images: Tensor, labels: Tensor | None = None) -> Tensor:
        """The bits that each subpixel costs, given those before it.

        Args:
            images: whole numbers from 0 to 255, of shape `(*batch, channels, height, width)`.
            labels: each image's class, if the flow has classes.

        Returns:
            Bits in the shape of `images`. Their mean is the bits per dimension.

        Example:
            >>> flow = sf.image_flow((3, 4, 5), design="local", seed=0)
            >>> flow.surprise(torch.zeros(2, 3, 4, 5, dtype=torch.uint8)).shape
            torch.Size([2, 3, 4, 5])
        """
        require_levels(images := as_tensor(images))
        (masses,) = self._map_rows(lambda *rows: (self._local.log_masses(*rows),), images, labels)
        return masses / -torch.tensor(2.0, dtype=masses.dtype).log()

    def resized(self, height: int, width: int) -> "LocalImageFlow":
        """A copy of this flow for images of another size, since its weights serve any.

        Args:
            height, width: the new sides, in pixels.

        Returns:
            A flow that scores and samples such images with no further training.

        Example:
            >>> sf.image_flow((3, 8, 8), design="local").resized(5, 40).event_shape
            (3, 5, 40)
        """
        shape = checked_shape((self.event_shape[0], height, width))
        with torch.random.fork_rng(devices=[]):
            layer = Local(**{**self._local.arguments(), "shape": shape})
        embedding = deepcopy(self.embedding)
        flow = LocalImageFlow(Logistic(shape), [layer], embedding=embedding, context_axes=0)
        flow.to(self.device, self.dtype).load_state_dict(self.state_dict())
        return flow.train(self.training)

    def dequantize(self, x: Tensor, generator: torch.Generator | None = None) -> Tensor:
        require_levels(x)
        return x

    def estimate_log_prob(
        self, x: Tensor, context: Tensor | None, generator: torch.Generator
    ) -> Tensor:
        """`log_prob` without bias, from some of each image's pixels."""
        area = self.event_shape[1] * self.event_shape[2]
        total = _PIXELS_PER_STEP if self.training else _PIXELS_PER_CHECK
        count = max(_FEWEST_PER_IMAGE, total // len(x))
        if count >= area:
            return self(x, context)
        numbers = torch.randint(area, (len(x), count), generator=generator).to(self.device)
        embedded = None if context is None else self.embed(context)
        masses = self._local.log_masses_at(x.to(self.device), numbers, embedded)
        return masses.sum((0, 2)) * (area / count)
