"""From a table model's checks to judgements in words.

A check fails only when its effect is both large enough to matter and too large for chance.
"""

import math
from collections.abc import Mapping, Sequence

from smoothflow.diagnostics.calibration import Calibration
from smoothflow.diagnostics.copying import CopyingCheck
from smoothflow.diagnostics.two_sample import TwoSampleTest
from smoothflow.messages import listed
from smoothflow.report.page import Finding, Verdict

FEW_ROWS = 100


def overall(findings: Sequence[Finding], *, rows: int) -> Verdict:
    """The verdict that the worst finding allows, with that finding first."""
    order = ("bad", "warning", "good", "note")
    findings = sorted(findings, key=lambda finding: order.index(finding.level))
    if findings[0].level == "bad":
        return Verdict("bad", "The model does not describe these rows well.", findings)
    if findings[0].level == "warning":
        return Verdict("warning", "The fit needs a look before you rely on it.", findings)
    if rows < FEW_ROWS:
        return Verdict(
            "good", f"The fit is good, as far as {rows} held-out rows can tell.", findings
        )
    return Verdict("good", "The fit is good.", findings)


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


def judge_classifier(test: TwoSampleTest) -> Finding:
    """Do the samples pass for real rows?"""
    score = f"AUC {test.auc:.2f} ± {test.standard_error:.2f}; 0.5 is a coin toss"
    surely = test.auc - 2 * test.standard_error
    if surely <= 0.52:
        return Finding("good", f"A classifier cannot tell its samples from real rows ({score}).")
    if test.auc <= 0.7:
        how = "barely" if test.auc <= 0.6 else "only weakly"
        return Finding("good", f"A classifier can {how} tell its samples from real rows ({score}).")
    largest = max(test.reliance.values())
    telling = [name for name, loss in test.reliance.items() if loss > max(largest / 3, 0)][:3]
    by = f", mostly by {listed(telling)}" if telling else ""
    return Finding(
        "bad" if surely > 0.9 else "warning" if surely > 0.6 else "note",
        f"A classifier can {'easily' if test.auc > 0.9 else 'often'} tell its samples from real "
        f"rows{by} ({score}).",
    )


def judge_copying(check: CopyingCheck) -> Finding:
    """Has the model memorised its training rows?"""
    share, rows = check.held_out_copies, len(check.held_out_distances)
    noise = math.sqrt(max(share, check.sample_copies) * (1 - share) / rows)
    excess = check.sample_copies - share
    if excess > max(0.02, 3 * noise):
        return Finding(
            "bad" if excess > 0.25 else "warning",
            f"{check.sample_copies:.0%} of its samples are copies of training rows, against "
            f"{share:.0%} of held-out rows.",
        )
    if check.closer > max(0.6, 0.5 + 3 * check.standard_error):
        return Finding(
            "warning",
            f"A sample lies closer to the training rows than a held-out row does in "
            f"{check.closer:.0%} of comparisons, where 50% is expected. Either it has memorised "
            "rows, or the held-out rows come from elsewhere.",
        )
    return Finding("good", "Its samples lie no closer to the training rows than new rows do.")
