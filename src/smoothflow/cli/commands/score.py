from typing import Annotated

from typer import Option

from smoothflow.cli.console import check_inputs, check_output
from smoothflow.cli.options import ModelPath, Reading, TableOutput, TablePath, with_reading_options
from smoothflow.cli.tables import load_model, table_model


@with_reading_options
def score(
    model: ModelPath,
    table: TablePath,
    *,
    output: TableOutput = None,
    given: Annotated[
        list[str] | None,
        Option(metavar="C,D", help="Score the other columns given these: strange for this month."),
    ] = None,
    blame: Annotated[
        bool, Option("--blame", help="Name each row's most surprising cell and its expected value.")
    ] = False,
    top: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Write only the N least likely rows, strangest first."),
    ] = None,
    reading: Reading,
) -> None:
    """Add each row's log density and its percentile among held-out rows (low is strange)."""
    check_output(output, inputs=[model, table])
    check_inputs(table)
    loaded = load_model(model)

    from smoothflow.cli.table_answers import score_table

    fitted = table_model(loaded, model)
    score_table(fitted, table, reading, output, given=given, blame=blame, top=top)
