"""Write results as CSV or Parquet, beside the input's own cells."""

import codecs
import gzip
import os
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import feather

from smoothflow.atomic import atomic_file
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


def write_table(
    rows: pd.DataFrame | Iterable[pd.DataFrame], path: Destination, *, decimal: str = "."
) -> int:
    """Write a table, whole or batch by batch, and count its rows. None or "-" is standard output.

    A failure leaves an existing file as it was. CSV with decimal commas uses semicolons, as
    spreadsheets expect.
    """
    batches = [rows] if isinstance(rows, pd.DataFrame) else rows
    kind = output_format(path)
    separator = "\t" if kind == "tsv" else ";" if decimal == "," else ","
    if path is None or str(path) == "-":
        return _write_text(batches, sys.stdout, separator, decimal)
    with atomic_file(path) as file:
        if kind == "parquet":
            return _write_parquet(batches, file, Path(path))
        if Path(path).suffix.lower() != ".gz":
            return _write_text(batches, codecs.getwriter("utf-8")(file), separator, decimal)
        with gzip.GzipFile("", "wb", 6, file, mtime=0) as stream:
            return _write_text(batches, codecs.getwriter("utf-8")(stream), separator, decimal)


def _write_text(batches: Iterable[pd.DataFrame], stream: Any, separator: str, decimal: str) -> int:
    count = 0
    for frame in batches:
        # pandas prints Arrow's floats with stray digits, and ignores `decimal` for them.
        floats = {n: f"f{max(t.itemsize, 4)}" for n, t in frame.dtypes.items() if t.kind == "f"}
        frame.astype(floats).to_csv(
            stream,
            header=not count,
            index=False,
            sep=separator,
            decimal=decimal,
            lineterminator="\n",
        )
        count += len(frame)
    stream.flush()
    return count


def _write_parquet(batches: Iterable[pd.DataFrame], sink: Any, path: Path) -> int:
    """Batches wait on disk, since a column's type is known only after the last one."""
    with tempfile.TemporaryDirectory(prefix=".smoothflow-", dir=path.parent) as folder:
        files: list[Path] = []
        types: dict[str, list[pa.DataType]] = {}
        count = 0
        for frame in batches:
            table = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
            for name, column in zip(table.column_names, table.columns, strict=True):
                seen = types.setdefault(name, [])
                if column.null_count < len(column):
                    seen.append(column.type)
            files.append(Path(folder, str(len(files))))
            feather.write_feather(table, files[-1], compression="uncompressed")
            count += len(table)
        schema = pa.schema(
            [(f.name, _common_type(types[f.name] or [f.type])) for f in table.schema]
        )
        with pq.ParquetWriter(sink, schema) as writer:
            for file in files:
                writer.write_table(_in_schema(feather.read_table(file), schema))
                file.unlink()
    return count


def _common_type(types: list[pa.DataType]) -> pa.DataType:
    schemas = [pa.schema([("column", kind)]) for kind in types]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return pa.large_string()


def _in_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    columns = [
        pa.nulls(len(table), kind) if column.null_count == len(table) else column.cast(kind)
        for column, kind in zip(table.columns, schema.types, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def beside(
    table: TableFile,
    added: pd.DataFrame,
    path: Destination,
    *,
    rows: pd.Index | None = None,
    filled: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """The table's own cells followed by the `added` columns, row for row, to write to `path`.

    `rows` picks or repeats the table's rows. `filled` holds new values for some cells, and gaps
    for all the cells that stay as they are.
    """
    decimal = table.spelling.decimal
    needs_types = output_format(path) == "parquet" and not table.typed
    cells = _typed_where_lossless(table) if needs_types else table.cells
    cells = (cells if rows is None else cells.loc[rows]).reset_index(drop=True)
    for name, column in () if filled is None else filled.reset_index(drop=True).items():
        if column.notna().any():
            own = table.cells.columns[table.values.columns.get_loc(name)]
            cells[own] = _with_values(cells[own], column, decimal)
    return pd.concat([cells, added.reset_index(drop=True)], axis=1)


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


def as_text(values: pd.Series, decimal: str) -> pd.Series:
    """Values of any types as the cells of a text file; gaps stay gaps."""

    def text(value: object) -> str:
        if isinstance(value, float):
            return repr(float(value)).removesuffix(".0").replace(".", decimal)
        return str(value)

    return values.astype(object).map(text, na_action="ignore").astype("string[pyarrow]")
