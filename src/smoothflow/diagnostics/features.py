"""Mixed tables as numbers, in the same way for data and samples and without the model's help."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd


def is_numeric(column: pd.Series) -> bool:
    """Whether the column holds numbers, times or durations."""
    return column.dtype.kind in "iufMm"


def as_floats(column: pd.Series) -> np.ndarray:
    """A numeric column with NaN for gaps, and with times and durations in seconds."""
    if column.dtype.kind == "M":
        column = column - pd.Timestamp(0, tz=column.dt.tz)
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    return np.asarray(column.to_numpy(np.float64, na_value=np.nan))


def as_numbers(
    frames: Sequence[pd.DataFrame], *, categorical: Collection[str] = ()
) -> tuple[list[np.ndarray], np.ndarray]:
    """One float matrix per frame, with NaN for gaps, and which columns hold category codes.

    Codes count up from the commonest category. Text columns are always categories.
    """
    joined = pd.concat([frame[frames[0].columns] for frame in frames], ignore_index=True)
    columns, is_category = [], []
    for name, column in joined.items():
        is_category.append(name in categorical or not is_numeric(column))
        if is_category[-1]:
            column = column.astype(object)
            column = column.map({v: code for code, v in enumerate(column.value_counts().index)})
        columns.append(as_floats(column))
    ends = np.cumsum([len(frame) for frame in frames])[:-1]
    return np.split(np.column_stack(columns), ends), np.array(is_category)


def share_above(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The chance that a value of `first` exceeds one of `second`, and its standard error.

    Ties count as a half. This is the area under the ROC curve, with DeLong's error.
    """

    def placements(values: np.ndarray, others: np.ndarray) -> np.ndarray:
        ordered = np.sort(others)
        below = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, side="right")
        return below / (2 * len(others))

    forward, backward = placements(first, second), placements(second, first)
    variance = forward.var(ddof=1) / len(first) + backward.var(ddof=1) / len(second)
    return float(forward.mean()), float(np.sqrt(variance))
