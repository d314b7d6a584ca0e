from typing import Annotated

from smoothflow import jobs
from smoothflow.cli.options import Answering, ModelPath, Reading, TableOutput, TablePath, option


def predict(
    model: ModelPath,
    table: TablePath,
    *,
    output: TableOutput = None,
    target: Annotated[
        str | None, option("The column to predict. Default: the one named in fit.", "COL")
    ] = None,
    quantiles: Annotated[str, option("Levels. Default: 0.05,0.5,0.95.", "P,Q")] = "0.05,0.5,0.95",
    common: Answering,
    reading: Reading,
) -> None:
    """Add a column's mean and quantiles given the rest of each row, or its class probabilities."""
    try:
        levels = sorted({float(part) for part in quantiles.split(",")})
    except ValueError:
        levels = []
    if not levels or not all(0 < level < 1 for level in levels):
        raise ValueError(
            f"--quantiles takes levels between 0 and 1, as in 0.1,0.9; not {quantiles!r}"
        )
    jobs.predict_table(
        model, table, output, target=target, levels=levels, reading=reading, **common
    )
