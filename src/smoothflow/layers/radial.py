"""The radial layer (Gerdes and Cheng, arXiv:2601.10774)."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from smoothflow.families import Family, resolve_family
from smoothflow.families.constraints import positive
from smoothflow.kernels.ranges import LOG_SCALE_BOUND
from smoothflow.layers.base import Layer
from smoothflow.layers.networks import NetworkFactory, join_context, make_network
from smoothflow.layers.radial_profile import Profile
from smoothflow.storage import stored
from smoothflow.validation import require_count

# A radial layer has one stack where a coupling has one per row and feature, so it is deeper.
DEPTH = 14
HIDDEN = (32, 32)


@stored("radial")
class Radial(Layer):
    """Moves each point along its ray from a learned centre c, by an increasing map f of the radius.

        u = S (x − c),  r = ‖u‖,  y = c + (x − c) f(r)/r,  log det = log f′(r) + (n − 1) log(f(r)/r)

    S is a learned scale per axis. f(r) = f̃(r − m) − f̃(−m), where f̃ is the family's map and
    m = √(n + 1) is a typical radius of standardised data, so that the family bends where they lie.

    Args:
        harmonics: with 2 features, each raw parameter is a Fourier series of this order in the
            angle of u. With any other number, a positive value makes them a network of u/r.
        context: the size of a context vector. A network of it moves c, S and the series.
        smooth_centre: give f the same slope at r = 0 in every direction. The layer is then
            differentiable, and the density continuous, at c. Without harmonics they always are.
        centre: where c starts; by default at the origin.
        hidden, network: the widths of those networks, or a factory `(inputs, outputs) -> Module`.
    """

    def __init__(
        self,
        features: int,
        *,
        family: Family | str | None = None,
        harmonics: int = 0,
        context: int = 0,
        smooth_centre: bool = False,
        centre: Sequence[float] | Tensor | None = None,
        hidden: Sequence[int] = HIDDEN,
        network: NetworkFactory | list[nn.Module | None] | None = None,
    ) -> None:
        super().__init__()
        self.features = require_count("features", features)
        self.harmonics = require_count("harmonics", harmonics, least=0)
        self.context = require_count("context", context, least=0)
        self.family = resolve_family(family, depth=DEPTH)
        self.smooth_centre = bool(smooth_centre)
        self.order = self.harmonics if features == 2 else 0

        self.centre = nn.Parameter(_starting_centre(centre, features))
        self.raw_scale = nn.Parameter(torch.zeros(features))
        # Each raw parameter's constant term, cosines and sines. Flat, so that fits do not decay it.
        self.series = nn.Parameter(torch.zeros(self.family.n_params * (2 * self.order + 1)))
        needs_core = self.smooth_centre and harmonics > 0
        self.raw_centre_slope = nn.Parameter(torch.zeros(1)) if needs_core else None

        if isinstance(network, nn.Module):
            raise ValueError("a radial layer needs a network factory, not a ready module")
        if not isinstance(network, list):
            own = sum(each.numel() for each in self.parameters())
            inputs, outputs = features + context, self.family.n_params
            network = [
                make_network(network, context, own, hidden) if context else None,
                make_network(network, inputs, outputs, hidden) if harmonics > self.order else None,
            ]
        self.context_network, self.direction_network = network

    def arguments(self) -> dict[str, Any]:
        names = ("features", "family", "harmonics", "context", "smooth_centre")
        networks = [self.context_network, self.direction_network]
        return {**{name: getattr(self, name) for name in names}, "network": networks}

    def extra_repr(self) -> str:
        return f"{self.features}, family={self.family!r}, harmonics={self.harmonics}"

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._move(x, context, inverse=False)

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self._move(z, context, inverse=True)

    def frame(self, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The centre c and the per-axis scale S, each of shape `(*context batch, features)`."""
        centre, scale, *_ = self._parameters_for(context)
        return centre, scale

    def profile(self, radius: Tensor, direction: Tensor, context: Tensor | None = None) -> Tensor:
        """f at each `radius` along the unit vectors `direction`; their batch axes broadcast."""
        profile = self._profile(direction, context, *self._parameters_for(context)[2:])
        batch = torch.broadcast_shapes(radius.shape, direction.shape[:-1], profile.raw.shape[:-1])
        return radius * profile.forward(radius.expand(batch))[0].exp()

    def _move(self, x: Tensor, context: Tensor | None, inverse: bool) -> tuple[Tensor, Tensor]:
        centre, scale, *shape = self._parameters_for(context)
        offset = x - centre
        radius, direction = _polar(offset * scale)
        profile = self._profile(direction, context, *shape)
        log_ratio, log_slope = profile.inverse(radius) if inverse else profile.forward(radius)
        moved = torch.addcmul(centre, offset, log_ratio.exp().unsqueeze(-1))
        return moved, torch.add(log_slope, log_ratio, alpha=self.features - 1)

    def _parameters_for(self, context: Tensor | None) -> list[Tensor]:
        """The centre, the scale, the series and, if there is one, the raw slope at the centre."""
        own: list[Tensor] = [self.centre, self.raw_scale, self.series]
        if self.raw_centre_slope is not None:
            own.append(self.raw_centre_slope)
        if self.context_network is not None:
            inputs = join_context(self.centre.new_empty(0), context, self.context)
            changes = _on_rows(self.context_network, inputs).split([len(each) for each in own], -1)
            own = [each + change for each, change in zip(own, changes, strict=True)]
        return [own[0], positive(own[1], LOG_SCALE_BOUND), *own[2:]]

    def _profile(
        self,
        direction: Tensor,
        context: Tensor | None,
        raw: Tensor,
        raw_centre_slope: Tensor | None = None,
    ) -> Profile:
        if self.order:
            raw = _sum_series(raw.unflatten(-1, (self.family.n_params, -1)), direction, self.order)
        elif self.direction_network is not None:
            # Scaled to entries of size one, which is what a network's starting weights expect.
            inputs = join_context(direction * math.sqrt(self.features), context, self.context)
            raw = _on_rows(self.direction_network, inputs) + raw
        log_centre_slope = None
        if raw_centre_slope is not None:
            log_centre_slope = positive(raw_centre_slope[..., 0], LOG_SCALE_BOUND).log()
        return Profile(self.family, raw, math.sqrt(self.features + 1), log_centre_slope)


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


