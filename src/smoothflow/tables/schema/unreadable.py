"""Reading a column in spite of cells that cannot be read, for a job that is to find those."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from smoothflow.tables.errors import CellError, SpellingError
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.parsing import are_gaps, are_values, like

Result = TypeVar("Result")

# A reader names one bad cell at a time, so the search goes through short runs of distinct cells.
_CELLS_PER_RUN = 500
# If more are in doubt, it is the column's spelling that is unknown, and only the user can say it.
_MOST_IN_DOUBT = 0.05


def read_the_readable(
    cells: pd.Series, read: Callable[[pd.Series], Result]
) -> tuple[Result, Array]:
    """What `read` makes of the cells once those that it refuses are gaps, and their marks."""
    try:
        return read(cells), np.zeros(len(cells), dtype=bool)
    except CellError as error:
        complaint = error
    codes, found = pd.factorize(cells)
    found = pd.Series(found, name=cells.name)
    is_bad = _are_no_values(found)
    rest = np.flatnonzero(~is_bad)
    doubts = np.zeros(len(found), dtype=bool)
    runs = np.array_split(rest, len(rest) // _CELLS_PER_RUN + 1)
    # The last run is the whole, which alone has all the evidence on the column's spelling.
    for run, is_whole in [*((each, False) for each in runs), (rest, True)]:
        while len(run := run[~is_bad[run]]):
            try:
                read(like(found[: len(run)], found.array[run]))
                break
            except CellError as error:
                if isinstance(error, SpellingError) and not is_whole:
                    break
                place = run[error.args[0].row - 1]
                is_bad[place], doubts[place] = True, isinstance(error, SpellingError)
                if doubts[codes[codes >= 0]].sum() > max(1, _MOST_IN_DOUBT * len(cells)):
                    raise complaint from None
    marks = np.append(is_bad, False)[codes]
    return read(cells.mask(marks)), marks


def _are_no_values(cells: pd.Series) -> Array:
    """Marks at one go the cells that are plainly neither a finite value nor a gap."""
    if cells.dtype.kind == "f":
        return np.asarray(np.isinf(cells.to_numpy(float)))
    texts = pa.array([str(cell).strip() for cell in cells], pa.large_string())
    is_text = np.array([isinstance(cell, str) and bool(cell.strip()) for cell in cells], dtype=bool)
    return np.asarray(is_text & ~are_values(texts) & ~are_gaps(texts))
