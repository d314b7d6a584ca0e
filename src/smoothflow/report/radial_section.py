"""The part of a report that explains a flow's radial layers."""

from collections.abc import Sequence
from typing import Any

import torch
from matplotlib.axes import Axes

from smoothflow.flows import Flow
from smoothflow.report import radial as plots
from smoothflow.report.page import Picture, Section
from smoothflow.report.radial_stack import plot_stack
from smoothflow.report.style import INK, panels

_TITLE = "Radial layers"
_MOST_LAYERS = 8
_MOST_STAGES = 8


def radial_section(
    flow: Flow, data: Any = None, *, context: Any = None, names: Sequence[str] | None = None
) -> Section:
    """Pictures of each radial layer of `flow`. The section is empty if it has none.

    `data` are rows as the flow takes them, by default its own draws. A conditional flow is shown
    for one `context`. `names` label the features.
    """
    count = len(plots.radial_places(flow))
    if count == 0:
        return Section(_TITLE, [])
    scene = plots.make_scene(flow, data, context)
    features, shown = flow.event_shape[0], min(count, _MOST_LAYERS)
    text = "Each radial layer moves every point along its ray from a centre, from radius r to f(r)."
    text += f" These are the first {shown} of {count} layers." * (shown < count)
    text += f" Planes show the first two of {features} features." * (features > 2)
    text += " The pictures hold for one value of the context." * (context is not None)
    pictures = [
        _overview(scene, context, names),
        _stages(scene, context),
        _profiles(scene, context),
    ]
    if features > 1 and any(scene.radial(layer)[0].harmonics for layer in range(shown)):
        pictures.append(_maps(scene, context))
    return Section(_TITLE, [text, *pictures])


@torch.no_grad()
def _overview(scene: plots.Scene, context: Any, names: Sequence[str] | None) -> Picture:
    figure, (left, right) = panels(2, height=3.8)
    plots.plot_radial_centres(left, scene.flow, scene.rows, context=context, names=names)
    radial, u = scene.radial(0)
    raw = radial.profile(torch.eye(1, radial.features).to(u)[0], scene.context).raw
    span = (0.0, plots.reach_of(u))
    plot_stack(right, radial.family, raw, span=span, origin=radial.pivot)
    right.set_xlabel("radius r")
    _name(left, "centres")
    _name(right, "layer 1" + " along the first axis" * (radial.harmonics > 0))
    return Picture(
        figure,
        "Left: the data, and the point that reaches each layer's centre. Right: the first layer's "
        "stack of simple maps. A peak in its log slope is a ridge of density at that radius.",
    )


def _stages(scene: plots.Scene, context: Any) -> Picture:
    count = len(scene.places)
    stages = torch.linspace(0, count, min(count + 1, _MOST_STAGES)).round().int().tolist()
    figure, axes = panels(len(stages), height=_height(len(stages)))
    for axis, after in zip(axes, stages, strict=True):
        plots.plot_deformation(axis, scene.flow, scene.rows, after=after, context=context)
        _name(axis, f"after layer {after}" if after else "data")
    what = "The rows" if scene.flow.event_shape[0] > 2 else "The model's density"
    return Picture(
        figure,
        f"{what} and a regular grid, carried through the layers. In a good fit the data end as "
        "one blob with no structure.",
    )


def _profiles(scene: plots.Scene, context: Any) -> Picture:
    return Picture(
        _per_layer(plots.plot_radial_profile, scene, context),
        "Each layer's f(r), in several directions if it depends on them, over a histogram of the "
        "data's radii. A layer that follows the dashed line does nothing.",
    )


def _maps(scene: plots.Scene, context: Any) -> Picture:
    return Picture(
        _per_layer(plots.plot_radial_map, scene, context),
        "Contours of f(r, φ) over its log slope. A layer stretches the red parts, where it finds "
        "the data dense, and squeezes the blue ones.",
    )


def _per_layer(plot: Any, scene: plots.Scene, context: Any) -> Any:
    count = min(len(scene.places), _MOST_LAYERS)
    figure, axes = panels(count, height=_height(count))
    for layer, axis in enumerate(axes):
        plot(axis, scene.flow, scene.rows, layer=layer, context=context)
        _name(axis, f"layer {layer + 1}")
    return figure


def _height(count: int) -> float:
    return {1: 3.6, 2: 4.2, 3: 3.1}.get(count, 2.5)


def _name(axis: Axes, title: str) -> None:
    axis.set_title(title, fontsize=9, color=INK)
