"""The report on a table model."""

import os
from typing import Any

import numpy as np
import pandas as pd

from smoothflow.diagnostics.rows import Evidence
from smoothflow.diagnostics.table import TableChecks, check_table
from smoothflow.messages import Message, Option, listed
from smoothflow.report import checks as plots
from smoothflow.report import sample_sections
from smoothflow.report import table_verdict as judge
from smoothflow.report.comparisons import plot_predictions
from smoothflow.report.detector_report import detector_page
from smoothflow.report.drift import drift_section
from smoothflow.report.formatting import as_written
from smoothflow.report.page import Page, Picture, Section, Table, Tile, Verdict
from smoothflow.report.profile import codes_section, profile_section
from smoothflow.report.radial_section import radial_section
from smoothflow.report.style import panels
from smoothflow.tables import FlowClassifier, FlowDensity, FlowDetector, FlowRegressor
from smoothflow.tables.errors import row_number
from smoothflow.tables.fingerprints import Origin

_MOST_COLUMNS_CALIBRATED = 16


def write_report(
    model: FlowDensity | FlowDetector | FlowRegressor | FlowClassifier,
    table: pd.DataFrame,
    path: str | os.PathLike[str],
    *,
    validation: pd.DataFrame | None = None,
    training: pd.DataFrame | None = None,
    sample_weight: Any = None,
    samples: pd.DataFrame | None = None,
    show_rows: bool = False,
    title: str = "Table model",
    seed: int = 0,
) -> Verdict:
    """Check a fitted model against a table, write one HTML page, and return its verdict.

    Args:
        model: the fitted model. A detector gets a page on its flags and on drift.
        table: the table that it was fitted to, or a new one. The checks use the rows that the model
            was not trained on.
        path: where to write the page.
        validation: a further table of rows to check on.
        training: the table of the fit. A model from a file needs it to tell old rows from new in a
            mixed `table`, and to check for copies beside a new one.
        sample_weight: a weight for each row of `table`, or the name of their column. By default
            those of the fit.
        samples: synthetic rows to judge, in place of fresh ones from the model.
        show_rows: print the cells and labels of the least likely rows. Otherwise the page gives
            their numbers and blamed columns only.
        title: the page's heading.
        seed: for the samples and the tests.

    Returns:
        The `Verdict` that opens the page.

    Example:
        >>> table = pd.DataFrame({"a": np.random.default_rng(0).normal(size=200)})
        >>> detector = sf.FlowDetector(max_steps=2, random_state=0).fit(table)
        >>> sf.report.write_report(detector, table + 5, "batch.html").level
        'bad'
    """
    density = model if isinstance(model, FlowDensity | FlowDetector) else model.density_
    evidence = Evidence.of(
        density, table, validation=validation, training=training, sample_weight=sample_weight
    )
    page = table_page(
        density, evidence, samples=samples, show_rows=show_rows, title=title, seed=seed
    )
    page.write(path)
    assert page.verdict is not None
    return page.verdict


def table_page(
    model: FlowDensity | FlowDetector,
    evidence: Evidence,
    *,
    title: str,
    samples: pd.DataFrame | None = None,
    show_rows: bool = False,
    footer: str = "",
    sampled_from: int = 0,
    seed: int = 0,
) -> Page:
    """The page that `write_report` writes. The table may be `sampled_from` this many rows."""
    if isinstance(model, FlowDetector):
        if samples is not None or evidence.validation is not None:
            option = Option("validation" if samples is None else "samples")
            raise ValueError(Message("The report on a detector takes no ", option))
        facts: dict[str, Any] = {"footer": footer, "sampled_from": sampled_from, "seed": seed}
        return detector_page(model, evidence, title=title, show_rows=show_rows, **facts)
    checks = check_table(model, evidence, samples=samples, seed=seed)
    sections = [
        drift_section(checks.drift),
        _predictions(model, checks),
        sample_sections.columns_section(model, checks),
        sample_sections.pairs_section(model, checks),
        sample_sections.validity_section(checks),
        _least_likely(checks, evidence.table.table.index, show_rows),
        _calibration(checks),
        sample_sections.realism_section(checks),
        *_inside(model, checks, seed),
        _training(model),
    ]
    modelled = f"{len(model.columns_)} columns" if len(model.columns_) > 1 else model.columns_[0]
    given = f" given {listed(model.given_, 6)}" if model.given_ else ""
    count, trained = len(evidence.table.origins), np.sum(evidence.table.origins == Origin.TRAINED)
    rows = f"this table's {max(count, sampled_from):,} rows"
    if sampled_from > count:
        rows = f"the {count:,} rows that were sampled from {rows}"
    use = f"Of {rows}, {trained:,} were used in training and {count - trained:,} were not."
    if (evidence.table.origins == Origin.UNKNOWN).all():
        use = f"The checks take {rows} to be new."
    return Page(
        title,
        [section for section in sections if section.blocks],
        subtitle=f"A model of {modelled}{given}. {use}",
        verdict=judge.table_verdict(model, evidence, checks),
        tiles=_tiles(checks),
        footer=footer,
    )


def _signed(nats: float, sign: str = "-") -> str:
    return f"{nats:{sign}.2f}".replace("-", "−")


def _tiles(checks: TableChecks) -> list[Tile]:
    tiles = [
        Tile(
            "Log-likelihood per row",
            _signed(checks.log_likelihood),
            f"± {checks.standard_error:.2f} nats, "
            + ("in training" if checks.origin == Origin.TRAINED else "held out"),
        ),
    ]
    if checks.gain is not None:
        tiles.append(Tile("Gain over the baseline", _signed(checks.gain, "+"), "nats per row"))
    if checks.calibration:
        coverage = judge.mean_coverage(checks.calibration)
        tiles.append(Tile("Inside 90% intervals", f"{coverage:.1%}", "90% is ideal"))
    if checks.classifier is not None:
        tiles.append(Tile("Classifier AUC", f"{checks.classifier.auc:.2f}", "0.50 is ideal"))
    if (valid := checks.validity) is not None:
        hint = f"{valid.real_invalid:.1%} of real rows"
        tiles.append(Tile("Invalid samples", f"{valid.samples_invalid:.1%}", hint))
    return tiles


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
    whole_rows: Any = model._model()
    columns = whole_rows.columns

    def unscale(feature: int, latent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        axis = columns[feature].axis
        values = axis.value_at(latent)
        return values, np.exp(-axis.scaled(axis.position(values))[1])

    names = [str(column.name) for column in columns]
    # A conditional flow is drawn for one row.
    shown, first = (rows, None) if context is None else (None, context[0])
    return [
        profile_section(model.flow_, rows, context, seed=seed),
        radial_section(model.flow_, shown, context=first, names=names, unscale=unscale),
    ]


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
        "row number, and by the cell that is most surprising given the rest of it."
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
