from typing import Annotated

from typer import Option

from smoothflow.cli.console import check_inputs, check_output
from smoothflow.cli.options import (
    Device,
    ModelPath,
    Reading,
    TableOutput,
    TablePath,
    with_reading_options,
)
from smoothflow.cli.tables import load_model, table_model


@with_reading_options
def predict(
    model: ModelPath,
    table: TablePath,
    *,
    output: TableOutput = None,
    target: Annotated[
        str | None,
        Option(metavar="COL", help="The column to predict. Default: the one named in fit."),
    ] = None,
    quantiles: Annotated[
        str, Option(metavar="P,Q", help="The levels of the quantiles, between 0 and 1.")
    ] = "0.05,0.5,0.95",
    device: Device = None,
    reading: Reading,
) -> None:
    """Add a column's mean and quantiles given the rest of each row, or its class probabilities."""
    levels = _levels(quantiles)
    check_output(output, inputs=[model, table])
    check_inputs(table)
    fitted = table_model(load_model(model, device), model)

    from smoothflow.cli.table_answers import predict_table

    predict_table(fitted, table, reading, output, target=target, levels=levels)


def _levels(text: str) -> list[float]:
    try:
        levels = [float(part) for part in text.split(",")]
    except ValueError:
        levels = []
    if not levels or not all(0 < level < 1 for level in levels):
        raise ValueError(f"--quantiles takes levels between 0 and 1, such as 0.1,0.9, not {text!r}")
    return sorted(set(levels))
