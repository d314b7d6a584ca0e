"""From the rows of a text file or a worksheet to named columns of text, exactly as written."""

import csv
import datetime
import itertools
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO

import pandas as pd

from smoothflow.tables.cells import looks_numeric

Record = list[str]

_SEPARATORS = ("\t", ";", ",", "|")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_ROWS_INSPECTED = 100
_ROWS_PER_CHUNK = 50_000
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum)\b:?", re.IGNORECASE)


def text_records(stream: IO[str], *, separator: str | None, skip: int) -> Iterator[Record]:
    """The rows of delimited text, after its first `skip` lines."""
    lines: Iterable[str] = itertools.islice(stream, skip, None)
    start = list(itertools.islice(lines, _ROWS_INSPECTED))
    if any("\0" in line for line in start):
        raise ValueError("this is not UTF-8 text; if it is a text file, try --encoding utf-16")
    mark = _SEPARATOR_NAMES.get(separator, separator) if separator else _separator_of(start)
    if len(mark) != 1:
        raise ValueError(f"--sep takes one character, 'tab' or 'space', not {separator!r}")
    lines = itertools.chain(start, lines)
    if mark == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    # Spaces belong to their cell, unless the file pads its quotes: a, "b, c" , d.
    padded = mark == " " or _pads_quotes(start, mark)
    if padded and mark != " ":
        after_quote = re.compile(f'" +(?=[{re.escape(mark)}\\r\\n]|$)')
        lines = (after_quote.sub('"', line) for line in lines)
    reader = csv.reader(lines, delimiter=mark, skipinitialspace=padded, strict=True)
    row = skip + 1
    try:
        for record in reader:
            yield record
            row += 1
    except csv.Error as error:
        raise ValueError(f"row {row} has an unmatched quote ({error})") from None


def _pads_quotes(lines: list[str], mark: str) -> bool:
    # With each quoted cell reduced to one quote, any space beside a quote is padding.
    outline = re.sub('"(?:[^"]|"")*"', '"', "".join(lines))
    edge = f"[{re.escape(mark)}\\r\\n]"
    return bool(re.search(f'(^|{edge})( +" *|" +)({edge}|$)', outline))


def _separator_of(lines: list[str]) -> str:
    """The separator that splits the most lines, header included, into equally many cells."""

    def agreement(mark: str) -> tuple[int, int]:
        rows = csv.reader(lines, delimiter=mark, skipinitialspace=True)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    lines = [line[:100_000].strip("\r\n ") for line in lines if line.strip()]
    best = max(_SEPARATORS, key=agreement)
    if agreement(best)[0] == 0:
        last = lines[-1].split() if lines else []
        return " " if sum(map(looks_numeric, last)) > 1 and " " in lines[0].strip() else ","
    # One column of numbers with decimal commas has no separator in its header.
    if best == "," and "," not in lines[0] and all(map(looks_numeric, lines[1:])):
        return ";"
    return best


def sheet_records(
    stream: IO[bytes], *, sheet: str | None, skip: int, decimal: str, notices: list[str]
) -> list[Record]:
    """The rows of one worksheet, as text."""
    import openpyxl

    def text(value: object) -> str:
        if isinstance(value, float):
            return repr(value).replace(".", decimal)
        if isinstance(value, datetime.datetime):
            return value.isoformat(sep=" ").removesuffix(" 00:00:00" if dates_only else "")
        return "" if value is None else str(value)

    try:
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError):
        raise ValueError("this is not an .xlsx workbook, or it is damaged") from None
    names = [page.title for page in book.worksheets if page.sheet_state == "visible"]
    if sheet is None:
        sheet = names[0]
        if len(names) > 1:
            notices.append(f"Read sheet {sheet!r}; --sheet chooses among {', '.join(names)}.")
    elif sheet not in book.sheetnames:
        raise ValueError(f"there is no sheet {sheet!r}; --sheet takes one of {', '.join(names)}")
    # Some writers record too small a size, which would cut the table short.
    book[sheet].reset_dimensions()
    rows = list(book[sheet].iter_rows(min_row=skip + 1, values_only=True))
    dates_only = not any(
        isinstance(value, datetime.datetime) and value.time() != datetime.time()
        for row in rows
        for value in row
    )
    width = max(map(len, rows), default=0)
    return [[text(value) for value in row] + [""] * (width - len(row)) for row in rows]


