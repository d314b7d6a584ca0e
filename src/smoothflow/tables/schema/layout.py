"""A table's columns in the order that they are modelled, with what ties them together."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from smoothflow.storage import stored
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.constraints import Inequality, allowed_range
from smoothflow.tables.schema.declarations import known_names
from smoothflow.tables.schema.formulas import Formula, Sum


@stored("table_schema")
@dataclass(kw_only=True, eq=False)
class Schema(Part):
    """The first `given` columns are conditioned on; each other one depends on those before it."""

    columns: list[Column]
    given: int
    formulas: list[Formula | None]
    inequalities: list[Inequality]
    table_order: list[str]
    left_out: dict[str, str]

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

    def allowed_range(self, values: Array, index: int) -> tuple[Array, Array] | None:
        return allowed_range(self.inequalities, self.columns, values, index)

    def determined(self, values: Array, index: int) -> Array | None:
        """What a column's formula gives (NaN where it is silent), or None if it has none."""
        formula, column = self.formulas[index], self.columns[index]
        if formula is None:
            return None
        result = formula.evaluate(values)
        if isinstance(formula, Sum) and isinstance(column, Numeric):
            # Removes rounding error only, so that 0.1 + 0.2 is written 0.3.
            snapped = column.snap(result)
            result = np.where(np.abs(snapped - result) <= formula.tolerance, snapped, result)
        return result

    def agrees(self, values: Array, index: int, determined: Array) -> Array:
        formula = self.formulas[index]
        tolerance = formula.tolerance if isinstance(formula, Sum) else 0.0
        return np.abs(values[:, index] - determined) <= max(tolerance, 1e-12)

    def is_impossible(self, values: Array) -> Array:
        """Marks the rows that break a declared range or rule."""
        broken = np.zeros(len(values), dtype=bool)
        for index in self.modelled:
            if isinstance(column := self.columns[index], Numeric):
                broken |= column.breaks_declared_range(values[:, index])
        for inequality in self.inequalities:
            if inequality.text is not None:
                broken |= inequality.is_broken(values)
        return broken

    def is_consistent(self, values: Array) -> Array:
        """Marks the rows that keep every declaration and every formula."""
        consistent = ~self.is_impossible(values)
        for index in self.modelled:
            if (determined := self.determined(values, index)) is not None:
                silent = np.isnan(determined + values[:, index])
                consistent &= silent | self.agrees(values, index, determined)
        return consistent

    def unknown_gaps(self, values: Array) -> Array:
        """Marks gaps in modelled columns that had none in training, and so have no gap state."""
        stateless = [i >= self.given and not column.gaps for i, column in enumerate(self.columns)]
        return np.isnan(values) & np.array(stateless)

    def summary(self) -> pd.DataFrame:
        """One row for each column of the table: its kind, role, details, gaps and categories."""
        rows = {
            name: ("ignored", "left out", why, np.nan, None) for name, why in self.left_out.items()
        }
        for index, (column, formula) in enumerate(zip(self.columns, self.formulas, strict=True)):
            kind, detail = column.kind, column.describe()
            if formula is not None:
                parents = ", ".join(self.columns[parent].name for parent in formula.parents)
                zone = getattr(formula, "zone", None)
                kind, detail = "determined", f"by {parents}" + (f" in {zone}" if zone else "")
            role = "given" if index < self.given else "modelled"
            rows[column.name] = (kind, role, detail, column.gaps, getattr(column, "labels", None))
        return pd.DataFrame(
            [rows[name] for name in self.table_order],
            index=pd.Index(self.table_order, name="column"),
            columns=["kind", "role", "detail", "gaps", "categories"],
        )
