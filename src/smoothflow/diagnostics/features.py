"""Mixed tables as numbers, in the same way for data and samples and without the model's help."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd


def as_numbers(
    frames: Sequence[pd.DataFrame], *, categorical: Collection[str] = ()
) -> tuple[list[np.ndarray], np.ndarray]:
    """One float matrix per frame, with NaN for gaps, and which columns hold category codes.

    Codes count up from the commonest category. Text columns are always categories.
    """
    joined = pd.concat([frame[frames[0].columns] for frame in frames], ignore_index=True)
    columns, is_category = [], []
    for name, column in joined.items():
        if column.dtype.kind == "M":
            column = (column - column.min()).dt.total_seconds()
        is_category.append(name in categorical or column.dtype.kind not in "iuf")
        if is_category[-1]:
            column = column.astype(object)
            column = column.map({v: code for code, v in enumerate(column.value_counts().index)})
        columns.append(column.to_numpy(np.float64, na_value=np.nan))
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
