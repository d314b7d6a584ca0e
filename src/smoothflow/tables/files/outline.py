"""Where the table lies among a file's first rows: below which titles, and under which header."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from smoothflow.messages import Message, Option, shortened
from smoothflow.tables.errors import NoRowsError
from smoothflow.tables.schema.parsing import are_gaps, are_values

Record = list[str]

ROWS_INSPECTED = 300
_COLUMNS_INSPECTED, _BODY_ROWS = 60, 16
_COMMENT = re.compile(r"(?:#|//|%%? )(?!N/A|[0-9A-Fa-f]{6}$|\d)")


@dataclass(frozen=True)
class Outline:
    """`above` records precede the table, and the data begin with record number `start`."""

    names: list[str]
    above: int
    start: int


def is_comment(line: str) -> bool:
    return _COMMENT.match(line) is not None


class _Evidence:
    """The first records, and the columns that the later of them fill, or fill with values."""

    def __init__(self, records: list[Record]) -> None:
        self._records = records
        self.cells: dict[int, Record] = {}
        self._values: set[str] = set()
        self._gaps = {""}
        self.rows = [row for row, record in enumerate(records) if any(map(str.strip, record))]
        plain = [row for row in self.rows if not is_comment(records[row][0].strip())] or self.rows
        body = plain[len(plain) // 2 :]
        body = body[:: len(body) // _BODY_ROWS + 1]
        self._inspect([*self.rows[:6], *body])
        self.used, self.numeric = [], []
        for place in range(max(map(len, self.cells.values()), default=0)):
            cells = [self.at(row, place) for row in body]
            if 2 * sum(map(bool, cells)) > len(body):
                self.used.append(place)
            values = sum(cell in self._values for cell in cells)
            if 2 * values > sum(cell not in self._gaps for cell in cells):
                self.numeric.append(place)

    def _inspect(self, rows: Iterable[int]) -> None:
        for row in rows:
            self.cells[row] = [c.strip()[:100] for c in self._records[row][:_COLUMNS_INSPECTED]]
        text = pa.array({cell for row in self.cells.values() for cell in row}, pa.large_string())
        self._values |= set(text.filter(are_values(text)).to_pylist())
        self._gaps |= set(text.filter(are_gaps(text)).to_pylist())

    def row(self, row: int) -> Record:
        # Most files need only their first few rows looked at.
        if row not in self.cells:
            self._inspect(range(len(self._records)))
        return self.cells[row]

    def at(self, row: int, place: int) -> str:
        cells = self.row(row)
        return cells[place] if place < len(cells) else ""

    def filled(self, row: int) -> int:
        return sum(map(bool, self.row(row)))

    def is_full(self, row: int) -> bool:
        # pandas and R leave the name of their row labels empty.
        return all(self.at(row, place) for place in self.used if place or len(self.used) == 1)

    def values(self, row: int) -> list[str]:
        """The row's numbers and dates, in the columns of such."""
        return [cell for place in self.numeric if (cell := self.at(row, place)) in self._values]

    def words(self, row: int) -> int:
        """How many words the row has in the columns of numbers and dates."""
        cells = [self.at(row, place) for place in self.numeric]
        return sum(cell not in self._values and cell not in self._gaps for cell in cells)

    def is_data(self, row: int) -> bool:
        return len(self.values(row)) > self.words(row) and self.is_full(row)


def find_outline(records: list[Record], *, header: bool | None, first_row: int) -> Outline:
    """The outline of a table whose first record is in `first_row`. Names may be empty."""
    evidence = _Evidence(records)
    if not evidence.rows:
        raise ValueError("the table is empty")
    if header is False:
        start = next((r for r in evidence.rows if not is_comment(evidence.at(r, 0))), 0)
        width = len(records[start])
        return Outline([f"x{p}" if p in evidence.used else "" for p in range(width)], start, start)
    row = _header_row(evidence, header)
    names = [" ".join(name.split()) if "\n" in name else name.strip() for name in records[row]]
    # NumPy writes its header as a comment.
    names[0] = re.sub(r"^# +(?=\S)(?!of\b)", "", names[0]) if _is_numpy(evidence, row) else names[0]
    labels = evidence.values(row)
    if header is None and len(labels) > evidence.words(row) and not _are_counted(evidence, row):
        raise ValueError(
            Message(
                f"row {first_row + row} holds values such as {labels[0]} where column names ",
                "belong; pass ",
                Option("header", False),
                " if it is data, or ",
                Option("header", True),
                " if these are names",
            )
        )
    below = next((other for other in evidence.rows if other > row), None)
    if below is None:
        raise NoRowsError("the table has a header but no rows", names)
    if header is None:
        _refuse_second_header(evidence, below, first_row)
    return Outline(names, row, row + 1)


