from pathlib import Path
from typing import Annotated

from typer import Option

from smoothflow.cli.console import check_inputs, check_page_output
from smoothflow.cli.options import Device, ModelPath, Reading, Seed, TablePath, with_reading_options
from smoothflow.cli.results import report_on
from smoothflow.cli.tables import load_model, open_table, table_model


@with_reading_options
def report(
    model: ModelPath,
    table: TablePath,
    *,
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="PAGE", help="Default: the model's name, ending in .html."
        ),
    ] = None,
    validation: Annotated[
        Path | None, Option(metavar="TABLE", help="A further table of rows not used in training.")
    ] = None,
    seed: Seed = None,
    device: Device = None,
    reading: Reading,
) -> None:
    """Check a model against its table, or a new one, and write one HTML page."""
    page = output or model.with_suffix(".html")
    check_page_output(page, inputs=[model, table, validation])
    check_inputs(table, validation)
    fitted = table_model(load_model(model, device), model)

    from smoothflow.cli.table_answers import rows_to_check

    source, count = rows_to_check(fitted, table, reading, seed=seed or 0)
    held_out = None if validation is None else open_table(validation, reading, model=fitted)
    report_on(fitted, source, page, rows_in_file=count, validation=held_out, seed=seed)
