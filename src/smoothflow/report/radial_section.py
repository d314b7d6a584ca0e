"""The part of a report that explains a flow's radial layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from smoothflow.flows import Flow
from smoothflow.flows.radial_reading import radial_places
from smoothflow.report import radial as plots
from smoothflow.report.page import Picture, Section, Table
from smoothflow.report.style import INK, panels

Unscale = Callable[[int, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From a feature's number and its values as the flow sees them, to the user's values and slopes."""

_TITLE = "Radial layers"
_MOST_LAYERS = 8
_MOST_STAGES = 8


@dataclass
class _Painter:
    """Draws the plots of one scene, with ticks in the user's units."""

    scene: plots.Scene
    names: Sequence[str] | None
    unscale: Unscale | None

    def draw(self, plot: Any, axis: Axes, title: str, **which: int) -> None:
        flow, rows, context, _ = self.scene
        plot(axis, flow, rows, context=context, names=self.names, **which)
        axis.set_title(title, fontsize=9, color=INK)
        if (unscale := self.unscale) is None:
            return
        if plot in (plots.plot_radial_profile, plots.plot_radial_members):
            unit = self.unit(which["layer"])
            for side in (axis.xaxis, axis.yaxis)[: 1 + (plot is plots.plot_radial_profile)]:
                side.set_major_formatter(FuncFormatter(lambda r, _: f"{r * unit:.3g}"))
            return
        for feature, side in enumerate((axis.xaxis, axis.yaxis)[: rows.shape[1]]):

            def tick(value: float, _: object, feature: int = feature) -> str:
                return f"{unscale(feature, np.array([value]))[0][0]:.4g}"

            side.set_major_formatter(FuncFormatter(tick))

    def unit(self, layer: int) -> float:
        """The user's units in one of the flow's, for the first feature at a layer's centre."""
        centre = self.scene.reading(layer).centre[:1].cpu().double().numpy()
        return 1.0 if self.unscale is None else float(self.unscale(0, centre)[1][0])

    def per_layer(self, plot: Any) -> Any:
        count = min(len(radial_places(self.scene.flow)), _MOST_LAYERS)
        figure, axes = panels(count, columns=3, height=_height(min(count, 3)))
        for layer, axis in enumerate(axes):
            self.draw(plot, axis, f"layer {layer + 1}", layer=layer)
        return figure


def radial_section(
    flow: Flow,
    data: Any = None,
    *,
    context: Any = None,
    names: Sequence[str] | None = None,
    unscale: Unscale | None = None,
) -> Section:
    """Pictures of each radial layer of `flow`. The section is empty if it has none.

    `data` are rows as the flow takes them, by default its own draws. A conditional flow is shown
    for one `context`. `names` label the features, and `unscale` undoes a table model's scaling.
    """
    count = len(radial_places(flow))
    if count == 0:
        return Section(_TITLE, [])
    painter = _Painter(plots.make_scene(flow, data, context), names, unscale)
    features, shown = flow.event_shape[0], min(count, _MOST_LAYERS)
    text = "Each radial layer moves every point along its ray from a centre, from radius r to f(r)."
    text += " A radius is measured from the centre along the first feature, in that one's units."
    text += f" These are the first {shown} of {count} layers." * (shown < count)
    text += f" Planes show the first two of {features} features." * (features > 2)
    text += " The pictures hold for one value of the context." * (context is not None)
    blocks = [_overview(painter), _members(painter), _stages(painter), _profiles(painter)]
    if features > 1 and any(map(painter.scene.has_harmonics, range(shown))):
        blocks.append(_maps(painter))
    return Section(_TITLE, [text, *blocks])


def _overview(painter: _Painter) -> Picture:
    figure, (left, right) = panels(2, height=3.8)
    painter.draw(plots.plot_radial_centres, left, "centres")
    painter.draw(plots.plot_radial_members, right, "layer 1", layer=0)
    return Picture(
        figure,
        "Left: the data, and the point that reaches each layer's centre. Right: the first layer's "
        "stack of simple maps. A peak in its log slope is a ridge of density at that radius.",
    )


def _members(painter: _Painter) -> Any:
    members = painter.scene.reading(0).members()
    members[["radius", "width"]] *= painter.unit(0)
    rows = [
        [family, *("" if np.isnan(value) else f"{value:.3g}" for value in values)]
        for family, *values in members.itertuples(index=False)
    ]
    caption = "The first layer's members. One with a slope above 1 makes a ridge at its radius."
    return Table(list(members.columns), rows, caption=caption)


def _stages(painter: _Painter) -> Picture:
    count = len(radial_places(painter.scene.flow))
    stages = np.linspace(0, count, min(count + 1, _MOST_STAGES)).round().astype(int).tolist()
    figure, axes = panels(len(stages), height=_height(len(stages)))
    for axis, after in zip(axes, stages, strict=True):
        title = f"after layer {after}" if after else "data"
        painter.draw(plots.plot_deformation, axis, title, after=after)
    what = "The rows" if painter.scene.flow.event_shape[0] > 2 else "The model's density"
    return Picture(
        figure,
        f"{what} and a regular grid, carried through the layers. In a good fit the data end as "
        "one blob with no structure.",
    )


def _profiles(painter: _Painter) -> Picture:
    return Picture(
        painter.per_layer(plots.plot_radial_profile),
        "Each layer's f(r), in several directions if it depends on them, over a histogram of the "
        "data's radii. A layer that follows the dashed line does nothing.",
    )


def _maps(painter: _Painter) -> Picture:
    return Picture(
        painter.per_layer(plots.plot_radial_map),
        "Contours of f over its log slope, in the plane that each layer sees. A layer stretches "
        "the red parts, where it finds the data dense, and squeezes the blue ones.",
    )


def _height(count: int) -> float:
    return {1: 3.6, 2: 4.2, 3: 3.1}.get(count, 2.5)
