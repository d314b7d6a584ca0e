"""What all the searches share: how much proof a relation needs, and how it is written."""

import math
from typing import TypeVar

from smoothflow.messages import shortened
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.relations import Relation

Found = TypeVar("Found", bound=Relation)

# A relation may fail in this share of the rows that it applies to.
MOST_EXCEPTIONS = 0.02


def needed_evidence(tests: float) -> float:
    """In nats: chance then passes one of so many `tests` in about one table of a thousand."""
    return math.log(1000 * max(tests, 20))


def thinned(values: Array, rows: float) -> Array:
    """At most about `rows` of the rows, evenly spread."""
    return values[:: int(len(values) // rows) + 1]


def supported(relation: Found, support: int, broken: int) -> Found:
    """The relation with its counts, and half a row more for exceptions than were seen."""
    relation.support, relation.broken = int(support), int(broken)
    if broken or not relation.determines:
        relation.exceptions = float((broken + 0.5) / (support + 1))
    return relation


def shown(column: Column, value: float) -> str:
    if isinstance(column, Numeric):
        return column.shown(value)
    return shortened(str(column.labels[int(value)]), 40)
