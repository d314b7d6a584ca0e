"""Deciding what each column is, from its cells and from what the user declared."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types as dtypes

from smoothflow.messages import Message, Option, notify, shortened
from smoothflow.tables.errors import CellError, cell_error
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.circles import declared_period, find_period
from smoothflow.tables.schema.columns import Categorical, Column
from smoothflow.tables.schema.declarations import Declaration
from smoothflow.tables.schema.labels import canonical, distinct_labels
from smoothflow.tables.schema.numeric_fit import fit_numeric
from smoothflow.tables.schema.parsing import (
    Parsed,
    are_gaps,
    are_values,
    as_floats,
    dates_in_digits,
    parse,
)
from smoothflow.tables.schema.spelling import spelling_facts
from smoothflow.tables.schema.texts import TEXT

_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[^a-z])(id|index|key|uuid|row|row.?names?|unnamed: 0)$)|[a-z](Id|ID)$"
)
_CODE_NAME = re.compile(r"(?i:(^|[^a-z])(id|(zip|post)?code|zip)$)|[a-z](Id|ID|Code)$")
_DATE_NAME = re.compile(r"(?i:(^|[^a-z])date($|[^a-z]))|[a-z]Date")
# The years 1982 to 2064, as a spreadsheet counts days.
_SERIAL_DAYS = 30_000, 60_000
_DAY = 86400
_FEW_CODES = 12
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
    try:
        parsed = parse_as_declared(cells, kinds)
    except CellError as error:
        if not kinds and (reason := _why_codes(cells)):
            return _with_reason(_categorical(cells, declared), reason)
        raise _with_other_kinds(error, str(cells.name)) from None
    if parsed.nature == "words":
        return _with_reason(_categorical(cells, declared), parsed.reason)
    facts = spelling_facts(cells, parsed, declared.zone)
    values = as_floats(parsed.values, facts.get("zone"))
    present = ~np.isnan(values)
    if not present.any():
        return "it is empty"
    facts["reason"] = "as declared" if kinds else parsed.reason
    if not kinds and parsed.nature == "numbers":
        if are_long_codes(parsed.values):
            reason = "its integers are too long to be amounts"
            return _with_reason(_categorical(cells, declared), reason)
        if np.isin(values[present], (0, 1)).all() and np.ptp(values[present]) == 1:
            return _categorical(parsed.values, declared)
        if not wanted and _is_identifier(facts["name"], values, by_name=given):
            return "it looks like an identifier"
        if may_be_serial_days(facts["name"], values[present]):
            declare = Option("types", {facts["name"]: "timestamp"})
            hint = f"{facts['name']} is named as a date and holds numbers; pass "
            notify(hint, declare, " if they are a spreadsheet's days.", column=facts["name"])
    is_clock = facts.get("container") == "time" or "%M" in facts["written"].get("layout", "")
    is_clock = is_clock and parsed.nature == "durations" and np.nanmax(values) < _DAY
    if is_clock:
        last = _DAY - (1 if np.any(values[present] % 60) else 60)
        declared = replace(declared, low=0.0, high=max(last, np.nanmax(values)))
    learn_from = training & present if (training & present).any() else present
    facts["gaps"] = float(1 - present.mean())
    if "angle" in kinds and not declared.period:
        declared = replace(declared, period=declared_period(values[present]))
    elif parsed.nature == "numbers" and not kinds - {"spike", "rounded"}:
        declared = replace(declared, period=find_period(values, table, facts["name"]))
        if declared.period:
            facts["reason"] = "held-out rows show that its two ends meet"
    column = fit_numeric(values[present], values[learn_from], declared, facts, smooth)
    if is_clock:
        # Its range is ours, not the user's, so a later 24:30 scores low and not -inf.
        column = replace(column, kind="timestamp", declared_low=None, declared_high=None)
    if (outside := column.breaks_declared_range(values)).any():
        remedy = "Widen the declared range, or correct the cell"
        raise cell_error(cells, int(np.argmax(outside)), "has a declared range", remedy)
    return column


def _why_codes(cells: pd.Series) -> str:
    """What shows that a column with stray cells holds codes, or "" if they may be mistakes.

    A few values lose nothing as categories, so a word among them need not be repeated.
    """
    if _CODE_NAME.search(str(cells.name)):
        return "it is named as a code, and not all its cells are numbers"
    counts = cells.value_counts()
    if len(counts) > _FEW_CODES or counts.sum() < 10 * len(counts):
        return ""
    texts = pd.Series(counts.index.astype(str)).str.strip()
    text = pa.array(texts.tolist(), TEXT)
    is_stray = ~are_values(text) & ~are_gaps(text) & (texts != "").to_numpy()
    is_word = texts.str.fullmatch(r"[^\d#]+").to_numpy(bool)
    if not is_stray.any() or np.any(is_stray & ~is_word & (counts.to_numpy() == 1)):
        return ""
    word, name = texts[is_stray].iloc[0][:200], str(cells.name)
    notify(
        f"{name} has only a few values, and {shortened(word, 20)!r} is one of them, so all are "
        "taken as categories; pass ",
        Option("missing", [word], of="read_table"),
        " if it marks a gap.",
        column=name,
    )
    return "a word stands among its few values"


def _with_other_kinds(error: CellError, name: str) -> CellError:
    problem = error.args[0]
    codes, leave_out = (Option("types", {name: kind}) for kind in ("categorical", "ignore"))
    parts = *problem.parts, " Leave the column out with ", leave_out, " or take its cells as codes"
    parts += (" with ", codes, ".")
    return type(error)(Message(*parts, file=problem.file, row=problem.row, column=problem.column))


def parse_as_declared(cells: pd.Series, kinds: set[str]) -> Parsed:
    """The cells as what their declared kinds need, or else as what most of them are."""
    if kinds and cells.dtype.kind in "biuf":
        return parse(cells, nature="times" if "timestamp" in kinds else "numbers")
    if "timestamp" in kinds:
        is_clock = cells.dropna().astype(str).str.match(r"\s*\d+:\d\d").mean() > 0.5
        return parse(cells, nature="durations" if is_clock else "times")
    parsed = parse(cells)
    if kinds and parsed.nature == "words":
        return parse(cells, nature="numbers")
    if not kinds and parsed.nature == "numbers" and _are_dates(as_floats(parsed.values)):
        return replace(parse(parsed.values, nature="times"), reason="its numbers spell dates")
    return parsed


def _are_dates(values: Array) -> bool:
    """Whether numbers such as 20230623 or 202306 are dates too regularly for chance."""
    values = np.unique(values[~np.isnan(values)])
    if len(values) < 5:
        return False
    dates, layout = dates_in_digits(values)
    exist = dates[~np.isnat(dates)]
    if layout == "%Y" or len(exist) < 0.95 * len(values):
        return False
    years = exist.astype("datetime64[Y]").astype(np.int64) + 1970
    # Consecutive numbers within one month or year exist as dates anyway, and so prove nothing.
    crosses = len(np.unique(values // 100)) > 1
    is_enough = len(exist) >= (5 if layout == "%Y%m%d" else 12)
    return bool(crosses and is_enough and 1800 <= np.median(years) <= 2200)


def may_be_serial_days(name: str, values: Array) -> bool:
    """Whether numbers are named as dates, and have the size of a spreadsheet's count of days."""
    if not _DATE_NAME.search(name):
        return False
    low, high = np.quantile(values, [0.05, 0.95])
    return bool(_SERIAL_DAYS[0] <= low and high <= _SERIAL_DAYS[1])


