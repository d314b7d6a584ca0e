from typing import Annotated

from typer import Option

from smoothflow.cli.console import check_inputs, check_output
from smoothflow.cli.options import (
    Device,
    ModelPath,
    Reading,
    Seed,
    TableOutput,
    TablePath,
    with_reading_options,
)
from smoothflow.cli.tables import load_model, table_model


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
            help="Fill with random draws instead of best values; write each row N times.",
        ),
    ] = None,
    mark: Annotated[
        bool, Option(help="Add a column, imputed, that names each row's filled cells.")
    ] = True,
    seed: Seed = None,
    device: Device = None,
    reading: Reading,
) -> None:
    """Fill a table's gaps from the rest of each row. All other cells stay as they are."""
    check_output(output, inputs=[model, table])
    check_inputs(table)
    fitted = table_model(load_model(model, device), model)

    from smoothflow.cli.table_answers import impute_table

    impute_table(fitted, table, reading, output, columns=columns, draws=draws, mark=mark, seed=seed)
