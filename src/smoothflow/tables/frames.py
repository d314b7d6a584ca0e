"""Users' arrays and data frames as tables with text names, and back."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils import check_array

from smoothflow.messages import Message, Option
from smoothflow.storage import stored
from smoothflow.tables.errors import NestedCellError
from smoothflow.tables.parts import Part


def as_frame(data: Any) -> pd.DataFrame | None:
    """Anything with named columns as a pandas data frame, and None for an array."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, str | bytes) or hasattr(data, "__fspath__"):
        raise TypeError("Pass a table, not a path: read it first, with smoothflow.read_table")
    if hasattr(data, "to_pandas"):
        data = data.to_pandas()
    if isinstance(data, pd.Series) and data.name is not None:
        return data.to_frame()
    if isinstance(data, pd.DataFrame):
        return data
    is_structured = isinstance(data, np.ndarray) and data.dtype.names
    # SciPy's sparse dictionary of keys is a dict too.
    is_mapping = isinstance(data, dict) and not issparse(data)
    if is_structured and np.ma.isMaskedArray(data):
        data, is_mapping = {name: data[name] for name in data.dtype.names or ()}, True
    if is_mapping:
        data = {name: without_mask(cells) for name, cells in data.items()}
    return pd.DataFrame(data) if is_mapping or is_structured else None


def without_mask(data: Any) -> Any:
    """A masked array, or a list of masked rows, with gaps for its masked cells; else the data."""
    if isinstance(data, list | tuple) and any(map(np.ma.isMaskedArray, data)):
        data = np.ma.stack([np.ma.asarray(row) for row in data])
    if not np.ma.isMaskedArray(data):
        return data
    if not np.ma.is_masked(data):
        return np.ma.getdata(data)
    if data.dtype.kind in "mM":
        return data.filled(data.dtype.type("NaT"))
    is_exact = data.dtype.kind in "iu" and np.ma.max(np.ma.abs(data)) <= 2**53
    wider = data.dtype if data.dtype.kind in "fc" else np.float64 if is_exact else object
    return np.ma.filled(data.astype(wider), np.nan)


def as_table(data: Any) -> pd.DataFrame:
    """The data with text names; an array's columns are x0, x1 and so on."""
    frame = as_frame(data)
    if frame is None:
        if isinstance(data, Iterator):
            raise TypeError(
                Message("Pass a table, not an iterator: make it a list, or see ", Option("stream"))
            )
        array = check_array(
            without_mask(data), dtype=None, ensure_all_finite=False, ensure_min_samples=0
        )
        names = [f"x{place}" for place in range(array.shape[1])]
        frame = pd.DataFrame(array, columns=names).infer_objects()
    table = frame.set_axis([str(name) for name in frame.columns], axis=1)
    for name in table.columns[table.columns.duplicated()]:
        raise ValueError(f"The table has two columns called {name!r}: rename one")
    return table


def refuse_nested_cells(table: pd.DataFrame, names: Iterable[str]) -> None:
    """Refuse columns whose cells are lists, dictionaries or arrays, as Parquet's can be."""
    for name in [name for name in names if table[name].dtype == object]:
        for cell in filterfalse(pd.api.types.is_hashable, table[name]):
            raise NestedCellError(
                Message(
                    f"Column {name!r} holds a {type(cell).__name__}, but each cell of the "
                    "argument must be a string, a time or a number: leave it out with ",
                    Option("columns"),
                )
            )


@stored("table_names")
@dataclass(kw_only=True, eq=False)
class Names(Part):
    """The columns that a fit was shown, as the user `labelled` them; None for an array."""

    names: list[str]
    labelled: list[str | int] | None
    stored_types: dict[str, str] = field(default_factory=dict)
    """Arrow's name for each column's type, if the table came from a file that stores types."""

    @classmethod
    def of(cls, data: Any, table: pd.DataFrame) -> "Names":
        frame = as_frame(data)
        if frame is None:
            return cls(names=list(table.columns), labelled=None)
        labelled = [int(x) if isinstance(x, int | np.integer) else str(x) for x in frame.columns]
        types = json.loads(frame.attrs.get("stored_types", "{}"))
        return cls(names=list(table.columns), labelled=labelled, stored_types=types)

    def table(self, data: Any, owner: str) -> pd.DataFrame:
        """The data under these names: matched by name, or by position if either side has none."""
        table = as_table(data)
        by_name = self.labelled is not None or table.columns.isin(self.names).any()
        if by_name and as_frame(data) is not None:
            return table
        if table.shape[1] != len(self.names):
            raise ValueError(
                f"X has {table.shape[1]} features, but {owner} is expecting {len(self.names)} "
                "features as input"
            )
        return table.set_axis(self.names, axis=1)

    def restored(self, table: pd.DataFrame) -> Any:
        """A table in the form that the fit was shown."""
        if self.labelled is None:
            return table.to_numpy()
        if self.labelled == self.names:
            return table
        return table.rename(columns=dict(zip(self.names, self.labelled, strict=True)))