def are_long_codes(numbers: pd.Series) -> bool:
    """Whether integers are beyond float64, which would merge them. A lone one is a fill value."""
    if numbers.dtype.kind not in "iu":
        return False
    long = numbers[(numbers > 2**53) | (numbers < -(2**53))].nunique()
    return long > 1 or long == numbers.nunique() == 1


def _with_reason(column: Categorical | str, reason: str) -> Categorical | str:
    return column if isinstance(column, str) or not reason else replace(column, reason=reason)


def _dtype_of(cells: pd.Series) -> str:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return "ordered" if cells.dtype.ordered else "category"
    if dtypes.is_integer_dtype(cells):
        return "int64" if isinstance(cells.dtype, np.dtype) else "Int64"
    return str(cells.dtype)


def _categorical(cells: pd.Series, declared: Declaration) -> Categorical | str:
    codes, labels = distinct_labels(cells)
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
    if "boolean" in declared.kinds and len(labels) > 2:
        remedy = "Correct the cell, or declare the column categorical"
        raise cell_error(cells, int(np.argmax(codes == 2)), "is declared boolean", remedy)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        ordered = distinct_labels(pd.Series(cells.dtype.categories))[1]
        labels = [label for label in ordered if label in labels]
    else:
        labels.sort(key=lambda label: (isinstance(label, str), label))
    is_truth = {canonical(label).lower() for label in labels} in _TRUTH_PAIRS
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
