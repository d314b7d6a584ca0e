"""Where a column's values go on a plot's axis."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from smoothflow.report.style import label

_MOST_CATEGORIES = 12


@dataclass(frozen=True)
class PlotScale:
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
    def of(cls, data: pd.Series, categorical: bool | None) -> "PlotScale":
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

    def edges(self, distinct: np.ndarray, rows: int) -> np.ndarray:
        """Even bins, each a whole number of grid steps so that rounding draws no comb."""
        count = int(np.clip(np.sqrt(rows), 10, 40))
        if self.logarithmic:
            edges = np.geomspace(self.low, self.high, count + 1)
            between = np.sqrt(distinct[1:] * distinct[:-1])
            if len(between) and len(distinct) < rows / 4:
                nearest = between[np.abs(np.log(edges[1:-1, None] / between)).argmin(axis=1)]
                edges = np.unique([self.low / 1.05, *nearest, self.high * 1.05])
            return edges
        if self.linear_width:
            ends = self.evened(np.array([self.low, self.high]))
            return self.linear_width * np.sinh(np.linspace(ends[0], ends[1], count + 1))
        if len(distinct) < 2:
            return np.linspace(*self.limits(), count + 1)
        step = np.median(np.diff(distinct))
        width = step * np.ceil((self.high - self.low) / count / step)
        bins = int((self.high - distinct[0] + step / 2) // width) + 1
        return distinct[0] - step / 2 + width * np.arange(bins + 1)
