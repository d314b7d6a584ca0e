"""The part of a table that has a mean and a covariance."""

import numpy as np
import pandas as pd

from smoothflow.tables.schema.columns import Numeric
from smoothflow.tables.schema.declarations import Declaration
from smoothflow.tables.schema.inference import infer_column


def numeric_rows(
    table: pd.DataFrame, *, wanted: bool = False
) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """The complete rows of the columns that a fit takes for numbers, and the others by reason.

    Times count as seconds. Unless the columns are `wanted`, as those that a user names are,
    identifiers are left out, and so are columns whose gaps cost more cells than they bring.
    """
    kept: dict[str, np.ndarray] = {}
    left_out: dict[str, list[str]] = {}
    every = np.ones(len(table), dtype=bool)
    for name, cells in table.items():
        column = infer_column(cells, Declaration(), table=table, training=every, wanted=wanted)
        if isinstance(column, Numeric) and column.kind != "constant":
            kept[name] = column.read(cells)
        else:
            reason = column if isinstance(column, str) else f"it is {column.kind}"
            left_out.setdefault(reason, []).append(name)
    numbers = pd.DataFrame(kept, index=table.index)
    if not wanted and (sparse := _too_sparse(numbers)):
        left_out["its gaps would cost too many rows"] = sparse
        numbers = numbers.drop(columns=sparse)
    return numbers.dropna(), left_out


def _too_sparse(numbers: pd.DataFrame) -> list[str]:
    """The columns with most gaps, as many as leave the most cells in complete rows."""
    if numbers.shape[1] <= 2:
        return []
    present = numbers.notna()
    order = present.sum().sort_values(ascending=False, kind="stable").index
    rows = np.logical_and.accumulate(present[order].to_numpy(), axis=1).sum(axis=0)
    cells = rows * np.arange(1, len(order) + 1)
    return list(order[2 + int(np.argmax(cells[1:])) :])
