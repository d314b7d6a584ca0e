"""An input's own cells, carried to the output beside the answers about them."""

import numpy as np
import pandas as pd

from smoothflow.tables.files.reading import TableFile
from smoothflow.tables.files.writing import as_text


def beside(
    table: TableFile,
    added: pd.DataFrame,
    *,
    typed: bool,
    rows: pd.Index | None = None,
    filled: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """The table's own cells followed by the `added` columns. An empty row stays empty.

    Args:
        added: one row for each of `rows` that is not empty.
        typed: whether the output stores types, as Parquet does.
        rows: the numbers of the rows to write, which may repeat; by default all.
        filled: new values for some cells, in the rows of `added`. A gap leaves a cell as it is.
    """
    rows = table.cells.index if rows is None else rows
    cells = _typed_where_lossless(table) if typed and not table.typed else table.cells
    cells = cells.loc[rows].reset_index(drop=True)
    places = np.flatnonzero(rows.isin(table.values.index))
    own_names = table.own_names
    for name, column in () if filled is None else _spread(filled, places, len(rows)).items():
        if column.notna().any():
            own = own_names[name]
            cells[own] = _with_values(cells[own], column, table.decimal)
    return pd.concat([cells, _spread(added, places, len(rows))], axis=1)


def _spread(frame: pd.DataFrame, places: np.ndarray, count: int) -> pd.DataFrame:
    """The frame's rows at these `places` among `count` rows, with gaps between."""
    if len(places) == count:
        return frame.reset_index(drop=True)
    exact = {"i": "Int64", "u": "UInt64", "b": "boolean"}
    types = {name: exact[kind.kind] for name, kind in frame.dtypes.items() if kind.kind in exact}
    return frame.astype(types).set_axis(places).reindex(range(count))


def _typed_where_lossless(table: TableFile) -> pd.DataFrame:
    """Text cells for Parquet: numbers become numbers unless digits would be lost."""
    columns = {}
    for (name, cells), (_, values) in zip(table.cells.items(), table.values.items(), strict=True):
        text = cells.str.strip()
        is_code = text.str.fullmatch(r"0[0-9]+|\+[0-9]+").any()
        too_long = values.dtype.kind == "f" and text.str.fullmatch("-?[0-9]{16,}").any()
        numeric = values.dtype.kind in "if" and not is_code and not too_long
        columns[name] = values if numeric or values.isna().all() else cells.mask(text == "")
    return pd.DataFrame(columns)


def _with_values(cells: pd.Series, values: pd.Series, decimal: str) -> pd.Series:
    """`cells` with `values` put in wherever there are some, in the cells' own type if it fits."""
    if pd.api.types.is_string_dtype(cells.dtype):
        return cells.mask(values.notna(), as_text(values, decimal))
    merged = cells.astype(object).mask(values.notna(), values.astype(object))
    try:
        return merged.astype(cells.dtype)
    except (TypeError, ValueError):
        return merged.convert_dtypes()
