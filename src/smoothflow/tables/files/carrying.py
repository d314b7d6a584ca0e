"""An input's own cells, carried to the output beside the answers about them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from smoothflow.tables.files.forms import common_spelling, spelled, with_values
from smoothflow.tables.files.reading import TableFile
from smoothflow.tables.schema.notation import Spelling


def carried_cells(table: TableFile, rows: pd.Index, *, typed: bool) -> pd.DataFrame:
    """The file's own cells in these rows, for an output that stores types or for one of text."""
    cells = table.cells
    if typed and not table.typed:
        cells = cells.copy()
        for name, own in table.own_names.items():
            if isinstance(cells[own].dtype, pd.StringDtype):
                cells[own] = _typed(cells[own], table.values[name], table.spellings.get(name))
    return cells.loc[rows].reset_index(drop=True)


def spread(answers: pd.DataFrame, table: TableFile, rows: pd.Index) -> pd.DataFrame:
    """Answers about those of `rows` that are not empty, with gaps for the empty ones between."""
    if len(answers) == len(rows):
        return answers.reset_index(drop=True)
    exact = {"i": "Int64", "u": "UInt64", "b": "boolean"}
    plain = {name: each for name, each in answers.dtypes.items() if isinstance(each, np.dtype)}
    answers = answers.astype({name: exact.get(each.kind, each) for name, each in plain.items()})
    return answers.set_axis(np.flatnonzero(rows.isin(table.values.index))).reindex(range(len(rows)))


def fill(
    cells: pd.DataFrame,
    table: TableFile,
    values: pd.DataFrame,
    usual: Mapping[str, Spelling],
    decimal: str,
) -> None:
    """Put `values` into the table's carried `cells`, in their own form. A gap changes nothing.

    `usual` holds the model's spellings, for the columns that show none of their own.
    """
    own_names = table.own_names
    for name, column in values.loc[:, values.notna().any()].items():
        own = own_names[name]
        if _holds_text(cells[own]):
            shown = (usual if table.typed else table.spellings).get(name, Spelling())
            spelling = common_spelling(table.spellings.get(name), usual.get(name))
            column = spelled(column, spelling, shown.decimal or decimal)
        cells[own] = with_values(cells[own], column)


def _holds_text(cells: pd.Series) -> bool:
    kind = pa.array(cells[:1], from_pandas=True).type
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _typed(cells: pd.Series, values: pd.Series, spelling: Spelling | None) -> pd.Series:
    """Text cells as numbers, unless that would lose a unit, a sign or a digit."""
    text = cells.str.strip()
    is_code = text.str.fullmatch(r"0[0-9]+|\+[0-9]+").any()
    too_long = values.dtype.kind == "f" and text.str.fullmatch("-?[0-9]{16,}").any()
    loses = is_code or too_long or (spelling is not None and spelling.unit)
    if values.dtype.kind in "iuf" and not loses:
        return values.astype({"i": "Int64", "u": "UInt64"}.get(values.dtype.kind, values.dtype))
    return cells.mask(text == "")
