"""Deciding what each column is, from its cells and from what the user declared."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types as dtypes

from smoothflow.tables.errors import cell_error
from smoothflow.tables.parts import Array
from smoothflow.tables.schema import parsing
from smoothflow.tables.schema.circles import declared_period, find_period
from smoothflow.tables.schema.columns import Categorical, Column
from smoothflow.tables.schema.declarations import Declaration
from smoothflow.tables.schema.limits import MOST_CATEGORIES
from smoothflow.tables.schema.numeric_fit import fit_numeric

_IDENTIFIER_NAME = re.compile(r"(?i:(^|[^a-z])(id|index|key|uuid|row|unnamed: 0)$)|[a-z](Id|ID)$")
_TRUTH_PAIRS = ({"0", "1"}, {"no", "yes"}, {"n", "y"}, {"f", "t"})


def infer_column(
    cells: pd.Series,
    declared: Declaration,
    *,
    table: pd.DataFrame,
    training: Array,
    wanted: bool = False,
    given: bool = False,
    smooth: bool = False,
) -> Column | str:
    """The column's model, or the reason for leaving it out.

    The other columns of `table` are evidence on this one's kind.
    Categories and bounds come from all rows; what could overfit comes from the `training` rows.
    A `wanted` column is never taken for a row number, and a `given` one only by its name. A
    `smooth` one gets no spikes, levels or sharp edges.
    """
    kinds = set(declared.kinds)
    if "ignore" in kinds:
        return "as asked"
    if kinds & {"categorical", "boolean"}:
        return _categorical(cells, declared)
    nature = "times" if "timestamp" in kinds else "numbers" if kinds else parsing.nature_of(cells)
    if nature == "words":
        return _categorical(cells, declared)
    facts: dict[str, Any] = {"name": str(cells.name), "dtype": _dtype_of(cells)}
    if nature == "times":
        zone, day_first = parsing.time_convention(cells)
        facts |= {"dtype": "datetime", "zone": zone, "day_first": day_first}
        values = parsing.read_seconds(cells, zone, day_first)
    else:
        values = parsing.read_numbers(cells)
        if facts["dtype"] not in ("int64", "Int64", "float32", "Float64", "timedelta"):
            facts["dtype"] = "float64"
    present = ~np.isnan(values)
    if not present.any():
        return "it is empty"
    if not kinds and nature == "numbers":
        if np.isin(values[present], (0, 1)).all() and np.ptp(values[present]) == 1:
            numbers = (
                cells if dtypes.is_numeric_dtype(cells) else pd.Series(values, name=cells.name)
            )
            return _categorical(numbers, declared)
        if not wanted and _is_identifier(facts["name"], values, by_name=given):
            return "it looks like an identifier"
    learn_from = training & present if (training & present).any() else present
    facts["gaps"] = float(1 - present.mean())
    if "angle" in kinds and not declared.period:
        declared = replace(declared, period=declared_period(values[present]))
    elif nature == "numbers" and not kinds - {"spike", "rounded"}:
        declared = replace(declared, period=find_period(values, table, facts["name"]))
        if declared.period:
            facts["reason"] = "held-out rows show that its two ends meet"
    column = fit_numeric(values[present], values[learn_from], declared, facts, smooth)
    if (outside := column.breaks_declared_range(values)).any():
        remedy = "Widen the declared range, or correct the cell"
        raise cell_error(cells, int(np.argmax(outside)), "has a declared range", remedy)
    return column


def _dtype_of(cells: pd.Series) -> str:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return "ordered" if cells.dtype.ordered else "category"
    if dtypes.is_timedelta64_dtype(cells):
        return "timedelta"
    if dtypes.is_integer_dtype(cells):
        return "int64" if isinstance(cells.dtype, np.dtype) else "Int64"
    return str(cells.dtype)


def _categorical(cells: pd.Series, declared: Declaration) -> Categorical | str:
    codes, labels = parsing.distinct_labels(cells)
    name, present = str(cells.name), int(np.sum(codes >= 0))
    if not labels:
        return "it is empty"
    dtype = _dtype_of(cells)
    singles = int(np.sum(np.bincount(codes[codes >= 0]) == 1))
    mostly_unique = 2 * singles > present and present >= 10
    if not declared.kinds and dtype != "ordered":
        if np.mean([str(label).count(" ") for label in labels]) >= 3 and 5 * singles > present > 9:
            return "it looks like free text"
        if mostly_unique:
            return "it looks like an identifier"
    if len(labels) > MOST_CATEGORIES:
        raise ValueError(
            f"Column {name!r} has {len(labels):,} categories and the limit is "
            f"{MOST_CATEGORIES:,}: merge the rare ones, or pass types={{{name!r}: 'ignore'}}"
        )
    if "boolean" in declared.kinds and len(labels) > 2:
        remedy = "Correct the cell, or declare the column categorical"
        raise cell_error(cells, int(np.argmax(codes == 2)), "is declared boolean", remedy)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        ordered = parsing.distinct_labels(pd.Series(cells.dtype.categories))[1]
        labels = [label for label in ordered if label in labels]
    else:
        labels.sort(key=lambda label: (isinstance(label, str), label))
    is_truth = {parsing.canonical(label).lower() for label in labels} in _TRUTH_PAIRS
    kind = "constant" if len(labels) == 1 else "boolean" if is_truth else "categorical"
    return Categorical(
        name=name,
        kind=declared.kinds[0] if declared.kinds else kind,
        dtype=dtype,
        gaps=1 - present / len(codes),
        labels=labels,
    )


def _is_identifier(name: str, values: Array, *, by_name: bool) -> bool:
    """Distinct whole numbers that are named like a key, or packed too tightly to be measured."""
    if len(values) < 10 or np.any(values != np.round(values)):
        return False
    distinct = len(np.unique(values))
    if _IDENTIFIER_NAME.search(name):
        return distinct >= 0.9 * len(values)
    if by_name:
        return False
    is_year = values.min() >= 1500 and values.max() <= 2200
    return distinct == len(values) >= 20 and np.ptp(values) < 2 * distinct and not is_year
