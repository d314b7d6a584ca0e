from typing import Annotated

from typer import Option

from smoothflow.cli.options import ModelPath, Reading, TableOutput, TablePath, with_reading_options
from smoothflow.cli.tables import (
    check_table_output,
    column_name,
    in_command_terms,
    open_model,
    open_table,
    state_accuracy,
    write_results,
)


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
    reading: Reading,
) -> None:
    """Add a column's mean and quantiles given the rest of each row, or its class probabilities."""
    levels = _levels(quantiles)
    check_table_output(output, model, table)
    fitted = open_model(model)
    if target is None and len(fitted.columns_) > 1:
        raise ValueError(f"name the column to predict with --target: {', '.join(fitted.columns_)}")
    target = column_name("--target", target or fitted.columns_[0], fitted.columns_ + fitted.given_)
    source = open_table(table, reading, model=fitted)
    with in_command_terms(source):
        predicted = fitted.predict(source.values, target, levels=levels)
    state_accuracy(predicted)
    write_results(source, predicted.add_prefix(f"{target}_"), output)


def _levels(text: str) -> list[float]:
    try:
        levels = [float(part) for part in text.split(",")]
    except ValueError:
        levels = []
    if not levels or not all(0 < level < 1 for level in levels):
        raise ValueError(f"--quantiles takes levels between 0 and 1, such as 0.1,0.9, not {text!r}")
    return sorted(set(levels))
