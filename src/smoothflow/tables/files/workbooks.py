"""From a worksheet to columns that keep its stored values and types."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Collection, Iterable
from typing import IO, Any
from xml.etree.ElementTree import ParseError

import pandas as pd
import pyarrow as pa

from smoothflow.messages import Message, Option, listed, notify
from smoothflow.tables.files.outline import ROWS_INSPECTED, Record

LARGEST_SHEET = 2**30
"""In bytes, unpacked."""

_MERGED = re.compile(rb"<(?:\w+:)?mergeCell\s+ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")
_FORMULA = re.compile(
    rb"<(?:\w+:)?c\s([^>]*)>\s*<(?:\w+:)?f\b(?:[^>]*/>|[^>]*>[^<]*</(?:\w+:)?f>)"
    rb"\s*(?:<(?:\w+:)?v>([^<]*)<)?"
)


class Worksheet:
    """The chosen sheet, or the first that holds a table. `rows` are its values from `first_row`."""

    def __init__(self, stream: IO[bytes], *, name: str, sheet: str | None, skip: int) -> None:
        import openpyxl

        self.first_row = skip + 1
        self.names: list[str] = []
        try:
            # openpyxl warns of styles and extensions that it drops, none of which holds a value.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
                page = _chosen_page(book, sheet, name)
                with page._get_source() as source:
                    xml = source.read(LARGEST_SHEET + 1)
                if len(xml) > LARGEST_SHEET:
                    raise ValueError("the sheet is larger than the limit of 1 GB; save it as CSV")
                self.rows = _rows(page, self.first_row, None)
        except (zipfile.BadZipFile, KeyError, ParseError):
            raise ValueError("this is not an .xlsx workbook, or it is damaged") from None
        _refuse_unsaved_formulas(xml, book.calculation, self.first_row)
        self._merged = [found.decode() for found in _MERGED.findall(xml)]

    @property
    def records(self) -> list[Record]:
        """The first rows as text, all of one width."""
        head = self.rows[:ROWS_INSPECTED]
        width = max(map(len, head), default=0)
        return [[_as_text(value, ".") for value in row] + [""] * (width - len(row)) for row in head]

    def table(self, start: int, width: int, decimal: str) -> pa.Table:
        """The rows from number `start` on, with each merged cell's value in all its rows."""
        from openpyxl.utils import range_boundaries

        rows = self.rows[start:]
        used = {place for row in rows for place, value in enumerate(row) if value is not None}
        columns = {p: [row[p] if p < len(row) else None for row in rows] for p in used}
        for cells in self._merged:
            left, top, right, bottom = range_boundaries(cells)
            top, bottom = (row - self.first_row - start for row in (top, bottom))
            if not 0 <= top < len(rows) or columns.get(left - 1, {top: None})[top] is None:
                continue
            # Across columns it may be a remark or one value for each; alone in its row, a note.
            is_alone = [type(value) for value in rows[top] if value is not None] == [str]
            if right > left and used & set(range(left, right)) and not is_alone:
                raise ValueError(f"the cells {cells} are merged across columns; unmerge them")
            column = columns[left - 1]
            column[top : bottom + 1] = [column[top]] * len(column[top : bottom + 1])
        empty = pa.nulls(len(rows), pa.large_string())
        width = max(max(used, default=0) + 1, width)
        arrays = [
            _as_text_column(columns[p], decimal) if p in used else empty for p in range(width)
        ]
        self._columns, self._start = columns, self.first_row + start
        return pa.Table.from_arrays(arrays, names=[str(place) for place in range(width)])

    def in_stored_types(self, cells: pd.DataFrame, text: Collection[str]) -> pd.DataFrame:
        """Rows of the `table`, with each column in its stored type if these rows agree on one."""
        positions, cells = (cells.index - self._start).tolist(), cells.copy(deep=False)
        for place, values in self._columns.items():
            name = self.names[place]
            if name in cells and name not in text:
                typed = _typed_column([values[position] for position in positions])
                if typed is not None:
                    cells[name] = pd.arrays.ArrowExtensionArray(typed)
        return cells


