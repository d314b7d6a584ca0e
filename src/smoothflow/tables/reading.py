"""Read a table file twice over: as values for a model, and as cells to write out unchanged."""

import codecs
import contextlib
import gzip
import io
import os
import sys
import unicodedata
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from smoothflow.tables.cells import Spelling
from smoothflow.tables.records import sheet_records, text_records, to_frames

PARQUET_SUFFIXES = (".parquet", ".pq")
_CELLS_PER_CHUNK = 250_000
_MOST_CATEGORIES_COMPARED = 1000
_UNREAD_SUFFIXES = frozenset(
    {".xls", ".ods", ".numbers", ".json", ".jsonl", ".npz", ".zip", ".bz2", ".xz", ".zst", ".pkl"}
    | {".feather", ".arrow", ".h5", ".hdf5", ".fits", ".safetensors", ".html", ".pdf"}
)


@dataclass(frozen=True)
class TableFile:
    """Rows as they were read. Both frames are indexed by the row's number in the file."""

    name: str
    cells: pd.DataFrame
    """The file's own text, or its own types for Parquet and .npy."""
    values: pd.DataFrame
    """Numbers where a whole column is numeric, else stripped text; gaps are NaN."""
    spelling: Spelling
    typed: bool
    """Whether the format stores types, so that `cells` holds more than text."""
    notices: tuple[str, ...]


@dataclass(kw_only=True)
class TableReader:
    """Reads CSV or TSV (also gzipped, or "-" for standard input), Parquet, xlsx or .npy.

    A column whose name differs from one of `names` only in case takes that name in `values`.
    `words` lists the columns that stay text even if they hold only digits, each with the values
    that are known not to be gaps. Errors name the file and the command line's option.
    """

    path: str | os.PathLike[str]
    separator: str | None = None
    decimal: str = "."
    thousands: str | None = None
    encoding: str = "utf-8"
    skip: int = 0
    header: bool | None = None
    sheet: str | None = None
    missing: Collection[str] = ()
    not_missing: Collection[str] = ()
    names: Collection[str] = ()
    words: Mapping[str, Collection[str]] | None = None

    def __post_init__(self) -> None:
        self.name = "standard input" if str(self.path) == "-" else str(self.path)
        self.spelling = Spelling(
            decimal=self.decimal,
            thousands=self.thousands,
            missing=self.missing,
            not_missing=self.not_missing,
        )
        self._suffix = Path(self.path).suffix.lower()
        self._notices: list[str] = []

    def batches(self, cells: float) -> Iterator[TableFile]:
        """The file's rows in order, in tables of about this many cells."""
        held: list[pd.DataFrame] = []
        for chunk in self._checked_chunks():
            if sum(frame.size for frame in held) >= cells:
                batch, held = pd.concat(held), []
                yield self.table_of(batch)
            held.append(chunk)
        yield self.table_of(pd.concat(held))

    def table_of(self, cells: pd.DataFrame) -> TableFile:
        """The table that holds these of the file's rows."""
        named = cells.set_axis(_matched_names(list(cells.columns), self.names), axis=1)
        typed = self._suffix in (*PARQUET_SUFFIXES, ".npy")
        notices, parsed = list(self._notices), {}
        for name, column in named.items():
            if typed:
                parsed[name] = _without_missing(_plain_values(column), self.spelling)
            else:
                parsed[name] = self.spelling.parse(column, words=(self.words or {}).get(name))
                notices.extend(_word_notices(name, column, parsed[name], self.spelling))
        values = pd.DataFrame(parsed)
        return TableFile(self.name, cells, values, self.spelling, typed, tuple(notices))

    def _checked_chunks(self) -> Iterator[pd.DataFrame]:
        try:
            chunks = self._chunks()
            first = next(chunks, pd.DataFrame())
            _check_shape(first)
            yield first
            yield from chunks
        except UnicodeError as error:
            raise ValueError(f"{self.name}: {_undecodable(error, self.encoding)}") from None
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise ValueError(f"{self.name}: the file is damaged or cut short") from None
        except ValueError as error:
            raise ValueError(f"{self.name}: {error}") from None

    def _chunks(self) -> Iterator[pd.DataFrame]:
        suffix, skip = self._suffix, self.skip
        if skip and suffix in (*PARQUET_SUFFIXES, ".npy"):
            raise ValueError("--skip applies to text files and workbooks only")
        with _opened(self.path) as stream:
            if suffix == ".npy":
                yield from _array_chunks(self.path)
            elif suffix in PARQUET_SUFFIXES:
                yield from _parquet_chunks(stream)
            elif suffix in (".xlsx", ".xlsm"):
                rows = sheet_records(
                    stream, sheet=self.sheet, skip=skip, decimal=self.decimal, notices=self._notices
                )
                yield from to_frames(rows, skip=skip, header=self.header)
            else:
                text = _decoded(stream, self.encoding)
                records = text_records(text, separator=self.separator, skip=skip)
                yield from to_frames(records, skip=skip, header=self.header)


