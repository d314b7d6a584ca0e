"""The order in which a table's columns are modelled, and the relations between them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from smoothflow.messages import Option, notify
from smoothflow.tables.discovery.borders import find_borders
from smoothflow.tables.discovery.implications import find_implications
from smoothflow.tables.discovery.lookups import find_date_parts, find_lookups
from smoothflow.tables.discovery.orders import find_orders, find_ties, from_rules
from smoothflow.tables.discovery.sums import find_sums, room_for
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.declarations import Rule
from smoothflow.tables.schema.relations import Linear, Relation

# Fewer gaps than this bias nothing, and do not move a column.
_FEW_GAPS = 0.01
_FEW_VALUES = 30


class Related(NamedTuple):
    """The columns and their values in the model's order, with what ties them together."""

    columns: list[Column]
    values: Array
    relations: list[Relation]
    ties: list[Linear]


def relate(
    columns: list[Column],
    values: Array,
    given: int,
    rules: list[Rule],
    search: bool,
    turned_down: list[str],
) -> Related:
    """Order the columns after the first `given`, and find their relations if asked to `search`.

    A relation is `turned_down` by its text, or by the names of its columns with commas between.
    """
    order = [*range(given), *sorted(range(given, len(columns)), key=lambda i: _rank(columns[i]))]
    columns, values = [columns[index] for index in order], values[:, order]
    distinct, unmatched = _without_copies(values), set(turned_down)

    def is_wanted(relation: Relation) -> bool:
        names = {columns[index].name for index in relation.columns}
        named = {
            text
            for text in turned_down
            if text == relation.text or {name.strip() for name in text.split(",")} == names
        }
        unmatched.difference_update(named)
        return not named

    found: list[Relation] = []
    if search:
        ruled = {side for rule in rules for side in (rule.lesser, rule.greater)}
        free = [i for i in _varying(columns, given) if columns[i].name not in ruled]
        found = list(filter(is_wanted, _find_formulas(columns, distinct, free)))
        order = _children_after_parents(columns, given, found)
        columns, values, distinct = (
            [columns[i] for i in order],
            values[:, order],
            distinct[:, order],
        )
        found = [relation.renumbered(np.argsort(order).tolist()) for relation in found]
    declared = from_rules(rules, [column.name for column in columns])
    for rule in declared:
        rule.support = int(np.sum(~np.isnan(rule.total(values))))
    summed = {relation.child for relation in found if relation.kind != "tie"}
    children = [index for index in _varying(columns, given) if index not in summed]
    skippable = [
        relation.child for relation in found if relation.determines and relation.gaps is None
    ]
    ruled_pairs = [rule.columns for rule in declared]
    ties = find_ties(columns, distinct, children if search else [rule.child for rule in declared])
    found += [tie for tie in ties if tie.child >= given and (search or tie.columns in ruled_pairs)]
    if search:
        orders = find_orders(columns, distinct, children)
        found += [order for order in orders if order.columns not in ruled_pairs]
        ordered = [*ruled_pairs, *(order.columns for order in orders)]
        found += find_implications(columns, distinct, children, skippable)
        found += find_borders(columns, distinct, children, ordered)
    found = list(filter(is_wanted, found))
    for text in sorted(unmatched):
        notify(
            f"No relation {text!r} was found, so ", Option("ignore_relations"), " left none out."
        )
    sums = [r for r in found if isinstance(r, Linear) and r.kind == "sum"]
    room = [relation for total in sums for relation in room_for(total, columns)]
    kept = [relation for relation in found if relation.kind != "tie"]
    ties = [r for r in found if isinstance(r, Linear) and r.kind == "tie"]
    return Related(columns, values, _open_to_gaps([*declared, *kept, *room], columns, values), ties)


def _open_to_gaps(
    relations: list[Relation], columns: list[Column], values: Array
) -> list[Relation]:
    """The relations, without the room that they leave for a cell which may well be a gap.

    A case that is still open has no end, and may have started after every end that is known.
    """
    kept: list[Relation] = []
    for relation in relations:
        # Each exception to the relation that a room follows from may break the room too.
        most = 2 * relation.exceptions
        if relation.kind == "room" and relation.is_broken(columns, values).mean() > most:
            continue
        if isinstance(relation, Linear) and columns[relation.child].gaps:
            relation = replace(relation, leaves_room=False)
        kept.append(relation)
    return kept


def _rank(column: Column) -> tuple[float, int]:
    """Columns with fewer gaps come first, so that a gap follows the cells that could cause it.

    Then come times, categories and numbers of few values, which split the rest into simpler groups.
    """
    sort = 1
    if isinstance(column, Numeric):
        sort = (
            0 if column.dtype == "datetime" else 2 if 0 < len(column.common) <= _FEW_VALUES else 3
        )
    return column.gaps * (column.gaps >= _FEW_GAPS), sort


def _varying(columns: list[Column], given: int) -> list[int]:
    """The modelled columns that have more than one state."""
    return [
        index
        for index, column in enumerate(columns)
        if index >= given and (column.kind != "constant" or column.gaps)
    ]


def _without_copies(values: Array) -> Array:
    """The rows, thinned by the number of times that a typical one was copied.

    A copy agrees with any relation that its original keeps, and so proves nothing. Among a few
    categories, though, repeats are the distribution itself.
    """
    hashes = pd.util.hash_pandas_object(pd.DataFrame(values, copy=False), index=False)
    copies = int(hashes.value_counts().median())
    if copies == 1:
        return values
    most_distinct = np.log([len(np.unique(cells[:2000])) for cells in values.T]).sum()
    if most_distinct < 1.5 * np.log(len(values)):
        return values
    return values[hashes.groupby(hashes).cumcount().to_numpy() % copies == 0]


def _find_formulas(columns: list[Column], values: Array, free: list[int]) -> list[Relation]:
    """The relations that work one column out from others. None feeds another."""
    free = [index for index in free if columns[index].kind != "constant"]
    found: list[Relation] = [*find_date_parts(columns, values, free)]
    others = values
    if found:
        others = np.where(np.isin(range(len(columns)), [r.child for r in found]), np.nan, values)
    taken = {index for relation in found for index in relation.columns}
    found += find_sums(columns, others, [index for index in free if index not in taken])
    return [*found, *find_lookups(columns, values, free, found)]


def _children_after_parents(
    columns: list[Column], given: int, formulas: Sequence[Relation]
) -> list[int]:
    """The columns' order, with each child moved to just behind its parents.

    Only later columns can keep a relation with it. A child with gaps never moves up, though, since
    it must also follow the cells that cause those.
    """
    places = [(index, 0) for index in range(len(columns))]
    for formula in formulas:
        earliest = max(given - 1, *formula.columns[:-1])
        if earliest > formula.child or (formula.determines and not columns[formula.child].gaps):
            places[formula.child] = earliest, 1
    return sorted(range(len(columns)), key=places.__getitem__)
