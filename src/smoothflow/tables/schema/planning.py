"""From a table and the user's options to a schema: kinds, formulas, order and inequalities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from smoothflow.tables.errors import row_number
from smoothflow.tables.fingerprints import row_hashes
from smoothflow.tables.parts import Array
from smoothflow.tables.schema import constraints
from smoothflow.tables.schema.categorical import Categorical
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.declarations import (
    Declaration,
    Rule,
    known_names,
    parse_kind,
    parse_rule,
)
from smoothflow.tables.schema.formulas import (
    Formula,
    find_calendar,
    find_lookup,
    find_sum,
    find_zone,
)
from smoothflow.tables.schema.inference import infer_column
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.schema.limits import MOST_COLUMNS

_SCREENED_ROWS = 1000


@dataclass(frozen=True, kw_only=True)
class Request:
    """Which columns to model and which to condition on, with what is declared about them.

    `wanted` columns were asked for by name, and `smooth` is for whole-row flows.
    """

    modelled: list[str]
    given: list[str]
    wanted: set[str]
    declared: dict[str, Declaration]
    rules: list[Rule]
    smooth: bool


def make_request(
    names: list[str],
    *,
    columns: Sequence[str] | None,
    given: Sequence[str] | None,
    types: Mapping[str, str] | None,
    rules: Sequence[str] | str | None,
    reserved: Sequence[str],
    smooth: bool,
) -> Request:
    """Check the options against the table's `names`; `reserved` ones hold groups or weights."""
    conditions = known_names(given, names)
    listed = known_names(columns, names)
    everything = [name for name in names if name not in reserved]
    modelled = [
        name for name in (everything if columns is None else listed) if name not in conditions
    ]
    if not modelled:
        raise ValueError("No column is left to model: name some that are not given")
    if len(modelled) + len(conditions) > MOST_COLUMNS:
        raise ValueError(
            f"The table has {len(modelled) + len(conditions):,} columns and the limit is "
            f"{MOST_COLUMNS}: choose some with columns="
        )
    known_names(types, names)
    declared = {str(name): parse_kind(str(name), kind) for name, kind in (types or {}).items()}
    between = []
    for text in [rules] if isinstance(rules, str) else rules or []:
        rule = parse_rule(text, names)
        if isinstance(rule.lesser, str) and isinstance(rule.greater, str):
            between.append(rule)
        else:
            _declare_bound(declared, rule)
    wanted = {*listed, *(str(side) for rule in between for side in (rule.lesser, rule.greater))}
    # An array's columns are all meant, since nobody puts a row number into one.
    if names == [f"x{place}" for place in range(len(names))]:
        wanted |= set(names)
    return Request(
        modelled=[name for name in names if name in modelled],
        given=[name for name in names if name in conditions],
        wanted=wanted,
        declared=declared,
        rules=between,
        smooth=smooth,
    )


def _declare_bound(declared: dict[str, Declaration], rule: Rule) -> None:
    is_lower = isinstance(rule.greater, str)
    name, bound = (rule.greater, rule.lesser) if is_lower else (rule.lesser, rule.greater)
    entry, number = declared.setdefault(str(name), Declaration()), float(bound)
    if rule.strict:
        number = float(np.nextafter(number, np.inf if is_lower else -np.inf))
    entry.low, entry.high = (number, entry.high) if is_lower else (entry.low, number)
    entry.kinds = entry.kinds or ("bounded",)


def plan(table: pd.DataFrame, request: Request, training: Array) -> tuple[Schema, Array]:
    """The schema, and the table's values in its order. `training` marks the rows to learn from."""
    left_out: dict[str, str] = {}
    found: dict[str, Column] = {}
    for name in request.given + request.modelled:
        column = infer_column(
            table[name],
            request.declared.get(name, Declaration()),
            table=table,
            training=training,
            wanted=name in request.wanted,
            given=name in request.given,
            smooth=request.smooth and name not in request.given,
        )
        if isinstance(column, Categorical):
            # Rare words could name people, so only a declared column and a target keep theirs.
            keeps = name in request.declared or (bool(request.given) and request.modelled == [name])
            column = column.with_common_words(table[name], keep_rare=keeps)
        if not isinstance(column, str):
            found[name] = column
        elif name in request.wanted and name in request.modelled and column != "as asked":
            remedy = "" if column == "it is empty" else f"; pass types={{{name!r}: 'categorical'}}"
            raise ValueError(f"Column {name!r} cannot be modelled: {column}{remedy}")
        else:
            left_out[name] = column
    modelled = [found[name] for name in request.modelled if name in found]
    if not modelled:
        name = request.modelled[0]
        raise ValueError(f"No column can be modelled; {name!r} is left out, since {left_out[name]}")
    columns = [found[name] for name in request.given if name in found]
    given = len(columns)
    columns += sorted(modelled, key=_precedence)
    _check_rules(request.rules, found, request.given)
    values = np.stack([column.read(table[column.name]) for column in columns]).T

    formulas: list[Formula | None] = [None] * len(columns)
    if not request.smooth:
        ruled = {side for rule in request.rules for side in (rule.lesser, rule.greater)}
        free = [i for i in range(given, len(columns)) if columns[i].name not in ruled]
        formulas = _find_formulas(columns, values, free)
    order = _parents_first(formulas)
    position = [order.index(index) for index in range(len(order))]
    columns, values = [columns[index] for index in order], values[:, order]
    formulas = [
        None if (f := formulas[index]) is None else f.renumbered(position) for index in order
    ]
    inequalities = constraints.from_rules(request.rules, [column.name for column in columns])
    for inequality in inequalities:
        if inequality.text is not None and (broken := inequality.is_broken(values)).any():
            raise ValueError(
                f"The rule {inequality.text!r} fails in {broken.sum():,} of the rows, first in row "
                f"{row_number(table.index, int(np.argmax(broken)))}: correct them, or drop the rule"
            )
    schema = Schema(
        columns=columns,
        given=given,
        formulas=formulas,
        inequalities=inequalities + constraints.from_sums(columns, formulas),
        table_order=[name for name in table.columns if name in found or name in left_out],
        left_out=left_out,
    )
    return schema, values


