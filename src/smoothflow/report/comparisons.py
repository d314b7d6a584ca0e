"""Plots of a table's columns beside a model's samples of them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from smoothflow.report.style import DATA, INK, MODEL, SOFT, label

_MOST_CATEGORIES = 12
_MOST_BARS = 32
_MOST_POINTS = 3000
_MOST_INTERVALS = 400


@dataclass(frozen=True)
class _Ruler:
    """Where a column's values go on an axis. It is made from the data, and shared by samples."""

    low: float
    high: float
    logarithmic: bool = False
    linear_width: float = 0.0
    """If set, the scale is even within about this distance of zero, and logarithmic beyond."""
    is_time: bool = False
    categories: tuple[object, ...] = ()
    has_others: bool = False

    @classmethod
    def of(cls, data: pd.Series, categorical: bool | None) -> "_Ruler":
        if categorical or (categorical is None and data.dtype.kind not in "iufM"):
            counts = data.astype(object).value_counts()
            shown = list(counts.index[:_MOST_CATEGORIES])
            if all(isinstance(value, int | float) for value in shown):
                shown.sort()
            others = len(counts) > len(shown)
            return cls(-0.6, len(shown) + others - 0.4, categories=tuple(shown), has_others=others)
        is_time = data.dtype.kind == "M"
        values = cls(0, 1, is_time=is_time).positions(data)
        values = values[np.isfinite(values)]
        if not len(values):
            return cls(0, 1)
        least, low, middle, high, most = np.quantile(values, [0, 0.005, 0.5, 0.995, 1])
        if low > 0 and high > 30 * low and high - middle > 5 * (middle - low):
            reach = (high / low) ** 0.2
            smallest = values[values > 0].min()
            return cls(max(smallest, low / reach), min(most, high * reach), logarithmic=True)
        # A wild value must not squeeze the rest into one bar.
        reach = 0.3 * (high - low) if high > low else np.inf
        bulk = np.quantile(np.abs(values), 0.75)
        has_far_tail = 0 < 12 * bulk < high - low and len(np.unique(values)) > len(values) / 4
        return cls(
            max(least, low - reach),
            min(most, high + reach),
            linear_width=bulk / 3 if has_far_tail else 0.0,
            is_time=is_time,
        )

    def evened(self, positions: np.ndarray) -> np.ndarray:
        """Positions in units that are equally long on the page."""
        if self.linear_width:
            return np.arcsinh(positions / self.linear_width)
        return np.log(positions) if self.logarithmic else positions

    def positions(self, column: pd.Series) -> np.ndarray:
        if self.categories:
            places = column.astype(object).map({v: i for i, v in enumerate(self.categories)})
            places = places.astype(float).fillna(len(self.categories))
            return places.where(column.notna().to_numpy()).to_numpy(np.float64)
        if self.is_time:
            return np.asarray(dates.date2num(column.dt.tz_localize(None).to_numpy()))
        return column.to_numpy(np.float64, na_value=np.nan)

    def mark(self, axes: Axes, axis: Axis) -> None:
        """Set one direction's scale and ticks."""
        horizontal = axis is axes.xaxis
        if self.categories:
            names = [label(name, limit=14) for name in self.categories]
            names += ["others"] * self.has_others
            crowded = horizontal and len(names) * max(map(len, names)) > 30
            slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
            axis.set_ticks(range(len(names)), names, **slant)  # type: ignore[arg-type]
        elif self.is_time:
            locator = dates.AutoDateLocator(minticks=2, maxticks=5)
            axis.set_major_locator(locator)
            axis.set_major_formatter(dates.ConciseDateFormatter(locator, show_offset=False))
        elif self.logarithmic:
            (axes.set_xscale if horizontal else axes.set_yscale)("log")
            axis.set_major_locator(ticker.LogLocator(numticks=5))
            axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
            axis.set_minor_locator(ticker.NullLocator())
        elif self.linear_width:
            scale = axes.set_xscale if horizontal else axes.set_yscale
            scale("asinh", linear_width=self.linear_width)
            powers = 10 ** (np.ceil(np.log10(2 * self.linear_width)) + np.arange(12))
            axis.set_major_locator(ticker.FixedLocator(np.sort([0, *powers, *-powers]).tolist()))
            axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
            axis.set_minor_locator(ticker.NullLocator())
        else:
            axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))

    def limits(self) -> tuple[float, float]:
        if self.logarithmic:
            return self.low / 1.2, self.high * 1.2
        if self.linear_width:
            return self.low - 0.3 * self.linear_width, self.high + 0.3 * self.linear_width
        margin = 0 if self.categories else 0.06 * (self.high - self.low) or 0.5
        return self.low - margin, self.high + margin


