import shlex
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypedDict

from smoothflow import jobs
from smoothflow.cli import options
from smoothflow.cli.console import notice
from smoothflow.cli.options import (
    DataPath,
    Reading,
    option,
    output_option,
    refuse_options,
    training,
)
from smoothflow.cli.results import print_columns, print_fit, print_report

_TABLE_SUFFIXES = {".csv", ".tsv", ".gz", ".parquet", ".xlsx", ".npy", ".npz", ".html"}
_OF_DENSITY = {"given", "target", "rules", "sample_weight", "model", "validation", "family"}
_KINDS = (
    "Override an inferred kind: real, heavy-tailed, positive, bounded:LOW:HIGH, integer, "
    "rounded:STEP, categorical, boolean, angle:PERIOD, timestamp, spike:VALUE or ignore. "
    "Repeatable."
)
_MODELS = (
    "columns (default) takes any table. coupling, autoregressive and radial are whole-row flows "
    "for continuous columns without gaps."
)
_column = partial(option, rich_help_panel="Columns")
_bad_rows = partial(option, rich_help_panel="Bad rows")
_image = partial(option, rich_help_panel="Images")


class Training(options.Budget, total=False):
    family: options.Family
    checkpoint: options.Checkpoint


class ForTables(TypedDict, total=False):
    report: Annotated[Path | None, option("Also check the fit and write this .html page.", "PAGE")]
    outliers: Annotated[bool, _bad_rows("Fit a detector of bad rows.", None, "--outliers")]
    contamination: Annotated[
        float | None, _bad_rows("The share of ordinary rows that it flags. Default: 0.01.", "SHARE")
    ]
    columns: options.Columns
    given: Annotated[list[str] | None, _column("Condition on these; do not model them.", "C,D")]
    target: Annotated[
        str | None, _column("Model this column given the others, for predict.", "COL")
    ]
    types: Annotated[list[str] | None, _column(_KINDS, "COL=KIND", "--type")]
    rules: Annotated[
        list[str] | None,
        _column("An order that samples keep, such as 'dewp<=temp'.", "RULE", "--rule"),
    ]
    relations: Annotated[
        bool | None, _column("Find relations between columns, and keep them (default).")
    ]
    ignore_relations: Annotated[
        list[str] | None,
        _column("Leave out a relation that fit listed.", "TEXT", "--ignore-relation"),
    ]
    sample_weight: Annotated[
        str | None, _column("A column that holds each row's weight.", "COL", "--weights")
    ]
    model: Annotated[str | None, training(_MODELS, "NAME")]
    groups: Annotated[str | None, training("Hold out whole groups that share this column.", "COL")]
    validation: Annotated[
        Path | None, training("Validate on this table; train on all rows.", "TABLE")
    ]


class ForImages(TypedDict, total=False):
    design: Annotated[
        str | None, _image("multiscale (default), or local, which scores far better.", "NAME")
    ]
    preset: Annotated[str | None, _image("small (default), or cifar10 for long fits.", "NAME")]
    classes: Annotated[bool, _image("Condition on subfolders or labels.", None, "--classes")]
    recompute: Annotated[
        bool, _image("Save memory by recomputing activations.", None, "--recompute")
    ]
    mixed_precision: Annotated[bool, _image("Train in bfloat16.", None, "--mixed-precision")]
    batch_size: Annotated[int | None, _image("Images per step. Default: 32.", "N", min=1)]


def fit(
    data: DataPath,
    *,
    output: Annotated[Path, output_option("The .safetensors file to write.", "MODEL")],
    validation_fraction: Annotated[
        float | None, training("The share of rows to hold out. Default: 0.1 to 0.2.", "SHARE")
    ] = None,
    common: Training,
    table: ForTables,
    images: ForImages,
    reading: Reading,
) -> bool:
    """Fit a model of a table's rows, or of images, and save it."""
    if output.suffix.lower() in _TABLE_SUFFIXES or str(output) == "-":
        raise ValueError(f"-o names the model file, such as model.safetensors, not {output}")
    if options.holds_images(data):
        refuse_options("images", {**table, **reading})
        share = {} if validation_fraction is None else {"validation": validation_fraction}
        bits = jobs.fit_images(data, output, **common, **images, **share).bits_per_dim  # type: ignore[arg-type]
        print(f"Held-out images: {bits:.3f} bits per dimension (raw: 8)")
        notice(f"Try: smoothflow sample {shlex.quote(str(output))} -o samples.png")
        return False
    refuse_options("a table", images)
    chosen: dict[str, Any] = {"validation_fraction": validation_fraction, **common, **table}
    if chosen.pop("outliers", False):
        refuse_options("a detector", {name: chosen[name] for name in chosen if name in _OF_DENSITY})
        fitted = jobs.fit_detector(data, output, reading=reading, **chosen)
        print_columns(fitted.model)
        notice(f"Try: smoothflow score {shlex.join(map(str, [output, data]))} --top 10 --blame")
        return print_report(fitted.report)
    if "contamination" in chosen:
        raise ValueError("--contamination is for a detector: add --outliers")
    found = jobs.fit_table(data, output, reading=reading, **chosen)
    print_fit(found.model)
    return print_report(found.report)
