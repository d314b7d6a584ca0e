"""Plots of a fit's progress and of the checks on it."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from smoothflow.diagnostics.calibration import Calibration
from smoothflow.diagnostics.copying import CopyingCheck
from smoothflow.diagnostics.two_sample import TwoSampleTest
from smoothflow.report.style import DATA, GUIDE, MODEL, label


def plot_learning_curves(
    axis: Axes, history: pd.DataFrame, *, baseline: float | None = None
) -> None:
    """Draw log-likelihood against step from a model's `history_`, beside a baseline's.

    Args:
        axis: the matplotlib axes to draw on.
        history: a fitted table model's `history_`.
        baseline: a log-likelihood per row to mark, such as `held_out_["baseline"]`.

    Example:
        >>> from matplotlib.figure import Figure
        >>> axis = Figure().subplots()
        >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["a", "b"])
        >>> model = sf.FlowDensity(max_steps=2, random_state=0).fit(rows)
        >>> sf.report.plot_learning_curves(axis, model.history_)
    """
    curves = -history[["training_loss", "validation_loss"]].astype(float)
    marker = "o" if len(history) < 8 else None
    for name, column, colour in zip(("training", "held out"), curves, (DATA, MODEL), strict=True):
        axis.plot(history["step"], curves[column], color=colour, marker=marker, ms=3, label=name)
    later = curves.to_numpy()[len(history) // 10 :]
    later = later[np.isfinite(later)]
    # A baseline far below would flatten the curves, and the page states it anyway.
    if baseline is not None and len(later) and later.min() - baseline < 10 * np.ptp(later):
        axis.axhline(baseline, color=GUIDE, linestyle="--", linewidth=1, label="baseline")
        later = np.append(later, baseline)
    if len(later) and np.ptp(later) > 0:
        axis.set_ylim(later.min() - 0.25 * np.ptp(later), later.max() + 0.1 * np.ptp(later))
    axis.set(xlabel="step", ylabel="log-likelihood per row")
    axis.legend(frameon=False, fontsize=8, loc="best")


def plot_calibration(
    axis: Axes, transforms: pd.DataFrame, *, highlight: Collection[str] = ()
) -> None:
    """Draw observed minus claimed probability for each column of a model's `calibration`.

    Args:
        axis: the matplotlib axes to draw on.
        transforms: `FlowDensity.calibration` of held-out rows, with a column for each line. A line
            that stays in the grey band is as near zero as chance allows.
        highlight: up to four columns to colour and name.

    Example:
        >>> from matplotlib.figure import Figure
        >>> axis = Figure().subplots()
        >>> levels = pd.DataFrame({"a": np.random.default_rng(0).random(200)})
        >>> sf.report.plot_calibration(axis, levels, highlight=["a"])
    """
    claimed = np.linspace(0, 1, 101)
    noise = 1.96 * np.sqrt(claimed * (1 - claimed) / len(transforms))
    band = axis.fill_between(claimed, -noise, noise, color=GUIDE, alpha=0.22, linewidth=0)
    named = {"chance alone (95%)": band}
    colours = iter([MODEL, "#b3261e", "#7a4fa3", "#1b7347"])
    reach = 1.5 * noise.max()
    for name, column in transforms.items():
        values = np.sort(column.dropna().to_numpy())
        if not len(values):
            continue
        error = np.searchsorted(values, claimed, side="right") / len(values) - claimed
        reach = max(reach, 1.1 * np.abs(error).max())
        colour = next(colours, None) if name in highlight else None
        (line,) = axis.plot(claimed, error, color=colour or DATA, alpha=1 if colour else 0.55, lw=1)
        if colour:
            named[" " + label(name)] = line  # type: ignore[assignment]
    axis.axhline(0, color=GUIDE, linewidth=0.8)
    axis.set(xlabel="claimed probability", ylabel="observed − claimed", ylim=(-reach, reach))
    axis.xaxis.set_major_formatter(PercentFormatter(1))
    axis.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    axis.yaxis.set_major_formatter(PercentFormatter(1, decimals=0 if reach > 0.08 else 1))
    look: dict[str, Any] = {"frameon": False, "fontsize": 8, "ncols": 3, "borderaxespad": 0}
    axis.legend(named.values(), named.keys(), loc="lower left", bbox_to_anchor=(0, 1), **look)


def plot_coverage(axis: Axes, columns: Mapping[str, Calibration]) -> None:
    """Draw the share of each column's values inside their 90% intervals."""
    shares, rows = np.array([(check.coverage_90, check.rows) for check in columns.values()]).T
    places, noise = -np.arange(len(columns)), 1.96 * np.sqrt(0.09 / rows)
    axis.barh(places, 2 * noise, 1, 0.9 - noise, color=GUIDE, alpha=0.22, linewidth=0)
    axis.axvline(0.9, color=GUIDE, linewidth=0.8)
    axis.plot(shares, places, "o", color=DATA, markersize=5, clip_on=False)
    reach = 1.15 * max(np.abs(shares - 0.9).max(), noise.max())
    axis.set_yticks(places, [label(name, limit=22) for name in columns])
    axis.set(xlim=(0.9 - reach, min(0.9 + reach, 1)), xlabel="values inside their 90% interval")
    axis.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axis.xaxis.set_major_formatter(PercentFormatter(1, decimals=0 if reach > 0.03 else 1))


