from pathlib import Path
from typing import Annotated, Any

from typer import Option

from smoothflow.cli.console import check_inputs, check_output, check_page_output
from smoothflow.cli.options import (
    Columns,
    MaxSeconds,
    MaxSteps,
    Reading,
    Seed,
    TablePath,
    with_reading_options,
)

_TABLE_SUFFIXES = {".csv", ".tsv", ".gz", ".parquet", ".xlsx", ".npy", ".npz", ".html"}


def _column(*flags: str, **settings: Any) -> Any:
    return Option(*flags, rich_help_panel="Columns", **settings)


def _training(*flags: str, **settings: Any) -> Any:
    return Option(*flags, rich_help_panel="Model and validation", **settings)


@with_reading_options
def fit(
    table: TablePath,
    *,
    output: Annotated[
        Path, Option("--output", "-o", metavar="MODEL", help="The .safetensors file to write.")
    ],
    report: Annotated[
        Path | None, Option(metavar="PAGE", help="Also check the fit and write this .html page.")
    ] = None,
    columns: Columns = None,
    max_seconds: MaxSeconds = None,
    max_steps: MaxSteps = None,
    seed: Seed = None,
    given: Annotated[
        list[str] | None, _column(metavar="C,D", help="Condition on these; do not model them.")
    ] = None,
    target: Annotated[
        str | None, _column(metavar="COL", help="Model this column given the others, for predict.")
    ] = None,
    types: Annotated[
        list[str] | None,
        _column(
            "--type",
            metavar="COL=KIND",
            help="Override an inferred kind: real, heavy-tailed, positive, bounded:LOW:HIGH, "
            "integer, rounded:STEP, categorical, boolean, angle:PERIOD, timestamp, spike:VALUE "
            "or ignore. Repeatable.",
        ),
    ] = None,
    rules: Annotated[
        list[str] | None,
        _column("--rule", metavar="RULE", help="An order that samples keep, such as 'dewp<=temp'."),
    ] = None,
    weights: Annotated[
        str | None, _column(metavar="COL", help="A column that holds each row's weight.")
    ] = None,
    model: Annotated[
        str,
        _training(
            metavar="NAME",
            help="columns takes any table. coupling, autoregressive and radial are whole-row "
            "flows for continuous columns without gaps.",
        ),
    ] = "columns",
    family: Annotated[
        str | None,
        _training(
            metavar="NAME",
            help="cubic-conjugation (default), cubic-rational, sinh-conjugation, spline, "
            "spline+ or affine.",
        ),
    ] = None,
    groups: Annotated[
        str | None,
        _training(metavar="COL", help="Hold out whole groups of rows that share this column."),
    ] = None,
    validation: Annotated[
        Path | None, _training(metavar="TABLE", help="Validate on this table; train on all rows.")
    ] = None,
    validation_fraction: Annotated[
        float | None,
        _training(metavar="SHARE", help="The share of rows to hold out. Default: 0.1 to 0.15."),
    ] = None,
    device: Annotated[
        str | None, _training(metavar="NAME", help="Where to train: cpu (default), cuda or cuda:N.")
    ] = None,
    reading: Reading,
) -> None:
    """Fit a model of a table's rows, and save it."""
    if output.suffix.lower() in _TABLE_SUFFIXES or str(output) == "-":
        raise ValueError(f"-o names the model file, such as model.safetensors, not {output}")
    check_output(output, inputs=[table, validation])
    if report is not None:
        check_page_output(report, inputs=[table, validation, output])
    check_inputs(table, validation)
    training = {
        "model": model,
        "family": family,
        "max_seconds": max_seconds,
        "max_steps": max_steps,
        "validation_fraction": validation_fraction,
        "device": device,
        "random_state": seed,
    }

    from smoothflow.cli.table_fit import Roles, fit_table

    roles = Roles(columns, given, target, types, rules, weights, groups)
    fit_table(table, reading, output, roles, training, validation=validation, report=report)
