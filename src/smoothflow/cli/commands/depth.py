from typing import Annotated, TypedDict

from smoothflow import jobs
from smoothflow.cli.options import Columns, Reading, Seed, TablePath, option


class Planning(TypedDict, total=False):
    columns: Columns
    tolerance: Annotated[
        float, option("The S to reach. Default: 0.01, or the rows' noise.", "NATS")
    ]
    standardize: Annotated[bool | None, option("Start from standardised columns (default).")]
    runs: Annotated[int, option("Runs to simulate. Default: 4 to 256.", "N", min=2, max=10_000)]


def depth(table: TablePath, *, seed: Seed = 0, planning: Planning, reading: Reading) -> None:
    """Predict how many coupling blocks the table's mean and covariance call for."""
    print(jobs.table_depth(table, seed=seed, reading=reading, **planning))
