"""From the cells of a column of numbers or times to float64 values, and back in the same type."""

import contextlib
import datetime
import importlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types as dtypes

from smoothflow.tables.parts import Array, Part
from smoothflow.tables.schema import zones
from smoothflow.tables.schema.notation import Conventions, Spelling, remembered_spelling
from smoothflow.tables.schema.parsing import Nature, Parsed, as_floats, parse

_NATURES: dict[str, Nature] = {"datetime": "times", "timedelta": "durations"}


@dataclass(kw_only=True, eq=False)
class SpelledNumbers(Part):
    """How a column of numbers or times is written. Times are seconds, and gaps are NaN.

    Args:
        dtype: "datetime", "timedelta", or the type of pandas that holds the numbers.
        zone: the times' zone, by name or as an offset.
        container: the exact type in which cells came, where `dtype` does not say it: a type of
            Arrow or a period, a unit such as "ns" (with " pytz" for such a zone), "date" or "time"
            for Python's objects, or "digits" for integers such as 20230623.
        written: the facts of its `Spelling` as text.
        long_integer: a fill value that float64 would round.
        reason: why the column got its kind, where that is not plain.
    """

    name: str
    dtype: str
    zone: str | None = None
    container: str | None = None
    written: dict[str, Any] = field(default_factory=dict)
    long_integer: int | None = None
    reason: str = ""

    @property
    def spelling(self) -> Spelling:
        return Spelling(**self.written)

    @property
    def nature(self) -> Nature:
        return _NATURES.get(self.dtype, "numbers")

    def parsed(self, cells: pd.Series) -> Parsed:
        """The cells by their own evidence or, where they give none, as this column was written."""
        return parse(cells, Conventions(usual=self.spelling), nature=self.nature, zone=self.zone)

    def read(self, cells: pd.Series) -> Array:
        return as_floats(self.parsed(cells).values, self.zone)

    def write(self, values: Array) -> pd.Series:
        if self.dtype == "datetime":
            cells = zones.write_times(values, self.zone)
        elif self.dtype == "timedelta":
            micro = np.round(np.clip(values, -9e12, 9e12) * 1e6)
            cells = pd.Series(micro.astype("timedelta64[us]"))
        else:
            cells = self._numbers(values)
        # A value that the type cannot hold, such as a mean of integers, stays in the wider one.
        with contextlib.suppress(ValueError, TypeError, OverflowError, ImportError):
            return self._in_container(cells)
        return cells

    def _numbers(self, values: Array) -> pd.Series:
        if self.dtype not in ("int64", "Int64"):
            return pd.Series(values).astype(self.dtype)
        gaps, is_long = np.isnan(values), values == float(self.long_integer or np.nan)
        ordinary = np.where(gaps | is_long, 0.0, values)
        if np.any((ordinary % 1 != 0) | (np.abs(ordinary) >= 2.0**63)):
            return pd.Series(values)
        whole = np.where(is_long, self.long_integer or 0, ordinary.astype(np.int64))
        if self.dtype == "Int64":
            return pd.Series(pd.arrays.IntegerArray(whole, gaps))
        return pd.Series(values if gaps.any() else whole)

    def _in_container(self, cells: pd.Series) -> pd.Series:
        container = self.container
        if container is None:
            return cells
        if container == "digits":
            digits = self.spelling.write(cells).to_numpy(object, na_value=np.nan)
            return pd.Series(pd.to_numeric(digits))
        if container == "date":
            return cells.dt.date.where(cells.notna(), None)
        if container == "time" or container.startswith(("time32", "time64")):
            clock = (pd.Timestamp(0) + cells).dt.time.where(cells.notna(), None)
            return clock if container == "time" else clock.astype(container)
        if container.startswith("period"):
            return cells.astype(container)
        if container.endswith("[pyarrow]"):
            kind = dtypes.pandas_dtype(container).pyarrow_dtype
            array = pa.array(cells, from_pandas=True).cast(kind, safe=pa.types.is_integer(kind))
            return pd.Series(pd.arrays.ArrowExtensionArray(array))
        unit, _, library = container.partition(" ")
        if library == "pytz":
            cells = cells.dt.tz_convert(importlib.import_module("pytz").timezone(self.zone))
        return cells.dt.as_unit(unit)


def spelling_facts(cells: pd.Series, parsed: Parsed, zone: str | None) -> dict[str, Any]:
    """The fields of `SpelledNumbers` for these cells. `zone` is the declared one, if any."""
    values, dtype = parsed.values, parsed.values.dtype
    written = remembered_spelling(cells).facts() | parsed.spelling.facts()
    facts: dict[str, Any] = {"name": str(cells.name), "written": written}
    held = dtypes.infer_dtype(cells) if cells.dtype == object else None
    if isinstance(cells.dtype, pd.ArrowDtype | pd.PeriodDtype) and not parsed.spelling.facts():
        is_named = not str(cells.dtype).startswith(("decimal", "string", "large_string"))
        facts["container"] = str(cells.dtype) if is_named and zone is None else None
    elif held in ("date", "time") and not any(
        isinstance(x, datetime.datetime) for x in cells.dropna()
    ):
        facts["container"] = held
    elif cells.dtype.kind in "mM":
        is_pytz = type(getattr(dtype, "tz", None)).__module__.startswith("pytz")
        facts["container"] = values.dt.unit + " pytz" * is_pytz
    elif parsed.nature == "times" and cells.dtype.kind in "iuf" and parsed.spelling.layout:
        facts["container"] = "digits"
    if parsed.nature == "times":
        return facts | {"dtype": "datetime", "zone": zone or zones.name_of_zone(values.dt.tz)}
    if parsed.nature == "durations":
        return facts | {"dtype": "timedelta"}
    if dtype.kind in "iu":
        long = values[(values > 2**53) | (values < -(2**53))].unique().tolist()
        facts["long_integer"] = long[0] if len(long) == 1 and long[0] < 2**63 else None
        return facts | {"dtype": "int64" if isinstance(dtype, np.dtype) else "Int64"}
    return facts | {"dtype": str(dtype) if str(dtype) in ("float32", "Float64") else "float64"}
