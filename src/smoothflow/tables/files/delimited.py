"""From delimited text to blocks of cells. Arrow splits the rows; here they get their numbers."""

import csv
import functools
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from smoothflow.messages import Message, Option
from smoothflow.tables.files.escaping import unescaped
from smoothflow.tables.files.outline import ROWS_INSPECTED, Record, is_comment
from smoothflow.tables.schema.parsing import are_values
from smoothflow.tables.schema.texts import bytes_of

LONGEST_ROW = 16_000_000
"""In characters."""

_BLOCK = 8_000_000
_SEPARATORS = "\t;|,"
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
# Marks where a block ends. If Arrow does not give it back as a row, a quote is still open.
_LAST_LINE = "\ufffe"
_LONGEST_INSPECTED = 100_000


class DelimitedText:
    """A text file whose first `records` are inspected before its `blocks` are read.

    `first_row` is the number of the first record.
    """

    def __init__(self, stream: IO[str], *, sep: str | None, decimal: str | None, skip: int) -> None:
        self._stream, self.first_row = stream, skip + 1
        for _ in range(skip):
            if not self._line():
                break
        lines = self._head()
        if 20 * sum(line.count("\0") for line in lines) > sum(map(len, lines)):
            option = Option("encoding", "utf-16")
            raise ValueError(Message("this is not UTF-8 text; if it is a text file, try ", option))
        stated = re.fullmatch(r'"?sep=(.)"?[,;]*\s*', lines[0], re.IGNORECASE) if lines else None
        if stated:
            lines, self.first_row = lines[1:], self.first_row + 1
        mark = _SEPARATOR_NAMES.get(sep, sep) if sep else stated and stated[1]
        if mark and not (len(mark) == 1 and mark.isascii() and mark not in '"\r\n'):
            raise ValueError(
                Message(Option("sep"), f" takes one character, 'tab' or 'space', not {sep!r}")
            )
        self.separator = mark or _find_separator(lines, decimal)
        self._lines = lines
        self.records, self._line_counts = _records(map(self._tidied, lines), self._delimiter)

    @property
    def _delimiter(self) -> str:
        return "\x1f" if self.separator == " " else self.separator

    def _line(self) -> str:
        line = self._stream.readline(LONGEST_ROW + 1)
        if len(line) > LONGEST_ROW:
            raise ValueError(f"a line is longer than the limit of {LONGEST_ROW:,} characters")
        return line

    def _head(self) -> list[str]:
        lines: list[str] = []
        size = 0
        while len(lines) < ROWS_INSPECTED and (size < _LONGEST_INSPECTED or len(lines) < 20):
            if not (line := self._line()):
                break
            lines.append(line)
            size += len(line)
        return lines

    def _tidied(self, text: str) -> str:
        """The text without the spaces that align columns or stand outside quotes."""
        if self.separator == " ":
            text = re.sub(r"(?m)^[ \t]+|[ \t]+(?=\r?$)", "", text)
            return re.sub(r'("[^"]*")|[ \t]+', lambda found: found[1] or "\x1f", text)
        if ' "' not in text:
            return text
        mark = re.escape(self.separator)
        quoted = rf'(?:^|(?<=[{mark}\r\n])) *("(?:[^"]|"")*+") *(?=[{mark}\r\n]|$)'
        return re.sub(quoted, r"\1", text)

    def blocks(self, start: int, width: int) -> Iterator[tuple[pa.Table, dict[int, Record]]]:
        """The rows from record number `start` on, as `width` columns of text.

        Each block comes with those of its rows that had another width, by their positions. In the
        block, these are cut or padded.
        """
        text, row = "".join(self._lines[self._line_counts[start] :]), self.first_row + start
        while text := "".join([text, self._stream.read(_BLOCK), self._line()]):
            table, odd, is_open = self._split(text, width)
            while is_open:
                text += self._up_to_a_quote(row + len(table) - 1, len(text))
                table, odd, is_open = self._split(text, width)
            if '"' in text:
                self._refuse_swallowed_rows(table, row)
            yield _unescaped(table) if "'" in text else table, odd
            text, row = "", row + len(table)

    def _up_to_a_quote(self, row: int, size: int) -> str:
        lines, quotes = [], 0
        while quotes % 2 == 0:
            lines.append(self._line())
            quotes, size = quotes + lines[-1].count('"'), size + len(lines[-1])
            if not lines[-1] or size > LONGEST_ROW + _BLOCK:
                raise _unmatched(row)
        return "".join(lines)

    def _split(self, text: str, width: int) -> tuple[pa.Table, dict[int, Record], bool]:
        """The rows of whole lines, those of another width, and whether a quote is still open."""
        if self.separator != " ":
            table, odd, is_open = self._split_as_it_is(text, width)
            # Tidying is slow, and only needed if a quote has come through as part of a cell.
            if '"' not in text or not (odd or is_open or any(map(_has_loose_quote, table.columns))):
                return table, odd, is_open
        return self._split_as_it_is(self._tidied(text), width)

    def _split_as_it_is(self, text: str, width: int) -> tuple[pa.Table, dict[int, Record], bool]:
        ending = "" if text.endswith(("\n", "\r")) else "\n"
        data = text.encode() + (ending + _LAST_LINE + self._delimiter * (width - 1)).encode()
        lines: dict[int, str] = {}

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            lines[row.number - 1] = row.text
            return "skip"

        names = [str(place) for place in range(width)]
        table = arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            arrow_csv.ParseOptions(
                delimiter=self._delimiter,
                newlines_in_values='"' in text,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
            ),
        )
        odd = {place: _records([line], self._delimiter)[0][0] for place, line in lines.items()}
        if odd:
            fitted = [(record + [""] * width)[:width] for record in odd.values()]
            more = pa.Table.from_arrays(list(zip(*fitted, strict=True)), schema=table.schema)
            is_odd = np.isin(np.arange(len(table) + len(odd)), list(odd))
            order = np.argsort(np.argsort(is_odd, kind="stable"))
            table = pa.concat_tables([table, more]).take(order)
        is_open = table[0][-1].as_py() != _LAST_LINE
        return table if is_open else table[:-1], odd, is_open

    def _refuse_swallowed_rows(self, table: pa.Table, row: int) -> None:
        """Two stray quotes make one cell of all the rows between them."""
        marks = table.num_columns - 1
        for column in table.columns if marks else ():
            if not any(np.any(bytes_of(chunk)[0] == ord("\n")) for chunk in column.chunks):
                continue
            for place in np.flatnonzero(pc.match_substring(column, "\n").to_numpy()):
                inner = column[place].as_py().splitlines()[1:-1]
                if len(inner) > 1 and all(line.count(self._delimiter) == marks for line in inner):
                    raise _unmatched(row + int(place))


