"""The tables that jobs read, and the names of columns as users type them."""

from __future__ import annotations

import difflib
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from smoothflow.atomic import PathLike
from smoothflow.messages import Message, Option, listed
from smoothflow.tables.files.reading import TableFile, TableReader
from smoothflow.tables.fingerprints import row_hashes

if TYPE_CHECKING:
    from smoothflow.tables import FlowDensity, FlowDetector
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


def hashes_of(model: FlowDensity | FlowDetector, table: ShuffledTable) -> pd.Series:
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
    for name, value in (_assignment(option, text, known) for text in values or ()):
        if name in result:
            raise ValueError(Message(Option(option), f" names the column {name!r} twice"))
        result[name] = value
    return result


def _assignment(option: str, text: str, known: Collection[str]) -> tuple[str, str]:
    cuts = [place for place, character in enumerate(text) if character == "="]
    if not cuts:
        raise ValueError(Message(Option(option), f" takes COLUMN=VALUE, not {text!r}"))
    cut = next((place for place in cuts if text[:place].strip() in known), cuts[0])
    return column_name(option, text[:cut], known), text[cut + 1 :].strip()


def conditions_of(
    where: Mapping[str, Any] | Sequence[str] | None, model: FlowDensity
) -> dict[str, Any]:
    """The `where` of `FlowDensity.sample`, from a mapping or from texts such as age=30..40."""
    known = [*model.columns_, *model.given_]
    if isinstance(where, Mapping):
        return assignments("where", where, known)
    listed_values: dict[str, list[str]] = {}
    for name, value in (_assignment("where", text, known) for text in where or ()):
        listed_values.setdefault(name, []).append(value)
    conditions: dict[str, Any] = {}
    for name, values in listed_values.items():
        # Among words, two dots are part of a label.
        is_range = name in model.spellings_ and any(".." in value for value in values)
        if is_range and len(values) > 1:
            problem = f" gives {name!r} a range and more; give one range, or several values"
            raise ValueError(Message(Option("where"), problem))
        if is_range:
            conditions[name] = tuple(end.strip() or None for end in values[0].split("..", 1))
        else:
            conditions[name] = values if len(values) > 1 else values[0]
    return conditions


def repeated_rows(
    batches: Iterator[TableFile], times: int
) -> Iterator[tuple[TableFile, pd.Index, pd.DataFrame]]:
    """Each row `times` times over, a batch's worth at once: their numbers, and their values."""
    for batch in batches:
        total = len(batch.cells) * times
        size = max(BATCH_CELLS // batch.cells.shape[1], len(batch.cells))
        for start in range(0, total, size):
            rows = batch.cells.index[np.arange(start, min(start + size, total)) // times]
            yield batch, rows, batch.values.loc[rows[rows.isin(batch.values.index)]]


def batch_seeds(seed: int | None) -> Iterator[int | None]:
    """A seed for each batch. The first is `seed`, so that a small table matches Python's result."""
    generator = np.random.default_rng(seed)
    return itertools.chain([seed], (int(generator.integers(2**32)) for _ in itertools.count()))
