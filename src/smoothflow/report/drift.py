"""What a report says of the columns that drifted."""

import pandas as pd

from smoothflow.messages import listed
from smoothflow.report.page import Finding, Section, Table


def judge_drift(drift: pd.DataFrame) -> Finding:
    """Are the new rows like those of the fit? `drift` is the answer of the model's method."""
    moved, unrelated = (drift.index[drift["change"] == kind] for kind in ("margin", "relation"))
    if not drift["drifted"].any():
        return Finding("good", "No column has drifted since the fit.", "drift")
    sentences = [f"The distribution of {listed(moved)} has changed."] * (len(moved) > 0)
    sentences += [f"The relation of {listed(unrelated)} to other columns has changed."] * (
        len(unrelated) > 0
    )
    return Finding("warning", " ".join(sentences), "drift")


def drift_section(drift: pd.DataFrame | None) -> Section:
    """The columns that changed, if any did."""
    if drift is None or not drift["drifted"].any():
        return Section("Drift", [])
    rows = [
        [name, change, f"{margin:.1%}", f"{relation:.1%}"]
        for name, _, change, margin, relation, _ in drift[drift["drifted"]].itertuples()
    ]
    text = (
        "These columns differ from the rows of the fit, the worst first. A margin is a column's "
        "own distribution, and a relation is how it goes with the others. Each change is a share "
        "of the rows."
    )
    return Section("Drift", [text, Table(["column", "changed in", "margin", "relation"], rows)])
