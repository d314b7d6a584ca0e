"""What the table commands share: opening their files, parsing names, and wording errors."""

from __future__ import annotations

import contextlib
import difflib
import math
import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from smoothflow.cli.console import notice
from smoothflow.cli.options import Reading
from smoothflow.messages import TableNotice, for_command

if TYPE_CHECKING:
    from smoothflow.tables import FlowDensity
    from smoothflow.tables.errors import CellError
    from smoothflow.tables.reading import TableFile, TableReader

BATCH_CELLS = 2_000_000
CELLS_IN_MEMORY = 5_000_000
"""A larger table is fitted from disk, and its report is made from a sample."""

_FLAGS = {
    "columns": "--columns",
    "device": "--device",
    "family": "--family",
    "given": "--given",
    "groups": "--groups",
    "levels": "--quantiles",
    "max_seconds": "--max-seconds",
    "max_steps": "--max-steps",
    "model": "--model",
    "rules": "--rule",
    "sample_weight": "--weights",
    "target": "--target",
    "types": "--type",
    "validation": "--validation",
    "validation_fraction": "--validation-fraction",
    "where": "--where",
}
_KEYWORD = re.compile(
    rf"(?<![\w'-])({'|'.join(_FLAGS)})=(?![\w'\"{{\[])"
    r"|^(max_seconds|max_steps|sample_weight|validation_fraction)\b"
)


def load_model(path: Path, device: str | None = None) -> Any:
    """Whatever a model file holds."""
    if not path.is_file():
        raise ValueError(f"{path}: there is no such model file")
    from smoothflow.loading import load

    return load(path, device=device)


def is_image_model(model: object) -> bool:
    from smoothflow.images import ImageFlow

    return isinstance(model, ImageFlow)


def table_model(model: object, path: Path) -> FlowDensity:
    """The model from the file at `path`, which must be one of a table."""
    from smoothflow.tables import FlowDensity

    model = getattr(model, "density_", model)
    if not isinstance(model, FlowDensity):
        raise ValueError(f"{path} holds a {type(model).__name__}; this command needs a table model")
    return model


def table_reader(
    path: Path, reading: Reading, *, model: FlowDensity | None = None, text: Collection[str] = ()
) -> TableReader:
    """A reader that reads as `model` read its own table; the `text` columns stay text."""
    from smoothflow.tables.reading import TableReader

    words: dict[str, Collection[str]] = dict.fromkeys(text, ())
    names: list[str] = []
    if model is not None:
        names = [*model.columns_, *model.given_]
        for name, categories in model.types_.loc[names, "categories"].items():
            if categories and all(isinstance(category, str) for category in categories):
                words[name] = categories
    return TableReader(path=path, **reading, names=names, words=words)


def open_table(
    path: Path, reading: Reading, *, model: FlowDensity | None = None, text: Collection[str] = ()
) -> TableFile:
    """Read a whole table, as `table_reader` does."""
    (table,) = batches_of(table_reader(path, reading, model=model, text=text), cells=math.inf)
    return table


def batches_of(reader: TableReader, *, cells: float | None = None) -> Iterator[TableFile]:
    """A table's rows in batches, with each of the reader's notices shown once."""
    shown: set[str] = set()
    for batch in reader.batches(cells or BATCH_CELLS):
        for text in batch.notices:
            if text not in shown:
                notice(text)
        shown.update(batch.notices)
        yield batch


def column_names(flag: str, values: Sequence[str] | None, known: Collection[str]) -> list[str]:
    """The columns in a repeatable option, separated by commas unless a comma is in the name."""
    names = []
    for value in values or ():
        parts = [value] if value.strip() in known else value.split(",")
        names += [column_name(flag, part, known) for part in parts if part.strip()]
    if values and not names:
        raise ValueError(f"{flag} needs at least one column's name")
    return list(dict.fromkeys(names))


def column_name(flag: str, name: str, known: Collection[str]) -> str:
    """The name, if it is known; else an error that suggests the nearest."""
    name = name.strip()
    if name in known:
        return name
    by_lowercase = {other.lower(): other for other in known}
    if close := difflib.get_close_matches(name.lower(), by_lowercase, n=1):
        hint = f"did you mean {by_lowercase[close[0]]!r}?"
    else:
        hint = "the columns are " + ", ".join(list(known)[:20]) + " and more" * (len(known) > 20)
    raise ValueError(f"{flag}: there is no column {name!r}; {hint}")


def assignments(flag: str, values: Sequence[str] | None, known: Collection[str]) -> dict[str, str]:
    """COLUMN=VALUE options as a dictionary. Either side may itself hold an equals sign."""
    result = {}
    for value in values or ():
        cuts = [place for place, character in enumerate(value) if character == "="]
        if not cuts:
            raise ValueError(f"{flag} takes COLUMN=VALUE, not {value!r}")
        cut = next((place for place in cuts if value[:place].strip() in known), cuts[0])
        name = column_name(flag, value[:cut], known)
        if name in result:
            raise ValueError(f"{flag} names the column {name!r} twice")
        result[name] = value[cut + 1 :].strip()
    return result


@contextlib.contextmanager
def in_command_terms(*tables: TableFile | None, fitting: bool = False) -> Iterator[None]:
    """Reword the estimators' errors with the file's rows and the command line's options."""
    from smoothflow.tables.errors import CellError

    opened = [table for table in tables if table is not None]
    try:
        # The commands print a fit's notices themselves.
        with warnings.catch_warnings(action="ignore", category=TableNotice):
            yield
    except CellError as error:
        for table in opened:
            if _holds(table, error):
                raise ValueError(_cell_message(table, error, fitting)) from error
        raise
    except ValueError as error:
        message = with_flags(for_command(error))
        if len(opened) == 1 and message.startswith("The table "):
            message = opened[0].name + message.removeprefix("The table")
        raise ValueError(message) from error


def with_flags(text: str) -> str:
    """A message with options in place of the Python keywords that it mentions."""
    return _KEYWORD.sub(lambda match: _FLAGS[match[1] or match[2]], text)


def _holds(table: TableFile, error: CellError) -> bool:
    values = table.values
    if error.column not in values or error.row not in values.index:
        return False
    return str(values.at[error.row, error.column]) == str(error.cell)


def _cell_message(table: TableFile, error: CellError, fitting: bool) -> str:
    from smoothflow.tables.cells import remedy

    place = table.values.columns.get_loc(error.column)
    cells = table.cells.iloc[:, place]
    cell = str(cells.at[error.row]).strip()
    # The model saw the cell with its decimal mark already translated.
    problem = error.problem.replace(repr(error.cell[:60]), repr(cell[:60]))
    advice = with_flags(error.remedy)
    if "mostly numbers" in problem and not any(re.search("[0-9]", str(c)) for c in cells[:1000]):
        return f"{table.name}: {problem.replace('is mostly', 'must hold', 1)}."
    if "mostly numbers" in problem:
        advice = remedy(cell, table.spelling, first_row=error.row == cells.index[0])
    if fitting:
        advice += f"; to leave the column out, pass --type '{error.column}=ignore'"
    return f"{table.name}: {problem}. {advice[0].upper()}{advice[1:]}."
