"""The part of a table that has a mean and a covariance."""

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_float_dtype, is_integer_dtype

from smoothflow.tables.cells import looks_numeric
from smoothflow.tables.errors import cell_error


def numeric_rows(table: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """The complete rows of the numeric columns that vary, and the other columns by reason.

    A stray word among numbers is refused, since leaving its column out would change the answer.
    """
    kept: dict[str, pd.Series] = {}
    left_out: dict[str, list[str]] = {}
    for name, column in table.items():
        if column.isna().all():
            left_out.setdefault("empty", []).append(name)
        elif is_bool_dtype(column) or not (is_float_dtype(column) or is_integer_dtype(column)):
            _refuse_stray_cells(column.dropna())
            left_out.setdefault("not numbers", []).append(name)
        else:
            kept[name] = column.astype(np.float64)
            if (infinite := np.isinf(kept[name].to_numpy())).any():
                raise cell_error(column, int(infinite.argmax()), "must be finite", "Make it a gap")
    rows = pd.DataFrame(kept, index=table.index).dropna()
    if len(rows) > 1 and (constant := list(rows.columns[rows.min() == rows.max()])):
        left_out["constant"] = constant
        # Their gaps need not cost any rows.
        rows = pd.DataFrame(kept).drop(columns=constant).dropna()
    return rows, left_out


def _refuse_stray_cells(column: pd.Series) -> None:
    cells = column.astype(str)
    if 2 * cells.map(looks_numeric).sum() <= len(cells):
        return
    unread = pd.to_numeric(cells, errors="coerce").isna().to_numpy()
    if unread.any():
        raise cell_error(column, int(unread.argmax()), "is mostly numbers", "Correct that cell")
