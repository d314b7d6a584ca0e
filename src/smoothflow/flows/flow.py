"""A flow: a base distribution and a sequence of layers."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from smoothflow.flows.bases import Base
from smoothflow.flows.chunks import in_chunks
from smoothflow.layers import Layer, Standardize
from smoothflow.layers.sequence import LayerRunner
from smoothflow.storage import stored
from smoothflow.validation import require_count

RowFunction = Callable[[Tensor, Tensor | None], tuple[Tensor, ...]]


def as_tensor(values: Any) -> Tensor:
    """A tensor as it is; a copy of an array, a data frame or nested lists."""
    return values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, order="C"))


@stored("context_scaling")
class ContextScaling(nn.Module):
    """The builders' default embedding: standardises a context by the training rows."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.scaling = Standardize(features)

    def arguments(self) -> dict[str, Any]:
        return self.scaling.arguments()

    def forward(self, context: Tensor) -> Tensor:
        if context.shape[-1] != self.scaling.features:
            raise ValueError(
                f"this flow needs a context of shape (..., {self.scaling.features}), "
                f"not (..., {context.shape[-1]})"
            )
        return (context - self.scaling.mean) / self.scaling.scale


@stored("flow")
class Flow(nn.Module):
    """The distribution of data that `layers`, applied in order, turn into draws of `base`.

    Leading axes are batch axes, and a context's batch axes broadcast against the data's. Arrays
    are converted to the flow's dtype and device. `embedding` is a module that turns a batch of
    contexts, each with `context_axes` axes of its own, into the vectors that the layers see.
    """

    def __init__(
        self,
        base: Base,
        layers: Iterable[Layer],
        *,
        embedding: nn.Module | None = None,
        context_axes: int = 1,
    ) -> None:
        super().__init__()
        self.base = base
        self.layers = nn.ModuleList(layers)
        self._runner = LayerRunner()
        self.embedding = embedding
        self.context_axes = require_count("context_axes", context_axes, least=0)

    def arguments(self) -> dict[str, Any]:
        return {
            "base": self.base,
            "layers": list(self.layers),
            "embedding": self.embedding,
            "context_axes": self.context_axes,
        }

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one data point."""
        return self.base.shape

    @property
    def dtype(self) -> torch.dtype:
        return self.base.anchor.dtype

    @property
    def device(self) -> torch.device:
        return self.base.anchor.device

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        """`log_prob`, under the name that wrappers such as DistributedDataParallel call."""
        return self.log_prob(x, context)

    def log_prob(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        """The log density of `x`, of shape `(*batch, *event)`, in the batch shape."""

        def score(rows: Tensor, embedded: Tensor | None) -> tuple[Tensor]:
            z, log_det = self._encode(rows, embedded)
            return (self.base.log_prob(z) + log_det,)

        return self._map_rows(score, x, context)[0]

    def to_latent(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The latent codes z of `x`, and log |det dz/dx|."""
        z, log_det = self._map_rows(self._encode, x, context)
        return z, log_det

    def to_data(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The data x that latent codes `z` stand for, and log |det dx/dz|."""
        x, log_det = self._map_rows(self._decode, z, context)
        return x, log_det

    def sample(
        self, n: int, context: Tensor | None = None, generator: torch.Generator | None = None
    ) -> Tensor:
        """`n` draws per context, of shape `(n, *context batch, *event)`, without gradients."""
        with torch.no_grad():
            return self.to_data(self._noise(n, context, generator), context)[0]

    def sample_and_log_prob(
        self, n: int, context: Tensor | None = None, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """Draws like `sample`'s and their log densities, from one pass and with gradients."""

        def draw(rows: Tensor, embedded: Tensor | None) -> tuple[Tensor, Tensor]:
            x, log_det = self._decode(rows, embedded)
            return x, self.base.log_prob(rows) - log_det

        x, log_prob = self._map_rows(draw, self._noise(n, context, generator), context)
        return x, log_prob

    def dequantize(self, x: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The points that `fit` trains on for these rows. Only an image flow changes them."""
        return x

    @torch.no_grad()
    def initialize(
        self, x: Tensor, context: Tensor | None = None, weights: Tensor | None = None
    ) -> None:
        """Show rows of data to each layer that still waits for them. `fit` calls this."""
        x, context = self._checked(x), self._checked_context(context)
        if context is not None and isinstance(self.embedding, ContextScaling):
            self.embedding(context[:1])
            if self.embedding.scaling.needs_data():
                self.embedding.scaling.initialize(context, weights)
        layers: Any = self.layers
        waiting = [index for index, layer in enumerate(layers) if _needs_data(layer)]
        for index, layer in enumerate(layers[: max(waiting, default=-1) + 1]):
            if index in waiting:
                layer.initialize(x, weights)
            if index < waiting[-1]:
                x = self._map_rows(layer, x, context)[0]

    def _encode(self, value: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        return self._runner.apply(self.layers, value, context, inverse=False)

    def _decode(self, value: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        return self._runner.apply(self.layers, value, context, inverse=True)

    def _noise(self, n: int, context: Tensor | None, generator: torch.Generator | None) -> Tensor:
        context = self._checked_context(context)
        batch = () if context is None else context.shape[: context.ndim - self.context_axes]
        return self.base.sample((require_count("n", n, least=0), *batch), generator)

    def _checked(self, x: Tensor) -> Tensor:
        x = as_tensor(x).to(self.device, self.dtype)
        if x.shape[-len(self.event_shape) :] != self.event_shape:
            sides = ", ".join(map(str, self.event_shape))
            raise ValueError(f"this flow needs data of shape (..., {sides}), not {tuple(x.shape)}")
        return x

    def _checked_context(self, context: Tensor | None) -> Tensor | None:
        if context is None:
            if self.embedding is not None:
                raise ValueError("this flow is conditional: pass a context")
            return None
        if self.embedding is None and not any(_may_use_context(each) for each in self.layers):
            raise ValueError("this flow takes no context: build it with context=<its size>")
        context = as_tensor(context).to(self.device)
        if context.ndim < self.context_axes:
            raise ValueError(f"a context needs at least {self.context_axes} axis of its own")
        # Whole numbers may be labels, which an embedding wants as they are.
        is_label = self.embedding is not None and not context.is_floating_point()
        return context if is_label else context.to(self.dtype)

    def _embed(self, context: Tensor) -> Tensor:
        return context if self.embedding is None else self.embedding(context)

    def _map_rows(
        self, function: RowFunction, x: Tensor, context: Tensor | None
    ) -> tuple[Tensor, ...]:
        """Apply a function of flat rows and embedded contexts to any broadcast batch."""
        x, context = self._checked(x), self._checked_context(context)
        event = self.event_shape
        batch = x.shape[: -len(event)]
        select: Callable[[slice], Tensor | None] = lambda part: None  # noqa: E731
        if context is not None:
            batch, select = self._align(batch, context)
        rows = x.expand(*batch, *event).reshape(-1, *event)
        results = in_chunks(
            lambda part: function(rows[part], select(part)),
            rows.shape[0],
            math.prod(event),
            rows.is_cpu,
        )
        return tuple(each.reshape((*batch, *each.shape[1:])).contiguous() for each in results)

    def _align(
        self, data_batch: torch.Size, context: Tensor
    ) -> tuple[torch.Size, Callable[[slice], Tensor]]:
        """The joint batch shape, and a function from a slice of its rows to their contexts."""
        split = context.ndim - self.context_axes
        own_batch = context.shape[:split]
        pairs = zip(reversed(data_batch), reversed(own_batch), strict=False)
        if any(left != right and left != 1 and right != 1 for left, right in pairs):
            raise ValueError(
                f"the batch shapes of the data, {tuple(data_batch)}, and of the context, "
                f"{tuple(own_batch)}, do not broadcast"
            )
        batch = torch.broadcast_shapes(data_batch, own_batch)
        flat = context.reshape(-1, *context.shape[split:])
        if math.prod(batch) == flat.shape[0]:
            return batch, lambda part: self._embed(flat[part])
        # A context that many rows share is embedded once.
        embedded = self._embed(flat)
        owner = torch.arange(flat.shape[0], device=flat.device).reshape(own_batch)
        owner = owner.expand(batch).reshape(-1)
        return batch, lambda part: embedded[owner[part]]


def _needs_data(layer: nn.Module) -> bool:
    return isinstance(layer, Layer) and layer.needs_data()


def _may_use_context(layer: nn.Module) -> bool:
    """Our layers declare their context's size. A user's own module might use one unannounced."""
    return any(
        getattr(module, "context", 0)
        or not type(module).__module__.startswith(("smoothflow.", "torch."))
        for module in layer.modules()
    )
