"""Pictures that explain a radial flow, each drawn on an axis.

`layer` counts the flow's radial layers from zero. `data` are rows as the flow takes them, by
default its own draws. A conditional flow is shown for one `context`. With more than two features,
planes are those of the first two, through the data's middle or the layer's centre.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import CenteredNorm
from torch import Tensor

from smoothflow.arrays import as_tensor
from smoothflow.flows import Flow
from smoothflow.layers import Radial
from smoothflow.report.style import DATA, GUIDE, INK, MODEL, label

_MOST_ROWS = 2000
_DIRECTIONS = 8
_PIXELS = 160
_GRID_LINES = 15


class Scene(NamedTuple):
    """A flow, rows of its data and its embedded context. A depth is a number of layers applied."""

    flow: Flow
    rows: Tensor
    context: Tensor | None

    @property
    def places(self) -> list[int]:
        """The depth at which each radial layer acts."""
        return radial_places(self.flow)

    def radial(self, layer: int) -> tuple[Any, Tensor]:
        """A radial layer, and the rows in its own coordinates u = S (x − c)."""
        if not 0 <= layer < len(self.places):
            raise ValueError(f"the flow has {len(self.places)} radial layers, so no layer {layer}")
        found: Any = self.flow.layers[self.places[layer]]
        centre, scale = found.frame(self.context)
        return found, (self.push(self.rows, 0, self.places[layer])[0] - centre) * scale

    def depth(self, after: int) -> int:
        """The depth just past `after` radial layers. Past none of them is the data's own space."""
        if not 0 <= after <= len(self.places):
            raise ValueError(f"after must be from 0 to {len(self.places)}, not {after}")
        return self.places[after - 1] + 1 if after else 0

    def push(self, x: Tensor, start: int, stop: int | None = None) -> tuple[Tensor, Tensor]:
        total = x.new_zeros(len(x))
        for layer in list(self.flow.layers)[start:stop]:
            x, log_det = layer(x, self.context)
            total = total + log_det
        return x, total

    def centres(self) -> Tensor:
        """The data points that arrive at each radial layer's centre."""
        layers: list[Any] = list(self.flow.layers)
        points = [self.rows[:0]]
        for place in self.places:
            point = layers[place].frame(self.context)[0][None]
            for layer in reversed(layers[:place]):
                point = layer.inverse(point, self.context)[0]
            points.append(point)
        return torch.cat(points)


def radial_places(flow: Flow) -> list[int]:
    return [place for place, layer in enumerate(flow.layers) if isinstance(layer, Radial)]