def plot_column(
    axis: Axes, data: pd.Series, samples: pd.Series, *, categorical: bool | None = None
) -> None:
    """Draw one column's distribution: the data as bars, the samples as a line or as dots."""
    ruler = _Ruler.of(data, categorical)
    real, drawn = ruler.positions(data), ruler.positions(samples)
    distinct = np.unique(real[(real >= ruler.low) & (real <= ruler.high)])
    on_few_values = len(distinct) <= _MOST_BARS and np.isin(drawn, distinct).sum() > 0.9 * (
        np.isfinite(drawn).sum()
    )
    ruler.mark(axis, axis.xaxis)
    if ruler.categories or (on_few_values and not ruler.logarithmic):
        heights = _draw_bars(axis, distinct, real, drawn)
        if not ruler.categories and len(distinct) <= 4:
            axis.set_xticks(distinct)
    else:
        heights = _draw_histogram(axis, _edges(ruler, distinct, len(real)), real, drawn, ruler)

    remarks = []
    if len(heights) > 3 and heights.max() > 15 * np.sort(heights)[-2] > 0:
        axis.set_yscale("log")
        axis.set_ylim(bottom=heights[heights > 0].min() / 2)
        axis.yaxis.set_minor_locator(ticker.NullLocator())
        remarks.append("log heights")
    if ruler.logarithmic or ruler.linear_width:
        remarks.append("log scale")
    gaps = data.isna().mean(), samples.isna().mean()
    if max(gaps) >= 0.005:
        remarks.append(f"gaps {gaps[0]:.1%}, sampled {gaps[1]:.1%}")
    if beyond := int(((real < ruler.low) | (real > ruler.high)).sum()):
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
    axis: Axes, edges: np.ndarray, real: np.ndarray, drawn: np.ndarray, ruler: _Ruler
) -> np.ndarray:
    widths = np.diff(ruler.evened(edges))
    heights, sampled = (np.histogram(v, edges)[0] / len(v) / widths for v in (real, drawn))
    axis.stairs(heights, edges, fill=True, color=DATA, alpha=0.45, label="data")
    axis.stairs(sampled, edges, color=MODEL, linewidth=1.4, label="samples")
    return heights


def _edges(ruler: _Ruler, distinct: np.ndarray, rows: int) -> np.ndarray:
    """Even bins, each a whole number of grid steps so that rounding draws no comb."""
    count = int(np.clip(np.sqrt(rows), 10, 40))
    if ruler.logarithmic:
        edges = np.geomspace(ruler.low, ruler.high, count + 1)
        between = np.sqrt(distinct[1:] * distinct[:-1])
        if len(between) and len(distinct) < rows / 4:
            nearest = between[np.abs(np.log(edges[1:-1, None] / between)).argmin(axis=1)]
            edges = np.unique([ruler.low / 1.05, *nearest, ruler.high * 1.05])
        return edges
    if ruler.linear_width:
        ends = ruler.evened(np.array([ruler.low, ruler.high]))
        return ruler.linear_width * np.sinh(np.linspace(ends[0], ends[1], count + 1))
    if len(distinct) < 2:
        return np.linspace(*ruler.limits(), count + 1)
    step = np.median(np.diff(distinct))
    width = step * np.ceil((ruler.high - ruler.low) / count / step)
    bins = int((ruler.high - distinct[0] + step / 2) // width) + 1
    return distinct[0] - step / 2 + width * np.arange(bins + 1)


def plot_pair(
    axis: Axes,
    data: pd.DataFrame,
    x: str,
    y: str,
    *,
    samples: pd.DataFrame | None = None,
    categorical: frozenset[str] = frozenset(),
) -> None:
    """Scatter two columns of the data or, if given, of as many samples on the data's scales."""
    shown = data if samples is None else samples
    count = min(len(data), len(shown), _MOST_POINTS)
    generator = np.random.default_rng(0)
    shown = shown.iloc[generator.choice(len(shown), count, replace=False)]
    points = []
    for name, direction, set_limits in (
        (x, axis.xaxis, axis.set_xlim),
        (y, axis.yaxis, axis.set_ylim),
    ):
        ruler = _Ruler.of(data[name], name in categorical or None)
        ruler.mark(axis, direction)
        distinct = np.unique(ruler.positions(data[name].dropna()))
        # Points on a few values would hide each other.
        step = np.median(np.diff(distinct)) if 1 < len(distinct) <= _MOST_BARS else 0
        step = 0 if ruler.logarithmic else step
        points.append(ruler.positions(shown[name]) + step * generator.uniform(-0.3, 0.3, count))
        low, high = ruler.limits()
        room = 0 if ruler.categories else 0.3 * step
        set_limits(low - room, high + room)
        direction.set_label_text(label(name, limit=26))
    size, opacity = (9, 0.65) if count < 600 else (3, 0.4)
    colour = DATA if samples is None else MODEL
    axis.scatter(points[0], points[1], s=size, color=colour, alpha=opacity, linewidths=0)


def plot_predictions(axis: Axes, observed: pd.Series, quantiles: pd.DataFrame) -> None:
    """Draw values in the order of their predicted medians, over their predicted intervals.

    The columns of `quantiles` hold each row's lower end, median and upper end.
    """
    ruler = _Ruler.of(observed, False)
    values = ruler.positions(observed)
    low, middle, high = (ruler.positions(column) for _, column in quantiles.items())
    order = np.argsort(middle, kind="stable")
    order = order[np.isfinite(values[order])]
    order = order[:: len(order) // _MOST_INTERVALS + 1]
    values, low, middle, high = (each[order] for each in (values, low, middle, high))
    places, outside = np.arange(len(order)), (values < low) | (values > high)
    ruler.mark(axis, axis.yaxis)
    axis.fill_between(
        places, low, high, step="mid", color=MODEL, alpha=0.25, lw=0, label="interval"
    )
    axis.plot(places, middle, color=MODEL, linewidth=1.2, label="median")
    axis.plot(places[~outside], values[~outside], ".", color=DATA, ms=4, label="observed")
    axis.plot(places[outside], values[outside], "x", color=INK, ms=4, mew=0.8, label="outside")
    axis.set(xticks=[], xlabel="rows, by predicted median", ylim=ruler.limits())
    axis.set_ylabel(label(observed.name))
    axis.legend(frameon=False, fontsize=8, ncols=4, loc="lower left", bbox_to_anchor=(0, 1))
