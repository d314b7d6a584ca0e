"""Numbers as people read them, on a page or in a terminal."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from smoothflow.messages import shortened

if TYPE_CHECKING:
    import pandas as pd


def format_cell(value: object) -> str:
    """Text as it is, None as nothing, and a number with four significant digits or more."""
    if value is None:
        return ""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return str(value)
    if isinstance(value, numbers.Integral):
        return f"{int(value):,}".replace("-", "−")
    number = float(value)
    whole = math.isfinite(number) and 1e3 <= abs(number) < 1e15
    return (f"{number:,.0f}" if whole else f"{number:.4g}").replace("-", "−")


def numeric_columns(rows: Iterable[Sequence[object]]) -> set[int]:
    """The columns that hold a number or a percentage, to be aligned on the right."""
    return {
        column
        for row in rows
        for column, value in enumerate(row)
        if (isinstance(value, numbers.Real) and not isinstance(value, bool))
        or (isinstance(value, str) and re.fullmatch(r"<?[0-9.]+%", value))
    }


def as_written(frame: pd.DataFrame) -> list[list[str]]:
    """A table's rows as text, with no separators in years or codes, and nothing for a gap."""

    def text(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:.6g}"
        return shortened(str(value))

    texts = frame.astype(object).map(text, na_action="ignore")
    return texts.where(frame.notna().to_numpy(), "").to_numpy().tolist()


def column_rows(types: pd.DataFrame) -> tuple[list[str], list[list[str]]]:
    """The header and rows that show a model's `types_`."""
    rows = []
    for name, column in types.iterrows():
        kind = column["kind"] if column["role"] != "left out" else "left out"
        gaps = column["gaps"]
        share = f"{gaps:.1%}" if gaps >= 0.001 else "<0.1%" if gaps > 0 else ""
        given = " (given)" * (column["role"] == "given")
        why = f" ({column['reason']})" if column["reason"] else ""
        rows.append(
            [str(name), kind + given, share, (shortened(column["detail"], 160) + why).strip()]
        )
    return ["column", "kind", "gaps", "detail"], rows
