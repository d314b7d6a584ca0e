"""From a table model's checks to judgements in words.

A check fails only when its effect is both large enough to matter and too large for chance.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from smoothflow.diagnostics.calibration import Calibration
from smoothflow.diagnostics.rows import Evidence
from smoothflow.diagnostics.table import TableChecks
from smoothflow.messages import Message, Option, listed
from smoothflow.report import sample_verdict
from smoothflow.report.drift import judge_drift
from smoothflow.report.page import Finding, Verdict
from smoothflow.tables import FlowDensity
from smoothflow.tables.fingerprints import Origin

FEW_ROWS = 100


def table_verdict(model: FlowDensity, evidence: Evidence, checks: TableChecks) -> Verdict:
    """The verdict that the worst finding allows, with that finding first."""
    findings = [
        *_on_scores(model, checks),
        *_on_samples(checks),
        *_on_evidence(model, evidence, checks),
    ]
    failed = [f for level in ("bad", "warning") for f in findings if f.level == level]
    if failed and checks.origin != Origin.NEW and _was_improving(model):
        text = "It was still improving when training stopped, so a larger "
        findings.append(
            Finding("note", Message(text, Option("max_seconds"), " should help."), "training")
        )
    if left_out := list(model.types_.index[model.types_["role"] == "left out"]):
        findings.append(Finding("note", f"Left out of the model: {listed(left_out)}.", "columns"))
    # A model of one column given others is there to predict, and not to be sampled.
    uses = [] if checks.predictions is not None else [sample_verdict.uses(findings)]
    passed = [f for level in ("good", "note") for f in findings if f.level == level]
    level, rows = failed[0].level if failed else "good", len(checks.held_out)
    limit = f", as far as {rows} held-out rows can tell" if rows < FEW_ROWS else ""
    headlines = {
        "bad": "The model does not describe these rows well.",
        "warning": "The fit needs a look before you rely on it.",
        "good": f"The fit is good{limit}.",
    }
    if level == "bad" and all(f.check in ("copies", "membership") for f in failed):
        headlines["bad"] = "The model gives away its training rows."
    return Verdict(level, headlines[level], failed + uses + passed, _figures(checks))


def _on_scores(model: FlowDensity, checks: TableChecks) -> Iterator[Finding]:
    at_fit = model.held_out_
    if checks.gain is not None:
        baseline = at_fit["baseline_name"] + " fitted to these rows" * (checks.origin == Origin.NEW)
        yield replace(judge_gain(checks.gain, baseline), check="gain")
    if checks.calibration:
        yield replace(judge_calibration(checks.calibration), check="calibration")
    if checks.not_finite:
        text = f"{checks.not_finite:,} of the rows are impossible under the model or have no score."
        yield Finding("warning", text, "scores")
    if checks.drift is not None:
        yield judge_drift(checks.drift)
    drop = at_fit["log_likelihood"] - checks.log_likelihood
    if drop > max(0.5, 4 * math.hypot(at_fit["standard_error"], checks.standard_error)):
        text = f"These rows score {drop:.2f} nats lower than the rows held out during the fit."
        yield Finding("warning", text + " They may come from another source.", "likelihood")


def _on_samples(checks: TableChecks) -> Iterator[Finding]:
    if checks.classifier is None or checks.validity is None:
        yield Finding("warning", "There are too few rows to test its samples.", "rows")
        return
    yield sample_verdict.judge_classifier(checks.classifier)
    if len(checks.pairs):
        yield sample_verdict.judge_pairs(checks.pairs)
    yield sample_verdict.judge_rules(checks.validity)
    if len(checks.validity.habits):
        yield sample_verdict.judge_habits(checks.validity)
    if checks.copying is not None:
        yield sample_verdict.judge_copying(checks.copying)
    if checks.membership is not None:
        yield sample_verdict.judge_membership(*checks.membership)


def _on_evidence(model: FlowDensity, evidence: Evidence, checks: TableChecks) -> Iterator[Finding]:
    """What the checks could not know."""
    if checks.origin == Origin.TRAINED:
        text = "This table has too few held-out rows, so the checks ran on training rows, which "
        yield Finding("warning", text + "flatters the model. Check it on new rows.", "rows")
    elif evidence.training is None and (evidence.table.origins == Origin.UNKNOWN).any():
        text = (
            "All these rows were taken to be new. To set aside any that the model was trained on, "
            "and to check for copies, pass the table of the fit as "
        )
        # A model that keeps no digest would not know even its own table.
        knows = model._fitted.record.digest is not None
        yield Finding(
            "note" if knows else "warning", Message(text, Option("training"), "."), "rows"
        )
    elif checks.copying is None and checks.classifier is not None:
        text = "Copying was not checked: that needs the table of the fit as "
        yield Finding("note", Message(text, Option("training"), "."), "rows")
    if evidence.table.weights is None:
        text = (
            "The model was fitted with weights, but these rows have none, so the checks may fail "
        )
        yield Finding("warning", text + "a right model. Pass the weights too.", "weights")


def _was_improving(model: FlowDensity) -> bool:
    """Whether the last quarter of training still gained on the held-out rows."""
    losses = model.history_["validation_loss"].to_numpy()
    return len(losses) > 1 and losses[: 3 * len(losses) // 4].min() - losses.min() > 0.02


def _figures(checks: TableChecks) -> dict[str, Any]:
    """The verdict's numbers. One that was not measured, or is not finite, is None."""
    figures = {
        "log_likelihood": checks.log_likelihood,
        "standard_error": checks.standard_error,
        "gain": checks.gain,
        "coverage": mean_coverage(checks.calibration) if checks.calibration else None,
        "classifier_auc": checks.classifier and checks.classifier.auc,
        "invalid_samples": checks.validity and checks.validity.samples_invalid,
        "invalid_rows": checks.validity and checks.validity.real_invalid,
        "copies": checks.copying and checks.copying.copied,
        "membership_auc": checks.membership and checks.membership[0],
    }
    drift = None if checks.drift is None else checks.drift.reset_index().to_dict("records")
    return {"rows": len(checks.held_out), "drift": drift} | {
        name: value if isinstance(value, float) and math.isfinite(value) else None
        for name, value in figures.items()
    }