@torch.no_grad()
def make_scene(flow: Flow, data: Any, context: Any) -> Scene:
    if context is not None:
        context = as_tensor(context).to(flow.device)
        if flow.context_batch(context):
            raise ValueError(
                f"pictures need one context, not an array of shape {(*context.shape,)}"
            )
    if data is None:
        data = flow.sample(_MOST_ROWS, context, torch.Generator(flow.device).manual_seed(0))
    rows = as_tensor(data).to(flow.device, flow.dtype)
    rows = rows[:, None] if rows.ndim == 1 and flow.event_shape == (1,) else rows
    if rows.shape[1:] != flow.event_shape:
        raise ValueError(
            f"data must have shape (rows, {flow.event_shape[0]}), not {(*rows.shape,)}"
        )
    rows = rows[rows.isfinite().all(1)]
    if len(rows) < 2:
        raise ValueError("pictures need at least two finite rows of data")
    embedded = flow.embed(context) if context is not None or flow.is_conditional else None
    return Scene(flow, rows[:: -(-len(rows) // _MOST_ROWS)], embedded)


@torch.no_grad()
def plot_radial_centres(
    axis: Axes,
    flow: Flow,
    data: Any = None,
    *,
    context: Any = None,
    names: Sequence[str] | None = None,
) -> None:
    """The data, and each radial layer's centre carried back among them and numbered from one."""
    scene = make_scene(flow, data, context)
    rows, centres = scene.rows.cpu(), scene.centres().cpu()
    names = [label(name) for name in names or ("feature 1", "feature 2")]
    low, high = _bounds(torch.cat([rows, centres.repeat(1 + len(rows) // 100, 1)]))
    axis.set(xlabel=names[0], xlim=(low[0], high[0]))
    if rows.shape[1] == 1:
        span = (low[0], high[0])
        axis.hist(rows[:, 0].numpy(), 80, range=span, density=True, color=DATA, alpha=0.6)
        centres = torch.nn.functional.pad(centres, (0, 1), value=0.08 * axis.get_ylim()[1])
    else:
        axis.scatter(rows[:, 0], rows[:, 1], s=3, color=DATA, alpha=0.45, linewidths=0)
        axis.set(ylabel=names[1], ylim=(low[1], high[1]))
    marker = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "edgecolor": MODEL}
    for number, (across, up) in enumerate(centres[:, :2].tolist(), 1):
        axis.text(across, up, str(number), size=7, ha="center", va="center", bbox=marker)


@torch.no_grad()
def plot_radial_profile(
    axis: Axes, flow: Flow, data: Any = None, *, layer: int = 0, context: Any = None
) -> None:
    """A layer's f(r) beside the identity, in several directions if it depends on them."""
    scene = make_scene(flow, data, context)
    radial, u = scene.radial(layer)
    radii, reach = u.norm(dim=-1).cpu(), reach_of(u)
    radius = torch.linspace(reach / 400, reach, 400).to(u)
    if radial.order:
        directions = _unit(torch.arange(_DIRECTIONS).to(u) * (2 * math.pi / _DIRECTIONS), 2)
    else:
        directions = u[:: max(1, len(u) // _DIRECTIONS)][: _DIRECTIONS if radial.harmonics else 1]
    profile = radial.profile(directions[:, None], scene.context)
    images = radius * profile.forward(radius.expand(len(directions), -1))[0].exp()
    shares = radii.histc(60, 0, reach)
    heights = 0.25 * float(images.max()) * shares / shares.max()
    axis.stairs(heights, torch.linspace(0, reach, 61), fill=True, color=DATA, alpha=0.2)
    axis.plot([0, reach], [0, reach], "--", color=GUIDE, linewidth=0.8)
    for index, image in enumerate(images.cpu()):
        colour = colormaps["twilight"]((index + 1.5) / _DIRECTIONS % 1) if radial.order else MODEL
        axis.plot(radius.cpu(), image, color=colour, linewidth=1.0)
    axis.set(xlabel="radius r", ylabel="f(r)", xlim=(0, reach), ylim=(0, float(images.max())))


@torch.no_grad()
def plot_radial_map(
    axis: Axes, flow: Flow, data: Any = None, *, layer: int = 0, context: Any = None
) -> None:
    """A layer's f(r, φ) as contours, over its log slope: red stretches, blue squeezes."""
    scene = make_scene(flow, data, context)
    radial, u = scene.radial(layer)
    _require_plane(flow)
    reach = reach_of(u)
    radius = torch.linspace(reach / _PIXELS, reach, _PIXELS).to(u)[:, None]
    angle = torch.linspace(-math.pi, math.pi, _PIXELS).to(u)
    profile = radial.profile(_unit(angle, radial.features), scene.context)
    log_ratio, log_slope = profile.forward(radius.expand(-1, _PIXELS))
    norm = CenteredNorm(halfrange=max(0.1, float(log_slope.abs().quantile(0.99))))
    extent = (-180, 180, reach / _PIXELS, reach)
    pixels = log_slope.cpu().numpy()
    axis.imshow(pixels, "RdBu_r", norm, aspect="auto", origin="lower", extent=extent)
    image = (radius * log_ratio.exp()).cpu().numpy()
    axis.contour(image, 10, extent=extent, colors=INK, linewidths=0.4)
    axis.set(xlabel="angle φ (degrees)", ylabel="radius r", xticks=range(-180, 181, 90))


@torch.no_grad()
def plot_deformation(
    axis: Axes, flow: Flow, data: Any = None, *, after: int = 0, context: Any = None
) -> None:
    """The flow's density, and a grid that is square in the data, `after` that many radial layers.

    With more than two features, the rows stand in for the density. With one, the grid is ticks.
    """
    scene = make_scene(flow, data, context)
    depth, features = scene.depth(after), flow.event_shape[0]
    moved = scene.push(scene.rows, 0, depth)[0]
    low, high = _bounds(moved)
    if features <= 2:
        sides = [
            torch.linspace(low[k], high[k], _PIXELS * (5 - 2 * features)) for k in range(features)
        ]
        z, log_det = scene.push(torch.cartesian_prod(*sides).view(-1, features).to(moved), depth)
        log_prob = (flow.base.log_prob(z) + log_det).cpu()
    lines = _grid(scene.rows)
    lines = scene.push(lines.flatten(0, 1), 0, depth)[0].view_as(lines).cpu()
    axis.set_xlim(low[0], high[0])
    if features == 1:
        axis.fill_between(sides[0], log_prob.exp(), color=DATA, alpha=0.6, linewidth=0)
        axis.plot(lines.flatten(), torch.zeros(lines.numel()), "|", color=MODEL, markersize=10)
        return
    if features == 2:
        # The square root keeps faint parts in sight.
        root = ((log_prob - log_prob.max()) / 2).exp().view(_PIXELS, _PIXELS).T.numpy()
        extent = (low[0], high[0], low[1], high[1])
        top = float(np.nanquantile(root, 0.998))
        axis.imshow(root, "Blues", vmin=0, vmax=top, aspect="auto", origin="lower", extent=extent)
    else:
        axis.scatter(
            moved[:, 0].cpu(), moved[:, 1].cpu(), s=3, color=DATA, alpha=0.45, linewidths=0
        )
    axis.add_collection(LineCollection(list(lines[..., :2].numpy()), colors=MODEL, linewidths=0.4))
    axis.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))


def _grid(rows: Tensor) -> Tensor:
    """Lines across the rows, of shape `(lines, points, features)`; single points on a line."""
    low, high = _bounds(rows)
    if rows.shape[1] == 1:
        return torch.linspace(low[0], high[0], 3 * _GRID_LINES).to(rows).view(-1, 1, 1)
    shares = torch.cartesian_prod(torch.linspace(0, 1, _GRID_LINES), torch.linspace(0, 1, 300))
    corner, opposite = rows.new_tensor([low[:2], high[:2]])
    points = rows.median(0).values.repeat(2 * len(shares), 1)
    points[:, :2] = torch.lerp(corner, opposite, torch.cat([shares, shares.flip(1)]).to(rows))
    return points.unflatten(0, (2 * _GRID_LINES, -1))


def _bounds(rows: Tensor) -> tuple[list[float], list[float]]:
    """A box round the rows that a few wild ones cannot stretch."""
    low, high = rows.cpu().double().nanquantile(torch.tensor([0.003, 0.997]).double(), dim=0)
    margin = torch.where(high > low, 0.1 * (high - low), 1.0)
    return (low - margin).tolist(), (high + margin).tolist()


def reach_of(u: Tensor) -> float:
    """A radius that holds nearly all of the vectors."""
    return 1.1 * float(u.norm(dim=-1).nanquantile(0.995)) or 1.0


def _unit(angle: Tensor, features: int) -> Tensor:
    return torch.nn.functional.pad(torch.stack([angle.cos(), angle.sin()], -1), (0, features - 2))


def _require_plane(flow: Flow) -> None:
    if flow.event_shape == (1,):
        raise ValueError("a flow of one feature has no angle: use plot_radial_profile")
