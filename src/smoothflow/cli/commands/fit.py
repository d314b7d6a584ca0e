from pathlib import Path
from typing import Annotated, Any

from typer import Option

from smoothflow.cli.console import check_inputs, check_output, check_page_output, refuse_options
from smoothflow.cli.options import (
    Columns,
    DataPath,
    Device,
    MaxSeconds,
    MaxSteps,
    Reading,
    Seed,
    holds_images,
    with_reading_options,
)

_TABLE_SUFFIXES = {".csv", ".tsv", ".gz", ".parquet", ".xlsx", ".npy", ".npz", ".html"}


def _column(*flags: str, **settings: Any) -> Any:
    return Option(*flags, rich_help_panel="Columns", **settings)


def _training(*flags: str, **settings: Any) -> Any:
    return Option(*flags, rich_help_panel="Model and validation", **settings)


def _image(*flags: str, **settings: Any) -> Any:
    return Option(*flags, rich_help_panel="Images", **settings)


@with_reading_options
def fit(
    table: DataPath,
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
    checkpoint: Annotated[
        Path | None, _training(metavar="FILE", help="Save progress here, and resume from it.")
    ] = None,
    device: Device = None,
    preset: Annotated[
        str | None, _image(metavar="NAME", help="small (default), or cifar10 for a GPU.")
    ] = None,
    classes: Annotated[
        bool, _image("--classes", help="Condition on subfolders, or on an array of labels.")
    ] = False,
    recompute: Annotated[
        bool, _image("--recompute", help="Save memory by recomputing activations.")
    ] = False,
    mixed_precision: Annotated[
        bool, _image("--mixed-precision", help="Train the networks in bfloat16.")
    ] = False,
    batch_size: Annotated[
        int | None, _image(min=1, metavar="N", help="Images per step. Default: 32.")
    ] = None,
    reading: Reading,
) -> None:
    """Fit a model of a table's rows, or of images, and save it."""
    if output.suffix.lower() in _TABLE_SUFFIXES or str(output) == "-":
        raise ValueError(f"-o names the model file, such as model.safetensors, not {output}")
    check_output(output, inputs=[table, validation])
    if report is not None:
        check_page_output(report, inputs=[table, validation, output])
    check_output(checkpoint, inputs=[table, validation, output])
    check_inputs(table, validation)
    training: dict[str, Any] = {
        "max_seconds": max_seconds,
        "max_steps": max_steps,
        "device": device,
    }
    images_only = {"batch_size": batch_size, "mixed_precision": mixed_precision}
    if holds_images(table):
        columns_only = {"columns": columns, "given": given, "target": target, "type": types}
        columns_only |= {"rule": rules, "weights": weights, "groups": groups}
        whole_table = {"model": model != "columns", "report": report, "validation": validation}
        refuse_options("images", **columns_only, **whole_table)

        from smoothflow.cli.images import fit_images

        design = {"family": family, "preset": preset or "small", "recompute": recompute}
        training |= {"validation": validation_fraction, "seed": seed, "checkpoint": checkpoint}
        fit_images(table, output, design, training | images_only, by_class=classes)
        return
    refuse_options("a table", preset=preset, classes=classes, recompute=recompute, **images_only)
    training |= {"model": model, "family": family, "validation_fraction": validation_fraction}

    from smoothflow.cli.table_fit import Roles, fit_table

    roles = Roles(columns, given, target, types, rules, weights, groups)
    files = {"validation": validation, "report": report, "checkpoint": checkpoint}
    fit_table(table, reading, output, roles, training, seed=seed, **files)
