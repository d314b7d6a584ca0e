"""The report on a table model."""

import os

import numpy as np
import pandas as pd

from smoothflow.diagnostics.pairs import compare_pairs
from smoothflow.diagnostics.table import TableChecks, check_table
from smoothflow.messages import Message, Option, listed
from smoothflow.report import checks as plots
from smoothflow.report import table_verdict as judge
from smoothflow.report.comparisons import plot_column, plot_pair, plot_predictions
from smoothflow.report.formatting import as_written, column_rows
from smoothflow.report.page import Finding, Level, Page, Picture, Section, Table, Tile, Verdict
from smoothflow.report.profile import codes_section, profile_section
from smoothflow.report.radial_section import radial_section
from smoothflow.report.style import DATA, MODEL, panels
from smoothflow.tables import FlowDensity, FlowRegressor
from smoothflow.tables.errors import row_number

_MOST_COLUMNS_PLOTTED = 48
_MOST_COLUMNS_CALIBRATED = 16
_PAIRS_PLOTTED = 8


def write_report(
    model: FlowDensity | FlowRegressor,
    table: pd.DataFrame,
    path: str | os.PathLike[str],
    *,
    validation: pd.DataFrame | None = None,
    training: pd.DataFrame | None = None,
    show_rows: bool = False,
    title: str = "Table model",
    seed: int = 0,
) -> Verdict:
    """Check a fitted model against a table, write one HTML page, and return its verdict.

    Args:
        model: the fitted model.
        table: the table that it was fitted to, or a new one. The checks use the rows that the model
            was not trained on.
        path: where to write the page.
        validation: a further table of rows to check on.
        training: the table of the fit. A model from a file needs it to tell old rows from new in a
            mixed `table`, and to check for copies beside a new one.
        show_rows: print the cells and labels of the least likely rows. Otherwise the page gives
            their numbers and blamed columns only.
        title: the page's heading.
        seed: for the samples and the tests.
    """
    density = model.density_ if isinstance(model, FlowRegressor) else model
    page = table_page(
        density,
        table,
        validation=validation,
        training=training,
        show_rows=show_rows,
        title=title,
        seed=seed,
    )
    page.write(path)
    assert page.verdict is not None
    return page.verdict


def table_page(
    model: FlowDensity,
    table: pd.DataFrame,
    *,
    validation: pd.DataFrame | None = None,
    training: pd.DataFrame | None = None,
    origins: np.ndarray | None = None,
    show_rows: bool = False,
    title: str,
    footer: str = "",
    sampled_from: int = 0,
    seed: int = 0,
) -> Page:
    """The page that `write_report` writes; `table` may be `sampled_from` this many rows.

    `origins` gives each row's `Origin`, where the caller knows it.
    """
    checks = check_table(
        model, table, validation=validation, training=training, origins=origins, seed=seed
    )
    sections = [
        _predictions(model, checks),
        _columns(model, checks),
        _pairs(model, checks),
        _least_likely(checks, table.index, show_rows),
        _calibration(checks),
        _realism(checks),
        *_inside(model, checks, seed),
        _training(model),
    ]
    modelled = f"{len(model.columns_)} columns" if len(model.columns_) > 1 else model.columns_[0]
    given = f" given {listed(model.given_, 6)}" if model.given_ else ""
    held = checks.rows - checks.training_rows
    rows = f"this table's {max(checks.rows, sampled_from):,} rows"
    if sampled_from > checks.rows:
        rows = f"the {checks.rows:,} rows that were sampled from {rows}"
    return Page(
        title,
        [section for section in sections if section.blocks],
        subtitle=f"A model of {modelled}{given}. Of {rows}, "
        f"{checks.training_rows:,} were used in training and {held:,} were not.",
        verdict=judge.overall(_findings(model, checks), rows=len(checks.held_out)),
        tiles=_tiles(model, checks),
        footer=footer,
    )


def _findings(model: FlowDensity, checks: TableChecks) -> list[Finding]:
    at_fit = model.held_out_
    findings = [judge.judge_gain(at_fit["gain"], at_fit["baseline_name"])]
    if checks.calibration:
        findings.append(judge.judge_calibration(checks.calibration))
    if checks.classifier is not None:
        findings.append(judge.judge_classifier(checks.classifier))
    else:
        findings.append(Finding("warning", "There are too few rows to test its samples."))
    if checks.copying is not None:
        findings.append(judge.judge_copying(checks.copying))
    elif not checks.training_rows and not checks.unknown_rows:
        advice = Message("Copying was not checked: that needs ", Option("training"), ".")
        findings.append(Finding("note", advice))
    if checks.unknown_rows:
        # A model that keeps no digest would not know even its own table.
        level: Level = "note" if model._fitted.record.digest else "warning"
        advice = Message(
            "All these rows were taken to be new. To set aside any that the model was trained on, "
            "and to check for copies, pass the table of the fit as ",
            Option("training"),
            ".",
        )
        findings.append(Finding(level, advice))
    if checks.on_training_rows:
        text = "This table has too few held-out rows, so the checks ran on training rows, which "
        findings.append(Finding("warning", text + "flatters the model. Check it on new rows."))
    if checks.not_finite:
        text = f"{checks.not_finite:,} of the rows are impossible under the model or have no score."
        findings.append(Finding("warning", text))
    drop = at_fit["log_likelihood"] - checks.log_likelihood
    if drop > max(0.5, 4 * (at_fit["standard_error"] ** 2 + checks.standard_error**2) ** 0.5):
        text = f"These rows score {drop:.2f} nats lower than the rows held out during the fit."
        findings.append(Finding("warning", text + " They may come from another source."))
    if any(finding.level in ("warning", "bad") for finding in findings) and _was_improving(model):
        text = (
            "It was still improving when training stopped, so a larger --max-seconds should help."
        )
        findings.append(Finding("note", text))
    if left_out := list(model.types_.index[model.types_["role"] == "left out"]):
        findings.append(Finding("note", f"Left out of the model: {listed(left_out)}."))
    return findings


