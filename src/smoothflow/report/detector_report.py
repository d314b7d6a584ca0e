"""The report on a detector and a table: are its rows like those of the fit?"""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter
from scipy.stats import binom

from smoothflow.diagnostics.rows import Evidence
from smoothflow.messages import Message, Option, counted
from smoothflow.report.drift import drift_section, judge_drift
from smoothflow.report.formatting import as_written, column_rows
from smoothflow.report.page import Finding, Page, Picture, Section, Table, Tile, Verdict
from smoothflow.report.style import DATA, GUIDE, MODEL, panels
from smoothflow.tables import FlowDetector
from smoothflow.tables.errors import row_number
from smoothflow.tables.fingerprints import Origin

_MOST_ROWS_BLAMED, _ROWS_LISTED, _COLUMNS_LISTED = 300, 10, 10
_REASONS = ("unreadable", "far out", "mismatch")


def detector_page(
    model: FlowDetector,
    evidence: Evidence,
    *,
    title: str,
    show_rows: bool = False,
    footer: str = "",
    sampled_from: int = 0,
    seed: int = 0,
) -> Page:
    """The page on the table's new rows or, if it has none, on all of them."""
    whole = evidence.table.table
    is_new = np.isin(evidence.table.origins, (Origin.NEW, Origin.UNKNOWN))
    places = np.flatnonzero(is_new | ~is_new.any())
    rows = whole.iloc[places]
    scores = model.score_table(rows)
    flagged = np.flatnonzero(scores["flag"])
    some = np.random.default_rng(seed).permutation(flagged)[:_MOST_ROWS_BLAMED]
    strangest = np.argsort(scores["percentile"].to_numpy(), kind="stable")[:_ROWS_LISTED]
    drift = model.drift(rows) if is_new.any() else None
    which = counted(len(rows), "new row") if is_new.any() else f"the {len(rows):,} rows of its fit"
    if sampled_from > len(whole):
        which += f", sampled from {sampled_from:,}"
    numbers = [row_number(whole.index, place) for place in places[strangest]]
    sections = [
        drift_section(drift),
        _flagged(model, scores, model.score_table(rows.iloc[some], blame=True)),
        _strangest(model.score_table(rows.iloc[strangest], blame=True), numbers, show_rows),
        Section("Columns", [Table(*column_rows(model.types_), caption="How each column is seen.")]),
    ]
    hint = f"{100 * model.contamination:g}% of ordinary rows are"
    tiles = [Tile("Flagged", f"{len(flagged) / len(rows):.2%}", hint)]
    for reason in _REASONS:
        count = int((scores["reason"] == reason).sum())
        tiles.append(Tile(reason.capitalize(), f"{count:,}", "row" if count == 1 else "rows"))
    return Page(
        title,
        [section for section in sections if section.blocks],
        subtitle=f"A detector of bad rows in {counted(len(model.columns_), 'column')}, on {which}.",
        verdict=_verdict(model.contamination, scores, drift),
        tiles=tiles,
        footer=footer,
    )


def _verdict(rate: float, scores: pd.DataFrame, drift: pd.DataFrame | None) -> Verdict:
    counts = {reason: int((scores["reason"] == reason).sum()) for reason in _REASONS}
    findings = [judge_flags(sum(counts.values()), len(scores), rate)]
    if counts["unreadable"]:
        text = f"A cell cannot be read in {counted(counts['unreadable'], 'row')}."
        findings.append(Finding("warning", text, "unreadable"))
    findings += [] if drift is None else [judge_drift(drift)]
    findings.sort(key=lambda finding: ("bad", "warning", "good").index(finding.level))
    level = findings[0].level
    headlines = {
        "bad": "Many of these rows are strange.",
        "warning": "These rows need a look.",
        "good": "These rows are like those of the fit.",
    }
    if drift is None:
        headlines["good"] = "The detector is ready for new rows."
    figures = {
        "rows": len(scores),
        "flagged": sum(counts.values()),
        "contamination": rate,
        "reasons": counts,
        "drift": None if drift is None else drift.reset_index().to_dict("records"),
    }
    return Verdict(level, headlines[level], findings, figures)


def judge_flags(count: int, rows: int, rate: float) -> Finding:
    """Are more rows flagged than the rate explains? It is true to within a factor of two."""
    text = (
        f"{count:,} of {counted(rows, 'row')} {'is' if count == 1 else 'are'} flagged "
        f"({count / rows:.2%}), against {100 * rate:g}% of ordinary rows."
    )
    if binom.sf(count - 1, rows, min(2 * rate, 1)) > 0.01:
        return Finding("good", text, "flags")
    is_poor = binom.sf(count - 1, rows, min(2 * rate + 0.1, 1)) < 0.01
    return Finding("bad" if is_poor else "warning", text, "flags")


def _flagged(model: FlowDetector, scores: pd.DataFrame, blamed: pd.DataFrame) -> Section:
    figure, (axis,) = panels(width=6.0, height=3.2)
    plot_percentiles(axis, scores["percentile"], model.contamination)
    caption = "Ordinary rows follow the grey line. Above it, more rows are strange than should be."
    blocks: list[str | Picture | Table] = [Picture(figure, caption)]
    if len(blamed):
        counts = pd.crosstab(blamed["blamed_column"], blamed["reason"])
        counts = counts.reindex(columns=_REASONS, fill_value=0)
        counts = counts.loc[counts.sum(axis=1).nlargest(_COLUMNS_LISTED).index]
        caption = f"The columns that are blamed most, in {counted(len(blamed), 'flagged row')}."
        blocks.append(
            Table(["column", *_REASONS], list(counts.itertuples(name=None)), caption=caption)
        )
    return Section("Flagged rows", blocks)


def plot_percentiles(axis: Axes, percentiles: pd.Series, rate: float) -> None:
    """The share of rows that each cut would flag, beside the share of ordinary rows."""
    least = min(50 / len(percentiles), 50 * rate)
    cuts = np.geomspace(least, 100, 300)
    shares = 100 * np.searchsorted(np.sort(percentiles), cuts) / len(percentiles)
    axis.plot(cuts, cuts, color=GUIDE, linewidth=1)
    axis.plot(cuts[shares > 0], shares[shares > 0], color=DATA, label="these rows")
    axis.axvline(100 * rate, color=MODEL, linewidth=1, label="the cut")
    axis.set(xscale="log", yscale="log", xlabel="percentile", ylabel="rows below it")
    for direction in (axis.xaxis, axis.yaxis):
        direction.set_major_formatter(FuncFormatter(lambda share, _: f"{share:g}%"))
    axis.legend(frameon=False, fontsize=8)


def _strangest(scores: pd.DataFrame, numbers: list[int], show_rows: bool) -> Section:
    header = ["row", "percentile", "flagged as", "strangest cell"]
    shown = ["reason", "blamed_column"]
    text = "Each row is named by its row number, and by the cell that is to blame."
    if show_rows:
        header, shown = [*header, "holds", "expected"], [*shown, "blamed_value", "expected_value"]
    else:
        text = Message(text, " That cell appears only with ", Option("show_rows", True), ".")
    percentiles = [f"{each:.2g}" if each >= 1e-4 else "<0.0001" for each in scores["percentile"]]
    rows = [
        [str(number), percentile, *cells]
        for number, percentile, cells in zip(
            numbers, percentiles, as_written(scores[shown]), strict=True
        )
    ]
    return Section("Strangest rows", [text, Table(header, rows)])
