"""The tables that jobs read, and the names of columns as users type them."""

from __future__ import annotations

import difflib
import math
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from smoothflow.atomic import PathLike
from smoothflow.messages import Message, Option, listed
from smoothflow.tables.files.reading import TableFile, TableReader
from smoothflow.tables.fingerprints import row_hashes

if TYPE_CHECKING:
    from smoothflow.tables import FlowDensity
    from smoothflow.tables.files.streaming import ShuffledTable

Reading = Mapping[str, Any] | None
"""The options of `read_table`."""

BATCH_CELLS = 2_000_000
CELLS_IN_MEMORY = 5_000_000
"""A larger table is fitted from disk, and its report is made from a sample."""


def table_reader(path: PathLike, reading: Reading, **purpose: Any) -> TableReader:
    """A reader with the user's options, and with what a job knows of the table's `purpose`."""
    return TableReader(path=path, **(reading or {}), **purpose)


def whole_table(reader: TableReader) -> TableFile:
    (table,) = reader.batches(math.inf)
    return table


def hashes_of(model: FlowDensity, table: ShuffledTable) -> pd.Series:
    """The `row_hashes` of a table on disk, by the rows' numbers and in the file's order."""
    values = (batch.values for batch in table.batches(BATCH_CELLS))
    return pd.concat(
        [pd.Series(row_hashes(model._values(v)), v.index) for v in values]
    ).sort_index()


def column_names(option: str, values: Sequence[str] | None, known: Collection[str]) -> list[str]:
    """The columns in an option's values. Commas separate names, unless a name holds one."""
    names = []
    for value in [values] if isinstance(values, str) else values or ():
        parts = [value] if value.strip() in known else value.split(",")
        names += [column_name(option, part, known) for part in parts if part.strip()]
    if values and not names:
        raise ValueError(Message(Option(option), " needs at least one column's name"))
    return list(dict.fromkeys(names))


def column_name(option: str, name: str, known: Collection[str]) -> str:
    """The name, if it is known; else an error that suggests the nearest."""
    if name in known or (name := name.strip()) in known:
        return name
    by_lowercase = {other.lower(): other for other in known}
    if close := difflib.get_close_matches(name.lower(), by_lowercase, n=1):
        hint = f"did you mean {by_lowercase[close[0]]!r}?"
    else:
        hint = f"the columns are {listed(known, 20)}"
    raise ValueError(Message(Option(option), f": there is no column {name!r}; {hint}", column=name))


def assignments(
    option: str, values: Mapping[str, Any] | Sequence[str] | None, known: Collection[str]
) -> dict[str, Any]:
    """A mapping, or texts COLUMN=VALUE of which either side may itself hold an equals sign."""
    if isinstance(values, Mapping):
        return {column_name(option, name, known): value for name, value in values.items()}
    result = {}
    for value in values or ():
        cuts = [place for place, character in enumerate(value) if character == "="]
        if not cuts:
            raise ValueError(Message(Option(option), f" takes COLUMN=VALUE, not {value!r}"))
        cut = next((place for place in cuts if value[:place].strip() in known), cuts[0])
        name = column_name(option, value[:cut], known)
        if name in result:
            raise ValueError(Message(Option(option), f" names the column {name!r} twice"))
        result[name] = value[cut + 1 :].strip()
    return result
