"""Filled values beside observed ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from smoothflow.messages import Message, Option, listed
from smoothflow.report.plot_scales import PlotScale
from smoothflow.report.style import DATA, INK, MODEL, SOFT, label, panels
from smoothflow.tables.frames import as_table
from smoothflow.tables.schema.parsing import parse

_MOST_PANELS = 24
_MOST_TABLES_SHOWN = 20
_MOST_BARS = 16
_LEAST_FOR_HISTOGRAM = 30


def plot_imputations(table: Any, completed: Any, *, columns: Sequence[str] | None = None) -> Figure:
    """A panel for each column with filled gaps: its observed values as bars, and the fills on top.

    The two rightly differ where gaps depend on other columns. Look for fills that are implausible,
    and at how far the imputations differ from each other. Single best values are always narrower
    than the observed ones.

    Args:
        table: the table with its gaps.
        completed: the result of `impute`, or the list from `impute_many`.
        columns: those to show; by default the 24 with the most filled cells.

    Returns:
        A matplotlib figure.

    Example:
        >>> table = pd.DataFrame({"a": [1.0, 2.0, None, 4.0, None, 3.0]})
        >>> figure = sf.report.plot_imputations(table, table.fillna(2.5))
        >>> len(figure.axes)
        1
    """
    table = as_table(table)
    tables = [as_table(x) for x in (completed if isinstance(completed, list) else [completed])]
    if not tables or any(len(each) != len(table) for each in tables):
        raise ValueError(f"Each completed table must have the {len(table):,} rows of the table")
    shared = [name for name in table if name in tables[0]]
    names = shared if columns is None else [columns] if isinstance(columns, str) else columns
    if unknown := [name for name in map(str, names) if name not in shared]:
        raise ValueError(Message(Option("columns"), f": the tables have no {listed(unknown)}"))
    fills = {
        name: [each[name][table[name].isna().to_numpy()].dropna() for each in tables]
        for name in map(str, names)
    }
    counts = pd.Series({name: max(map(len, each)) for name, each in fills.items()}, dtype=int)
    shown = counts[counts > 0].nlargest(_MOST_PANELS if columns is None else len(counts))
    width = min(max(3.3 * len(shown), 5), 10)
    figure, axes = panels(max(len(shown), 1), columns=3, width=width, height=2.5)
    if shown.empty:
        axes[0].text(0.5, 0.5, "No gap was filled.", ha="center", color=SOFT)
        axes[0].set_axis_off()
        return figure
    for axis, name in zip(axes, [name for name in fills if name in shown], strict=True):
        _draw_column(axis, table[name].dropna(), fills[name])
        axis.set_title(label(name, limit=28), loc="left", fontsize=9.5, color=INK, pad=12)
    entries = {k: v for a in axes for v, k in zip(*a.get_legend_handles_labels(), strict=True)}
    figure.legend(
        entries.values(), entries, loc="outside lower center", ncols=3, frameon=False, fontsize=8
    )
    return figure


def _draw_column(axis: Axes, observed: pd.Series, fills: list[pd.Series]) -> None:
    # One scale for both, since the gaps may all lie beyond the observed values.
    parts = [_plottable(pd.concat(fills)), *([_plottable(observed)] if len(observed) else [])]
    scale = PlotScale.of(pd.concat([parts[0][: len(fills[0])], *parts[1:]]), None)
    filled = scale.positions(parts[0])
    seen = scale.positions(parts[1]) if len(observed) else filled[:0]
    by_table = np.split(filled, np.cumsum([len(each) for each in fills])[:-1])
    by_table = by_table[:_MOST_TABLES_SHOWN] if len(fills) > 1 else []
    both = np.append(seen, filled)
    is_shown = (both >= scale.low) & (both <= scale.high)
    distinct = np.unique(both[is_shown])
    scale.mark(axis, axis.xaxis)
    if len(distinct) <= _MOST_BARS and not scale.logarithmic:
        _draw_shares(axis, distinct, seen, filled, by_table)
        if len(distinct) <= 4 and not scale.categories:
            axis.set_xticks(distinct)
    else:
        _draw_densities(axis, scale, distinct, seen, filled, by_table)
    remark = f"{len(observed):,} observed, {len(fills[0]):,} filled"
    remark += "; log scale" * bool(scale.logarithmic or scale.linear_width)
    if beyond := int(np.sum(~is_shown[len(seen) :])):
        remark += f"; {beyond:,} off scale"
    axis.text(0, 1.02, remark, transform=axis.transAxes, fontsize=7, color=SOFT)
    axis.set_yticks([])
    axis.set_ylim(bottom=0)
    axis.spines["left"].set_visible(False)


def _plottable(cells: pd.Series) -> pd.Series:
    """Numbers and times as such, however they were written, and durations in hours."""
    try:
        values = parse(cells).values
    except ValueError:
        return cells
    return values / pd.Timedelta(hours=1) if values.dtype.kind == "m" else values


def _draw_shares(
    axis: Axes, places: np.ndarray, seen: np.ndarray, filled: np.ndarray, by_table: list[np.ndarray]
) -> None:
    def shares(values: np.ndarray) -> np.ndarray:
        return (values[:, None] == places).sum(axis=0) / max(len(values), 1)

    width = 0.75 * np.diff(places).min() if len(places) > 1 else 0.75
    axis.bar(places, shares(seen), width, color=DATA, alpha=0.45, label="observed")
    for values in by_table:
        axis.plot(places, shares(values), "_", color=MODEL, alpha=0.4, label="one imputation")
    axis.plot(places, shares(filled), "o", color=MODEL, markersize=5, label="filled")
    axis.margins(y=0.08)


def _draw_densities(
    axis: Axes,
    scale: PlotScale,
    distinct: np.ndarray,
    seen: np.ndarray,
    filled: np.ndarray,
    by_table: list[np.ndarray],
) -> None:
    has_few = len(filled) < _LEAST_FOR_HISTOGRAM * max(len(by_table), 1)
    edges = scale.edges(distinct, len(seen) if has_few else len(filled) // max(len(by_table), 1))
    widths = np.diff(scale.evened(edges))

    def heights(values: np.ndarray) -> np.ndarray:
        return np.histogram(values, edges)[0] / max(len(values), 1) / widths

    axis.stairs(heights(seen), edges, fill=True, color=DATA, alpha=0.45, label="observed")
    if has_few:
        # A histogram of a few values would be all noise, so each gets a dot.
        rows = [*by_table] or [filled]
        levels = np.concatenate([[(n + 1) / (len(rows) + 1)] * len(x) for n, x in enumerate(rows)])
        style = {"color": MODEL, "markersize": 3, "transform": axis.get_xaxis_transform()}
        axis.plot(np.concatenate(rows), 0.4 * levels, "o", label="filled", **style)  # type: ignore[arg-type]
    else:
        for values in by_table:
            axis.stairs(heights(values), edges, color=MODEL, alpha=0.2, label="one imputation")
        axis.stairs(heights(filled), edges, color=MODEL, linewidth=1.6, label="filled")
    axis.set_xlim(scale.limits())
