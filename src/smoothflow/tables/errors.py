"""Errors that point at one cell."""

from collections.abc import Iterable

import pandas as pd

from smoothflow.messages import Message, Option, shortened


def row_number(index: pd.Index, position: int) -> int:
    """The row as a user counts it: the file's own number if the index holds it, else from 1."""
    is_numbered = index.name == "row" and index.dtype.kind == "i"
    return int(index[position]) if is_numbered else int(position) + 1


class NestedCellError(TypeError, ValueError):
    """scikit-learn expects a TypeError here, and the command line a ValueError."""


class NoRowsError(ValueError):
    """A file that has columns of these `names`, but no rows."""

    def __init__(self, problem: str, names: Iterable[str] = ()) -> None:
        super().__init__(problem)
        self.names = list(names)


class CellError(ValueError):
    """A cell that does not belong in its column."""


class SpellingError(CellError):
    """Cells that can be read in two ways, or only against what was stated."""


class UnreadableTextError(Exception):
    """A parser's complaint about the text at `position`, before its row and column are known."""

    def __init__(
        self, position: int, nature: str, *remedy: str | Option, kind: type[CellError] = CellError
    ) -> None:
        super().__init__(nature)
        self.position, self.nature, self.remedy, self.kind = position, nature, remedy, kind


def cell_error(
    cells: pd.Series,
    position: int,
    nature: str,
    *remedy: str | Option,
    kind: type[CellError] = CellError,
) -> CellError:
    """The error for the cell at `position` of a column that `nature` describes."""
    name, row = str(cells.name), row_number(cells.index, position)
    cell = shortened(str(cells.iloc[position]).strip())
    problem = f"Column {name!r} {nature}, but row {row} holds {cell!r}. "
    return kind(Message(problem, *remedy, ".", file=cells.attrs.get("file"), row=row, column=name))
