"""The layer profile as plots and as a section of a report."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from smoothflow.diagnostics.profile import LayerProfile, layer_profile, normal_codes
from smoothflow.flows import Flow, Normal
from smoothflow.report.page import Finding, Level, Picture, Section, Table
from smoothflow.report.style import DATA, GUIDE, MODEL, panels

if TYPE_CHECKING:
    import pandas as pd

_MOST_LABELS = 14
_EXPLANATION = (
    "A flow's loss is S + G plus the entropy of the data. S lies in the mean and covariance of "
    "the codes, and G in their shape. The entropy is unknown, so only changes in G can be "
    "measured. Even a perfect flow shows an S near the floor, which the number of rows sets."
)
_EXPLANATION_OF_CODES = (
    "The model turns each numeric cell into a code, and a perfect model's codes are independent "
    "standard normals. S is the loss in their mean and covariance; the rest is in their shape. "
    "Even a perfect model shows an S near the floor, which the number of rows sets. Errors in "
    "the chances of categories and gaps do not show here."
)


def plot_moments(axis: Axes, profile: LayerProfile) -> None:
    """S after each layer, beside its floor."""
    axis.plot([stage.non_standardness for stage in profile.stages], ".-", color=DATA, label="S")
    axis.plot([stage.floor for stage in profile.stages], "--", color=GUIDE, label="floor")
    axis.set(yscale="log", ylabel="S, loss in the moments (nats)")
    axis.tick_params(which="minor", labelsize=7)
    axis.legend(fontsize=8, frameon=False)
    _name_stages(axis, profile)


def plot_shape(axis: Axes, profile: LayerProfile) -> None:
    """The change in G since the data, within two standard errors."""
    change = [stage.g_change for stage in profile.stages]
    errors = [2 * stage.g_change_error for stage in profile.stages]
    axis.errorbar(range(len(change)), change, errors, fmt=".-", color=MODEL, elinewidth=0.8)
    axis.axhline(0, color=GUIDE, linewidth=0.6, zorder=0)
    axis.set(ylabel="change in G, loss in the shape (nats)")
    _name_stages(axis, profile)


def profile_section(
    flow: Flow, data: Any, context: Any = None, *, weights: Any = None, seed: int = 0
) -> Section:
    """The profile of `flow` on held-out rows, or the reason why these rows allow none."""
    title = "Layer by layer"
    try:
        profile = layer_profile(flow, data, context, weights=weights, seed=seed)
    except (ValueError, NotImplementedError) as error:
        return Section(title, [Finding("note", f"There is no profile: {error}.")])
    figure, (moments, shape) = panels(2, height=3.2)
    plot_moments(moments, profile)
    plot_shape(shape, profile)
    source = "held-out rows" if weights is None else "draws, thinned by their weights"
    caption = (
        f"S and the change in G after each layer, on {profile.rows:,} {source}. "
        "Bars span two standard errors."
    )
    rows = [
        [stage.label, stage.non_standardness, stage.floor, round(stage.g_change, 3) + 0, stage.loss]
        for stage in profile.stages
    ]
    blocks: list[str | Finding | Table | Picture] = [
        Finding(_level(profile), profile.diagnosis),
        _EXPLANATION,
        Picture(figure, caption),
        Table(["after", "S", "floor", "change in G", "loss"], rows, caption="Nats per row."),
    ]
    return Section(title, blocks)


def codes_section(levels: "pd.DataFrame", *, seed: int = 0) -> Section:
    """The end of a profile, for a model that has conditional CDFs in place of layers.

    `levels` holds each held-out cell's CDF level given the cells before it, and NaN for a gap.
    """
    title = "What is still missing"
    if levels.empty:
        return Section(title, [])
    codes = normal_codes(levels, seed=seed)
    try:
        profile = layer_profile(Flow(Normal(codes.shape[1]), []), codes, seed=seed)
    except ValueError as error:
        return Section(title, [Finding("note", f"This was not measured: {error}.")])
    text = profile.finding
    if profile.remaining == "moments":
        text += " " + _worst_moment(codes, list(map(str, levels.columns)))
    return Section(title, [Finding(_level(profile), text), _EXPLANATION_OF_CODES])


def _worst_moment(codes: np.ndarray, names: list[str]) -> str:
    """Name the column or the pair of columns with the largest S of its own."""
    mean, deviation = codes.mean(axis=0), codes.std(axis=0)
    standard = (codes - mean) / deviation
    correlation = np.triu(standard.T @ standard / len(codes), 1)
    costs = np.diag(mean**2 + deviation**2 - 1 - 2 * np.log(deviation)) - np.log1p(
        -(correlation**2)
    )
    i, j = np.unravel_index(costs.argmax(), costs.shape)
    if i == j:
        return (
            f"The largest part is in {names[i]}, whose codes have mean {mean[i]:z.2f} and "
            f"deviation {deviation[i]:.2f} in place of 0 and 1."
        )
    return (
        f"The largest part is between {names[i]} and {names[j]}, whose codes still have a "
        f"correlation of {correlation[i, j]:.2f}."
    )


def _level(profile: LayerProfile) -> Level:
    return "good" if profile.remaining == "neither" else "note"


def _name_stages(axis: Axes, profile: LayerProfile) -> None:
    places = range(0, len(profile.stages), -(-len(profile.stages) // _MOST_LABELS))
    labels = [profile.stages[place].label for place in places]
    axis.set_xticks(places, labels, rotation=35, ha="right", rotation_mode="anchor")
