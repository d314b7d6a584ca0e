"""A column of labels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from smoothflow.storage import stored
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.schema.axes import Place
from smoothflow.tables.schema.labels import Label, canonical, distinct_labels
from smoothflow.tables.schema.states import BODY, FIRST_VALUE, GAP, LOG_RESERVE, Cells


@stored("table_categorical")
@dataclass(kw_only=True, eq=False)
class Categorical(Part):
    """A column of labels."""

    name: str
    kind: str
    dtype: str
    gaps: float
    labels: list[Label]
    reason: str = ""

    @property
    def possible_states(self) -> Array:
        return np.array([False, self.gaps > 0] + [True] * len(self.labels))

    def read(self, cells: pd.Series) -> Array:
        codes, found = distinct_labels(cells)
        exact = {str(label): code for code, label in enumerate(self.labels)}
        loose = {canonical(label): code for code, label in enumerate(self.labels)}
        known = [exact.get(str(x), loose.get(canonical(x), -1)) for x in found]
        return np.array([*known, np.nan], dtype=np.float64)[codes]

    def write(self, values: Array) -> pd.Series:
        codes = np.where(np.isnan(values), -1, values).astype(np.int64)
        cells = pd.Series(np.array([*self.labels, np.nan], dtype=object)[codes])
        if self.dtype in ("category", "ordered"):
            return cells.astype(pd.CategoricalDtype(self.labels, ordered=self.dtype == "ordered"))
        if self.dtype in ("boolean", "Int64", "string"):
            return cells.astype(self.dtype)
        return cells.infer_objects()

    def encode(self, values: Array) -> Cells:
        state = np.where(np.isnan(values), GAP, np.where(values < 0, BODY, values + FIRST_VALUE))
        zeros = np.zeros(len(values))
        place = Place(zeros, zeros, zeros, zeros)
        return Cells(state.astype(np.int64), place, zeros + LOG_RESERVE - np.log(len(self.labels)))

    def describe(self) -> str:
        shown = ", ".join(str(label)[:24] for label in self.labels[:5])
        return shown if len(self.labels) <= 5 else f"{len(self.labels)} categories: {shown}, ..."
