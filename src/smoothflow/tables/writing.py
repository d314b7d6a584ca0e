"""Write results as CSV or Parquet, beside the input's own cells."""

import os
import sys
from pathlib import Path

import pandas as pd

from smoothflow.storage import atomic_path
from smoothflow.tables.reading import PARQUET_SUFFIXES, TableFile

_TEXT_SUFFIXES = ("", ".csv", ".tsv", ".txt")

Destination = str | os.PathLike[str] | None


def output_format(path: Destination) -> str:
    """The format that a path's ending asks for: "csv", "tsv" or "parquet"."""
    name = "" if path is None else Path(path).name.lower()
    if name.endswith(PARQUET_SUFFIXES):
        return "parquet"
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix not in _TEXT_SUFFIXES:
        raise ValueError(f"cannot write a table as {suffix}; end {path} in .csv, .tsv or .parquet")
    return "tsv" if suffix == ".tsv" else "csv"


def write_table(frame: pd.DataFrame, path: Destination, *, decimal: str = ".") -> None:
    """Write a table, to standard output if `path` is None or "-".

    A failure leaves an existing file as it was. CSV with decimal commas uses semicolons, as
    spreadsheets expect.
    """
    kind = output_format(path)
    separator = "\t" if kind == "tsv" else ";" if decimal == "," else ","
    options = {"index": False, "sep": separator, "decimal": decimal, "lineterminator": "\n"}
    if kind != "parquet":
        # pandas prints Arrow's floats with stray digits, and ignores `decimal` for them.
        floats = {n: f"f{max(t.itemsize, 4)}" for n, t in frame.dtypes.items() if t.kind == "f"}
        frame = frame.astype(floats)
    if path is None or str(path) == "-":
        frame.to_csv(sys.stdout, **options)
        sys.stdout.flush()
        return
    with atomic_path(path) as temporary:
        if kind == "parquet":
            frame.to_parquet(temporary, index=False)
        else:
            zipped = Path(path).suffix.lower() == ".gz"
            with temporary.open("wb") as stream:
                packing = {"method": "gzip", "filename": "", "mtime": 0} if zipped else None
                frame.to_csv(stream, compression=packing, **options)


def write_beside(
    table: TableFile,
    added: pd.DataFrame,
    path: Destination,
    *,
    rows: pd.Index | None = None,
    filled: pd.DataFrame | None = None,
) -> None:
    """Write the table's own cells followed by the `added` columns, row for row.

    `rows` picks or repeats the table's rows. `filled` holds new values for some cells, and gaps
    for all the cells that stay as they are.
    """
    decimal = table.spelling.decimal
    as_text = output_format(path) != "parquet"
    cells = table.cells if table.typed or as_text else _typed_where_lossless(table)
    cells = (cells if rows is None else cells.loc[rows]).reset_index(drop=True)
    for name, column in () if filled is None else filled.reset_index(drop=True).items():
        if column.notna().any():
            own = table.cells.columns[table.values.columns.get_loc(name)]
            cells[own] = _with_values(cells[own], column, decimal)
    write_table(pd.concat([cells, added.reset_index(drop=True)], axis=1), path, decimal=decimal)


def _typed_where_lossless(table: TableFile) -> pd.DataFrame:
    """Text cells for Parquet: numbers become numbers unless digits would be lost."""
    columns = {}
    for (name, cells), (_, values) in zip(table.cells.items(), table.values.items(), strict=True):
        text = cells.str.strip()
        is_code = text.str.fullmatch(r"0[0-9]+|\+[0-9]+").any()
        too_long = values.dtype.kind == "f" and text.str.fullmatch("-?[0-9]{16,}").any()
        numeric = values.dtype.kind in "if" and not is_code and not too_long
        columns[name] = values if numeric else cells.mask(text == "")
    return pd.DataFrame(columns)


def _with_values(cells: pd.Series, values: pd.Series, decimal: str) -> pd.Series:
    """`cells` with `values` put in wherever there are some, in the cells' own type if it fits."""
    if pd.api.types.is_string_dtype(cells.dtype):
        return cells.mask(values.notna(), _as_text(values, decimal))
    merged = cells.astype(object).mask(values.notna(), values.astype(object))
    try:
        return merged.astype(cells.dtype)
    except (TypeError, ValueError):
        return merged.convert_dtypes()


def _as_text(values: pd.Series, decimal: str) -> pd.Series:
    def text(value: object) -> str:
        if isinstance(value, float):
            return repr(float(value)).removesuffix(".0").replace(".", decimal)
        return str(value)

    return values.astype(object).map(text, na_action="ignore").astype("string[pyarrow]")
