"""Write a table as CSV, TSV or Parquet, whole or batch by batch."""

import gzip
import json
import sys
import tempfile
from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import feather

from smoothflow.atomic import PathLike, atomic_file, is_stream
from smoothflow.messages import printable
from smoothflow.tables.files.escaping import escaped
from smoothflow.tables.files.sources import PARQUET_SUFFIXES
from smoothflow.tables.schema.parsing import have_several_zones

_TEXT = "string[pyarrow]"
_TEXT_SUFFIXES = ("", ".csv", ".tsv", ".txt")


def output_format(path: PathLike | None) -> str:
    """The format that a path's ending asks for: "csv", "tsv" or "parquet"."""
    name = "" if path is None else Path(path).name.lower()
    if name.endswith(PARQUET_SUFFIXES):
        return "parquet"
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix not in _TEXT_SUFFIXES and not (path is None or is_stream(path)):
        raise ValueError(f"cannot write a table as {suffix}; end {path} in .csv, .tsv or .parquet")
    return "tsv" if suffix == ".tsv" else "csv"


def write_table(
    rows: pd.DataFrame | Iterable[pd.DataFrame],
    path: PathLike | None,
    *,
    decimal: str = ".",
    raw_text: bool = False,
    like: pa.Schema | None = None,
) -> int:
    """Write a table as the commands do.

    A failure leaves an existing file as it was.

    Args:
        rows: a data frame, or several with the same columns. Their index is not written.
        path: its ending chooses the format. None or "-" is standard output.
        decimal: the decimal mark in text. Decimal commas come with semicolons between cells.
        raw_text: leave text that a spreadsheet would run as a formula without its apostrophe.
        like: the schema of a Parquet file whose columns these rows carry. Parquet output keeps its
            metadata, by which pandas finds its row labels and its own types.

    Returns:
        The number of rows written.

    Example:
        >>> sf.write_table(pd.DataFrame({"price": [1.5], "note": ["=1+1"]}), "out.csv", decimal=",")
        1
        >>> from pathlib import Path
        >>> print(Path("out.csv").read_text())
        price;note
        1,5;'=1+1
        <BLANKLINE>
    """
    batches = [rows] if isinstance(rows, pd.DataFrame) else rows
    kind = output_format(path)
    separator = "\t" if kind == "tsv" else ";" if decimal == "," else ","

    def write_text(write: Callable[[str], object], *, is_terminal: bool) -> int:
        count = 0
        for number, frame in enumerate(batches):
            if number == 0:
                names = [pd.Series([str(name)], dtype=_TEXT) for name in frame.columns]
                write(_lines([_shown(name, raw_text, is_terminal) for name in names], separator))
            columns = [_cells(each, decimal, raw_text, is_terminal) for _, each in frame.items()]
            write(_lines(columns, separator))
            count += len(frame)
        return count

    def write_bytes(file: BinaryIO | gzip.GzipFile, *, is_terminal: bool) -> int:
        count = write_text(lambda text: file.write(text.encode()), is_terminal=is_terminal)
        file.flush()
        return count

    if path is None or str(path) == "-":
        if sys.stdout.isatty() or not hasattr(sys.stdout, "buffer"):
            return write_text(sys.stdout.write, is_terminal=sys.stdout.isatty())
        # A pipe gets UTF-8, as a file does, whatever the locale.
        sys.stdout.flush()
        return write_bytes(sys.stdout.buffer, is_terminal=False)
    with atomic_file(path) as file:
        if kind == "parquet":
            with scratch_folder(path) as folder:
                return _write_parquet(batches, file, Path(folder), like)
        if Path(path).suffix.lower() != ".gz":
            return write_bytes(file, is_terminal=file.isatty())
        # With no name or time in the header, equal tables give equal files.
        with gzip.GzipFile("", "wb", 6, file, mtime=0) as zipped:
            return write_bytes(zipped, is_terminal=False)


def scratch_folder(output: PathLike | None) -> "tempfile.TemporaryDirectory[str]":
    """A private folder beside an output, since the system's temporary one often lies in memory."""
    parent = None if output is None or is_stream(output) else Path(output).resolve().parent
    return tempfile.TemporaryDirectory(prefix=".smoothflow-", dir=parent)