def plot_classifier(axis: Axes, test: TwoSampleTest) -> None:
    """Draw the classifier's ROC curve; the diagonal means that it cannot tell.

    Args:
        axis: the matplotlib axes to draw on.
        test: the result of `sf.diagnostics.classifier_test`.

    Example:
        >>> from matplotlib.figure import Figure
        >>> axis = Figure().subplots()
        >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["a", "b"])
        >>> sf.report.plot_classifier(axis, sf.diagnostics.classifier_test(rows[:20], rows[20:40]))
    """
    thresholds = np.quantile(
        np.append(test.data_scores, test.sample_scores), np.linspace(0, 1, 201)
    )
    mistaken, caught = (
        np.append(1 - np.searchsorted(np.sort(scores), thresholds) / len(scores), 0)
        for scores in (test.data_scores, test.sample_scores)
    )
    axis.plot([0, 1], [0, 1], color=GUIDE, linestyle="--", linewidth=1, label="a coin toss")
    axis.plot(mistaken, caught, color=MODEL, label=f"classifier (AUC {test.auc:.2f})")
    axis.set(xlabel="real rows taken for samples", ylabel="samples caught")
    axis.xaxis.set_major_formatter(PercentFormatter(1))
    axis.yaxis.set_major_formatter(PercentFormatter(1))
    axis.legend(frameon=False, fontsize=8, loc="lower right")


def plot_copying(axis: Axes, check: CopyingCheck) -> None:
    """Draw the distances to the nearest training row; copies push the samples' curve left.

    Args:
        axis: the matplotlib axes to draw on.
        check: the result of `sf.diagnostics.check_copying`.

    Example:
        >>> from matplotlib.figure import Figure
        >>> axis = Figure().subplots()
        >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["a", "b"])
        >>> check = sf.diagnostics.check_copying(rows[:60], rows[60:90], rows[90:])
        >>> sf.report.plot_copying(axis, check)
    """
    axis.ecdf(check.held_out_distances, color=DATA, label="held-out rows")
    axis.ecdf(check.sample_distances, color=MODEL, label="samples")
    reach = max(np.quantile(d, 0.98) for d in (check.held_out_distances, check.sample_distances))
    axis.set_xlim(-0.02 * (reach or 1), 1.1 * (reach or 1))
    axis.set(xlabel="distance to the nearest training row", ylabel="share of rows this close")
    axis.yaxis.set_major_formatter(PercentFormatter(1))
    axis.legend(frameon=False, fontsize=8, loc="lower right")
