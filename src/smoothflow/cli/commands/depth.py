from typing import Annotated

from typer import Option

from smoothflow.cli.console import notice
from smoothflow.cli.options import Columns, Reading, Seed, TablePath, with_reading_options
from smoothflow.cli.tables import column_names, in_command_terms, open_table
from smoothflow.messages import listed


@with_reading_options
def depth(
    table: TablePath,
    *,
    columns: Columns = None,
    tolerance: Annotated[float, Option(metavar="NATS", help="The S to reach.")] = 0.01,
    standardize: Annotated[
        bool, Option(help="Start from standardised columns, as smoothflow's flows do.")
    ] = True,
    runs: Annotated[
        int | None,
        Option(min=2, max=10_000, metavar="N", help="Runs to simulate. Default: 4 to 256."),
    ] = None,
    seed: Seed = 0,
    reading: Reading,
) -> None:
    """Predict how many coupling blocks the table's mean and covariance call for."""
    from smoothflow.diagnostics.numeric_rows import numeric_rows
    from smoothflow.whitening import plan_depth

    source = open_table(table, reading)
    names = column_names("--columns", columns, list(source.values)) or list(source.values)
    with in_command_terms(source):
        rows, left_out = numeric_rows(source.values[names])
    for reason, unused in left_out.items():
        notice(f"Left out {listed(unused, limit=12)}: {reason}.")
    if rows.shape[1] < 2:
        raise ValueError(
            f"{source.name}: a coupling needs at least two numeric columns that vary, "
            f"and there {'is one' if rows.shape[1] else 'are none'}"
        )
    if lost := len(source.values) - len(rows):
        gaps = source.values[rows.columns].isna().sum()
        notice(
            f"Left out {lost:,} of {len(source.values):,} rows for their gaps, "
            f"most often in {gaps.idxmax()}."
        )
    print(plan_depth(rows, tolerance=tolerance, standardize=standardize, runs=runs, seed=seed))
