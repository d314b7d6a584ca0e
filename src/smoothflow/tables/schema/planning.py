"""From a table and the user's options to a schema: the columns' kinds, order and relations."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from smoothflow.messages import Message, Option
from smoothflow.tables.discovery.search import relate
from smoothflow.tables.errors import row_number
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.categorical import Categorical
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.declarations import (
    Declaration,
    Rule,
    known_names,
    parse_kind,
    parse_rule,
)
from smoothflow.tables.schema.inference import infer_column
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.schema.limits import MOST_COLUMNS
from smoothflow.tables.schema.offsets import Offsets


@dataclass(frozen=True, kw_only=True)
class Request:
    """Which columns to model and which to condition on, with what is declared about them.

    `wanted` columns were asked for by name, and `smooth` is for whole-row flows. `relations` says
    whether to look for any, and those in `turned_down` are not kept.
    """

    modelled: list[str]
    given: list[str]
    wanted: set[str]
    declared: dict[str, Declaration]
    rules: list[Rule]
    smooth: bool
    relations: bool
    turned_down: list[str]


def make_request(
    names: list[str],
    *,
    columns: Sequence[str] | None,
    given: Sequence[str] | None,
    types: Mapping[str, str] | None,
    rules: Sequence[str] | str | None,
    reserved: Sequence[str],
    smooth: bool,
    relations: bool = True,
    ignore_relations: Sequence[str] | str | None = None,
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
        problem = f"The table has {len(modelled) + len(conditions):,} columns and the limit is "
        raise ValueError(Message(problem, f"{MOST_COLUMNS}: choose some with ", Option("columns")))
    if not isinstance(relations, bool | np.bool_):
        advice = "; to turn some down, name them in ", Option("ignore_relations")
        raise ValueError(Message(Option("relations"), " must be True or False", *advice))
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
        relations=relations and not smooth,
        turned_down=[ignore_relations]
        if isinstance(ignore_relations, str)
        else list(ignore_relations or ()),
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
        role = "given" if name in request.given else "target" if request.given else "joint"
        column = infer_column(
            table[name],
            replace(request.declared.get(name, Declaration()), role=role),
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
            declare = "; pass ", Option("types", {name: "categorical"})
            remedy = () if column == "it is empty" else declare
            raise ValueError(Message(f"Column {name!r} cannot be modelled: {column}", *remedy))
        else:
            left_out[name] = column
    modelled = [found[name] for name in request.modelled if name in found]
    if not modelled:
        name = request.modelled[0]
        raise ValueError(f"No column can be modelled; {name!r} is left out, since {left_out[name]}")
    columns = [found[name] for name in request.given if name in found]
    given = len(columns)
    columns += modelled
    _check_rules(request.rules, found, request.given)
    values = np.stack([column.read(table[column.name]) for column in columns]).T
    columns, values, relations, ties = relate(
        columns, values, given, request.rules, request.relations, request.turned_down
    )
    for rule in [relation for relation in relations if relation.kind == "rule"]:
        if (broken := rule.is_broken(columns, values)).any():
            raise ValueError(
                f"The rule {rule.text!r} fails in {broken.sum():,} of the rows, first in row "
                f"{row_number(table.index, int(np.argmax(broken)))}: correct them, or drop the rule"
            )
    schema = Schema(
        columns=columns,
        given=given,
        relations=relations,
        ties=ties,
        table_order=[name for name in table.columns if name in found or name in left_out],
        left_out=left_out,
        offsets=list(_offsets(table, columns, values)),
    )
    return schema, values


def _offsets(table: pd.DataFrame, columns: list[Column], values: Array) -> Iterator[Offsets]:
    for column in columns:
        if isinstance(column, Numeric) and column.zone == "UTC":
            words = column.parsed(table[column.name]).offsets
            if words is not None and (found := Offsets.of(column.name, words, columns, values)):
                yield found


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