def as_text(values: pd.Series, decimal: str) -> pd.Series:
    """Values of any types as the cells of a text file; gaps stay gaps."""
    if values.dtype.kind == "f":
        numbers = values.to_numpy(f"f{max(values.dtype.itemsize, 4)}", na_value=np.nan)
        text = pd.Series(pa.array(numbers, from_pandas=True).cast(pa.string()), dtype=_TEXT)
        # Arrow turns to exponents from 1e10, where amounts and codes still want their digits.
        if (is_long := (np.abs(numbers) >= 1e10) & (np.abs(numbers) < 1e16)).any():
            text[is_long] = [np.format_float_positional(x, trim="-") for x in numbers[is_long]]
        return text.str.replace(".", decimal, regex=False).set_axis(values.index)
    if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.kind not in "iuU":
        array = pa.array(values)
        if pa.types.is_timestamp(array.type):
            # pandas leaves out the time of day if every cell lies at midnight.
            values = array.to_pandas().set_axis(values.index)
        else:
            values = pd.Series(array.to_pylist(), values.index, object)
    if values.dtype == object or isinstance(values.dtype, pd.CategoricalDtype):
        return values.astype(object).map(lambda x: _text_of(x, decimal), "ignore").astype(_TEXT)
    return (
        values.astype(str).astype(_TEXT).mask(values.isna())
        if values.dtype.kind in "mM"
        else values.astype(_TEXT)
    )


def _text_of(value: object, decimal: str) -> str:
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0").replace(".", decimal)
    return f"{value:f}".replace(".", decimal) if isinstance(value, Decimal) else str(value)


def _cells(column: pd.Series, decimal: str, raw_text: bool, is_terminal: bool) -> pd.Series:
    text = as_text(column, decimal).fillna("")
    return text if column.dtype.kind in "biuf" else _shown(text, raw_text, is_terminal)


def _shown(text: pd.Series, raw_text: bool, is_terminal: bool) -> pd.Series:
    text = text if raw_text else escaped(text)
    return text.map(printable).astype(_TEXT) if is_terminal else text


def _lines(columns: list[pd.Series], separator: str) -> str:
    """Columns of text as lines of CSV. pandas' writer would leave a carriage return unquoted."""
    # A line of one empty cell would pass for a blank line.
    special = f'["\r\n{separator}]' + "|^$" * (len(columns) == 1)
    cells = []
    for text in columns:
        if (needs_quotes := text.str.contains(special)).any():
            text = text.mask(needs_quotes, '"' + text.str.replace('"', '""') + '"')
        cells.append(pa.array(text).cast(pa.large_string()))
    lines = pc.binary_join_element_wise(*cells, pa.scalar(separator, pa.large_string()))
    return "\n".join([*lines.to_pylist(), ""])


def _write_parquet(
    batches: Iterable[pd.DataFrame],
    sink: BinaryIO,
    folder: Path,
    like: pa.Schema | None,
) -> int:
    """Batches wait in `folder`, since a column's type is known only after the last one."""
    files: list[Path] = []
    types: dict[str, list[pa.DataType]] = {}
    count = 0
    for frame in batches:
        table = pa.Table.from_pandas(_with_offsets_kept(frame), preserve_index=False, nthreads=1)
        for name, column in zip(table.column_names, table.columns, strict=True):
            seen = types.setdefault(name, [])
            if column.null_count < len(column):
                seen.append(column.type)
        files.append(folder / str(len(files)))
        feather.write_feather(table, files[-1], compression="uncompressed")
        count += len(table)
    if not files:
        raise ValueError("there is no table to write")
    fields = [
        (field.name, common_type(types[field.name] or [field.type])) for field in table.schema
    ]
    schema = pa.schema(fields) if like is None else _described_as(pa.schema(fields), like)
    with pq.ParquetWriter(sink, schema) as writer:
        for file in files:
            writer.write_table(_in_schema(feather.read_table(file), schema))
            file.unlink()
    return count


def _with_offsets_kept(frame: pd.DataFrame) -> pd.DataFrame:
    """A column of Parquet has one zone, so times from several go as text."""
    frame = frame.copy(deep=False)
    for place in np.flatnonzero(frame.dtypes == "object"):
        if have_several_zones(cells := frame.iloc[:, place]):
            frame.isetitem(place, as_text(cells, "."))
    return frame


def _described_as(schema: pa.Schema, like: pa.Schema) -> pa.Schema:
    """The schema with what `like` says of itself, and of the columns that kept their type."""
    kept = {
        f.name: f for f in like if f.name in schema.names and f.type == schema.field(f.name).type
    }
    metadata = dict(like.metadata or {})
    if (described := like.pandas_metadata) is not None:
        # The new columns have text for names, whatever the old ones had.
        described["column_indexes"] = []
        described["columns"] = [c for c in described["columns"] if c.get("field_name") in kept]
        metadata[b"pandas"] = json.dumps(described).encode()
    return pa.schema([kept.get(field.name, field) for field in schema], metadata)


def common_type(types: list[pa.DataType]) -> pa.DataType:
    """The narrowest type that holds all of these; text if there is no other."""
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