def _was_improving(model: FlowDensity) -> bool:
    """Whether the last quarter of training still gained on the held-out rows."""
    losses = model.history_["validation_loss"].to_numpy()
    return len(losses) > 1 and losses[: 3 * len(losses) // 4].min() - losses.min() > 0.02


def _signed(nats: float, sign: str = "-") -> str:
    return f"{nats:{sign}.2f}".replace("-", "−")


def _tiles(model: FlowDensity, checks: TableChecks) -> list[Tile]:
    at_fit = model.held_out_
    tiles = [
        Tile(
            "Log-likelihood per row",
            _signed(checks.log_likelihood),
            f"± {checks.standard_error:.2f} nats, "
            + ("in training" if checks.on_training_rows else "held out"),
        ),
        Tile("Gain over the baseline", _signed(at_fit["gain"], "+"), "nats per held-out row"),
    ]
    if checks.calibration:
        coverage = judge.mean_coverage(checks.calibration)
        tiles.append(Tile("Inside 90% intervals", f"{coverage:.1%}", "90% is ideal"))
    if checks.classifier is not None:
        tiles.append(Tile("Classifier AUC", f"{checks.classifier.auc:.2f}", "0.50 is ideal"))
    if checks.copying is not None:
        closer = f"{checks.copying.closer:.0%}"
        tiles.append(Tile("Closer to training rows", closer, "over 50%: copying"))
    return tiles


def _varying(checks: TableChecks, names: list[str]) -> list[str]:
    return [name for name in names if checks.data[name].nunique(dropna=False) > 1]


def _predictions(model: FlowDensity, checks: TableChecks) -> Section:
    """For a model of one column given others, how its predictions meet the held-out values."""
    if checks.predictions is None:
        return Section("Predictions", [])
    (target,), predicted = model.columns_, checks.predictions
    known = checks.held_out[target].notna().to_numpy()
    observed, predicted = checks.held_out[target][known], predicted[known]
    if "label" in predicted:
        right = np.mean(predicted["label"].to_numpy(object) == observed.to_numpy(object))
        text = (
            f"The likeliest {target} is the observed one in {right:.1%} of {len(observed):,} rows. "
            f"Always naming the commonest would be right in "
            f"{observed.value_counts(normalize=True).max():.1%}."
        )
        return Section("Predictions", [text])
    figure, (axis,) = panels(height=3.0)
    plot_predictions(axis, observed, predicted[["q0.05", "q0.5", "q0.95"]])
    caption = f"The 90% interval of {target} for each of up to 400 rows, and the observed value."
    return Section("Predictions", [Picture(figure, caption)])


def _columns(model: FlowDensity, checks: TableChecks) -> Section:
    blocks: list[str | Table | Picture] = []
    varying = _varying(checks, [name for name in checks.data if name in model.columns_])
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
    caption = "How each column was modelled. To override a kind, fit with --type COLUMN=KIND."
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


def _pairs(model: FlowDensity, checks: TableChecks) -> Section:
    names = _varying(checks, model.columns_ + model.given_)[:_MOST_COLUMNS_PLOTTED]
    if len(names) < 2:
        return Section("Pairs of columns", [])
    pairs = compare_pairs(checks.data[names], checks.samples[names], categorical=checks.categorical)
    pairs = pairs[pairs["first"].isin(model.columns_) | pairs["second"].isin(model.columns_)]
    if pairs.empty:
        return Section("Pairs of columns", [])
    # A few columns that mirror each other must not fill the picture, and numbers show more.
    uses = dict.fromkeys(names, 0) | dict.fromkeys(checks.categorical, 1)
    uses |= dict.fromkeys(model.types_.index[model.types_["kind"] == "determined"], 4)
    chosen: list[tuple[str, str]] = []
    worst = tuple(pairs.loc[pairs["mismatch"].idxmax(), ["first", "second"]])
    others = {(a, b): d for a, b, d, _ in pairs.itertuples(index=False) if (a, b) != worst}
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
            plot_pair(axis, checks.data, x, y, samples=samples, categorical=checks.categorical)
        right.set_ylabel("")
        right.tick_params(labelleft=False)
        if place < 2:
            left.set_title("data", fontsize=9, color=DATA)
            right.set_title("samples", fontsize=9, color=MODEL)
    caption = "Each pair twice, on the same scales. Columns with few values are jittered."
    if len(pairs) > len(chosen):
        caption += (
            f" Of {len(pairs):,} pairs, these are the most dependent and, last, the one that the "
            "samples match least."
        )
    return Section("Pairs of columns", [Picture(figure, caption)])


def _calibration(checks: TableChecks) -> Section:
    if not checks.calibration:
        return Section("Calibration", [])
    off = judge.miscalibrated(checks.calibration)
    worst = sorted(checks.calibration, key=lambda name: checks.calibration[name].p_value)
    kept = worst[:_MOST_COLUMNS_CALIBRATED]
    figure, (levels, coverage) = panels(2, height=3.2)
    plots.plot_calibration(levels, checks.transforms, highlight=off[:4])
    plots.plot_coverage(coverage, {n: c for n, c in checks.calibration.items() if n in kept})
    text = (
        "For each held-out cell, the model states a distribution given the columns before it. "
        "If it is calibrated, a tenth of the cells fall below their 10% quantile, and so on."
    )
    caption = "One line and one dot per column. A calibrated column stays mostly in the grey."
    if len(kept) < len(worst):
        caption += f" The dots are the {len(kept)} least calibrated of {len(worst)} columns."
    return Section("Calibration", [text, Picture(figure, caption)])


def _inside(model: FlowDensity, checks: TableChecks, seed: int) -> list[Section]:
    """Where the remaining loss lies and, for a radial flow, what its layers do."""
    if model.flow_ is None:
        return [codes_section(checks.transforms, seed=seed)]
    rows, context = model.flow_inputs(checks.held_out)
    # The flow sees each column on a scale of its own; a conditional one is drawn for one row.
    names = [f"{name} (scaled)" for name in model.columns_]
    shown, first = (rows, None) if context is None else (None, context[0])
    return [
        profile_section(model.flow_, rows, context, seed=seed),
        radial_section(model.flow_, shown, context=first, names=names),
    ]


def _realism(checks: TableChecks) -> Section:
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
        f"{checks.copying.sample_copies:.1%} of them equal a training row, as do "
        f"{checks.copying.held_out_copies:.1%} of held-out rows. This is no guarantee of privacy."
    )
    caption += " Right: copying would put the samples' curve to the left of the held-out rows'."
    return Section("Samples", [text, Picture(figure, "Left: t" + caption[1:])])


