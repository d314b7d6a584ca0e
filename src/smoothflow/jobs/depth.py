"""Plan the depth of a coupling flow for a file."""

from collections.abc import Sequence
from typing import Any

from smoothflow.atomic import PathLike
from smoothflow.diagnostics.numeric_rows import numeric_rows
from smoothflow.jobs.source import Reading, column_names, table_reader, whole_table
from smoothflow.messages import listed, notify
from smoothflow.whitening import DepthPlan, plan_depth


def table_depth(
    table: PathLike,
    *,
    columns: Sequence[str] | None = None,
    reading: Reading = None,
    **options: Any,
) -> DepthPlan:
    """How many coupling blocks the mean and covariance of a file's numeric columns call for.

    Args:
        table: the file to read; "-" is standard input.
        columns: the columns to consider; by default all.
        reading: the options of `read_table`.
        options: those of `whitening.plan_depth`.

    Returns:
        The plan of `whitening.plan_depth`.

    Example:
        >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["a", "b"])
        >>> rows.assign(b=rows["a"] + rows["b"]).to_csv("rows.csv", index=False)
        >>> type(sf.jobs.table_depth("rows.csv")).__name__
        'DepthPlan'
    """
    used = columns and {name.strip() for text in columns for name in (text, *text.split(","))}
    file = whole_table(table_reader(table, reading, used=used or None))
    names = column_names("columns", columns, list(file.values)) or list(file.values)
    rows, left_out = numeric_rows(file.values[names], wanted=bool(columns))
    for reason, unused in left_out.items():
        because = ", each because" if len(unused) > 1 else ":"
        notify(f"Left out {listed(unused, limit=12)}{because} {reason}.")
    if rows.shape[1] < 2:
        raise ValueError(
            f"{file.name}: a coupling needs at least two numeric columns that vary, "
            f"and there {'is one' if rows.shape[1] else 'are none'}"
        )
    if lost := len(file.values) - len(rows):
        gaps = file.values[rows.columns].isna().sum()
        notify(
            f"Left out {lost:,} of {len(file.values):,} rows for their gaps, "
            f"most often in {gaps.idxmax()}."
        )
    return plan_depth(rows, **options)
