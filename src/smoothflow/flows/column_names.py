"""Data frames, whose columns a flow matches by name once it has been fitted to one."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor


def names_of(values: Any) -> list[str] | None:
    """The names of a data frame's columns, if they are distinct words."""
    names = list(getattr(values, "columns", ()))
    is_named = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    return names if names and is_named else None


def in_order(values: Any, names: Sequence[str] | None) -> Any:
    """A data frame, or one row of it as a series, with the columns `names` in their order.

    Anything that shares no name with them goes by position, as an array does.
    """
    if names is None or isinstance(values, Tensor) or not hasattr(values, "iloc"):
        return values
    absent = [name for name in names if name not in values]
    if len(absent) == len(names):
        return values
    if absent:
        raise ValueError(
            f"the flow was fitted to the columns {list(names)}, and these data lack {absent}: "
            "rename them, or pass an array, which goes by position"
        )
    return values[list(names)]
