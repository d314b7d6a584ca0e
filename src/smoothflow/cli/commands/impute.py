from pathlib import Path
from typing import Annotated

from smoothflow import jobs
from smoothflow.cli.options import (
    Answering,
    ModelPath,
    Reading,
    Seed,
    TableOutput,
    TablePath,
    option,
)

_DRAWS = "Fill with random draws instead of best values; write each row N times."
_IMPUTATIONS = "Write M completed tables for Rubin's rules, with the model's own uncertainty."
_INAPPLICABLE = "Also fill gaps that a relation explains, such as skipped questions."


class Filling(Answering, total=False):
    columns: Annotated[list[str] | None, option("The columns to fill. Default: all.", "A,B")]
    draws: Annotated[int | None, option(_DRAWS, "N", min=1)]
    imputations: Annotated[int | None, option(_IMPUTATIONS, "M", "--imputations", "-m", min=1)]
    fill_inapplicable: Annotated[bool, option(_INAPPLICABLE, None, "--fill-inapplicable")]
    plot: Annotated[Path | None, option("Plot filled beside observed values: .png, .svg.", "FILE")]
    seed: Seed


def impute(
    model: ModelPath,
    table: TablePath,
    *,
    output: TableOutput = None,
    mark: Annotated[bool, option("Name each row's filled cells in a column (default).")] = True,
    filling: Filling,
    reading: Reading,
) -> None:
    """Fill a table's gaps from the rest of each row. All other cells stay as they are."""
    jobs.impute_table(model, table, output, mark=mark, reading=reading, **filling)
