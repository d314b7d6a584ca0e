from pathlib import Path
from typing import Annotated

from typer import Option

from smoothflow.cli.console import check_inputs, check_output
from smoothflow.cli.options import ModelPath, Reading, Seed, TableOutput, with_reading_options
from smoothflow.cli.tables import load_model, table_model


@with_reading_options
def sample(
    model: ModelPath,
    *,
    count: Annotated[
        int | None,
        Option(
            "--rows",
            "-n",
            min=1,
            metavar="N",
            help="How many rows to draw. Default: 10, or 1 for each row of --given.",
        ),
    ] = None,
    output: TableOutput = None,
    where: Annotated[
        list[str] | None,
        Option(metavar="COL=VALUE", help="Draw rows that have this value. Repeatable."),
    ] = None,
    given: Annotated[
        Path | None,
        Option(metavar="TABLE", help="Draw the other columns for each row of this table."),
    ] = None,
    seed: Seed = None,
    reading: Reading,
) -> None:
    """Draw new rows from a model."""
    check_output(output, inputs=[model, given])
    check_inputs(given)
    loaded = load_model(model)

    from smoothflow.cli.table_answers import sample_table

    fitted = table_model(loaded, model)
    sample_table(fitted, given, reading, output, count=count, where=where, seed=seed)
