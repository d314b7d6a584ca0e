"""Plots of a table's columns beside a model's samples of them."""

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from scipy.spatial import KDTree

from smoothflow.report.plot_scales import PlotScale
from smoothflow.report.style import DATA, INK, MODEL, SOFT, label

_MOST_BARS = 32
_MOST_POINTS = 3000
_MOST_INTERVALS = 400
_ROWS_PER_POINT = 5


def plot_column(
    axis: Axes, data: pd.Series, samples: pd.Series, *, categorical: bool | None = None
) -> None:
    """Draw one column's distribution: the data as bars, the samples as a line or as dots.

    Args:
        axis: the matplotlib axes to draw on.
        data, samples: the real column and the sampled one, of any lengths.
        categorical: whether the values are codes; by default, unless they are numbers or times.

    Example:
        >>> from matplotlib.figure import Figure
        >>> axis = Figure().subplots()
        >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["a", "b"])
        >>> sf.report.plot_column(axis, rows["a"][:60], rows["a"][60:])
    """
    scale = PlotScale.of(data, categorical)
    real, drawn = scale.positions(data), scale.positions(samples)
    distinct = np.unique(real[(real >= scale.low) & (real <= scale.high)])
    on_few_values = len(distinct) <= _MOST_BARS and np.isin(drawn, distinct).sum() > 0.9 * (
        np.isfinite(drawn).sum()
    )
    scale.mark(axis, axis.xaxis)
    if scale.categories or (on_few_values and not scale.logarithmic):
        heights = _draw_bars(axis, distinct, real, drawn)
        if not scale.categories and len(distinct) <= 4:
            axis.set_xticks(distinct)
    else:
        heights = _draw_histogram(axis, scale.edges(distinct, len(real)), real, drawn, scale)

    remarks = []
    if len(heights) > 3 and heights.max() > 15 * np.sort(heights)[-2] > 0:
        axis.set_yscale("log")
        axis.set_ylim(bottom=heights[heights > 0].min() / 2)
        axis.yaxis.set_minor_locator(ticker.NullLocator())
        remarks.append("log heights")
    if scale.logarithmic or scale.linear_width:
        remarks.append("log scale")
    gaps = data.isna().mean(), samples.isna().mean()
    if max(gaps) >= 0.005:
        remarks.append(f"gaps {gaps[0]:.1%}, sampled {gaps[1]:.1%}")
    if beyond := int(((real < scale.low) | (real > scale.high)).sum()):
        remarks.append(f"{beyond} off scale")
    axis.set_title(
        label("" if data.name is None else data.name, limit=28),
        loc="left",
        fontsize=9.5,
        color=INK,
        pad=12,
    )
    axis.text(0, 1.02, "; ".join(remarks), transform=axis.transAxes, fontsize=7, color=SOFT)
    axis.set_yticks([])
    axis.spines["left"].set_visible(False)


