"""From blocks of split rows to named columns of text, without margins and closing notes."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from smoothflow.messages import Message, Option, counted, notify, shortened
from smoothflow.tables.errors import NoRowsError
from smoothflow.tables.files.outline import Record, is_comment
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.parsing import are_values
from smoothflow.tables.schema.texts import TEXT, marks, trimmed

Block = tuple[pa.Table, dict[int, Record]]
"""Rows as columns of text, and by their positions those that had another width."""

_MOST_NOTES = 60


def named_chunks(
    blocks: Iterable[Block], names: list[str], first_row: int, file: str
) -> Iterator[pd.DataFrame]:
    """The rows under the header's `names`, indexed by their number in the file."""
    places: list[int] = []
    for table, rows in _trimmed_blocks(blocks, names, first_row, file):
        labels = names + [""] * (table.num_columns - len(names))
        # A column with neither a name nor a value is a spreadsheet's margin.
        filled = [p for p, name in enumerate(labels) if name or _filled(table[p]).any()]
        places = places or filled
        if unnamed := set(filled) - set(places):
            raise ValueError(f"column {min(unnamed) + 1} holds values but has no name; add one")
        index = pd.Index(rows, name="row")
        cells = {place: pd.arrays.ArrowStringArray(table.column(place)) for place in places}
        frame = pd.DataFrame(cells, index=index, copy=False)
        yield frame.set_axis([labels[place] or f"x{place}" for place in places], axis=1)


def _filled(column: pa.ChunkedArray) -> Array:
    return marks(trimmed(column).is_valid())


def _last_filled_rows(table: pa.Table) -> Array:
    """The positions of at least the last few hundred rows that hold text."""
    for start in (max(len(table) - 1000, 0), 0):
        rows = start + np.delete(np.arange(len(table) - start), _empty_rows(table[start:]))
        if len(rows) > 500 or not start:
            break
    return rows


def _empty_rows(table: pa.Table) -> Array:
    """The positions of the rows with no text."""
    rows = np.flatnonzero(~_filled(table[0]))
    for place in range(1, table.num_columns):
        if not len(rows):
            break
        rows = rows[~_filled(table[place].take(rows))]
    return rows


def _trimmed_blocks(
    blocks: Iterable[Block], names: list[str], first_row: int, file: str
) -> Iterator[tuple[pa.Table, Array]]:
    """Checked rows and their numbers. The last ones are held back, as they may be notes."""
    held, rows = None, np.zeros(0, dtype=np.int64)
    odd: dict[int, Record] = {}
    for table, misfits in blocks:
        if held is not None:
            filled = _last_filled_rows(held)
            if ready := int(filled[-_MOST_NOTES]) if len(filled) > _MOST_NOTES else 0:
                yield _checked(held[:ready], rows[:ready], odd, names, file)
            held, rows = held[ready:], rows[ready:]
        odd |= {first_row + place: record for place, record in misfits.items()}
        held = table if held is None else pa.concat_tables([held, table])
        rows = np.append(rows, np.arange(first_row, first_row + len(table)))
        first_row += len(table)
    if held is None or not (end := _end_of_table(held, rows, odd, file)):
        raise NoRowsError("the table has a header but no rows", names)
    yield _checked(held[:end], rows[:end], odd, names, file)