def judge_gain(gain: float, baseline: str) -> Finding:
    """Is the model worth more than its baseline?"""
    if not math.isfinite(gain):
        return Finding("warning", f"The gain over {baseline} could not be measured.")
    if gain >= 0.1:
        text = f"It beats {baseline} by {gain:.2f} nats per row"
        if gain < 10:
            times = float(f"{math.exp(gain):.2g}")
            text += f": a typical held-out row is {times:,g} times as likely"
        return Finding("good", text + ".")
    if gain > -0.25:
        return Finding(
            "note",
            f"It is about level with {baseline} ({gain:+.2f} nats per held-out row), "
            "which may be all that this table needs.",
        )
    return Finding(
        "bad" if gain < -1 else "warning",
        f"It is {-gain:.2f} nats per held-out row worse than {baseline}. Train for longer, or "
        "check the columns' kinds.",
    )


def miscalibrated(columns: Mapping[str, Calibration]) -> list[str]:
    """The columns whose probabilities are off by more than 5 points, worst first."""
    names = [
        name
        for name, check in columns.items()
        if check.largest_error > 0.05 and check.p_value < 0.01 / len(columns)
    ]
    return sorted(names, key=lambda name: -columns[name].largest_error)


def mean_coverage(columns: Mapping[str, Calibration]) -> float:
    """The share of all held-out cells inside their 90% interval."""
    cells = sum(check.rows for check in columns.values())
    return sum(check.coverage_90 * check.rows for check in columns.values()) / cells


def judge_calibration(columns: Mapping[str, Calibration]) -> Finding:
    """Can the model's intervals be trusted?"""
    coverage = mean_coverage(columns)
    if off := miscalibrated(columns):
        worst = columns[off[0]].largest_error
        return Finding(
            "bad" if worst > 0.25 else "warning",
            f"Its probabilities for {listed(off)} are off by up to {100 * worst:.0f} percentage "
            f"points. Its 90% intervals hold {coverage:.0%} of all held-out values.",
        )
    # Cells of one row may fail together, so the rows, not the cells, set the noise.
    rows = max(check.rows for check in columns.values())
    if abs(coverage - 0.9) > max(0.04, 2.5 * math.sqrt(0.09 / rows)):
        return Finding(
            "warning",
            f"Its intervals are too {'narrow' if coverage < 0.9 else 'wide'}: those that claim "
            f"90% hold {coverage:.0%} of held-out values.",
        )
    return Finding("good", f"Its 90% intervals hold {coverage:.0%} of held-out values.")