def to_frame(records: Iterable[Record], *, skip: int, header: bool | None) -> pd.DataFrame:
    """Columns of text under the header's names, indexed by their row in the file."""
    # A lone pair of quotes is how a one-column table writes a gap.
    numbered = (
        (row, record)
        for row, record in enumerate(records, skip + 1)
        if record == [""] or "".join(record).strip()
    )
    start = list(itertools.islice(numbered, _ROWS_INSPECTED))
    if not start:
        raise ValueError("the table is empty" + (f" after --skip {skip}" if skip else ""))
    if header is False:
        names = [f"x{place}" for place in range(len(start[0][1]))]
    else:
        if header is None:
            _check_header(start)
        names = [name.strip() for name in start.pop(0)[1]]
    while len(names) > 1 and not names[-1] and not any(_at(r, len(names) - 1) for _, r in start):
        names.pop()

    chunks = []
    numbered = (item for item in itertools.chain(start, numbered))
    while chunk := list(itertools.islice(numbered, _ROWS_PER_CHUNK)):
        rows = [r if len(r) == len(names) else _fitted(row, r, len(names)) for row, r in chunk]
        index = pd.Index([row for row, _ in chunk], name="row")
        chunks.append(pd.DataFrame(rows, index=index, dtype="string[pyarrow]"))
    if not chunks:
        raise ValueError("the table has a header but no rows")
    frame = pd.concat(chunks)
    _check_last_row(frame)
    used = [place for place, name in enumerate(names) if name or _has_text(frame[place])]
    return frame[used].set_axis([names[place] or f"x{place}" for place in used], axis=1)


def _has_text(cells: pd.Series) -> bool:
    return bool(cells.str.strip().ne("").any())


def _at(record: Record, place: int) -> str:
    return record[place].strip() if place < len(record) else ""


def _fitted(row: int, record: Record, width: int) -> Record:
    if len(record) > width and not "".join(record[width:]).strip():
        return record[:width]
    remedy = (
        "put quotes round cells that hold the separator, or choose another with --sep"
        if len(record) > width
        else "complete or delete that row"
    )
    raise ValueError(
        f"row {row}, which starts with {record[0][:40]!r}, has {len(record)} "
        f"cell{'s' * (len(record) > 1)} where the header has {width}; {remedy}"
    )


def _check_header(start: list[tuple[int, Record]]) -> None:
    """Refuse a first row that is a title or data, since neither would fail later."""
    (first_row, first), below = start[0], start[1:]
    width = max(len(record) for _, record in start)
    body = [record for _, record in below[len(below) // 2 :]]
    used = [
        place for place in range(width) if 2 * sum(bool(_at(r, place)) for r in body) > len(body)
    ]
    numeric = [
        place for place in used if 2 * sum(looks_numeric(_at(r, place)) for r in body) > len(body)
    ]

    def names_columns(record: Record) -> bool:
        # pandas and R leave the name of their row labels empty.
        named = all(_at(record, place) for place in used if place > 0)
        return named and not any(looks_numeric(_at(record, place)) for place in numeric)

    if not all(_at(first, place) for place in used if place > 0):
        for row, record in below[:30]:
            if names_columns(record):
                raise ValueError(
                    f"row {first_row} ({' '.join(first).strip()[:40]!r}) looks like a title above "
                    f"the header in row {row}; pass --skip {row - 1}"
                )
    labels = [_at(first, place) for place in numeric]
    counted = [str(place) for place in numeric] == labels and len(numeric) == len(first) > 1
    if labels and not counted and 2 * sum(map(looks_numeric, labels)) > len(labels):
        raise ValueError(
            f"row {first_row} holds numbers such as {next(filter(looks_numeric, labels))} where "
            "column names belong; pass --no-header if it is data, or --header if these are names"
        )


def _check_last_row(frame: pd.DataFrame) -> None:
    """Refuse a closing row of totals, which would pass for one wild observation."""
    for place, cell in frame.iloc[-1].items():
        if _TOTAL.fullmatch(cell.strip()) and (frame[place] == cell).sum() == 1:
            raise ValueError(
                f"row {frame.index[-1]} ({cell.strip()!r}) looks like a row of totals; delete it"
            )
