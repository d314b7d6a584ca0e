"""Cells as the labels of categories."""

import re
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from smoothflow.tables.parts import Array

Label = str | int | float | bool

_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|[+-]?inf(?:inity)?", re.I | re.A)


def distinct_labels(cells: pd.Series) -> tuple[Array, list[Label]]:
    """Each cell's position among the distinct labels (-1 at a gap), and those labels."""
    try:
        codes, distinct = pd.factorize(cells)
    except TypeError as error:
        raise TypeError(
            f"Column {cells.name!r} holds lists or other objects; every cell of this argument "
            "must be a string, a number or a date"
        ) from error
    positions: dict[Label, int] = {}
    recoded = [
        -1 if label == "" else positions.setdefault(label, len(positions))
        for label in map(label_of, distinct)
    ]
    return np.array([*recoded, -1])[codes], list(positions)


def label_of(cell: Any) -> Label:
    """A cell as a model file can hold it."""
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    if isinstance(cell, int | np.integer) and not isinstance(cell, np.timedelta64):
        return int(cell)
    if isinstance(cell, Real) and np.isfinite(float(cell)):
        return float(cell)
    return str(cell).strip()


def canonical(label: Label) -> str:
    """One spelling for labels that readers of a file may type differently: 1, 1.0 and "1"."""
    text = str(label)
    if text.lower() in ("true", "false"):
        return "1" if text.lower() == "true" else "0"
    if re.fullmatch("[+-]?[0-9]{1,400}", text):
        return str(int(text))
    if _NUMBER.fullmatch(text):
        number = float(text)
        return str(int(number)) if number.is_integer() else f"{number:.7g}"
    return text
