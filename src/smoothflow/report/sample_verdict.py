"""Judgements on a table model's samples: whether they pass for real, are valid, and name nobody.

A check fails only when its effect is both large enough to matter and too large for chance.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from smoothflow.diagnostics.copying import CopyingCheck
from smoothflow.diagnostics.two_sample import TwoSampleTest
from smoothflow.diagnostics.validity import ValidityCheck
from smoothflow.messages import listed
from smoothflow.report.page import Finding

# What samples are used for, and the checks that each use relies on.
_USES = {
    "trying out an analysis": ("classifier", "pairs"),
    "testing software that expects valid rows": ("rules", "habits"),
    "sharing in place of the real rows": ("copies", "membership"),
}
_NEAREST_SHARE = 0.05


def judge_classifier(test: TwoSampleTest) -> Finding:
    """Do the samples pass for real rows?"""
    score = f"AUC {test.auc:.2f} ± {test.standard_error:.2f}; 0.5 is a coin toss"
    surely = test.auc - 2 * test.standard_error
    if surely <= 0.52 or test.auc <= 0.6:
        how = "cannot" if surely <= 0.52 else "can barely"
        text = f"A classifier {how} tell its samples from real rows ({score})."
        return Finding("good", text, "classifier")
    largest = max(test.reliance.values())
    telling = [name for name, loss in test.reliance.items() if loss > max(largest / 3, 0)][:3]
    by = f", mostly by {listed(telling)}" if telling else ""
    how = "easily" if test.auc > 0.9 else "often" if test.auc > 0.7 else "sometimes"
    return Finding(
        "bad" if surely > 0.9 else "warning" if surely > 0.6 and test.auc > 0.7 else "note",
        f"A classifier can {how} tell its samples from real rows{by} ({score}).",
        "classifier",
    )


def judge_pairs(pairs: pd.DataFrame) -> Finding:
    """Do the samples keep the dependence between each two columns?"""
    excess = pairs["mismatch"] - 1.5 * pairs["noise"]
    lost = pairs[excess > 0.06].sort_values("mismatch", ascending=False)
    if lost.empty:
        return Finding("good", "Every pair of columns goes together as in the real rows.", "pairs")
    first, second, mismatch = lost.iloc[0][["first", "second", "mismatch"]]
    text = (
        f"{first} and {second} do not go together as in the real rows: {mismatch:.0%} of the "
        "samples would have to move."
    )
    if len(lost) > 1:
        text += f" {len(lost):,} of {len(pairs):,} pairs differ."
    return Finding("bad" if excess.max() > 0.25 else "warning", text, "pairs")


def judge_rules(check: ValidityCheck) -> Finding:
    """Are the samples valid as often as real rows?"""
    real, drawn = check.rules["real"].to_numpy(float), check.rules["samples"].to_numpy(float)
    noise = np.sqrt(real * (1 - real) / check.real_rows + drawn * (1 - drawn) / check.sample_rows)
    # A rule that so many rows kept may still fail in three of as many more.
    broken = check.rules[drawn - real > np.maximum(max(0.01, 3 / check.searched_rows), 4 * noise)]
    shares = check.real_invalid, check.samples_invalid
    excess = shares[1] - shares[0]
    if broken.empty and excess <= max(0.02, 3 * check.noise(*shares)):
        text = "Its samples keep the orders, implications, sums and ranges of the real rows."
        return Finding("good", text, "rules")
    worst = (check.rules if broken.empty else broken)[:2]
    examples = listed(
        (f"“{rule.text}” ({rule.samples:.1%})" for rule in worst.itertuples()), width=200
    )
    return Finding(
        "bad" if excess > 0.1 + 2 * check.noise(*shares) else "warning",
        f"{shares[1]:.1%} of its samples break a rule of the real rows, against {shares[0]:.1%} of "
        f"held-out rows. They most often break {examples}.",
        "rules",
    )


def judge_habits(check: ValidityCheck) -> Finding:
    """Do the samples keep the heaps and calendars of the real rows?"""
    lost = [
        habit
        for habit in check.habits.itertuples()
        if habit.real - habit.samples > max(0.05, 4 * check.noise(habit.real, habit.samples))
        and habit.samples < 0.8 * habit.real
    ]
    if not lost:
        text = "Its samples keep the common values and calendars of the real rows."
        return Finding("good", text, "habits")
    text = (
        f"{lost[0].text} in {lost[0].real:.0%} of held-out rows, but in only "
        f"{lost[0].samples:.0%} of the samples."
    )
    if others := dict.fromkeys(h.columns[0] for h in lost if h.columns != lost[0].columns):
        text += f" The samples also miss the usual values of {listed(others)}."
    return Finding("warning", text, "habits")


def judge_copying(check: CopyingCheck) -> Finding:
    """Has the model memorised its training rows?"""
    # Copies, exact or blurred, crowd in where only a few held-out rows come.
    near = np.quantile(check.held_out_distances, _NEAREST_SHARE)
    usual = max(np.mean(check.held_out_distances <= near), check.repeated, _NEAREST_SHARE)
    noise = math.sqrt(
        usual
        * (1 - usual)
        * sum(1 / len(d) for d in (check.held_out_distances, check.sample_distances))
    )
    crowded = np.mean(check.sample_distances <= near) - usual
    share = max(
        crowded / max(1 - usual, 0.01) * (crowded > max(0.02, 4 * noise)),
        check.copied * (check.copied > max(0.1, 3 * check.copied_error)),
    )
    if share <= 0:
        text = "Its samples lie no closer to the training rows than to other real rows."
        return Finding("good", text, "copies")
    return Finding(
        "bad" if share > 0.25 else "warning",
        f"About {min(share, 1):.0%} of its samples are in effect copies of training rows.",
        "copies",
    )


def judge_membership(auc: float, error: float) -> Finding:
    """Could somebody who holds the model tell, by a row's score, that it was in the table?"""
    score = f"AUC {auc:.2f} ± {error:.2f}"
    if auc <= 0.6 or auc - 3 * error <= 0.5:
        how = "does not tell" if auc - 2 * error <= 0.52 else "hardly tells"
        text = f"A row's score {how} whether the model was trained on it ({score})."
        return Finding("good", text, "membership")
    return Finding(
        "bad" if auc - 2 * error > 0.8 else "warning",
        f"Training rows score higher than others ({score}), so the model file hints at who was in "
        "the table. Either it has memorised rows, or the others come from elsewhere.",
        "membership",
    )


def uses(findings: Sequence[Finding]) -> Finding:
    """What the samples are fit for, in plain words."""
    ran = {finding.check for finding in findings}
    failed = {finding.check for finding in findings if finding.level in ("warning", "bad")}
    unfit = [use for use, checks in _USES.items() if failed.intersection(checks)]
    untested = [use for use, checks in _USES.items() if checks[0] not in ran and use not in unfit]
    fit = [use for use in _USES if use not in unfit + untested]

    def sentence(opening: str, chosen: Iterable[str], joint: str) -> list[str]:
        return [f"{opening} for {joined}."] if (joined := joint.join(chosen)) else []

    sentences = sentence("The samples are fit", fit, ", and for ")
    sentences += sentence(f"{'They' if fit else 'The samples'} are not fit", unfit, ", nor for ")
    sentences += sentence(
        f"{'They' if sentences else 'The samples'} were not tested", untested, ", nor for "
    )
    return Finding("note", " ".join([*sentences, "This is not differential privacy."]), "uses")