def has_row_names(names: list[str], body: list[Record]) -> bool:
    """Whether each row starts with a name of its own that the header skips, as R writes them."""
    rows = [record for record in body if any(record)]
    is_one_longer = all(len(record) == len(names) + 1 for record in rows)
    is_named = len({record[0] for record in rows}) == len(rows) > 2
    return is_one_longer and is_named and any(record[-1].strip() for record in rows)


def _are_counted(evidence: _Evidence, row: int) -> bool:
    """Whether a row's numbers count its columns, from 0 or in years, as no other row's do."""
    labels = evidence.values(row)
    if labels == [str(place) for place in range(len(labels))]:
        return len(labels) > 1

    def are_years(cells: list[str]) -> bool:
        return all(re.fullmatch(r"(?:1[6-9]|2[01])\d\d", cell) for cell in cells)

    if len(labels) < 3 or not are_years(labels):
        return False
    below = [cell for other in evidence.rows[-3:] for cell in evidence.values(other)]
    return sorted(set(labels)) in (labels, labels[::-1]) and not are_years(below)


def _is_numpy(evidence: _Evidence, row: int) -> bool:
    return len(evidence.numeric) == len(evidence.used) and evidence.at(row, 0).startswith("# ")


def _header_row(evidence: _Evidence, header: bool | None) -> int:
    """The first row that can name the columns and is not set apart from a later one that does."""
    rows = evidence.rows
    if not evidence.numeric:
        # Among words, only a lone cell or a comment is surely no header.
        def is_title(row: int) -> bool:
            is_apart = row + 1 not in rows or len(evidence.used) > 2
            is_lone = evidence.filled(row) == 1 < len(evidence.used) and not evidence.is_full(row)
            is_short = len(evidence.row(row)) < len(evidence.used)
            is_remark = is_comment(evidence.at(row, 0)) and not evidence.is_full(row)
            return is_remark or (is_lone and (is_apart or is_short))

        return next((row for row in rows[:-1] if not is_title(row)), rows[0])

    def is_run_of_data(place: int) -> bool:
        later = rows[place : place + 3]
        is_unbroken = not any(evidence.words(row) > len(evidence.values(row)) for row in later)
        return evidence.is_data(rows[place]) and is_unbroken

    first_data = next((p for p in range(len(rows)) if is_run_of_data(p)), len(rows))
    candidates = [
        row
        for row in rows[:first_data]
        if evidence.words(row) >= max(len(evidence.values(row)), 1)
        and (evidence.is_full(row) or 2 * evidence.filled(row) > len(evidence.used) + 1)
    ]
    if not candidates:
        full = (r for r in rows if evidence.is_full(r) and not is_comment(evidence.at(r, 0)))
        first_full = next(full, rows[0])
        return first_full if evidence.filled(rows[0]) == 1 or header else rows[0]
    plain = [row for row in candidates if not is_comment(evidence.at(row, 0))]
    candidates = plain or candidates[-1:]
    # What lies above an empty row, a comment or a row of facts belongs to the title.
    block = candidates[-1]
    while block - 1 in candidates:
        block -= 1
    stacked = [row for row in candidates if row >= block]
    full_ones = [row for row in stacked if evidence.is_full(row)] or stacked
    has_data_above = any(evidence.is_data(row) for row in rows if candidates[0] < row < block)
    return candidates[0] if has_data_above and candidates[0] == rows[0] else full_ones[0]


def _refuse_second_header(evidence: _Evidence, row: int, first_row: int) -> None:
    """Refuse a row of units or further names, which would pass for an observation."""
    cells = [cell for cell in evidence.row(row) if cell]
    is_dashes = len(cells) > 1 and all(re.fullmatch("[-–—:]+", cell) for cell in cells)
    is_words = evidence.words(row) > 0 and not evidence.values(row) and len(evidence.numeric) > 1
    if is_dashes or is_words:
        raise ValueError(
            Message(
                f"row {first_row + row} ({shortened(', '.join(cells), 40)!r}) has no values, as a ",
                "second header might; delete it if it holds units, or pass ",
                Option("skip", first_row + row - 1),
                " if it names the columns",
            )
        )
