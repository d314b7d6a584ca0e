"""Could the samples be real rows? They should keep the rules and habits that real rows have."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from smoothflow.diagnostics.patterns import Pattern, find_habits, find_rules

_MOST_CELLS_SEARCHED, _LEAST_ROWS_SEARCHED = 1_000_000, 2000


@dataclass(frozen=True)
class ValidityCheck:
    """How held-out rows and samples keep the patterns of a table.

    Attributes:
        rules: a row for each order, implication, sum and range, with its `kind`, its `text`, and
            the shares of `real` rows and of `samples` that break it. The worst excess is first.
        habits: the same for heaps and calendars, with the shares that have each. The largest
            shortfall is first.
        real_invalid, samples_invalid: the shares that break any rule.
        real_rows, sample_rows: how many rows those shares are of.
        searched_rows: how many the patterns were found in.
    """

    rules: pd.DataFrame
    habits: pd.DataFrame
    real_invalid: float
    samples_invalid: float
    real_rows: int
    sample_rows: int
    searched_rows: int

    def noise(self, real: float, samples: float) -> float:
        """The standard error of the difference between two shares, if they are truly equal."""
        rows = self.real_rows + self.sample_rows
        pooled = (real * self.real_rows + samples * self.sample_rows) / rows
        return float(np.sqrt(pooled * (1 - pooled) * rows / self.real_rows / self.sample_rows))


def check_validity(
    training: pd.DataFrame,
    held_out: pd.DataFrame,
    samples: pd.DataFrame,
    *,
    categorical: Collection[str] = (),
    kinds: Collection[str] = ("order", "implication", "sum", "range"),
) -> ValidityCheck:
    """Find the patterns of the `training` rows, and test `held_out` rows and `samples` on them.

    Args:
        training: the real rows that the model learned from.
        held_out: other real rows, with the same columns.
        samples: the synthetic rows to judge.
        categorical: the columns whose numbers are codes.
        kinds: the sorts of rules to test.

    Returns:
        A record with the tables `rules` and `habits`, and in `real_invalid` and `samples_invalid`
        the shares of rows that break any rule.

    Example:
        >>> low, width = np.random.default_rng(0).random((2, 400))
        >>> rows = pd.DataFrame({"low": low, "high": low + width / 5})
        >>> swapped = rows.rename(columns={"low": "high", "high": "low"})[["low", "high"]]
        >>> sf.diagnostics.check_validity(rows[:300], rows[300:], swapped).samples_invalid
        1.0
    """
    most = max(_MOST_CELLS_SEARCHED // training.shape[1], _LEAST_ROWS_SEARCHED)
    training = training.sample(min(most, len(training)), random_state=0)
    rules = [rule for rule in find_rules(training, categorical) if rule.kind in kinds]
    broken, real_invalid, samples_invalid = _shares(rules, held_out, samples)
    kept = _shares(find_habits(training, categorical), held_out, samples)[0]
    return ValidityCheck(
        rules=broken.iloc[np.argsort(broken["real"] - broken["samples"], kind="stable")],
        habits=kept.iloc[np.argsort(kept["samples"] - kept["real"], kind="stable")],
        real_invalid=real_invalid,
        samples_invalid=samples_invalid,
        real_rows=len(held_out),
        sample_rows=len(samples),
        searched_rows=len(training),
    )


def _shares(
    patterns: list[Pattern], real: pd.DataFrame, samples: pd.DataFrame
) -> tuple[pd.DataFrame, float, float]:
    """The share of rows that each pattern's test marks, and the shares that any marks."""
    both = pd.concat([real, samples[real.columns]], ignore_index=True)
    rows, ever = [], np.zeros(len(both), dtype=bool)
    for pattern in patterns:
        marked = pattern.test(both)
        ever |= marked
        shares = (part.mean() for part in np.split(marked, [len(real)]))
        rows.append((pattern.kind, pattern.columns, pattern.text, *shares))
    table = pd.DataFrame(rows, columns=["kind", "columns", "text", "real", "samples"])
    return table, float(ever[: len(real)].mean()), float(ever[len(real) :].mean())
