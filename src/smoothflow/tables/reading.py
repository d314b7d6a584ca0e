"""Read a table file twice over: as values for a model, and as cells to write out unchanged."""

import codecs
import gzip
import io
import os
import sys
import unicodedata
import zlib
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from smoothflow.tables.cells import Spelling
from smoothflow.tables.records import sheet_records, text_records, to_frame

PARQUET_SUFFIXES = (".parquet", ".pq")
_MOST_CATEGORIES_COMPARED = 1000
_UNREAD_SUFFIXES = frozenset(
    {".xls", ".ods", ".numbers", ".json", ".jsonl", ".npz", ".zip", ".bz2", ".xz", ".zst", ".pkl"}
    | {".feather", ".arrow", ".h5", ".hdf5", ".fits", ".safetensors", ".html", ".pdf"}
)


@dataclass(frozen=True)
class TableFile:
    """A table as it was read. Both frames are indexed by the row's number in the file."""

    name: str
    cells: pd.DataFrame
    """The file's own text, or its own types for Parquet and .npy."""
    values: pd.DataFrame
    """Numbers where a whole column is numeric, else stripped text; gaps are NaN."""
    spelling: Spelling
    typed: bool
    """Whether the format stores types, so that `cells` holds more than text."""
    notices: tuple[str, ...]


