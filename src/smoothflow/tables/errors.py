"""Errors that point at one cell."""

import pandas as pd


def row_number(index: pd.Index, position: int) -> int:
    """The row as a user counts it: the file's own number if the index holds it, else from 1."""
    return int(index[position]) if index.name == "row" else int(position) + 1


class NestedCellError(TypeError, ValueError):
    """scikit-learn expects a TypeError here, and the command line a ValueError."""


class CellError(ValueError):
    """A cell that cannot be read. `problem` says what is wrong and the message adds a remedy."""

    def __init__(self, column: str, row: int, cell: str, problem: str, remedy: str) -> None:
        super().__init__(column, row, cell, problem, remedy)
        self.column, self.row, self.cell = column, row, cell
        self.problem, self.remedy = problem, remedy

    def __str__(self) -> str:
        return f"{self.problem}. {self.remedy}."


def cell_error(cells: pd.Series, position: int, nature: str, remedy: str) -> CellError:
    """The error for the cell at `position` of a column that `nature` describes."""
    name, row, cell = str(cells.name), row_number(cells.index, position), str(cells.iloc[position])
    problem = f"Column {name!r} {nature}, but row {row} holds {cell[:60]!r}"
    return CellError(name, row, cell, problem, remedy)
