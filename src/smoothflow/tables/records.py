"""From the rows of a text file or a worksheet to named columns of text, exactly as written."""

import csv
import datetime
import itertools
import re
import zipfile
from collections.abc import Iterable, Iterator
from typing import IO

import pandas as pd

from smoothflow.tables.cells import looks_numeric

Record = list[str]

_SEPARATORS = "\t;,|"
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_ROWS_INSPECTED = 100
_CELLS_PER_CHUNK = 250_000
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum)\b:?", re.IGNORECASE)


def text_records(stream: IO[str], *, separator: str | None, skip: int) -> Iterator[Record]:
    """The rows of delimited text, after its first `skip` lines."""
    lines: Iterable[str] = itertools.islice(stream, skip, None)
    start = list(itertools.islice(lines, _ROWS_INSPECTED))
    if any("\0" in line for line in start):
        raise ValueError("this is not UTF-8 text; if it is a text file, try --encoding utf-16")
    mark = _SEPARATOR_NAMES.get(separator, separator) if separator else None
    if mark is not None and len(mark) != 1:
        raise ValueError(f"--sep takes one character, 'tab' or 'space', not {separator!r}")
    mark, padded = _dialect(start, mark)
    lines = itertools.chain(start, lines)
    if mark == " ":
        lines, padded = (line.strip().replace("\t", " ") + "\n" for line in lines), True
    elif padded:
        # The csv module skips the spaces before a quoted cell, but not those after it.
        after_quote = re.compile(f'" +(?=[{re.escape(mark)}\\r\\n]|$)')
        lines = (after_quote.sub('"', line) for line in lines)
    row = skip + 1
    try:
        for record in csv.reader(lines, delimiter=mark, skipinitialspace=padded, strict=True):
            yield record
            row += 1
    except csv.Error as error:
        raise ValueError(f"row {row} has an unmatched quote ({error})") from None


def _dialect(lines: list[str], mark: str | None) -> tuple[str, bool]:
    """The separator and whether spaces follow it, as the csv module finds them."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    # The sniffer would count separators inside quotes, and take apostrophes for quotes.
    unquoted = re.sub('"[^"]*"|[\'"]', "x", "".join(lines))
    try:
        found = sniffer.sniff(
            "\n".join(filter(str.strip, unquoted.splitlines())), mark or _SEPARATORS
        )
    except csv.Error:
        return mark or ",", False  # A single column has no separator.
    return found.delimiter, found.skipinitialspace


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


def to_frames(
    records: Iterable[Record], *, skip: int, header: bool | None
) -> Iterator[pd.DataFrame]:
    """Chunks of rows, as text under the header's names, indexed by their row in the file."""
    # A lone pair of quotes is how a one-column table writes a gap.
    numbered = (
        (row, record)
        for row, record in enumerate(records, skip + 1)
        if record == [""] or "".join(record).strip()
    )
    start = list(itertools.islice(numbered, _ROWS_INSPECTED))
    if not start:
        raise ValueError("the table is empty" + (f" after --skip {skip}" if skip else ""))
    _check_separated([record for _, record in start])
    if header is False:
        names = [f"x{place}" for place in range(len(start[0][1]))]
    else:
        if header is None:
            _check_header(start)
        names = [name.strip() for name in start.pop(0)[1]]
    while len(names) > 1 and not names[-1] and not any(_at(r, len(names) - 1) for _, r in start):
        names.pop()

    if not start:
        raise ValueError("the table has a header but no rows")
    # Dashes among numbers are gaps, so this row would pass for an observation.
    if len(names) > 1 and re.fullmatch(r"[-–—\s]{2,}", "".join(start[0][1])):
        raise ValueError(f"row {start[0][0]} holds only dashes, as a row of units might; delete it")

    rest, size = itertools.chain(start, numbered), max(_CELLS_PER_CHUNK // len(names), 1)
    used: list[int] = []
    while chunk := list(itertools.islice(rest, size)):
        rows = [r if len(r) == len(names) else _fitted(row, r, len(names)) for row, r in chunk]
        index = pd.Index([row for row, _ in chunk], name="row")
        frame = pd.DataFrame(rows, index=index, dtype="string[pyarrow]")
        # A column with neither a name nor a value is a spreadsheet's margin.
        filled = [place for place, name in enumerate(names) if name or _has_text(frame[place])]
        used = used or filled
        if unnamed := set(filled) - set(used):
            raise ValueError(f"column {min(unnamed) + 1} holds values but has no name; add one")
        yield frame[used].set_axis([names[place] or f"x{place}" for place in used], axis=1)
    _check_last_row(frame)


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


def _check_separated(records: list[Record]) -> None:
    """Refuse rows that were not split, which would pass for one column of words."""
    cells = [record[0].strip() for record in records if len(record) == 1]
    holding = {f"'{mark}'": sum(mark in cell for cell in cells) for mark in ";|"}
    holding["tab"] = sum("\t" in cell for cell in cells)
    holding["space"] = sum(sum(map(looks_numeric, cell.split())) > 1 for cell in cells)
    for name, count in holding.items():
        if 2 * count >= len(records):
            raise ValueError(
                f"rows such as {cells[-1][:40]!r} hold several cells; pass --sep {name}"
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