def read_table(
    path: str | os.PathLike[str],
    *,
    separator: str | None = None,
    decimal: str = ".",
    thousands: str | None = None,
    encoding: str = "utf-8",
    skip: int = 0,
    header: bool | None = None,
    sheet: str | None = None,
    missing: Collection[str] = (),
    not_missing: Collection[str] = (),
    names: Collection[str] = (),
    words: Mapping[str, Collection[str]] | None = None,
) -> TableFile:
    """Read CSV or TSV (also gzipped, or "-" for standard input), Parquet, xlsx or .npy.

    A column whose name differs from one of `names` only in case takes that name in `values`.
    `words` lists the columns that stay text even if they hold only digits, each with the values
    that are known not to be gaps. Errors name the file and the command line's option.
    """
    spelling = Spelling(
        decimal=decimal, thousands=thousands, missing=missing, not_missing=not_missing
    )
    name = "standard input" if str(path) == "-" else str(path)
    suffix = Path(path).suffix.lower()
    typed = suffix in (*PARQUET_SUFFIXES, ".npy")
    notices: list[str] = []
    try:
        with _opened(path) as stream:
            if typed:
                if skip:
                    raise ValueError("--skip applies to text files and workbooks only")
                cells, values = _read_array(stream) if suffix == ".npy" else _read_parquet(stream)
            elif suffix in (".xlsx", ".xlsm"):
                rows = sheet_records(
                    stream, sheet=sheet, skip=skip, decimal=decimal, notices=notices
                )
                cells = to_frame(rows, skip=skip, header=header)
            else:
                text = _decoded(stream, encoding)
                records = text_records(text, separator=separator, skip=skip)
                cells = to_frame(records, skip=skip, header=header)
        _check_shape(cells)
    except UnicodeError as error:
        raise ValueError(f"{name}: {_undecodable(error, encoding)}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise ValueError(f"{name}: the file is damaged or cut short") from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None

    matched = _matched_names(list(cells.columns), names)
    if typed:
        values = values.apply(_without_missing, spelling=spelling).set_axis(matched, axis=1)
    else:
        parsed = {}
        for column, text in cells.set_axis(matched, axis=1).items():
            parsed[column] = spelling.parse(text, words=(words or {}).get(column))
            notices.extend(_word_notices(column, text, parsed[column], spelling))
        values = pd.DataFrame(parsed)
    return TableFile(name, cells, values, spelling, typed, tuple(notices))


def _opened(path: str | os.PathLike[str]) -> IO[bytes]:
    if str(path) == "-":
        return io.BytesIO(sys.stdin.buffer.read())
    file = Path(path)
    if file.is_dir():
        raise ValueError("this is a folder, not a table file")
    if not file.exists():
        raise ValueError("there is no such file")
    suffix = file.suffix.lower()
    if suffix in _UNREAD_SUFFIXES:
        raise ValueError(f"a table must be CSV, TSV, Parquet, .xlsx or .npy, not {suffix}")
    return gzip.open(file) if suffix == ".gz" else file.open("rb")  # type: ignore[return-value]


def _decoded(stream: IO[bytes], encoding: str) -> IO[str]:
    try:
        codec = codecs.lookup(encoding).name
        return io.TextIOWrapper(stream, "utf-8-sig" if codec == "utf-8" else codec, newline="")
    except LookupError:
        raise ValueError(f"--encoding {encoding} is unknown; try cp1252 or utf-16") from None


def _undecodable(error: UnicodeError, encoding: str) -> str:
    near = ""
    if isinstance(error, UnicodeDecodeError):
        near = f" near {bytes(error.object[max(error.start - 12, 0) : error.end + 8])!r}"
    return (
        f"the text{near} is not {encoding}; name its encoding, such as --encoding cp1252 "
        "(Excel's CSV) or --encoding utf-16 (Excel's Unicode text)"
    )


def _read_parquet(stream: IO[bytes]) -> tuple[pd.DataFrame, pd.DataFrame]:
    try:
        table = pq.ParquetFile(stream).read()
    except (pa.ArrowException, OSError):
        raise ValueError("this is not a Parquet file, or it is damaged") from None
    # pandas stores its unnamed row labels as a column.
    table = table.drop_columns([c for c in table.column_names if c.startswith("__index_level_")])
    cells = table.to_pandas(ignore_metadata=True, types_mapper=pd.ArrowDtype)
    for place, field in enumerate(table.schema):
        if pa.types.is_decimal(field.type):
            table = table.set_column(place, field.name, table[place].cast(pa.float64()))
        elif pa.types.is_nested(field.type):
            as_text = [None if value is None else str(value) for value in table[place].to_pylist()]
            table = table.set_column(place, field.name, pa.array(as_text, pa.string()))
    values = table.to_pandas(ignore_metadata=True, date_as_object=False)
    return _numbered(cells), _numbered(values)


def _read_array(stream: IO[bytes]) -> tuple[pd.DataFrame, pd.DataFrame]:
    try:
        array = np.lib.format.read_array(stream, allow_pickle=False)
    except ValueError:
        raise ValueError("this is not a .npy array of numbers, or it is damaged") from None
    if array.ndim not in (1, 2) or array.dtype.kind == "c":
        raise ValueError(
            f"a table needs rows of real numbers, not {array.dtype} of shape {array.shape}"
        )
    frame = pd.DataFrame(array.astype(array.dtype.newbyteorder("=")))
    frame = _numbered(frame if array.dtype.names else frame.add_prefix("x"))
    return frame, frame


def _numbered(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def _check_shape(cells: pd.DataFrame) -> None:
    if cells.empty:
        raise ValueError("the table is empty")
    name, count = Counter(cells.columns).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} columns are named {name!r}; give each its own name")


def _without_missing(column: pd.Series, *, spelling: Spelling) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return spelling.without_codes(column)
    return column.mask(column.isin(spelling.missing)) if spelling.missing else column


def _matched_names(found: list[str], wanted: Collection[str]) -> list[str]:
    def folded(name: str) -> str:
        return unicodedata.normalize("NFC", name).strip().casefold()

    absent = {folded(name): name for name in wanted if name not in found}
    alike = Counter(map(folded, found))
    return [
        absent.get(folded(name), name) if name not in wanted and alike[folded(name)] == 1 else name
        for name in found
    ]


def _word_notices(name: str, cells: pd.Series, values: pd.Series, spelling: Spelling) -> list[str]:
    """Point out the readings of a text column that its author may not have meant."""
    if values.dtype.kind in "if" or values.isna().all():
        return []
    notices = []
    if taken := set(cells[values.isna()].str.strip()) - {"", *spelling.missing}:
        word = min(taken)
        notices.append(f"Read {word!r} in {name} as a gap; --not-missing '{word}' keeps it.")
    counts = values.value_counts()
    if len(counts) <= _MOST_CATEGORIES_COMPARED:
        first: dict[str, str] = {}
        for word in counts.index:
            bare = unicodedata.normalize("NFKC", word).casefold().rstrip(".")
            # Short codes differ in case on purpose: genotypes, elements, units.
            if len(bare) > 2 and first.setdefault(bare, word) != word:
                notices.append(
                    f"Row {values.index[values == word][0]} spells {name} {word!r} and others "
                    f"{first[bare]!r}; these count as two categories."
                )
                break
    return notices
