"""The autoregressive layer that maps each subpixel given its earlier neighbours."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad

from smoothflow.families import Family
from smoothflow.images.levels import Levels, cells_of
from smoothflow.images.logit import LEVELS
from smoothflow.images.windows import Sites, View, Window, as_planes
from smoothflow.layers import Layer
from smoothflow.layers.column_networks import run_networks
from smoothflow.layers.networks import join_context, start_last_linear
from smoothflow.storage import stored
from smoothflow.validation import require_count

# The networks' first outputs are a shift, to which the inputs also add directly, and a log scale.
_LINEAR_OUTPUTS, _LEADING_OUTPUTS = 1, 2
# Tails fall with this power. Under lighter ones, a sudden edge would swamp its step's gradient.
_TAIL_POWER = 3.0
_MOST_LOG_SCALE = 8.0
# Narrower than this on the latent line, rounding would spoil the difference of a cell's edges.
_NARROW = 1e-3
_PIXELS_AT_ONCE = 4096


class Head(NamedTuple):
    """The maps of some subpixels: z = 3 asinh(family((place − shift) / scale; raw) / 3)."""

    shift: Tensor
    log_scale: Tensor
    raw: Tensor


class ChannelNetwork(nn.Module):
    """A residual perceptron from `(inputs, pixel)` to `(outputs, pixel)`, on the fused kernels."""

    def __init__(self, inputs: int, start: Tensor, *, hidden: int, blocks: int) -> None:
        super().__init__()
        inner = [nn.Linear(hidden, hidden) for _ in range(blocks)]
        first, last = nn.Linear(inputs, hidden + _LINEAR_OUTPUTS), nn.Linear(hidden, len(start))
        first.weight.data[hidden:], first.bias.data[hidden:] = 0.0, 0.0
        start_last_linear(last, start)
        self.linears: Any = nn.ModuleList([first, *inner, last])

    def forward(self, features: Tensor) -> Tensor:
        weights = [each[None] for linear in self.linears for each in (linear.weight, linear.bias)]
        return run_networks(features, weights, [len(features)], [])[0][0].to(features.dtype)


@stored("image_local")
class Local(Layer):
    """Maps each subpixel by `family`, whose parameters a network reads off the earlier neighbours.

    Pixels come row by row, and channels in turn. Each channel has one network for all pixels. It
    sees only the neighbours' levels, and not where in its cell a value lies. So the mass of an
    image is the product of its cells' masses, each a difference of the logistic distribution
    function at two mapped edges.
    """

    def __init__(
        self,
        shape: Sequence[int],
        *,
        family: Family,
        hidden: int,
        blocks: int,
        near: float,
        wide: float,
        context: int = 0,
    ) -> None:
        super().__init__()
        self.shape, self.family, self.context = tuple(shape), family, context
        self.hidden, self.blocks = require_count("hidden", hidden), require_count("blocks", blocks)
        self.near, self.wide = near, wide
        self.levels, self.window = Levels(), Window(self.shape, near=near, wide=wide)
        inputs = self.window.size + context
        start = pad(family.start(), (_LEADING_OUTPUTS, 0))
        self.networks = nn.ModuleList(
            ChannelNetwork(inputs + earlier, start, hidden=hidden, blocks=blocks)
            for earlier in range(self.shape[0])
        )

    def arguments(self) -> dict[str, Any]:
        names = ("shape", "family", "hidden", "blocks", "near", "wide", "context")
        return {name: getattr(self, name) for name in names}

    def needs_data(self) -> bool:
        return not self.levels.is_fitted

    def initialize(self, x: Tensor, weights: Tensor | None = None) -> None:
        self.levels.initialize(x)

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        images, context, batch = self._flat(x, context)
        canvas, codes, log_slopes = self.window.canvas(cells_of(images)), [], []
        for sites in self._all_sites(images):
            head = self._heads(canvas, sites, context)
            places, log_width = self.levels(images[sites.image, :, sites.row, sites.column].T)
            z, log_slope = self._to_latent(head, places)
            codes.append(z)
            log_slopes.append(log_slope + log_width)
        z, log_slope = (self._as_images(each, batch) for each in (codes, log_slopes))
        return z, log_slope.sum((-3, -2, -1))

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        codes, context, batch = self._flat(z, context)
        canvas = self.window.canvas(torch.zeros_like(codes, dtype=torch.int16))
        x, log_slopes = torch.zeros_like(codes), torch.zeros_like(codes)
        middles, images = self.levels.middles(), torch.arange(len(codes), device=z.device)
        for front in self.window.wavefronts():
            sites = self._sites(images[:, None], front.to(z.device))
            view, places = self.window(canvas, sites, middles), self.window.places(sites)
            for channel in range(self.shape[0]):
                earlier = middles[canvas[:channel, places].long()]
                head = self._head(view, earlier, context[sites.image].T)
                index = sites.image, channel, sites.row, sites.column
                value, log_slope = self._from_latent(head, codes[index])
                value, log_width = self.levels.inverse(value)
                x[index], log_slopes[index] = value, log_slope + log_width
                canvas[channel, places] = cells_of(value)
        return x.reshape(*batch, *self.shape), log_slopes.sum((1, 2, 3)).reshape(batch)

    def log_masses(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        """The log mass of each subpixel's cell given the earlier ones, in the shape of `x`."""
        images, context, batch = self._flat(x, context)
        canvas = self.window.canvas(cells_of(images))
        masses = [self._log_masses(canvas, sites, context) for sites in self._all_sites(images)]
        return self._as_images(masses, batch)

    def log_masses_at(self, pixels: Tensor, numbers: Tensor, context: Tensor | None) -> Tensor:
        """`log_masses` at the pixels `numbers`, `(image, count)`, as `(channel, image, count)`."""
        images, context, _ = self._flat(pixels, context)
        canvas = self.window.canvas(cells_of(images))
        sites = self._sites(torch.arange(len(images), device=images.device)[:, None], numbers)
        parts = zip(*(each.split(_PIXELS_AT_ONCE) for each in sites), strict=True)
        masses = [self._log_masses(canvas, Sites(*part), context) for part in parts]
        return torch.cat(masses, 1).unflatten(1, numbers.shape)

    def _log_masses(self, canvas: Tensor, sites: Sites, context: Tensor) -> Tensor:
        cells = canvas[:, self.window.places(sites)].long()
        edges = self.levels.edges[torch.stack([cells, cells + 1])]
        (low, high), log_slopes = self._to_latent(self._heads(canvas, sites, context), edges)
        by_slope = (edges[1] - edges[0]) * log_slopes.mean(0).clamp(-60, 20).exp()
        gap = torch.where(high - low < _NARROW, by_slope.clamp(max=_NARROW), high - low)
        # σ(high) − σ(low) as a product of three factors, which is accurate in both tails.
        below, above = logsigmoid(high), logsigmoid(-low)
        inner = below + above + torch.log(-torch.expm1(-gap))
        return torch.where(cells == 0, below, torch.where(cells == LEVELS - 1, above, inner))

    def _to_latent(self, head: Head, places: Tensor) -> tuple[Tensor, Tensor]:
        y, log_slope = self.family.forward((places - head.shift) / head.log_scale.exp(), head.raw)
        y = y / _TAIL_POWER
        return _TAIL_POWER * y.asinh(), log_slope - head.log_scale - 0.5 * (y * y).log1p()

    def _from_latent(self, head: Head, z: Tensor) -> tuple[Tensor, Tensor]:
        z = z / _TAIL_POWER
        value, log_slope = self.family.inverse(_TAIL_POWER * z.sinh(), head.raw)
        places = head.shift + value * head.log_scale.exp()
        return places, log_slope + head.log_scale + z.cosh().log()

    def _heads(self, canvas: Tensor, sites: Sites, context: Tensor) -> Head:
        """The heads of all channels, stacked."""
        middles = self.levels.middles()
        view = self.window(canvas, sites, middles)
        own, given = middles[canvas[:, self.window.places(sites)].long()], context[sites.image].T
        heads = [self._head(view, own[:channel], given) for channel in range(self.shape[0])]
        shifts, log_scales, raws = zip(*heads, strict=True)
        # The kernels want each parameter contiguous across the elements.
        raw = torch.stack([each.T for each in raws], 1).permute(1, 2, 0)
        return Head(torch.stack(shifts), torch.stack(log_scales), raw)

    def _head(self, view: View, earlier: Tensor, context: Tensor) -> Head:
        """The head of the channel that follows the pixels' `earlier` ones."""
        channel = len(earlier)
        surprises = [view.surprise(*pair)[None] for pair in enumerate(as_planes(earlier))]
        outputs = self.networks[channel](torch.cat([view.features, context, *surprises]))
        shift, log_scale, raw = outputs.split([1, 1, self.family.n_params])
        anchor = view.anchor[channel] + (earlier[-1] if channel else 0.0)
        contrast = view.contrast[channel]
        log_scale = log_scale[0].clamp(-_MOST_LOG_SCALE, _MOST_LOG_SCALE) + contrast.log()
        return Head(anchor + contrast * shift[0], log_scale, raw.T)

    def _flat(self, x: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor, torch.Size]:
        """Images and contexts on one batch axis, and the shape that it stands for."""
        context = join_context(self.levels.edges.new_empty(*x.shape[:-3], 0), context, self.context)
        batch = context.shape[:-1]
        images = x.expand(*batch, *self.shape).reshape(-1, *self.shape)
        return images, context.reshape(len(images), self.context), batch

    def _sites(self, images: Tensor, numbers: Tensor) -> Sites:
        images, numbers = (each.flatten() for each in torch.broadcast_tensors(images, numbers))
        return Sites(images, numbers // self.shape[2], numbers % self.shape[2])

    def _all_sites(self, images: Tensor) -> Iterator[Sites]:
        area = self.shape[1] * self.shape[2]
        for part in torch.arange(len(images) * area, device=images.device).split(_PIXELS_AT_ONCE):
            yield self._sites(part // area, part % area)

    def _as_images(self, parts: list[Tensor], batch: torch.Size) -> Tensor:
        """Results `(channel, pixel)` for `_all_sites`, as images."""
        return torch.cat(parts, 1).view(self.shape[0], *batch, *self.shape[1:]).movedim(0, -3)