def _precedence(column: Column) -> int:
    """Times and categories come first: they split the numbers into simpler groups."""
    return 1 if isinstance(column, Categorical) else 0 if column.dtype == "datetime" else 2


def _check_rules(rules: list[Rule], found: dict[str, Column], given: list[str]) -> None:
    for rule in rules:
        for name in (str(rule.lesser), str(rule.greater)):
            column = found.get(name)
            if not isinstance(column, Numeric) or column.period is not None:
                raise ValueError(
                    f"The rule {rule.text!r} needs {name!r} to be among the columns, and to hold "
                    "numbers or times that are not angles"
                )
        if rule.lesser in given and rule.greater in given:
            raise ValueError(f"The rule {rule.text!r} compares two given columns: drop it")


def _find_formulas(columns: list[Column], values: Array, free: list[int]) -> list[Formula | None]:
    """A formula, or None, for each column; only the `free` ones may get one."""
    formulas: list[Formula | None] = [None] * len(columns)
    free = [index for index in free if columns[index].kind != "constant"]
    # Repeated rows would agree with any formula.
    values = values[~pd.Series(row_hashes(values)).duplicated().to_numpy()]
    screened = values[:: len(values) // _SCREENED_ROWS + 1]
    for parent, column in enumerate(columns):
        if isinstance(column, Numeric) and column.dtype == "datetime" and not formulas[parent]:
            zone = find_zone(values[:, parent], values[:, free], column.zone)
            for child in [i for i in free if i != parent and not _is_taken(formulas, i)]:
                if find_calendar(screened[:, parent], screened[:, child], parent, zone):
                    formulas[child] = find_calendar(
                        values[:, parent], values[:, child], parent, zone
                    )

    numeric = [i for i, c in enumerate(columns) if isinstance(c, Numeric) and c.kind != "constant"]
    for child in [index for index in numeric if index in free and not _is_taken(formulas, index)]:
        earlier = [i for i in numeric if i < child and formulas[i] is None]
        formulas[child] = find_sum(values, child, earlier, getattr(columns[child], "step", 0.0))

    sizes = [len(np.unique(cells)) for cells in screened.T]
    # A column can determine only those with no more values than its own.
    for parent in sorted(range(len(columns)), key=lambda index: -sizes[index]):
        if formulas[parent] is not None:
            continue
        ordered = screened[np.argsort(screened[:, parent])]
        with np.errstate(invalid="ignore"):
            changes = np.abs(np.diff(ordered, axis=0)) > 0
        ties = np.diff(ordered[:, parent]) == 0
        is_stepped = (changes.sum(axis=0) < sizes) & (np.array(sizes) <= len(screened) / 2)
        plausible = ~changes[ties].any(axis=0) & (is_stepped | (ties.sum() > 0.05 * len(ties)))
        for child in free:
            if plausible[child] and child != parent and not _is_taken(formulas, child):
                is_ordered = isinstance(columns[parent], Numeric)
                key, cells = values[:, parent], values[:, child]
                found = formulas[child] = find_lookup(key, cells, parent, ordered=is_ordered)
                if found is not None and isinstance(columns[child], Categorical):
                    found.open_outer_bands()
    return formulas


def _is_taken(formulas: list[Formula | None], index: int) -> bool:
    """Whether a column has a formula or is part of one; either way it gets no new one."""
    return formulas[index] is not None or any(f and index in f.parents for f in formulas)


def _parents_first(formulas: list[Formula | None]) -> list[int]:
    """The columns' order, with each determined one moved behind its parents if it was ahead."""

    def place(index: int) -> tuple[int, int]:
        formula = formulas[index]
        last_parent = -1 if formula is None else max(formula.parents)
        return (index, 0) if last_parent < index else (last_parent, 1)

    return sorted(range(len(formulas)), key=place)