def _least_likely(checks: TableChecks, labels: pd.Index, show_rows: bool) -> Section:
    scores, cells = checks.least_likely, checks.least_likely_rows
    header = ["row", "percentile", "strangest cell", "surprise, nats"]
    rows: list[list[object]] = [
        [str(row_number(labels, place)), f"{percentile:.2g}", name, f"{surprise:.1f}"]
        for place, (percentile, name, surprise) in zip(
            checks.least_likely_places,
            scores[["percentile", "blamed_column", "surprise"]].itertuples(index=False),
            strict=True,
        )
    ]
    text = (
        "Every table has least likely rows, so these need not be errors. Each is named by its "
        "number, counted from 1, and by the cell that is most surprising given the rest of it."
    )
    if not show_rows:
        hidden = Message(" Their cells appear only with ", Option("show_rows", True), ".")
        return Section("Least likely rows", [Message(text, hidden), Table(header, rows)])
    shown = scores[["expected_value"]].set_axis(["expected"], axis=1)
    if labels.name != "row" and not labels.equals(pd.RangeIndex(len(labels))):
        shown.insert(0, "label", [str(label) for label in scores.index])
    first = len(header) + shown.shape[1]
    marked = {
        (place, first + cells.columns.get_loc(name))
        for place, name in enumerate(scores["blamed_column"])
        if name in cells.columns
    }
    for row, (*label, expected), own in zip(
        rows, as_written(shown), as_written(cells), strict=True
    ):
        row += [*label, expected or "a gap", *own]
    header += [*shown.columns, *map(str, cells.columns)]
    return Section("Least likely rows", [text, Table(header, rows, marked=marked)])


def _training(model: FlowDensity) -> Section:
    at_fit, history = model.held_out_, model.history_
    blocks: list[str | Picture] = [
        f"On the {at_fit['rows']:,} rows held out during the fit, the log-likelihood is "
        f"{_signed(at_fit['log_likelihood'])} nats per row in the table's own units, against "
        f"{_signed(at_fit['baseline'])} for the baseline, {at_fit['baseline_name']}. "
        "Those rows also "
        f"chose when to stop. Training stopped: {model.stop_reason_}."
    ]
    if len(history):
        figure, (axis,) = panels(height=2.6)
        plots.plot_learning_curves(axis, history, baseline=at_fit["baseline"])
        caption = "Higher is better. A held-out curve that is still rising asks for more time."
        blocks.append(Picture(figure, caption))
    return Section("Training", blocks)
