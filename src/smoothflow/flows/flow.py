"""A flow: a base distribution and a sequence of layers."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from smoothflow.arrays import as_tensor
from smoothflow.flows.bases import Base, is_plain_normal
from smoothflow.flows.chunks import WHOLE, in_chunks
from smoothflow.flows.column_names import in_order, names_of
from smoothflow.flows.context import ContextReader, Contexts
from smoothflow.flows.context_form import Form
from smoothflow.flows.modes import evaluating, frozen_modules, held_statistics
from smoothflow.flows.screening import Screen, leading_bounds, loses_precision
from smoothflow.flows.summary import Summary
from smoothflow.layers import Layer
from smoothflow.layers.sequence import LayerRunner
from smoothflow.memory import require_memory
from smoothflow.randomness import make_generator
from smoothflow.storage import is_stored, stored
from smoothflow.validation import require_count

RowFunction = Callable[[Tensor, Tensor | None], tuple[Tensor, ...]]
# A number of the data takes about this many times the memory of one of the context.
_CONTEXT_DISCOUNT = 8


@stored("flow")
class Flow(nn.Module):
    r"""The distribution of data that `layers`, applied in order, turn into draws of `base`.

    With $z = f(x)$ the layers' map, $\log q(x) = \log p(z) + \log |\det \partial z/\partial x|$.
    Builders such as `coupling_flow` make one; use this class to choose the layers yourself.

    Leading axes are batch axes, and a context's batch axes broadcast against the data's. Arrays
    are converted to the flow's dtype and device.

    Args:
        base: the distribution of the latent codes, whose shape is that of one data point.
        layers: the maps from data to latent codes.
        embedding: a module that turns a batch of contexts into the vectors that the layers see.
        summary: statistics of a plain context that the layers share. The builders add it.
        context_axes: the number of a context's own axes: 0 for a label, 1 for a vector, 3 for a
            picture. By default the training rows show it.
        scale_context: whether `initialize` learns a scaling of real-valued contexts. By default it
            does, unless the embedding is pretrained (its first weights are frozen), gives NaN for
            scaled input, or a layer of your own reads the context.
        names, context_names: the columns that a data frame of data, or of contexts, is matched
            to. By default they are those of the first data frame that the flow is fitted to.

    Example:
        >>> from smoothflow.layers import Coupling, Permutation, Standardize
        >>> layers = [Standardize(3), Coupling(3), Permutation(3), Coupling(3)]
        >>> flow = sf.Flow(sf.Normal(3), layers)
        >>> flow.log_prob(flow.sample(10)).shape
        torch.Size([10])
    """

    usual_learning_rate: float | None = None
    """A subclass's own default for training, where the general one does not suit it."""

    def __init__(
        self,
        base: Base,
        layers: Iterable[Layer],
        *,
        embedding: nn.Module | None = None,
        summary: Summary | None = None,
        context_axes: int | None = None,
        scale_context: bool | None = None,
        names: Sequence[str] | None = None,
        context_names: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        self.names, self.context_names = names, context_names
        self.base = base
        self.layers = nn.ModuleList(layers)
        self.embedding, self.summary = embedding, summary
        if context_axes is not None:
            require_count("context_axes", context_axes, least=0)
        if scale_context is None and embedding is None and not all(map(is_stored, self.layers)):
            scale_context = False
        size = _context_size(self.layers) if summary is None else summary.inputs
        self.reader = ContextReader(size, context_axes, scale_context)
        self._runner = LayerRunner()
        self._held_statistics: list[nn.Module] = []

    def arguments(self) -> dict[str, Any]:
        return {
            "base": self.base,
            "layers": list(self.layers),
            "embedding": self.embedding,
            "summary": self.summary,
            "context_axes": self.reader.stated_axes,
            "scale_context": self.reader.scale,
            "names": self.names and list(self.names),
            "context_names": self.context_names and list(self.context_names),
        }

    def train(self, mode: bool = True) -> Self:
        """Set the mode as PyTorch does, but leave what the user froze in evaluation mode."""
        if self.training:
            self._held_statistics = held_statistics(self)
        super().train(mode)
        for module in (*frozen_modules(self), *self._held_statistics) if mode else ():
            module.eval()
        return self

    @property
    def is_conditional(self) -> bool:
        """Whether the flow needs a context."""
        return self.embedding is not None or self.reader.size > 0

    @property
    def bounds(self) -> list[tuple[float, float]] | None:
        """Each feature's `(low, high)` if the flow has bounds; an open side is infinite."""
        return leading_bounds(list(self.layers))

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
        """The log density of data.

        Args:
            x: points of shape `(*batch, *event)`.
            context: for a conditional flow, contexts whose batch axes broadcast against those.

        Returns:
            One value for each point, in the batch shape. It is −inf outside the flow's bounds.
        """

        def score(rows: Tensor, embedded: Tensor | None) -> tuple[Tensor]:
            if is_plain_normal(self.base):
                return (self._runner.normal_log_prob(self.layers, rows, embedded),)
            z, log_det = self._encode(rows, embedded)
            return (self.base.log_prob(z) + log_det,)

        return self._map_rows(score, x, context)[0]

    def to_latent(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Map data to latent codes, which follow the base distribution if the flow fits.

        Args:
            x: points of shape `(*batch, *event)`.
            context: for a conditional flow, contexts whose batch axes broadcast against those.

        Returns:
            The codes z, shaped like `x`, and log det(dz/dx) in the batch shape.
        """
        z, log_det = self._map_rows(self._encode, x, context)
        return z, log_det

    def to_data(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Map latent codes to the data that they stand for. This undoes `to_latent`.

        Args:
            z: codes of shape `(*batch, *event)`.
            context: for a conditional flow, contexts whose batch axes broadcast against those.

        Returns:
            The points x, shaped like `z`, and log det(dx/dz) in the batch shape.
        """
        x, log_det = self._map_rows(self._decode, z, context)
        return x, log_det

    def sample(
        self,
        n: int,
        context: Tensor | None = None,
        generator: torch.Generator | None = None,
        *,
        seed: int | None = None,
    ) -> Tensor:
        """Draw from the flow, without gradients.

        Args:
            n: the number of draws for each context.
            context: for a conditional flow, one context or a batch of them.
            generator: where the noise comes from; by default it follows `torch.manual_seed`.
            seed: makes the draws repeatable, in place of a generator.

        Returns:
            Draws of shape `(n, *context batch, *event)`.
        """
        with torch.no_grad():
            return self.to_data(self._noise(n, context, generator, seed), context)[0]

    def sample_and_log_prob(
        self,
        n: int,
        context: Tensor | None = None,
        generator: torch.Generator | None = None,
        *,
        seed: int | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Draw from the flow and score the draws, in one pass and with gradients.

        Args:
            n: the number of draws for each context.
            context: for a conditional flow, one context or a batch of them.
            generator: where the noise comes from; by default it follows `torch.manual_seed`.
            seed: makes the draws repeatable, in place of a generator.

        Returns:
            Draws of shape `(n, *context batch, *event)`, and their log densities.
        """

        def draw(rows: Tensor, embedded: Tensor | None) -> tuple[Tensor, Tensor]:
            x, log_det = self._decode(rows, embedded)
            return x, self.base.log_prob(rows) - log_det

        x, log_prob = self._map_rows(draw, self._noise(n, context, generator, seed), context)
        return x, log_prob

    def context_batch(self, context: Any) -> torch.Size:
        """The batch shape of `context`: its shape without one context's own axes."""
        checked = self._checked_context(context)
        return torch.Size() if checked is None else checked.batch

    def embed(self, context: Any) -> Tensor:
        """The vectors that the layers see for `context`, of shape `(*context batch, size)`."""
        checked = self._checked_context(context)
        if checked is None:
            raise ValueError("there is no context to embed")
        embedded = self._vectors(checked.rows, checked.form)
        return embedded.reshape(*checked.batch, *embedded.shape[1:])

    def dequantize(self, x: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The points that `fit` trains on for these rows. Only an image flow changes them."""
        return x

    def estimate_log_prob(
        self, x: Tensor, context: Tensor | None, generator: torch.Generator
    ) -> Tensor:
        """The scores that `fit` uses: `log_prob`, unless a flow has a cheaper unbiased estimate."""
        return self(x, context)

    @torch.no_grad()
    def initialize(
        self, x: Tensor, context: Tensor | None = None, weights: Tensor | None = None
    ) -> None:
        """Learn the scaling from rows of data, where it is not yet known. `fit` calls this.

        Rows with a wild cell are passed over. If float32 would blur a feature, as it does
        10⁹ + noise, the flow changes to float64.

        Args:
            x: training rows, of shape `(rows, *event)`.
            context: one context for each row, if the flow is conditional.
            weights: one weight for each row.
        """
        x, context = self.match_columns(x, context)
        x = as_tensor(x).detach()
        batch = self._checked(x).shape[: x.ndim - len(self.event_shape)]
        x, precise = x.reshape(-1, *self.event_shape), []
        if context is not None:
            context = self._context_rows(as_tensor(context), batch)
            precise.append(context)
        weights = None if weights is None else as_tensor(weights).reshape(-1)
        if len(self.event_shape) == 1:
            screen = Screen(list(self.layers), x)
            x = screen.moved_inside(x, self.dtype)
            kept = x.isfinite().all(1).cpu() & ~screen.is_wild(x) & ~screen.is_beyond_bounds(x)
            if not kept.any():
                raise ValueError("no row of the data is finite and inside the flow's bounds")
            x, context, weights = (_rows_of(each, kept) for each in (x, context, weights))
            precise.append(x)
        if any(loses_precision(each, self.dtype) for each in precise):
            self.double()
        if context is not None:
            self.reader.initialize(context, self.embedding)
        self._checked_context(context)
        x = self._checked(x)
        layers: Any = self.layers
        waiting = [index for index, layer in enumerate(layers) if _needs_data(layer)]
        with evaluating(self):
            for index, layer in enumerate(layers[: max(waiting, default=-1) + 1]):
                if index in waiting and _context_size(layer) and context is not None:
                    layer.initialize_given(x, self.embed(context), weights)
                elif index in waiting:
                    layer.initialize(x, weights)
                if index < waiting[-1]:
                    x = self._map_rows(layer, x, context)[0]

    def match_columns(self, x: Any, context: Any) -> tuple[Any, Any]:
        """Training rows in the order of the flow's names, which they give it if it has none."""
        if len(self.event_shape) == 1 and len(found := names_of(x) or ()) == self.event_shape[0]:
            self.names = self.names or found
        self.context_names = self.context_names or names_of(context)
        return in_order(x, self.names), in_order(context, self.context_names)

    def _context_rows(self, context: Tensor, batch: torch.Size) -> Tensor:
        """One context for each row of data in `batch`, along a single axis."""
        self._require_conditional()
        shared = context.shape[: len(batch)] != batch
        own = context.shape[len(self.context_batch(context) if shared else batch) :]
        return context.expand(*batch, *own).reshape(-1, *own)

    def _vectors(self, contexts: Tensor, form: Form) -> Tensor:
        vectors = self.reader(contexts, form, self.embedding)
        return vectors if self.summary is None else self.summary(vectors)

    def _encode(self, value: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        return self._runner.apply(self.layers, value, context, inverse=False)

    def _decode(self, value: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        return self._runner.apply(self.layers, value, context, inverse=True)

    def _noise(
        self, n: int, context: Tensor | None, generator: torch.Generator | None, seed: int | None
    ) -> Tensor:
        if seed is not None:
            if generator is not None:
                raise ValueError("pass a seed or a generator, not both")
            generator = make_generator(require_count("seed", seed, least=0), self.device)
        batch = (require_count("n", n, least=0), *self.context_batch(context))
        if self.device.type == "cpu":
            # The noise and the draws.
            size = 2 * math.prod((*batch, *self.event_shape)) * self.dtype.itemsize
            require_memory(size, f"{math.prod(batch):,} draws")
        return self.base.sample(batch, generator)

    def _checked(self, x: Tensor) -> Tensor:
        x = as_tensor(in_order(x, self.names)).to(self.device, self.dtype)
        if x.shape[-len(self.event_shape) :] != self.event_shape:
            sides = ", ".join(map(str, self.event_shape))
            raise ValueError(f"this flow needs data of shape (..., {sides}), not {tuple(x.shape)}")
        return x

    def _require_conditional(self) -> None:
        if not self.is_conditional:
            self.reader.size = _context_size(self.layers)
        # Our layers declare their context's size. A user's own might use one unannounced.
        if not self.is_conditional and all(map(is_stored, self.layers)):
            raise ValueError("this flow takes no context: build it with context=<its size>")

    def _checked_context(self, context: Any) -> Contexts | None:
        if context is None:
            if self.is_conditional:
                raise ValueError("this flow is conditional: pass a context")
            return None
        self._require_conditional()
        return self.reader.checked(as_tensor(in_order(context, self.context_names)), self.embedding)

    def _map_rows(
        self, function: RowFunction, x: Tensor, context: Tensor | None
    ) -> tuple[Tensor, ...]:
        """Apply a function of flat rows and embedded contexts to any broadcast batch."""
        x, contexts = self._checked(x), self._checked_context(context)
        event = self.event_shape
        batch = x.shape[: -len(event)]
        select: Callable[[slice], Tensor | None] = lambda part: None  # noqa: E731
        if contexts is not None:
            batch, select = self._align(batch, contexts)
        # A single row would spend a tenth of its time on reshaping that changes nothing.
        is_flat = contexts is None and len(batch) == 1
        rows = x if is_flat else x.expand(*batch, *event).reshape(-1, *event)
        size = math.prod(event)
        if contexts is not None and len(contexts.rows) == len(rows) and not torch.is_grad_enabled():
            # Scaling makes several copies of a context, which may be far larger than its row.
            size += math.prod(contexts.rows.shape[1:]) // _CONTEXT_DISCOUNT
        results = in_chunks(
            lambda part: function(rows if part == WHOLE else rows[part], select(part)),
            rows.shape[0],
            size,
            rows.is_cpu,
        )
        if not is_flat:
            results = tuple(each.reshape((*batch, *each.shape[1:])) for each in results)
        return tuple(each.contiguous() for each in results)

    def _align(
        self, data_batch: torch.Size, contexts: Contexts
    ) -> tuple[torch.Size, Callable[[slice], Tensor]]:
        """The joint batch shape, and a function from a slice of its rows to their contexts."""
        flat, own_batch, form = contexts
        pairs = zip(reversed(data_batch), reversed(own_batch), strict=False)
        if any(left != right and left != 1 and right != 1 for left, right in pairs):
            raise ValueError(
                f"the batch shapes of the data, {tuple(data_batch)}, and of the context, "
                f"{tuple(own_batch)}, do not broadcast"
            )
        batch = torch.broadcast_shapes(data_batch, own_batch)
        if math.prod(batch) == flat.shape[0]:
            return batch, lambda part: self._vectors(flat[part], form)
        # A context that many rows share is embedded once.
        embedded = self._vectors(flat, form)
        owner = torch.arange(flat.shape[0], device=flat.device).reshape(own_batch)
        owner = owner.expand(batch).reshape(-1)
        return batch, lambda part: embedded[owner[part]]


def _needs_data(layer: nn.Module) -> bool:
    return isinstance(layer, Layer) and layer.needs_data()


def _rows_of(values: Any, kept: Tensor) -> Any:
    return values if values is None or kept.all() else values[kept.to(values.device)]


def _context_size(layers: nn.Module) -> int:
    sizes = [getattr(module, "context", 0) for module in layers.modules()]
    return max([size for size in sizes if isinstance(size, int)], default=0)