def _checked(
    table: pa.Table, rows: Array, odd: dict[int, Record], names: list[str], file: str
) -> tuple[pa.Table, Array]:
    """The rows but for comments and repeats of the header. Others must fit the header."""
    least = max((place + 1 for place, name in enumerate(names) if name), default=1)
    skipped = []
    records = {row: odd.pop(row) for row in sorted(odd) if row <= rows[-1]}
    for place in range(len(names), table.num_columns):
        for position in np.flatnonzero(_filled(table[place]))[:1]:
            records.setdefault(int(rows[position]), _record(table, position))
    for row, record in sorted(records.items()):
        if is_comment(record[0]):
            skipped.append(row)
        elif "".join(record[len(names) if len(record) >= least else 0 :]).strip():
            raise _misfit(row, record, least)
    if len(names) > 1 and names[least - 1]:
        for position in np.flatnonzero(
            pc.equal(table[least - 1], pa.scalar(names[least - 1], TEXT)).to_numpy()
        )[:999]:
            is_header = [cell.strip() for cell in _record(table, position)][:least] == names[:least]
            if is_header and not are_values(pa.array(names[:least])).any():
                skipped.append(int(rows[position]))
    if not skipped:
        return table, rows
    what = counted(len(skipped), "row")
    notify(f"Skipped {what} of comments or repeated names, from row {min(skipped)} on.", file=file)
    kept = ~np.isin(rows, skipped)
    return table.filter(kept), rows[kept]


def _record(table: pa.Table, position: int) -> Record:
    return [column[position].as_py() or "" for column in table.columns]


def _misfit(row: int, record: Record, width: int) -> ValueError:
    remedy: tuple[str | Option, ...] = ("complete or delete that row",)
    if len(record) > width:
        remedy = ("put quotes round cells that hold the separator, or pass ", Option("sep"))
    problem = (
        f"row {row}, which starts with {shortened(record[0], 40)!r}, has "
        f"{counted(len(record), 'cell')} where the header has {width}; "
    )
    return ValueError(Message(problem, *remedy, row=row))


def _end_of_table(table: pa.Table, rows: Array, odd: dict[int, Record], file: str) -> int:
    """How many rows there are, without the empty ones and the notes at the end."""
    filled = _last_filled_rows(table).tolist()
    end, first_note = len(filled), ""
    for count in range(len(filled) - 1, max(len(filled) - _MOST_NOTES, 0), -1):
        position = filled[count]
        record = odd.get(int(rows[position])) or _record(table, position)
        cells = [(place, cell.strip()) for place, cell in enumerate(record) if cell.strip()]
        place, text = cells[0]
        is_sparse = len(cells) == 1 < table.num_columns or 2 * len(cells) < table.num_columns < 9
        is_comma_in_prose = len(record) != table.num_columns and " " in text
        is_remark = is_comment(text) and (is_sparse or " " in text)
        if place >= table.num_columns or not (is_sparse or is_comma_in_prose or is_remark):
            break
        above = table[place].take(filled[:count][-500:]).combine_chunks()
        is_apart = position - filled[count - 1] > 1
        if _is_note(text, above, is_apart=is_apart, is_alone=len(cells) == 1):
            end, first_note = count, text
        elif len(cells) > 1 and are_values(pa.array([text]))[0]:
            break
    if first_note:
        notify(
            f"Skipped {counted(len(filled) - end, 'row')} of notes, from row {rows[filled[end]]} "
            f"({shortened(first_note, 40)!r}) on.",
            file=file,
        )
    return filled[end - 1] + 1 if filled else 0


def _is_note(text: str, above: pa.Array, *, is_apart: bool, is_alone: bool) -> bool:
    """Whether the first cell of a nearly empty row is unlike the cells `above` it."""

    def is_prose(cell: str) -> bool:
        return cell.count(" ") >= 3 or ": " in cell or is_comment(cell) or cell.startswith("* ")

    cells = [cell.strip() for cell in above.to_pylist() if cell and cell.strip()]
    is_value = are_values(pa.array([text, *cells]))
    if is_value[0] or text in cells or not any(map(str.isalpha, text)):
        return len(text) > 2 and set(text) <= set("`=_*") and is_alone  # A rule, or a fence.
    if is_prose(text):
        return is_apart or 5 * sum(map(is_prose, cells)) <= len(cells) + 5
    is_among_values = is_value[1:].mean() > 0.9 if cells else False
    has_phrases = any(" " in cell for cell in cells)
    return is_alone and " " in text and (is_among_values or (is_apart and not has_phrases))
