"""The radial layer (Gerdes and Cheng, arXiv:2601.10774)."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from smoothflow.families import Affine, Chain, Family, resolve_family
from smoothflow.families.stack import Stack
from smoothflow.kernels import should_fuse
from smoothflow.kernels.formulas.ranges import LOG_SCALE_BOUND
from smoothflow.layers import radial_profile
from smoothflow.layers.base import Layer
from smoothflow.layers.networks import NetworkFactory, join_context, make_network
from smoothflow.layers.radial_profile import MOST_CHANGE, TRUSTED_RADIUS, WORST_ROUNDING, Profile
from smoothflow.storage import stored
from smoothflow.validation import require_count

# A radial layer has one stack where a coupling has one per row and feature, so it is deeper.
DEPTH = 14
HIDDEN = (32, 32)
# Standardised radii lie about this close to √n, and hold finer detail than a coordinate does.
_SPAN, _WIDTH = (-1.4, 1.4), 0.37
CENTRE_WIDTH = 0.1


@stored("radial")
class Radial(Layer):
    """Moves each point along its ray from a learned centre c, by an increasing map f of the radius.

        u = S (x − c),  r = ‖u‖,  y = c + (x − c) f(r)/r,  log det = log f′(r) + (n − 1) log(f(r)/r)

    S is a learned scale per axis. f(r) = f̃(r − m) − f̃(−m), where f̃ is the family's map and
    m = √n is a typical radius of standardised data, so that the family bends where they lie.

    Args:
        features: the number n of coordinates.
        family: by default "cubic-rational", whose member is one ridge of density. A stack's name
            stands for an affine map chained with 14 members.
        harmonics: with 2 features, each raw parameter is a Fourier series of this order in the
            angle of u. With any other number, a positive value makes them a network of u/r.
        context: the size of a context vector. A network of it moves c, S and the series.
        smooth_centre: make f(r) = a r + O(r³), with one a for all directions. The log density and
            its gradient are then continuous at c. Otherwise it has a cone there, or with
            harmonics a jump.
        centre_width: the radius w over which a smooth centre is rounded. The family then acts on
            √(r² + w²) − w in place of r. With 0 the density is continuous, but keeps its cone.
        centre: where c starts; by default at the origin.
        hidden, network: the widths of those networks, or a factory `(inputs, outputs) -> Module`.

    Both directions take `(*batch, features)`. The layer is Gerdes and Cheng's (arXiv:2601.10774).

    Example:
        >>> layer = sf.layers.Radial(2, harmonics=3, smooth_centre=True)
        >>> x = torch.randn(5, 2)
        >>> z, log_det = layer(x)
        >>> torch.allclose(layer.inverse(z)[0], x, atol=1e-5), log_det.shape
        (True, torch.Size([5]))
    """

    waves: Tensor

    def __init__(
        self,
        features: int,
        *,
        family: Family | str | None = None,
        harmonics: int = 0,
        context: int = 0,
        smooth_centre: bool = False,
        centre_width: float = CENTRE_WIDTH,
        centre: Sequence[float] | Tensor | None = None,
        hidden: Sequence[int] = HIDDEN,
        network: NetworkFactory | list[nn.Module | None] | None = None,
    ) -> None:
        super().__init__()
        self.features = require_count("features", features)
        self.harmonics = require_count("harmonics", harmonics, least=0)
        self.context = require_count("context", context, least=0)
        self.family = _radial_family(family)
        self.smooth_centre = bool(smooth_centre)
        if not 0 <= centre_width < math.inf:
            raise ValueError(f"centre_width must be zero or more, not {centre_width!r}")
        self.centre_width = float(centre_width)
        self.order = self.harmonics if features == 2 else 0
        self.pivot = math.sqrt(features)

        self.centre = nn.Parameter(_starting_centre(centre, features))
        self.raw_scale = nn.Parameter(torch.zeros(features))
        # Each raw parameter's constant term, cosines and sines. Flat, so that fits do not decay it.
        self.series = nn.Parameter(_starting_series(self.family, 2 * self.order + 1).flatten())
        self.register_buffer("waves", _wave_table(self.order), persistent=False)
        needs_core = self.smooth_centre and harmonics > 0
        self.raw_centre_slope = nn.Parameter(torch.zeros(1)) if needs_core else None

        if isinstance(network, nn.Module):
            raise ValueError("a radial layer needs a network factory, not a ready module")
        if not isinstance(network, list):
            # The networks add to the layer's own parameters, which hold the start.
            own = torch.zeros(sum(each.numel() for each in self.parameters()))
            inputs, outputs = features + context, torch.zeros(self.family.n_params)
            network = [
                make_network(network, context, own, hidden) if context else None,
                make_network(network, inputs, outputs, hidden) if harmonics > self.order else None,
            ]
        self.context_network, self.direction_network = network

    def arguments(self) -> dict[str, Any]:
        names = ("features", "family", "harmonics", "context", "smooth_centre", "centre_width")
        networks = [self.context_network, self.direction_network]
        return {**{name: getattr(self, name) for name in names}, "network": networks}

    def extra_repr(self) -> str:
        return f"{self.features}, family={self.family!r}, harmonics={self.harmonics}"

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        is_simple = self.context_network is None and not self.smooth_centre
        if (
            is_simple
            and x.is_cpu
            and x.shape[1:] == (self.features,)
            and should_fuse(x, self.centre)
        ):
            return self._forward_fused(x)
        return self._move(x, context, inverse=False)

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._move(z, context, inverse=True)

    def frame(self, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The layer's centre and scale, in its own coordinates. See also `read_radial`.

        Args:
            context: `(*context batch, context)`, for a conditional layer.

        Returns:
            The centre c and the scale S, each of shape `(*context batch, features)`.
        """
        centre, scale, *_ = self._parameters_for(context)
        return centre, scale

    def profile(self, direction: Tensor, context: Tensor | None = None) -> Profile:
        """The map of radii along some directions, in the layer's own coordinates.

        Args:
            direction: vectors `(*batch, features)`, whose lengths do not matter.
            context: as in `frame`.

        Returns:
            A `Profile`, whose `forward(radius)` gives log(f(r)/r) and log f′(r).
        """
        return self._profile(self._polar(direction)[1], context, *self._parameters_for(context)[2:])

    def _move(self, x: Tensor, context: Tensor | None, inverse: bool) -> tuple[Tensor, Tensor]:
        centre, scale, *shape = self._parameters_for(context)
        offset = x - centre
        radius, bearing = self._polar(offset * scale)
        profile = self._profile(bearing, context, *shape)
        log_ratio, log_slope = profile.inverse(radius) if inverse else profile.forward(radius)
        return _stretch(centre, offset, log_ratio, log_slope)

    def _forward_fused(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`_move` on rows, with the geometry on either side of the family in compiled loops."""
        # Imported on first use, since it loads Numba.
        from smoothflow.kernels.cpu.radial import polar, stretch

        centre, options = self.centre, (self.pivot, LOG_SCALE_BOUND, self.order)
        radius, nodes, bearing = polar(
            options, self.harmonics > 0, self._plain_polar, x, centre, self.raw_scale
        )
        if self.order:
            raw = (self.series.view(-1, len(bearing)) @ bearing).T
        else:
            raw = self._profile(bearing.T, None, self.series).raw
        rule = (self.pivot, MOST_CHANGE, WORST_ROUNDING, TRUSTED_RADIUS)
        results = (each.expand_as(nodes) for each in self.family.forward(nodes, raw))
        moved, log_det = stretch(rule, self._plain_stretch, x, centre, radius, *results)
        return moved, log_det

    def _plain_polar(self, x: Tensor, centre: Tensor, raw_scale: Tensor) -> tuple[Tensor, ...]:
        radius, bearing = self._polar((x - centre) * _scale(raw_scale))
        return radius, radial_profile.nodes(radius, self.pivot), bearing.T

    def _plain_stretch(
        self, x: Tensor, centre: Tensor, radius: Tensor, values: Tensor, log_slopes: Tensor
    ) -> tuple[Tensor, ...]:
        log_ratio = radial_profile.log_ratio(radius, values, log_slopes, self.pivot)
        return _stretch(centre, x - centre, log_ratio, log_slopes[2])

    def _polar(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """Each vector's length, and what the raw parameters see of its direction.

        The origin counts as a point on the diagonal, too close to tell apart and with no gradient.
        """
        least = torch.finfo(u.dtype).eps ** 2
        # Dividing by the largest entry keeps the squares from overflowing.
        largest = u.detach().abs().amax(-1, keepdim=True).clamp(min=least)
        ray = (u / largest).masked_fill(largest <= least, 1.0)
        length = torch.linalg.vector_norm(ray, dim=-1, keepdim=True)
        if self.order:
            bearing = _waves(ray, self.waves)
        elif self.harmonics:
            # Entries of size one are what a network's starting weights expect.
            bearing = ray * (math.sqrt(self.features) / length)
        else:
            bearing = ray[..., :0]
        return (largest * length).squeeze(-1), bearing

    def _parameters_for(self, context: Tensor | None) -> list[Tensor]:
        """The centre, the scale, the series and, if there is one, the raw slope at the centre."""
        own: list[Tensor] = [self.centre, self.raw_scale, self.series]
        if self.raw_centre_slope is not None:
            own.append(self.raw_centre_slope)
        if self.context_network is not None:
            inputs = join_context(self.centre.new_empty(0), context, self.context)
            changes = _on_rows(self.context_network, inputs).split([len(each) for each in own], -1)
            own = [each + change for each, change in zip(own, changes, strict=True)]
        return [own[0], _scale(own[1]), *own[2:]]

    def _profile(
        self,
        bearing: Tensor,
        context: Tensor | None,
        raw: Tensor,
        raw_centre_slope: Tensor | None = None,
    ) -> Profile:
        if self.order:
            raw = _sum_series(raw.unflatten(-1, (self.family.n_params, -1)), bearing)
        elif self.direction_network is not None:
            inputs = join_context(bearing, context, self.context)
            raw = _on_rows(self.direction_network, inputs) + raw
        log_centre_slope = None
        if raw_centre_slope is not None:
            log_centre_slope = raw_centre_slope[..., 0].clamp(-LOG_SCALE_BOUND, LOG_SCALE_BOUND)
        rounding = self.centre_width if self.smooth_centre else 0.0
        return Profile(self.family, raw, self.pivot, log_centre_slope, rounding)


def _radial_family(family: Family | str | None) -> Family:
    chosen = resolve_family(family)
    if chosen is not family and isinstance(chosen, Chain):
        last = chosen.families[-1]
        if isinstance(last, Stack):
            return Chain(Affine(), type(last)(DEPTH, span=_SPAN, width=_WIDTH))
    return chosen


def _starting_series(family: Family, terms: int) -> Tensor:
    """Coefficients `(n_params, terms)` of the family's start, the same in every direction."""
    series = torch.zeros(family.n_params, terms)
    series[:, 0] = family.start()
    return series


def _starting_centre(centre: Sequence[float] | Tensor | None, features: int) -> Tensor:
    if centre is None:
        return torch.zeros(features)
    start = torch.as_tensor(centre, dtype=torch.get_default_dtype()).detach().clone()
    if start.shape != (features,) or not start.isfinite().all():
        raise ValueError(f"centre must be {features} finite numbers, not {start.tolist()}")
    return start


def _on_rows(network: nn.Module, inputs: Tensor) -> Tensor:
    outputs = network(inputs.reshape(-1, inputs.shape[-1]))
    return outputs.reshape(*inputs.shape[:-1], outputs.shape[-1])


def _scale(raw_scale: Tensor) -> Tensor:
    return raw_scale.clamp(-LOG_SCALE_BOUND, LOG_SCALE_BOUND).exp()


def _stretch(
    centre: Tensor, offset: Tensor, log_ratio: Tensor, log_slope: Tensor
) -> tuple[Tensor, Tensor]:
    moved = torch.addcmul(centre, offset, log_ratio.exp().unsqueeze(-1))
    return moved, torch.add(log_slope, log_ratio, alpha=offset.shape[-1] - 1)


def _wave_table(order: int) -> Tensor:
    """Each term's order, lag in quarter turns and divisor: whole numbers, exact in any dtype."""
    orders = [0, *range(1, order + 1), *range(1, order + 1)]
    lags = [0] * (order + 1) + [1] * order
    table = [orders, lags, [max(1, each) for each in orders]]
    return torch.tensor(table, dtype=torch.get_default_dtype()).unsqueeze(-1)


def _waves(ray: Tensor, table: Tensor) -> Tensor:
    """1, then (cos kφ)/k and (sin kφ)/k, along the last axis; 1/k makes fine detail grow slowly."""
    across, up = ray.unbind(-1)
    orders, lags, divisors = table.unbind()
    phases = torch.addcmul(lags * (-math.pi / 2), orders, torch.atan2(up, across).flatten())
    return (phases.cos() / divisors).T.reshape(*up.shape, len(orders))


def _sum_series(coefficients: Tensor, waves: Tensor) -> Tensor:
    if coefficients.ndim > 2:
        return (coefficients * waves.unsqueeze(-2)).sum(-1)
    # Each parameter comes out contiguous across the rows, as the kernels read it fastest.
    columns = coefficients @ waves.reshape(-1, waves.shape[-1]).T
    return columns.T.reshape(*waves.shape[:-1], len(coefficients))
