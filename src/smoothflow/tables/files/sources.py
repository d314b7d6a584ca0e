"""From a file of any format to chunks of its own cells, indexed by their row."""

import codecs
import contextlib
import gzip
import io
import json
import sys
import unicodedata
import zlib
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from smoothflow.messages import Message, Option, counted, notify, shortened
from smoothflow.tables.errors import NoRowsError
from smoothflow.tables.files.body import named_chunks
from smoothflow.tables.files.delimited import DelimitedText
from smoothflow.tables.files.escaping import unescaped
from smoothflow.tables.files.outline import Outline, Record, find_outline, has_row_names
from smoothflow.tables.files.workbooks import Worksheet

PARQUET_SUFFIXES = (".parquet", ".pq")
UNNAMED_LABELS = "__index_level_"
"""How the columns begin in which pandas stores row labels that have no name."""

_CELLS_PER_CHUNK = 250_000
_UNREAD_SUFFIXES = frozenset(
    {".xls", ".ods", ".numbers", ".json", ".jsonl", ".npz", ".zip", ".bz2", ".xz", ".zst", ".pkl"}
    | {".feather", ".arrow", ".h5", ".hdf5", ".fits", ".safetensors", ".html", ".pdf"}
)


@dataclass(kw_only=True)
class Source:
    """A table file, with the options that say where its cells are.

    `separator`, `schema` and `worksheet` are known once the first chunk has been read.
    """

    path: Path
    sep: str | None
    decimal: str | None
    encoding: str | None
    skip: int | None
    header: bool | None
    sheet: str | None
    most_columns: int | None

    def __post_init__(self) -> None:
        self.name = "standard input" if str(self.path) == "-" else str(self.path)
        self._suffix = self.path.suffix.lower()
        self.is_typed = self._suffix in (*PARQUET_SUFFIXES, ".npy")
        self.separator: str | None = None
        self.schema: pa.Schema | None = None
        self.worksheet: Worksheet | None = None

    def chunks(self) -> Generator[pd.DataFrame]:
        """At least one chunk. Errors name the file."""
        try:
            chunks = self._chunks()
            if (first := next(chunks, pd.DataFrame())).empty:
                raise NoRowsError("the table is empty", self.schema.names if self.schema else first)
            name, count = Counter(first.columns).most_common(1)[0]
            if count > 1:
                raise ValueError(f"{count} columns are named {name!r}; give each its own name")
            yield first
            yield from chunks
        except UnicodeError as error:
            raise ValueError(Message(self._undecodable(error), file=self.name)) from None
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise ValueError(Message("the file is damaged or cut short", file=self.name)) from None
        except NoRowsError as error:
            raise NoRowsError(Message(error.args[0], file=self.name), error.names) from None
        except ValueError as error:
            problem = error.args[0] if isinstance(error.args[0], Message) else str(error)
            row = getattr(problem, "row", None)
            raise ValueError(Message(problem, file=self.name, row=row)) from None

    def _chunks(self) -> Iterator[pd.DataFrame]:
        if self.skip is not None and (self.skip < 0 or (self.skip and self.is_typed)):
            raise ValueError(Message(Option("skip"), " counts lines of a text file or a workbook"))
        with self._opened() as stream:
            if self._suffix == ".npy":
                yield from self._array_chunks()
            elif self._suffix in PARQUET_SUFFIXES:
                yield from self._parquet_chunks(stream)
            elif self._suffix in (".xlsx", ".xlsm"):
                yield from self._sheet_chunks(stream)
            else:
                yield from self._text_chunks(stream)

    def _opened(self) -> contextlib.AbstractContextManager[IO[bytes]]:
        file = self.path
        if str(file) == "-":
            return contextlib.nullcontext(sys.stdin.buffer)
        if file.is_dir():
            raise ValueError("this is a folder, not a table file")
        if not file.exists():
            raise ValueError("there is no such file")
        if self._suffix in _UNREAD_SUFFIXES:
            formats = "CSV, TSV, Parquet, .xlsx or .npy"
            raise ValueError(f"a table must be {formats}, not {self._suffix}")
        return gzip.open(file) if self._suffix == ".gz" else file.open("rb")  # type: ignore[return-value]

    def _undecodable(self, error: UnicodeError) -> Message:
        near = ""
        if isinstance(error, UnicodeDecodeError):
            near = f" near {bytes(error.object[max(error.start - 12, 0) : error.end + 8])!r}"
        return Message(
            f"the text{near} is not {self.encoding or 'utf-8'}; name its encoding, such as ",
            Option("encoding", "cp1252"),
            " (Excel's CSV) or ",
            Option("encoding", "utf-16"),
            " (Excel's Unicode text)",
        )

    def _check_width(self, width: int) -> None:
        if self.most_columns is not None and width > self.most_columns:
            problem = f"the table has {width:,} columns and the limit is {self.most_columns}: "
            raise ValueError(Message(problem, "choose some with ", Option("columns")))

    def _outline(self, records: list[Record], first_row: int) -> Outline:
        outline = find_outline(records, header=self.header, first_row=first_row)
        self._check_width(sum(map(bool, outline.names)))
        above = [" ".join(record).strip() for record in records[: outline.above]]
        if title := next(filter(None, above), None):
            notify(
                f"Skipped {counted(outline.above, 'row')} above the table, starting with "
                f"{shortened(title, 40)!r}.",
                file=self.name,
            )
        return outline

    def _text_chunks(self, stream: IO[bytes]) -> Iterator[pd.DataFrame]:
        try:
            codec = codecs.lookup(self.encoding or "utf-8").name
            decoded = io.TextIOWrapper(
                stream, "utf-8-sig" if codec == "utf-8" else codec, newline=""
            )
        except LookupError:
            option = Option("encoding", self.encoding)
            raise ValueError(Message(option, " is unknown; try cp1252 or utf-16")) from None
        with decoded:
            text = DelimitedText(decoded, sep=self.sep, decimal=self.decimal, skip=self.skip or 0)
            self.separator = text.separator
            outline = self._outline(text.records, text.first_row)
            names = outline.names
            if any(name.startswith("'") for name in names):
                names = unescaped(pd.Series(names, dtype="string[pyarrow]")).tolist()
            if self.separator != "," and has_row_names(names, text.records[outline.start :]):
                names = ["rownames", *names]
                notify("The header lacks a first name, so that column is rownames.", file=self.name)
            # Rows may all end with a separator that the header lacks, or the other way round.
            widths = Counter(len(each) for each in text.records[outline.start :] if any(each))
            least = max((place + 1 for place, name in enumerate(names) if name), default=1)
            width = max(widths.most_common(1)[0][0] if widths else 1, least)
            blocks = text.blocks(outline.start, width)
            first_row = text.first_row + outline.start
            yield from named_chunks(blocks, _composed(names[:width]), first_row, self.name)

    def _sheet_chunks(self, stream: IO[bytes]) -> Iterator[pd.DataFrame]:
        sheet = Worksheet(stream, name=self.name, sheet=self.sheet, skip=self.skip or 0)
        outline = self._outline(sheet.records, sheet.first_row)
        table = sheet.table(outline.start, len(outline.names), self.decimal or ".")
        names = _composed(outline.names) + [""] * (table.num_columns - len(outline.names))
        self.worksheet, sheet.names = sheet, [name or f"x{p}" for p, name in enumerate(names)]
        yield from named_chunks([(table, {})], names, sheet.first_row + outline.start, self.name)

    def _parquet_chunks(self, stream: IO[bytes]) -> Iterator[pd.DataFrame]:
        try:
            # Without a buffer, a whole row group would be held at once, however large it is.
            file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            self.schema, labels = _with_range_as_column(file.schema_arrow)
            self._check_width(sum(not n.startswith(UNNAMED_LABELS) for n in self.schema.names))
            before, size = 0, _CELLS_PER_CHUNK // (len(self.schema) or 1) + 1
            for batch in file.iter_batches(size, use_threads=False):
                table = pa.Table.from_batches([batch])
                if labels is not None:
                    counted_labels = labels[0] + labels[1] * np.arange(before, before + len(table))
                    table = table.append_column(self.schema.names[-1], pa.array(counted_labels))
                cells = table.to_pandas(ignore_metadata=True, types_mapper=pd.ArrowDtype)
                yield _numbered(cells, before)
                before += len(table)
        except (pa.ArrowException, OSError):
            raise ValueError("this is not a Parquet file, or it is damaged") from None

    def _array_chunks(self) -> Iterator[pd.DataFrame]:
        try:
            array = np.lib.format.open_memmap(self.path, mode="r")
        except ValueError:
            raise ValueError("this is not a .npy array of numbers, or it is damaged") from None
        if array.ndim not in (1, 2) or array.dtype.kind == "c":
            raise ValueError(
                f"a table needs rows of real numbers, not {array.dtype} of shape {array.shape}"
            )
        self._check_width(len(array.dtype.names or ()) or array[:1].size)
        size, native = _CELLS_PER_CHUNK // (array[:1].size or 1) + 1, array.dtype.newbyteorder("=")
        for before in range(0, len(array), size):
            frame = pd.DataFrame(np.array(array[before : before + size], native))
            yield _numbered(frame if array.dtype.names else frame.add_prefix("x"), before)


def _composed(names: list[str]) -> list[str]:
    return [unicodedata.normalize("NFC", name) for name in names]


def _numbered(frame: pd.DataFrame, before: int) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(before + 1, before + len(frame) + 1, name="row"))


def _with_range_as_column(schema: pa.Schema) -> tuple[pa.Schema, tuple[int, int] | None]:
    """The schema with a column for labels that pandas stored as a range, and its start and step.

    A range from 0 says nothing, but any other must follow its rows if they are picked or repeated.
    """
    described = schema.pandas_metadata or {}
    (labels, *_) = described.get("index_columns") or [None]
    if not isinstance(labels, dict) or (labels["start"], labels["step"]) == (0, 1):
        return schema, None
    field = f"{UNNAMED_LABELS}0__"
    described["index_columns"] = [field]
    column = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
    described["columns"].append({"name": labels["name"], "field_name": field, **column})
    metadata = {**schema.metadata, b"pandas": json.dumps(described).encode()}
    widened = schema.append(pa.field(field, pa.int64())).with_metadata(metadata)
    return widened, (labels["start"], labels["step"])