def _has_loose_quote(column: pa.ChunkedArray) -> bool:
    has_quote = any(b'"' in bytes_of(chunk)[0].tobytes() for chunk in column.chunks)
    return has_quote and pc.any(pc.match_substring_regex(column, '^ +"')).as_py()


def _unescaped(table: pa.Table) -> pa.Table:
    for place, column in enumerate(table.columns):
        if pc.any(pc.starts_with(column, "'")).as_py():
            cells = unescaped(pd.Series(pd.arrays.ArrowStringArray(column)))
            table = table.set_column(place, table.field(place), pa.array(cells, column.type))
    return table


def _unmatched(row: int) -> ValueError:
    return ValueError(Message(f"row {row} has an unmatched quote", row=row))


def _records(lines: Iterable[str], mark: str) -> tuple[list[Record], list[int]]:
    """The records of a few lines, and how many lines precede each."""
    records, starts = [], [0]
    # The csv module refuses long cells, and nothing is learned from their length.
    long_cell = re.compile(rf'([^"{re.escape(mark)}\r\n]{{1000}})[^"{re.escape(mark)}\r\n]+')
    lines = [
        long_cell.sub(r"\1", line) if len(line) > _LONGEST_INSPECTED else line for line in lines
    ]
    while starts[-1] < len(lines):
        first = starts[-1]
        reader = csv.reader(map(lines.__getitem__, range(first, len(lines))), delimiter=mark)
        try:
            record, used = next(reader), reader.line_num
        except csv.Error:
            record, used = lines[first][:_LONGEST_INSPECTED].split(mark), 1
        # A quote that a title opens and never closes must not swallow the table.
        if used > 1 and (first + used == len(lines) or is_comment(lines[first])):
            is_closed = "".join(lines[first : first + used]).count('"') % 2 == 0
            if not is_closed or is_comment(lines[first]):
                record, used = lines[first].rstrip("\r\n").split(mark), 1
        records.append(record or [""])
        starts.append(first + used)
    return records, starts


def _find_separator(lines: list[str], decimal: str | None) -> str:
    """The mark that splits most rows alike. A single column gets one that it does not hold."""
    text = re.sub('"[^"]*"', "x", "".join(line[:_LONGEST_INSPECTED] for line in lines))
    rows = [row for row in io.StringIO(text, newline=None).read().split("\n") if row.strip()]
    rows = [row for row in rows if not is_comment(row)] or rows
    if not rows:
        return ","
    body = rows[len(rows) // 2 :]

    @functools.cache
    def agreement(mark: str) -> int:
        usual, count = Counter(row.count(mark) for row in body).most_common(1)[0]
        is_usual = usual > 0 and 2 * count >= len(body)
        return sum(row.count(mark) == usual for row in rows) if is_usual else 0

    best = max(_SEPARATORS, key=agreement)
    # One column of 45,27 has no header with two names, unless the comma is said to be decimal.
    if agreement(best) and (best != "," or body[0].count(",") > 3):
        return best
    is_value = are_values(pa.array([row.strip()[:100] for row in rows], pa.large_string()))
    if best == "," and is_value[-len(body) :].all():
        has_names = any("," in row for row, value in zip(rows, is_value, strict=True) if not value)
        if decimal == "," or not (has_names or is_value.all()):
            return ";" if decimal == "," else "\t"
    if agreement(best):
        return best
    cells = [row.split() for row in body]
    is_even = len({len(each) for each in cells}) == 1 and len(cells[0]) > 1
    is_named = len(cells[0]) == len(rows[0].split()) or is_comment(lines[0])
    if is_even and is_named and not is_value[-len(body) :].any():
        words = pa.array([word[:100] for each in cells for word in each], pa.large_string())
        if are_values(words).mean() >= 0.5 and are_values(words).sum() > len(cells):
            return " "
    return next((mark for mark in _SEPARATORS if mark in rows[0]), ",")