def _typed_column(values: list[Any]) -> pa.Array | None:
    """The values in their stored type, or None if they are text or of several types."""
    kinds = {type(value) for value in values if value is not None}
    if not kinds or str in kinds or (len(kinds) > 1 and kinds != {int, float}):
        return None
    if kinds == {datetime.datetime} and all(
        value is None or value.time() == datetime.time() for value in values
    ):
        return pa.array([value and value.date() for value in values], pa.date32())
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        return pa.array([None if value is None else float(value) for value in values])


def _as_text_column(values: list[Any], decimal: str) -> pa.Array:
    return pa.array([_as_text(value, decimal) for value in values], pa.large_string())


def _as_text(value: object, decimal: str) -> str:
    if isinstance(value, float):
        # With a fourth decimal, a stored 1.234 cannot be taken for a thousand.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(value)).replace(".", decimal)
    if isinstance(value, datetime.datetime):
        return value.isoformat(sep=" ").removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def _rows(page: Any, first: int, last: int | None) -> list[tuple[Any, ...]]:
    """The rows without the empty cells at their ends, which formatting alone can bring."""
    # Some writers record too small a size, which would cut the table short.
    page.reset_dimensions()
    rows = [_trimmed(row) for row in page.iter_rows(first, last, values_only=True)]
    while rows and not rows[-1]:
        rows.pop()
    return rows


def _trimmed(row: Iterable[Any]) -> tuple[Any, ...]:
    values = [None if value == "" else value for value in row]
    while values and values[-1] is None:
        values.pop()
    return tuple(values)


def _chosen_page(book: Any, sheet: str | None, file: str) -> Any:
    pages = [page for page in book.worksheets if page.sheet_state == "visible"] or book.worksheets
    names = listed([page.title for page in pages], limit=12)
    if sheet is not None:
        for page in book.worksheets:
            if page.title == sheet:
                return page
        raise ValueError(
            Message(f"there is no sheet {sheet!r}; ", Option("sheet"), f" takes {names}")
        )
    if len(pages) == 1:
        return pages[0]
    sizes = [_size_of_table(_rows(page, 1, ROWS_INSPECTED)) for page in pages]
    # A cover or a page of notes holds next to nothing beside the table.
    page = next(page for page, size in zip(pages, sizes, strict=True) if 5 * size >= max(sizes))
    notify(f"Read sheet {page.title!r}; ", Option("sheet"), f" chooses among {names}.", file=file)
    return page


def _size_of_table(rows: list[tuple[Any, ...]]) -> int:
    """How many of the first rows have several cells or a number, up to a count that is plenty."""
    filled = [[value for value in row if value is not None] for row in rows]
    numbers = sum(any(not isinstance(value, str) for value in row) for row in filled)
    return min(numbers + sum(len(row) > 1 for row in filled) // 4, 60)


def _refuse_unsaved_formulas(xml: bytes, calculation: Any, first_row: int) -> None:
    """Scripts write formulas with no value, or with 0 and a request to compute them on loading."""
    formulas = _FORMULA.findall(xml) if re.search(rb"<(?:\w+:)?f[ >/]", xml) else []
    is_stale = getattr(calculation, "fullCalcOnLoad", False) and all(v == b"0" for _, v in formulas)
    for attributes, value in formulas:
        cell = re.search(rb"\br=[\"']([A-Z]+)(\d+)", attributes)
        is_unsaved = not value and b't="str"' not in attributes
        if (is_unsaved or is_stale) and (cell is None or int(cell[2]) >= first_row):
            place = "a cell" if cell is None else f"cell {(cell[1] + cell[2]).decode()}"
            raise ValueError(
                f"{place} holds a formula with no saved value; open the workbook in a spreadsheet "
                "and save it, so that its formulas are computed"
            )