def _draw_bars(axis: Axes, places: np.ndarray, real: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    heights, sampled = ((values[:, None] == places).mean(axis=0) for values in (real, drawn))
    width = 0.75 * np.quantile(np.diff(places), 0.25) if len(places) > 1 else 0.75
    axis.bar(places, heights, width, color=DATA, alpha=0.45, label="data")
    size = 5 if len(places) < 14 else 3
    axis.plot(places, sampled, "o", color=MODEL, markersize=size, label="samples")
    axis.margins(y=0.08)
    return heights


def _draw_histogram(
    axis: Axes, edges: np.ndarray, real: np.ndarray, drawn: np.ndarray, scale: PlotScale
) -> np.ndarray:
    widths = np.diff(scale.evened(edges))
    heights, sampled = (np.histogram(v, edges)[0] / len(v) / widths for v in (real, drawn))
    axis.stairs(heights, edges, fill=True, color=DATA, alpha=0.45, label="data")
    axis.stairs(sampled, edges, color=MODEL, linewidth=1.4, label="samples")
    return heights


def plot_pair(
    axis: Axes,
    data: pd.DataFrame,
    x: str,
    y: str,
    *,
    samples: pd.DataFrame | None = None,
    categorical: frozenset[str] = frozenset(),
    blurred: bool = False,
) -> None:
    """Scatter two columns of the data or, if given, of as many samples on the data's scales.

    Args:
        axis: the matplotlib axes to draw on.
        data: the real rows, which set the scales. At most 3,000 points are drawn.
        x, y: the names of the two columns.
        samples: rows to draw in place of the data.
        categorical: the columns whose numbers are codes.
        blurred: let each point average five rows near it, so that the plot shows no real row.

    Example:
        >>> from matplotlib.figure import Figure
        >>> axis = Figure().subplots()
        >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["a", "b"])
        >>> sf.report.plot_pair(axis, rows, "a", "b")
    """
    shown = data if samples is None else samples
    count = min(len(data), len(shown), _MOST_POINTS)
    generator = np.random.default_rng(0)
    shown = shown.iloc[generator.choice(len(shown), count, replace=False)]
    scales = [PlotScale.of(data[name], name in categorical or None) for name in (x, y)]
    exact = np.stack([scales[0].positions(shown[x]), scales[1].positions(shown[y])])
    near = _nearest_points(exact, scales) if blurred else exact[:, :, None]
    points = []
    for name, scale, values, direction, set_limits in (
        (x, scales[0], near[0], axis.xaxis, axis.set_xlim),
        (y, scales[1], near[1], axis.yaxis, axis.set_ylim),
    ):
        scale.mark(axis, direction)
        distinct = np.unique(scale.positions(data[name].dropna()))
        # Points on a few values would hide each other.
        step = np.median(np.diff(distinct)) if 1 < len(distinct) <= _MOST_BARS else 0
        step = 0 if scale.logarithmic else step
        middle = np.median(values, axis=1) if step else values.mean(axis=1)
        points.append(middle + step * generator.uniform(-0.3, 0.3, len(values)))
        low, high = scale.limits()
        room = 0 if scale.categories else 0.3 * step
        set_limits(low - room, high + room)
        direction.set_label_text(label(name, limit=26))
    size, opacity = (9, 0.65) if count < 600 else (3, 0.4)
    colour = DATA if samples is None else MODEL
    axis.scatter(points[0], points[1], s=size, color=colour, alpha=opacity, linewidths=0)


def _nearest_points(points: np.ndarray, scales: list[PlotScale]) -> np.ndarray:
    """For each point, the middle three coordinates of the five nearest: (axis, point, 3)."""
    with np.errstate(invalid="ignore", divide="ignore"):
        on_page = np.stack(
            [
                scale.evened(own) / np.ptp(scale.evened(np.array(scale.limits())))
                for scale, own in zip(scales, points, strict=True)
            ]
        )
    is_shown = np.isfinite(on_page).all(axis=0)
    if is_shown.sum() < _ROWS_PER_POINT:
        return np.zeros((2, 0, 1))
    on_page = np.clip(on_page[:, is_shown].T, -1e100, 1e100)
    nearest = KDTree(on_page).query(on_page, _ROWS_PER_POINT)[1]
    return np.sort(points[:, is_shown][:, nearest], axis=2)[:, :, 1:-1]


def plot_predictions(axis: Axes, observed: pd.Series, quantiles: pd.DataFrame) -> None:
    """Draw values in the order of their predicted medians, over their predicted intervals.

    Args:
        axis: the matplotlib axes to draw on.
        observed: one value for each row.
        quantiles: three columns, with each row's lower end, median and upper end, as
            `FlowDensity.predict_column` gives them.

    Example:
        >>> from matplotlib.figure import Figure
        >>> axis = Figure().subplots()
        >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["a", "b"])
        >>> quantiles = pd.DataFrame({"low": rows.a - 1.6, "median": rows.a, "high": rows.a + 1.6})
        >>> sf.report.plot_predictions(axis, rows.a + rows.b, quantiles)
    """
    scale = PlotScale.of(observed, False)
    values = scale.positions(observed)
    low, middle, high = (scale.positions(column) for _, column in quantiles.items())
    order = np.argsort(middle, kind="stable")
    order = order[np.isfinite(values[order])]
    order = order[:: len(order) // _MOST_INTERVALS + 1]
    values, low, middle, high = (each[order] for each in (values, low, middle, high))
    places, outside = np.arange(len(order)), (values < low) | (values > high)
    scale.mark(axis, axis.yaxis)
    axis.fill_between(
        places, low, high, step="mid", color=MODEL, alpha=0.25, lw=0, label="interval"
    )
    axis.plot(places, middle, color=MODEL, linewidth=1.2, label="median")
    axis.plot(places[~outside], values[~outside], ".", color=DATA, ms=4, label="observed")
    axis.plot(places[outside], values[outside], "x", color=INK, ms=4, mew=0.8, label="outside")
    axis.set(xticks=[], xlabel="rows, by predicted median", ylim=scale.limits())
    axis.set_ylabel(label(observed.name))
    axis.legend(frameon=False, fontsize=8, ncols=4, loc="lower left", bbox_to_anchor=(0, 1))
