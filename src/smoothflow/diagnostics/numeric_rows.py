"""The part of a table that has a mean and a covariance."""

import numpy as np
import pandas as pd

from smoothflow.tables.schema.parsing import as_floats, parse


def numeric_rows(table: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """The complete rows of the numeric columns that vary, and the other columns by reason.

    A stray word among numbers is refused, since leaving its column out would change the answer.
    """
    kept: dict[str, np.ndarray] = {}
    left_out: dict[str, list[str]] = {}
    for name, column in table.items():
        if column.isna().all():
            left_out.setdefault("empty", []).append(name)
        elif (parsed := parse(column)).nature != "numbers":
            left_out.setdefault("not numbers", []).append(name)
        else:
            kept[name] = as_floats(parsed.values)
    rows = pd.DataFrame(kept, index=table.index).dropna()
    if len(rows) > 1 and (constant := list(rows.columns[rows.min() == rows.max()])):
        left_out["constant"] = constant
        # Their gaps need not cost any rows.
        rows = pd.DataFrame(kept).drop(columns=constant).dropna()
    return rows, left_out
