from typing import Annotated

from typer import Option

from smoothflow.cli.console import notice
from smoothflow.cli.options import (
    ModelPath,
    Reading,
    Seed,
    TableOutput,
    TablePath,
    with_reading_options,
)
from smoothflow.cli.tables import (
    check_table_output,
    column_names,
    in_command_terms,
    open_model,
    open_table,
    state_accuracy,
    write_results,
)


@with_reading_options
def impute(
    model: ModelPath,
    table: TablePath,
    *,
    output: TableOutput = None,
    columns: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="The columns to fill. Default: all that the model covers."),
    ] = None,
    draws: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help="Fill with random draws instead of best values; write the table N times.",
        ),
    ] = None,
    mark: Annotated[
        bool, Option(help="Add a column COL_imputed that is True for the filled cells.")
    ] = True,
    seed: Seed = None,
    reading: Reading,
) -> None:
    """Fill a table's gaps from the rest of each row. All other cells stay as they are."""
    check_table_output(output, model, table)
    fitted = open_model(model)
    source = open_table(table, reading, model=fitted)
    chosen = column_names("--columns", columns, list(source.values.columns))

    import numpy as np

    values = source.values
    rows = values.index[np.tile(np.arange(len(values)), draws or 1)]
    with in_command_terms(source):
        result = fitted.impute(
            values.loc[rows], columns=chosen or None, draw=draws is not None, random_state=seed
        )
    was_filled = values.loc[rows].isna() & result[values.columns].notna()
    was_filled = was_filled.loc[:, was_filled.any()]
    counts = [f"{n // (draws or 1):,} in {name}" for name, n in was_filled.sum().items()]
    notice(f"Filled {', '.join(counts)}." if counts else "There were no gaps to fill.")
    state_accuracy(result)

    added = was_filled.add_suffix("_imputed") if mark else was_filled[[]]
    if draws is not None and draws > 1:
        added = added.assign(draw=np.repeat(np.arange(1, draws + 1), len(values)))
    filled = result[was_filled.columns].where(was_filled)
    write_results(source, added, output, rows=rows, filled=filled)
