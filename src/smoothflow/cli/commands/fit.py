import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from smoothflow.cli.console import check_output, check_page_output, notice
from smoothflow.cli.options import (
    Columns,
    MaxSeconds,
    MaxSteps,
    Reading,
    Seed,
    TablePath,
    with_reading_options,
)
from smoothflow.cli.results import print_fit, report_on
from smoothflow.cli.tables import (
    assignments,
    column_name,
    column_names,
    in_command_terms,
    open_table,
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
            help="cubic-conjugation (default), cubic-rational, sinh-conjugation, spline or affine.",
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
        float, _training(metavar="SHARE", help="The share of rows to hold out.")
    ] = 0.1,
    reading: Reading,
) -> None:
    """Fit a model of a table's rows, and save it."""
    if output.suffix.lower() in _TABLE_SUFFIXES or str(output) == "-":
        raise ValueError(f"-o names the model file, such as model.safetensors, not {output}")
    check_output(output, inputs=[table, validation])
    if report is not None:
        check_page_output(report, inputs=[table, validation, output])

    # Declared categories keep their spelling: a postcode's leading zero matters.
    declared = [option.rpartition("=") for option in types or ()]
    text = [name.strip() for name, _, kind in declared if kind.strip() == "categorical"]
    source = open_table(table, reading, text=text)
    held_out = None if validation is None else open_table(validation, reading, text=text)
    known = list(source.values.columns)
    kinds = assignments("--type", types, known)
    modelled = column_names("--columns", columns, known)
    conditions = column_names("--given", given, known)
    weights = weights and column_name("--weights", weights, known)
    groups = groups and column_name("--groups", groups, known)
    if target is not None:
        target = column_name("--target", target, known)
        if target in conditions:
            raise ValueError(f"--target {target} cannot also be in --given")
        rest = [name for name in modelled or known if name not in (target, weights, groups)]
        conditions = list(dict.fromkeys(conditions + rest if modelled else conditions or rest))
        modelled = [target]

    from smoothflow.storage import save
    from smoothflow.tables import FlowDensity

    estimator = FlowDensity(
        columns=modelled or None,
        given=conditions or None,
        types=kinds or None,
        rules=rules or None,
        model=model,
        max_seconds=max_seconds,
        max_steps=max_steps,
        validation_fraction=validation_fraction,
        progress=sys.stderr.isatty(),
        random_state=seed,
        **({} if family is None else {"family": family}),
    )
    notice(f"Fitting {len(source.values):,} rows of {source.name}.")
    with in_command_terms(source, held_out, fitting=True):
        estimator.fit(
            source.values,
            sample_weight=weights,
            groups=groups,
            validation=None if held_out is None else held_out.values,
        )
    save(estimator, output)
    print_fit(estimator)
    notice(f"Saved the model to {output}.")
    if report is not None:
        report_on(estimator, source, report, validation=held_out, seed=seed)
