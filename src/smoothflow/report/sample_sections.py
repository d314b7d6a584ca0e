"""The sections of a table model's report that set its samples beside real rows."""

import numpy as np
import pandas as pd

from smoothflow.diagnostics.table import TableChecks
from smoothflow.messages import Message, Option
from smoothflow.report import checks as plots
from smoothflow.report.comparisons import plot_column, plot_pair
from smoothflow.report.formatting import column_rows
from smoothflow.report.page import Picture, Section, Table
from smoothflow.report.style import DATA, MODEL, panels
from smoothflow.tables import FlowDensity

_MOST_COLUMNS_PLOTTED = 48
_PAIRS_PLOTTED = 8
_MOST_PATTERNS_LISTED = 8


def columns_section(model: FlowDensity, checks: TableChecks) -> Section:
    blocks: list[str | Table | Picture] = []
    varying = [n for n in model.columns_ if checks.data[n].nunique(dropna=False) > 1]
    if names := varying[:_MOST_COLUMNS_PLOTTED]:
        columns = 3 if len(names) in (3, 5, 6, 9) else 4
        figure, axes = panels(len(names), columns=columns, height=1.9 if len(names) > 2 else 2.6)
        for axis, name in zip(axes, names, strict=True):
            categorical = name in checks.categorical or None
            plot_column(axis, checks.data[name], checks.samples[name], categorical=categorical)
        caption = "Blue bars are the data; orange is the model's samples."
        if len(names) < len(varying):
            caption += f" These are the first {len(names)} of {len(varying)} columns."
        blocks.append(Picture(figure, caption))
    caption = Message(
        "How each column was modelled. To override a kind, fit with ", Option("types"), "."
    )
    header, rows = column_rows(model.types_)
    for row, name in zip(rows, model.types_.index, strict=True):
        shown = name in checks.data and name not in checks.categorical
        row += [_summary(frame[name]) if shown else "" for frame in (checks.data, checks.samples)]
    blocks.append(Table([*header, "data: 5%, median, 95%", "samples"], rows, caption=caption))
    return Section("Columns", blocks)


def _summary(column: pd.Series) -> str:
    if column.dtype.kind not in "iuf" or column.nunique() < 2:
        return ""
    points = column.astype(float).quantile([0.05, 0.5, 0.95], interpolation="nearest").to_numpy()
    # Enough digits to tell the three apart, also for values such as 1e9 + noise.
    ratio = np.abs(points).max() / np.ptp(points) if np.ptp(points) else 10
    digits = 3 + int(np.log10(max(ratio, 1)))
    texts = [f"{float(f'{point:.{digits}g}'):.12g}" for point in points]
    return " · ".join(texts).replace("-", "−")


def pairs_section(model: FlowDensity, checks: TableChecks) -> Section:
    pairs = checks.pairs
    if pairs.empty:
        return Section("Pairs of columns", [])
    # A few columns that mirror each other must not fill the picture, and numbers show more.
    uses = dict.fromkeys(checks.data, 0) | dict.fromkeys(checks.categorical, 1)
    uses |= dict.fromkeys(model.types_.index[model.types_["kind"] == "determined"], 4)
    chosen: list[tuple[str, str]] = []
    worst = tuple(pairs.loc[pairs["mismatch"].idxmax(), ["first", "second"]])
    others = {(a, b): d for a, b, d, *_ in pairs.itertuples(index=False) if (a, b) != worst}
    while others and len(chosen) < _PAIRS_PLOTTED - 1:
        chosen.append(max(others, key=lambda p: others[p] * 0.6 ** (uses[p[0]] + uses[p[1]])))
        del others[chosen[-1]]
        for name in chosen[-1]:
            uses[name] += 1
    chosen.append(worst)

    figure, axes = panels(2 * len(chosen), height=2.1 if len(chosen) > 1 else 3.8)
    for place, (y, x) in enumerate(chosen):
        left, right = axes[2 * place : 2 * place + 2]
        for axis, samples in ((left, None), (right, checks.samples)):
            codes = checks.categorical
            plot_pair(axis, checks.data, x, y, samples=samples, categorical=codes, blurred=True)
        right.set_ylabel("")
        right.tick_params(labelleft=False)
        if place < 2:
            left.set_title("data", fontsize=9, color=DATA)
            right.set_title("samples", fontsize=9, color=MODEL)
    caption = (
        "Each pair twice, on the same scales. Each point averages five rows that lie close "
        "together, so that none shows a real row. Columns with few values are jittered."
    )
    if len(pairs) > len(chosen):
        caption += (
            f" Of {len(pairs):,} pairs, these are the most dependent and, last, the one that the "
            "samples match least."
        )
    return Section("Pairs of columns", [Picture(figure, caption)])


def realism_section(checks: TableChecks) -> Section:
    if checks.classifier is None:
        return Section("Samples", [])
    figure, axes = panels(2, height=3.0)
    plots.plot_classifier(axes[0], checks.classifier)
    text = (
        f"Gradient boosting was trained to tell {len(checks.classifier.sample_scores):,} samples "
        f"from {len(checks.held_out):,} real rows, and tested on rows that it had not seen."
    )
    caption = "The nearer the curve is to the diagonal, the more real the samples look."
    if checks.copying is None:
        axes[1].set_axis_off()
        return Section("Samples", [text, Picture(figure, caption)])
    plots.plot_copying(axes[1], checks.copying)
    text += (
        " Samples should look real without being copies: "
        f"by the real row nearest to each, {checks.copying.copied:z.0%} ± "
        f"{checks.copying.copied_error:.0%} of them are. "
        f"{checks.copying.sample_copies:.1%} equal a training row, as do "
        f"{checks.copying.held_out_copies:.1%} of held-out rows."
    )
    caption += " Right: copying would put the samples' curve to the left of the held-out rows'."
    return Section("Samples", [text, Picture(figure, "Left: t" + caption[1:])])


def validity_section(checks: TableChecks) -> Section:
    if checks.validity is None:
        return Section("Rules and habits", [])

    def table(patterns: pd.DataFrame, noun: str, caption: str) -> Table:
        shown = patterns[:_MOST_PATTERNS_LISTED]
        rows = [[p.text, f"{p.real:.1%}", f"{p.samples:.1%}"] for p in shown.itertuples()]
        if len(shown) < len(patterns):
            caption += f" Of {len(patterns):,}, the samples do worst on these."
        return Table([noun, "held-out rows", "samples"], rows, caption=caption)

    rules, habits = checks.validity.rules, checks.validity.habits
    # Every numeric column has a range, which is worth a line only where it is broken.
    rules = rules[(rules["kind"] != "range") | (rules["samples"] > rules["real"])]
    blocks: list[str | Table] = []
    if len(rules):
        blocks.append(table(rules, "rule", "The share of rows that break each rule."))
    if len(habits):
        blocks.append(table(habits, "habit", "The share of rows that have each habit."))
    text = "These patterns were found in the real rows, without the model's help."
    return Section("Rules and habits", [text, *blocks] if blocks else [])
