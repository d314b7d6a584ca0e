"""Pictures that explain a radial flow, each drawn on an axis and in the data's units.

With more than two features, planes are those of the first two, through the data's middle or the
layer's centre. `flows.radial_reading` says how a layer is carried into the data's space.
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
from smoothflow.flows.column_names import in_order
from smoothflow.flows.radial_reading import (
    RadialReading,
    embed_one,
    pull,
    push,
    radial_places,
    read_radial,
)
from smoothflow.report.radial_stack import draw_members
from smoothflow.report.style import DATA, GUIDE, INK, MODEL, label

_MOST_ROWS = 2000
_ARROWS = "→↗↑↖←↙↓↘"
_PIXELS = 160
_GRID_LINES = 15


class Scene(NamedTuple):
    """A flow, rows of its data, and one context, as given and as the layers see it."""

    flow: Flow
    rows: Tensor
    context: Any
    embedded: Tensor | None

    def reading(self, layer: int) -> RadialReading:
        return read_radial(self.flow, layer, context=self.context)

    def has_harmonics(self, layer: int) -> bool:
        return bool(self.flow.layers[radial_places(self.flow)[layer]].harmonics)

    def seen(self, x: Tensor, depth: int) -> Tensor:
        """Data after `depth` layers, with the flow's entry undone so that they keep their units."""
        layers = list(self.flow.layers)
        moved = push(layers[:depth], x, self.embedded)[0]
        return pull(layers[: self.entry(depth)], moved, self.embedded)

    def entry(self, depth: int) -> int:
        """How many of the first `depth` layers come before any radial one."""
        return min(depth, *radial_places(self.flow), len(self.flow.layers))