def read_table(path: str | os.PathLike[str], **options: Any) -> TableFile:
    """Read a whole table into memory, with the options of `TableReader`."""
    (table,) = TableReader(path=path, **options).batches(np.inf)
    return table


def _opened(path: str | os.PathLike[str]) -> contextlib.AbstractContextManager[IO[bytes]]:
    if str(path) == "-":
        return contextlib.nullcontext(sys.stdin.buffer)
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


def _parquet_chunks(stream: IO[bytes]) -> Iterator[pd.DataFrame]:
    try:
        # Without a buffer, a whole row group would be held at once, however large it is.
        file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        # pandas stores its unnamed row labels as a column.
        labels = [name for name in file.schema_arrow.names if name.startswith("__index_level_")]
        before, size = 0, _CELLS_PER_CHUNK // (len(file.schema_arrow) or 1) + 1
        for batch in file.iter_batches(size, use_threads=False):
            table = pa.Table.from_batches([batch]).drop_columns(labels)
            yield _numbered(
                table.to_pandas(ignore_metadata=True, types_mapper=pd.ArrowDtype), before
            )
            before += len(table)
    except (pa.ArrowException, OSError):
        raise ValueError("this is not a Parquet file, or it is damaged") from None


def _array_chunks(path: str | os.PathLike[str]) -> Iterator[pd.DataFrame]:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError:
        raise ValueError("this is not a .npy array of numbers, or it is damaged") from None
    if array.ndim not in (1, 2) or array.dtype.kind == "c":
        raise ValueError(
            f"a table needs rows of real numbers, not {array.dtype} of shape {array.shape}"
        )
    size = _CELLS_PER_CHUNK // (array[:1].size or 1) + 1
    for before in range(0, len(array), size):
        frame = pd.DataFrame(np.array(array[before : before + size], array.dtype.newbyteorder("=")))
        yield _numbered(frame if array.dtype.names else frame.add_prefix("x"), before)


def _numbered(frame: pd.DataFrame, before: int) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(before + 1, before + len(frame) + 1, name="row"))


def _plain_values(cells: pd.Series) -> pd.Series:
    """A column of Arrow's types in the ordinary types of pandas."""
    if not isinstance(cells.dtype, pd.ArrowDtype):
        return cells
    array = pa.array(cells)
    if pa.types.is_decimal(array.type):
        array = array.cast(pa.float64())
    elif pa.types.is_nested(array.type):
        texts = [None if value is None else str(value) for value in array.to_pylist()]
        array = pa.array(texts, pa.string())
    return array.to_pandas(date_as_object=False).set_axis(cells.index)


def _check_shape(cells: pd.DataFrame) -> None:
    if cells.empty:
        raise ValueError("the table is empty")
    name, count = Counter(cells.columns).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} columns are named {name!r}; give each its own name")


def _without_missing(column: pd.Series, spelling: Spelling) -> pd.Series:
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
