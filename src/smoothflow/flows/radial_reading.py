"""A radial layer of a flow, told in the data's units.

The layers before a flow's first radial one are its *entry*. Where that only standardises and turns
the data, each radial layer is also a radial map of the data's own space, with elliptic contours.
Another entry, as with `marginals=True`, is taken as linear about the layer's centre.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from smoothflow.arrays import as_tensor
from smoothflow.families import (
    Affine,
    Chain,
    CubicConjugation,
    CubicRational,
    Family,
    SinhConjugation,
)
from smoothflow.families.constraints import positive
from smoothflow.families.stack import Stack
from smoothflow.flows.column_names import in_order
from smoothflow.flows.flow import Flow
from smoothflow.kernels.formulas.ranges import LOG_GAIN_BOUND, LOG_WIDTH_BOUND
from smoothflow.layers import Radial
from smoothflow.layers.radial_profile import Profile, plain_radius, rounded_radius

if TYPE_CHECKING:
    import pandas as pd


def radial_places(flow: Flow) -> list[int]:
    """Where the radial layers stand among the flow's."""
    return [place for place, layer in enumerate(flow.layers) if isinstance(layer, Radial)]


def push(layers: Sequence[Any], x: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
    """Rows after `layers`, and their log determinants."""
    total = x.new_zeros(len(x))
    for layer in layers:
        x, log_det = layer(x, context)
        total = total + log_det
    return x, total


def pull(layers: Sequence[Any], z: Tensor, context: Tensor | None) -> Tensor:
    """The rows that `layers` carry to `z`."""
    for layer in reversed(layers):
        z = layer.inverse(z, context)[0]
    return z


def embed_one(flow: Flow, context: Any) -> Tensor | None:
    """What the layers see of a single context."""
    if context is not None:
        context = as_tensor(in_order(context, flow.context_names)).to(flow.device)
        if flow.context_batch(context):
            raise ValueError(f"give one context, not an array of shape {(*context.shape,)}")
    return flow.embed(context) if context is not None or flow.is_conditional else None


class RadialReading:
    """One radial layer in the data's units, as `read_radial` gives it.

    A contour of equal radius is an ellipse. Its *radius* here is how far it reaches from the
    centre in the direction of the first feature, and so has that feature's unit. For data that are
    round, it is the plain distance. A *direction* is a vector in the data's units, of any length.

    Args:
        flow, layer, context: those of `read_radial`.

    Attributes:
        centre: the data point that the earlier layers carry to this layer's centre, `(features,)`.
        metric: the matrix M, `(features, features)`, with which a step d from the centre has the
            radius ‖M d‖.

    Example:
        >>> reading = sf.read_radial(sf.radial_flow(2))
        >>> reading.radius(torch.randn(5, 2)).shape
        torch.Size([5])
    """

    @torch.no_grad()
    def __init__(self, flow: Flow, layer: int, context: Any) -> None:
        places, layers = radial_places(flow), list(flow.layers)
        if not 0 <= layer < len(places):
            raise ValueError(f"the flow has {len(places)} radial layers, so no layer {layer}")
        self._context, self._names = embed_one(flow, context), flow.names
        own: Any = layers[places[layer]]
        self._layer = own
        self._before, entry = layers[: places[layer]], layers[: places[0]]
        self._own_centre, self._scale = self._layer.frame(self._context)
        self.centre = pull(self._before, self._own_centre[None], self._context)[0]
        slopes: Any = torch.autograd.functional.jacobian(
            lambda x: push(entry, x[None], self._context)[0][0],
            pull(entry, self._own_centre[None], self._context)[0].clone(),
        )
        stretch = self._scale[:, None] * slopes
        self._unit = 1 / float(stretch[:, 0].norm())
        self.metric = stretch * self._unit

    @torch.no_grad()
    def radius(self, rows: Any) -> Tensor:
        """The radius at which data arrive at this layer.

        Args:
            rows: data of shape `(n, features)`.

        Returns:
            Radii of shape `(n,)`.
        """
        x = as_tensor(in_order(rows, self._names)).to(self.centre)
        x = push(self._before, x, self._context)[0]
        return ((x - self._own_centre) * self._scale).norm(dim=-1) * self._unit

    @torch.no_grad()
    def f(self, radius: Any, direction: Any = None) -> tuple[Tensor, Tensor]:
        """The layer's map of radii.

        Args:
            radius: radii of any shape.
            direction: vectors `(..., features)` that broadcast against them; by default the first
                feature's. Only a layer with harmonics depends on it.

        Returns:
            f(r), and the log slope log f′(r), which peaks where the data are dense.
        """
        radius, direction = as_tensor(radius).to(self.centre), self._direction(direction)
        radius = radius.expand(torch.broadcast_shapes(radius.shape, direction.shape[:-1]))
        log_ratio, log_slope = self._profile(direction).forward(radius / self._unit)
        return radius * log_ratio.exp(), log_slope

    @torch.no_grad()
    def members(self, direction: Any = None) -> "pd.DataFrame":
        """The simple maps that f is composed of, in order, with their parameters by name.

        Args:
            direction: one vector `(features,)`; by default the first feature's.

        Returns:
            A row for each member. `radius` and `width` say where it acts: its γ and σ, carried
            back through the earlier members. A negative radius lies short of the centre. `slope`
            is its own slope there, above 1 for a ridge of density. Then come its family's own
            parameters: `strength` (λ), `shift` (δ) and `gain` (g).
        """
        import pandas as pd

        profile = self._profile(self._direction(direction).reshape(len(self.centre)))
        links = list(_members(profile.family))
        raws = profile.raw.split([link.n_params for link in links])
        rows = []
        for index, (link, raw) in enumerate(zip(links, raws, strict=True)):
            row: dict[str, Any] = {"family": type(link).__name__}
            if isinstance(link, Affine):
                row["slope"] = float(link.forward(raw.new_zeros(()), raw)[1].exp())
            if isinstance(link, Stack):
                place, width, own = _named(link, raw)
                slope = link.forward(place, raw)[1].exp()
                for earlier in reversed(range(index)):
                    place, log_slope = links[earlier].inverse(place, raws[earlier])
                    width = width * log_slope.exp()
                ends = place + profile.pivot + width * raw.new_tensor([-0.5, 0, 0.5])
                low, middle, high = (self._unit * plain_radius(ends, profile.rounding)).tolist()
                row |= {"radius": middle, "width": high - low, "slope": float(slope), **own}
            rows.append(row)
        table = pd.DataFrame(rows).rename_axis("member")
        return table.reindex(columns=[*dict.fromkeys(["family", "radius", "width", *table])])

    @torch.no_grad()
    def shares(self, radius: Any, direction: Any = None) -> Tensor:
        """Each member's own log slope. They add up to f's, but for a smooth centre's part.

        Args:
            radius: radii of shape `(n,)`.
            direction: one vector `(features,)`; by default the first feature's.

        Returns:
            Log slopes of shape `(members, n)`.
        """
        profile = self._profile(self._direction(direction).reshape(len(self.centre)))
        own = as_tensor(radius).to(self.centre) / self._unit
        own = rounded_radius(own, profile.rounding) if profile.rounding else own
        return member_log_slopes(profile.family, profile.raw, own - profile.pivot)

    def _direction(self, direction: Any) -> Tensor:
        if direction is None:
            return torch.eye(1, len(self.centre)).to(self.centre)[0]
        vectors = as_tensor(direction).to(self.centre)
        if vectors.shape[-1:] != self.centre.shape or not vectors.any(-1).all():
            raise ValueError(f"a direction must be {len(self.centre)} numbers, not all zero")
        return vectors

    def _profile(self, direction: Tensor) -> Profile:
        profile: Profile = self._layer.profile(direction @ self.metric.T, self._context)
        return profile


def read_radial(flow: Flow, layer: int = 0, *, context: Any = None) -> RadialReading:
    """Read a radial layer in the data's units: its centre, its f(r), and its members by name.

    Args:
        flow: a flow with radial layers, such as a fitted `radial_flow`.
        layer: which of the radial layers, from zero.
        context: one context, for a conditional flow.

    Returns:
        A `RadialReading`, which holds until the flow is trained further.

    Example:
        >>> flow = sf.radial_flow(2)
        >>> flow.initialize(100 + 5 * torch.randn(4000, 2))
        >>> reading = sf.read_radial(flow)
        >>> reading.centre.round()
        tensor([100., 100.])
        >>> image, log_slope = reading.f([1.0, 10.0])
        >>> list(reading.members().columns)
        ['family', 'radius', 'width', 'slope', 'strength']
    """
    return RadialReading(flow, layer, context)


def member_log_slopes(family: Family, raw: Tensor, x: Tensor) -> Tensor:
    """Each member's log slope where `x` arrives at it, of shape `(members, *x.shape)`."""
    links, log_slopes = list(_members(family)), []
    for link, own in zip(links, raw.split([link.n_params for link in links]), strict=True):
        x, log_slope = link.forward(x, own)
        log_slopes.append(log_slope)
    return torch.stack(log_slopes)


def _members(family: Family) -> Iterator[Family]:
    if isinstance(family, Chain):
        for link in family.families:
            yield from _members(link)
    elif isinstance(family, Stack):
        for member in family.members:
            yield type(family)(1, span=(member.constant, member.constant))
    else:
        yield family


def _named(member: Stack, raw: Tensor) -> tuple[Tensor, Tensor, dict[str, float]]:
    """A single member's γ and σ, and its other parameters by name."""
    place, own = raw[0] + member.members[0].constant, {}
    if isinstance(member, CubicRational):
        own["strength"] = float(member.forward(place, raw)[1].expm1())
    if isinstance(member, CubicConjugation | SinhConjugation):
        own["shift"] = float(raw[2])
    if isinstance(member, SinhConjugation):
        own["gain"] = float(positive(raw[3], LOG_GAIN_BOUND))
    return place, positive(raw[1], LOG_WIDTH_BOUND), own