def _polar(u: Tensor) -> tuple[Tensor, Tensor]:
    """The length and direction of each vector. At the origin, the direction is the first axis."""
    # Dividing by the largest entry keeps the squares from overflowing.
    largest = u.detach().abs().amax(-1, keepdim=True)
    at_origin = largest < torch.finfo(u.dtype).tiny ** 0.5
    first_axis = torch.eye(1, u.shape[-1], dtype=u.dtype, device=u.device)[0]
    shrunk = torch.where(at_origin, first_axis, u / largest.masked_fill(at_origin, 1.0))
    length = shrunk.square().sum(-1, keepdim=True).sqrt()
    return (largest * length).squeeze(-1), shrunk / length


def _sum_series(coefficients: Tensor, direction: Tensor, order: int) -> Tensor:
    """a₀ + Σ (aₖ cos kφ + bₖ sin kφ)/k for each parameter; 1/k makes fine detail grow slowly."""
    angle = torch.atan2(direction[..., 1], direction[..., 0]).flatten()
    orders = torch.arange(1, order + 1, dtype=angle.dtype, device=angle.device)[:, None]
    phases = orders * angle
    waves = torch.cat([torch.ones_like(phases[:1]), phases.cos() / orders, phases.sin() / orders])
    if coefficients.ndim == 2:
        # Each parameter comes out contiguous across the rows, as the kernels read it fastest.
        return (coefficients @ waves).T.reshape(*direction.shape[:-1], len(coefficients))
    return (coefficients * waves.T.reshape(*direction.shape[:-1], 1, len(waves))).sum(-1)
