"""From the cells of a column of numbers or times to float64 values, and back."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from smoothflow.tables.parts import Array, Part
from smoothflow.tables.schema import parsing


@dataclass(kw_only=True, eq=False)
class SpelledNumbers(Part):
    """How a column of numbers or times is written. Times are seconds, and gaps are NaN."""

    name: str
    dtype: str
    zone: str | None = None
    day_first: bool | None = None
    reason: str = ""

    def read(self, cells: pd.Series) -> Array:
        if self.dtype == "datetime":
            return parsing.read_seconds(cells, self.zone, self.day_first)
        return parsing.read_numbers(cells)

    def write(self, values: Array) -> pd.Series:
        if self.dtype == "datetime":
            return parsing.write_times(values, self.zone)
        if self.dtype == "timedelta":
            return pd.Series(pd.to_timedelta(values, unit="s"))
        present = values[~np.isnan(values)]
        whole = np.all((present == np.round(present)) & (np.abs(present) < 2.0**63))
        if self.dtype in ("int64", "Int64"):
            fits = whole and (self.dtype == "Int64" or len(present) == len(values))
            return pd.Series(values).astype(self.dtype if fits else "float64")
        return pd.Series(values).astype(self.dtype)