@torch.no_grad()
def make_scene(flow: Flow, data: Any, context: Any) -> Scene:
    embedded = embed_one(flow, context)
    if data is None:
        data = flow.sample(_MOST_ROWS, context, torch.Generator(flow.device).manual_seed(0))
    rows = as_tensor(in_order(data, flow.names)).to(flow.device, flow.dtype)
    rows = rows[:, None] if rows.ndim == 1 and flow.event_shape == (1,) else rows
    if rows.shape[1:] != flow.event_shape:
        raise ValueError(
            f"data must have shape (rows, {flow.event_shape[0]}), not {(*rows.shape,)}"
        )
    rows = rows[rows.isfinite().all(1)]
    if len(rows) < 2:
        raise ValueError("pictures need at least two finite rows of data")
    return Scene(flow, rows[:: -(-len(rows) // _MOST_ROWS)], context, embedded)


@torch.no_grad()
def plot_radial_centres(
    axis: Axes,
    flow: Flow,
    data: Any = None,
    *,
    context: Any = None,
    names: Sequence[str] | None = None,
) -> None:
    """Draw the data, and the point among them that reaches each radial layer's centre.

    Args:
        axis: the matplotlib axis to draw on.
        flow: a flow with radial layers.
        data: rows `(n, features)`, which set the range; by default the flow's own draws.
        context: one context, for a conditional flow.
        names: the features' names, for the labels; by default those that the flow was fitted to.

    Example:
        >>> from matplotlib.figure import Figure
        >>> sf.report.plot_radial_centres(Figure().add_subplot(), sf.radial_flow(2))
    """
    scene, names = make_scene(flow, data, context), _labels(names or flow.names)
    found = [scene.reading(layer).centre[None] for layer in range(len(radial_places(flow)))]
    rows, centres = scene.rows.cpu(), torch.cat([scene.rows[:0], *found]).cpu()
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
    axis: Axes,
    flow: Flow,
    data: Any = None,
    *,
    layer: int = 0,
    context: Any = None,
    names: Sequence[str] | None = None,
) -> None:
    """Draw a layer's f(r) beside the identity, in eight directions if it depends on them.

    Args:
        axis: the matplotlib axis to draw on.
        flow: a flow with radial layers.
        data: rows `(n, features)`, which set the range; by default the flow's own draws.
        layer: which of the radial layers, from zero.
        context: one context, for a conditional flow.
        names: the features' names, for the labels; by default those that the flow was fitted to.

    Example:
        >>> from matplotlib.figure import Figure
        >>> sf.report.plot_radial_profile(Figure().add_subplot(), sf.radial_flow(2))
    """
    scene = make_scene(flow, data, context)
    reading = scene.reading(layer)
    radii = reading.radius(scene.rows).cpu()
    radius = _up_to(radii)
    directions = _compass(scene.rows) if scene.has_harmonics(layer) else {"f(r)": None}
    images = {name: reading.f(radius, each)[0].cpu() for name, each in directions.items()}
    reach, top = float(radius[-1]), max(float(image[-1]) for image in images.values())
    counts = radii.histc(60, 0, reach)
    heights, edges = 0.25 * top * counts / counts.max(), torch.linspace(0, reach, 61)
    axis.stairs(heights, edges, fill=True, color=DATA, alpha=0.2, label="data")
    axis.plot([0, reach], [0, reach], "--", color=GUIDE, linewidth=0.8, label="r")
    for index, (name, image) in enumerate(images.items()):
        colour = colormaps["Dark2"](index) if len(images) > 1 else MODEL
        axis.plot(radius, image, color=colour, linewidth=1.0, label=name)
    axis.set(
        xlabel=_radius_label(names or flow.names), ylabel="f(r)", xlim=(0, reach), ylim=(0, top)
    )
    axis.legend(fontsize=7, frameon=False, ncols=2, handlelength=1.2, columnspacing=0.8)


@torch.no_grad()
def plot_radial_members(
    axis: Axes,
    flow: Flow,
    data: Any = None,
    *,
    layer: int = 0,
    context: Any = None,
    names: Sequence[str] | None = None,
) -> None:
    """Draw a layer's log slope along the first feature, and each member's share of it.

    Args:
        axis: the matplotlib axis to draw on.
        flow: a flow with radial layers.
        data: rows `(n, features)`, which set the range; by default the flow's own draws.
        layer: which of the radial layers, from zero.
        context: one context, for a conditional flow.
        names: the features' names, for the labels; by default those that the flow was fitted to.

    Example:
        >>> from matplotlib.figure import Figure
        >>> sf.report.plot_radial_members(Figure().add_subplot(), sf.radial_flow(2))
    """
    scene = make_scene(flow, data, context)
    reading = scene.reading(layer)
    radius = _up_to(reading.radius(scene.rows).cpu())
    draw_members(axis, radius, reading.shares(radius).cpu(), reading.f(radius)[1].cpu())
    axis.set(xlabel=_radius_label(names or flow.names), xlim=(0, float(radius[-1])))


@torch.no_grad()
def plot_radial_map(
    axis: Axes,
    flow: Flow,
    data: Any = None,
    *,
    layer: int = 0,
    context: Any = None,
    names: Sequence[str] | None = None,
) -> None:
    """Draw contours of f over the plane that a layer sees, and its log slope in colour.

    Args:
        axis: the matplotlib axis to draw on.
        flow: a flow with radial layers.
        data: rows `(n, features)`, which set the range; by default the flow's own draws.
        layer: which of the radial layers, from zero.
        context: one context, for a conditional flow.
        names: the features' names, for the labels; by default those that the flow was fitted to.

    Example:
        >>> from matplotlib.figure import Figure
        >>> sf.report.plot_radial_map(Figure().add_subplot(), sf.radial_flow(2))
    """
    scene, names = make_scene(flow, data, context), _labels(names or flow.names)
    reading, features = scene.reading(layer), flow.event_shape[0]
    if features == 1:
        raise ValueError("a flow of one feature has no angle: use plot_radial_profile")
    depth = radial_places(flow)[layer]
    low, high = _bounds(scene.seen(scene.rows, depth))
    across, up = (torch.linspace(low[k], high[k], _PIXELS, dtype=flow.dtype) for k in (0, 1))
    centre = scene.seen(reading.centre[None], depth)[0].cpu()
    steps = torch.stack(torch.meshgrid(across - centre[0], up - centre[1], indexing="xy"), -1)
    steps = torch.nn.functional.pad(steps, (0, features - 2)).to(flow.device)
    # The centre itself has no direction, and any will do for it.
    directions = steps.where(steps.any(-1, keepdim=True), 1.0)
    image, log_slope = reading.f((steps @ reading.metric.T).norm(dim=-1), directions)
    norm = CenteredNorm(halfrange=max(0.1, float(log_slope.abs().quantile(0.99))))
    extent, pixels = (low[0], high[0], low[1], high[1]), log_slope.cpu().numpy()
    colours = axis.imshow(pixels, "RdBu_r", norm, aspect="auto", origin="lower", extent=extent)
    axis.contour(across, up, image.cpu().numpy(), 10, colors=INK, linewidths=0.4)
    axis.plot(centre[0], centre[1], "+", color=INK)
    axis.set(xlabel=names[0], ylabel=names[1], xlim=extent[:2], ylim=extent[2:])
    bar = axis.figure.colorbar(colours, ax=axis, pad=0.02)
    bar.set_label("log f′(r)", fontsize=8, color=INK)
    bar.ax.tick_params(labelsize=7)


@torch.no_grad()
def plot_deformation(
    axis: Axes,
    flow: Flow,
    data: Any = None,
    *,
    after: int = 0,
    context: Any = None,
    names: Sequence[str] | None = None,
) -> None:
    """Draw the flow's density, and a grid that is square in the data, part of the way through.

    With more than two features, the rows stand in for the density. With one, the grid is ticks.

    Args:
        axis: the matplotlib axis to draw on.
        flow: a flow with radial layers.
        data: rows `(n, features)`, which set the range; by default the flow's own draws.
        after: the number of radial layers that have acted.
        context: one context, for a conditional flow.
        names: the features' names, for the labels; by default those that the flow was fitted to.

    Example:
        >>> from matplotlib.figure import Figure
        >>> sf.report.plot_deformation(Figure().add_subplot(), sf.radial_flow(2))
    """
    scene, names = make_scene(flow, data, context), _labels(names or flow.names)
    places, features, layers = radial_places(flow), flow.event_shape[0], list(flow.layers)
    if not 0 <= after <= len(places):
        raise ValueError(f"after must be from 0 to {len(places)}, not {after}")
    depth = places[after - 1] + 1 if after else 0
    moved = scene.seen(scene.rows, depth)
    low, high = _bounds(moved)
    if features <= 2:
        count = _PIXELS * (5 - 2 * features)
        sides = [torch.linspace(low[k], high[k], count, dtype=flow.dtype) for k in range(features)]
        points = torch.cartesian_prod(*sides).view(-1, features).to(moved)
        z, log_det = push(layers[: scene.entry(depth)] + layers[depth:], points, scene.embedded)
        log_prob = (flow.base.log_prob(z) + log_det).nan_to_num(-math.inf).cpu()
    lines = _grid(scene.rows)
    lines = scene.seen(lines.flatten(0, 1), depth).view_as(lines).cpu()
    axis.set(xlabel=names[0], xlim=(low[0], high[0]))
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
    axis.set(xlim=(low[0], high[0]), ylabel=names[1], ylim=(low[1], high[1]))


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


def _up_to(radii: Tensor) -> Tensor:
    """Even steps to a radius that holds nearly all of `radii`."""
    reach = 1.1 * float(radii.nanquantile(0.995)) or 1.0
    return torch.linspace(reach / 400, reach, 400)


def _compass(rows: Tensor) -> dict[str, Any]:
    """Directions by their arrows, as they point in a scatter plot of the rows."""
    (low, high), features = _bounds(rows), rows.shape[1]
    directions = {}
    for eighth, arrow in enumerate(_ARROWS):
        if features > 1 or eighth % 4 == 0:
            heading = [math.cos(eighth * math.pi / 4), math.sin(eighth * math.pi / 4)]
            heading = (heading + [0.0] * features)[:features]
            directions[arrow] = np.multiply(heading, np.subtract(high, low))
    return directions


def _labels(names: Sequence[str] | None) -> list[str]:
    return [label(name) for name in (("feature 1", "feature 2") if names is None else names)]


def _radius_label(names: Sequence[str] | None) -> str:
    return f"radius r, in units of {_labels(names)[0]}"
