"""A table's columns in the order that they are modelled, with what ties them together."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from smoothflow.storage import stored
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.declarations import known_names
from smoothflow.tables.schema.offsets import Offsets
from smoothflow.tables.schema.relations import Allowed, Implication, Linear, Relation
from smoothflow.tables.schema.states import GAP


@stored("table_schema")
@dataclass(kw_only=True, eq=False)
class Schema(Part):
    """The first `given` columns are conditioned on; each other one depends on those before it.

    Every row keeps the `relations`. Each of the `ties` gives a value that its child often has.
    Columns of times from several zones have `offsets`.
    """

    columns: list[Column]
    given: int
    relations: list[Relation]
    ties: list[Linear]
    table_order: list[str]
    left_out: dict[str, str]
    offsets: list[Offsets] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def modelled(self) -> range:
        return range(self.given, len(self.columns))

    def positions(self, chosen: str | Iterable[object] | None) -> list[int]:
        """Where the chosen columns are, after checking that the model has them."""
        names = known_names(chosen, self.table_order)
        for name in self.left_out.keys() & names:
            raise ValueError(f"Column {name!r} is not in the model: {self.left_out[name]}")
        return [self.names.index(name) for name in names]

    def in_table_order(self, indices: Collection[int]) -> list[str]:
        names = {self.columns[index].name for index in indices}
        return [name for name in self.table_order if name in names]

    def read(self, table: pd.DataFrame, *, optional: Collection[int] = ()) -> Array:
        """The table as a matrix, matching columns by name. Absent `optional` ones are NaN."""
        absent = [i for i, name in enumerate(self.names) if name not in table and i not in optional]
        if absent:
            listed = ", ".join(map(repr, self.in_table_order(absent)[:12]))
            raise ValueError(f"The table lacks columns that the model needs: {listed}")
        values = np.full((len(table), len(self.columns)), np.nan, order="F")
        for index, column in enumerate(self.columns):
            if column.name in table:
                values[:, index] = column.read(table[column.name])
        return values

    def write(self, values: Array, names: Sequence[str] | None = None) -> pd.DataFrame:
        position = {name: index for index, name in enumerate(self.names)}
        names = self.in_table_order(range(len(self.columns))) if names is None else names
        return pd.DataFrame(
            {name: self.columns[position[name]].write(values[:, position[name]]) for name in names}
        )

    def new_cells(self, values: Array, index: int) -> pd.Series:
        """One column of rows that the model made, with an offset for each time if it had many."""
        for offsets in self.offsets:
            if offsets.name == self.columns[index].name:
                return offsets.write(self.columns, values)
        return self.columns[index].write(values[:, index])

    @cached_property
    def restrictions(self) -> list[list[Relation]]:
        """For each column, the relations that cut its distribution."""
        found: list[list[Relation]] = [[] for _ in self.columns]
        for relation in self.relations:
            for index in relation.restricted(self.columns):
                found[index] += [relation] * (index >= self.given)
        return found

    @cached_property
    def formulas(self) -> list[Relation | None]:
        """For each column, the relation that determines it, if any."""
        return [next((r for r in own if r.determines), None) for own in self.restrictions]

    @cached_property
    def ties_of(self) -> list[list[Linear]]:
        return [[tie for tie in self.ties if tie.child == i] for i in range(len(self.columns))]

    @cached_property
    def parents(self) -> set[int]:
        """The columns that a later one has a relation or a tie with."""
        return {i for r in (*self.relations, *self.ties) for i in r.columns if i < max(r.columns)}

    def possible_states(self, index: int) -> Array:
        """A column's own states, and after them one for each of its ties."""
        return np.r_[self.columns[index].possible_states, np.ones(len(self.ties_of[index]), bool)]

    def allowed(self, values: Array, index: int, *, declared: bool = False) -> Allowed:
        """What the earlier cells leave to a column, by all relations or by the `declared` ones."""
        allowed = Allowed()
        for relation in self.restrictions[index]:
            if not declared or (relation.kind in ("rule", "room") and not relation.exceptions):
                relation.restrict(allowed, self.columns, values, index)
        return allowed

    def demanded(self, values: Array, index: int, known: Array) -> Allowed:
        """What the later cells that are `known` demand of a column."""
        allowed = Allowed()
        for relation in self.relations:
            later = [other for other in relation.columns if other > index]
            if index in relation.columns and known[:, later].any():
                relation.narrow(allowed, self.columns, values, index, known)
        return allowed

    def is_impossible(self, values: Array) -> Array:
        """Marks the rows that break a declared range or rule."""
        broken = np.zeros_like(values[:, 0], dtype=bool)
        for index in self.modelled:
            if isinstance(column := self.columns[index], Numeric) and column.has_declared_range:
                broken = broken | column.breaks_declared_range(values[:, index])
        for relation in self.relations:
            if relation.kind == "rule":
                broken = broken | relation.is_broken(self.columns, values)
        return broken

    def is_consistent(self, values: Array, chosen: Array, undrawn: Array | None = None) -> Array:
        """Marks the rows that keep every relation with a `chosen` cell and no `undrawn` one."""
        consistent = ~self.is_impossible(values)
        for relation in self.relations:
            rows = chosen[:, relation.columns].any(axis=1)
            if undrawn is not None:
                rows &= ~undrawn[:, relation.columns].any(axis=1)
            if relation.kind != "room" and rows.any():
                consistent &= ~(rows & relation.is_broken(self.columns, values))
        return consistent

    def inapplicable(self, values: Array) -> Array:
        """Marks the gaps that a relation explains, such as the answer to a skipped question."""
        gaps, explained = np.isnan(values), np.zeros(values.shape, dtype=bool)
        for relation in sorted(self.relations, key=lambda relation: relation.child):
            if isinstance(relation, Implication) and gaps[:, relation.columns].any():
                (parent, child), marks = (
                    relation.columns,
                    relation.explained_gaps(self.columns, values),
                )
                explained[:, parent] |= marks[0] & gaps[:, parent] & ~gaps[:, child]
                # Gaps that merely come together explain nothing.
                is_reason = ~gaps[:, parent] | explained[:, parent]
                explained[:, child] |= marks[1] & gaps[:, child] & is_reason
        return explained

    def applicable_gaps(self, values: Array) -> Array:
        """Marks the modelled cells that have a value which is not known."""
        is_modelled = np.arange(len(self.columns)) >= self.given
        return np.isnan(values) & is_modelled & ~self.inapplicable(values)

    def always_applicable(self) -> "Schema":
        """The schema without the implications that tie a gap to other cells."""

        def ties_a_gap(relation: Relation) -> bool:
            if not isinstance(relation, Implication):
                return False
            possible = self.columns[relation.child].possible_states
            on_parent = self.columns[relation.columns[0]].gaps and not relation.states[-1].all()
            others = np.delete(relation.states & possible, GAP, axis=1).any(axis=1)
            return bool(on_parent or not others.all())

        return replace(self, relations=[r for r in self.relations if not ties_a_gap(r)])

    def relation_summary(self) -> pd.DataFrame:
        """One row for each relation, with the rows that it applies to and those that break it."""
        rows = [
            (r.text, r.kind, ", ".join(self.in_table_order(r.columns)), r.support, r.broken)
            for r in self.relations
            if r.kind != "room"
        ]
        return pd.DataFrame(rows, columns=["relation", "kind", "columns", "support", "exceptions"])

    def unknown_gaps(self, values: Array) -> Array:
        """Marks gaps in modelled columns that had none in training, and so have no gap state."""
        stateless = [i >= self.given and not column.gaps for i, column in enumerate(self.columns)]
        return np.isnan(values) & np.array(stateless)

    def summary(self) -> pd.DataFrame:
        """One row for each column of the table: its kind, role, details, gaps and categories."""
        rows = {
            name: ("ignored", "left out", why, np.nan, None, "")
            for name, why in self.left_out.items()
        }
        for index, (column, formula) in enumerate(zip(self.columns, self.formulas, strict=True)):
            kind, facts = column.kind, [column.describe()]
            facts += [f"often {tie.text.partition(' = ')[2]}" for tie in self.ties_of[index]]
            if formula is not None:
                parents = ", ".join(self.columns[parent].name for parent in formula.columns[:-1])
                zone = getattr(formula, "zone", None)
                kind, facts = "determined", [f"by {parents}" + (f" in {zone}" if zone else "")]
            role = "given" if index < self.given else "modelled"
            labels, reason = getattr(column, "labels", None), getattr(column, "reason", "")
            detail = "; ".join(filter(None, facts))
            rows[column.name] = (kind, role, detail, column.gaps, labels, reason)
        return pd.DataFrame(
            [rows[name] for name in self.table_order],
            index=pd.Index(self.table_order, name="column"),
            columns=["kind", "role", "detail", "gaps", "categories", "reason"],
        )
