from pathlib import Path
from typing import Annotated

from typer import Option

from smoothflow.cli.options import ModelPath, Reading, Seed, TableOutput, with_reading_options
from smoothflow.cli.tables import (
    announce,
    assignments,
    check_table_output,
    in_command_terms,
    open_model,
    open_table,
    state_accuracy,
    write_results,
)


@with_reading_options
def sample(
    model: ModelPath,
    *,
    count: Annotated[
        int | None,
        Option(
            "--rows",
            "-n",
            min=1,
            metavar="N",
            help="How many rows to draw. Default: 10, or 1 for each row of --given.",
        ),
    ] = None,
    output: TableOutput = None,
    where: Annotated[
        list[str] | None,
        Option(metavar="COL=VALUE", help="Draw rows that have this value. Repeatable."),
    ] = None,
    given: Annotated[
        Path | None,
        Option(metavar="TABLE", help="Draw the other columns for each row of this table."),
    ] = None,
    seed: Seed = None,
    reading: Reading,
) -> None:
    """Draw new rows from a model."""
    check_table_output(output, model, given)
    fitted = open_model(model)
    known = [*fitted.columns_, *fitted.given_]
    fixed = assignments("--where", where, known) or None
    if given is None:
        from smoothflow.tables.writing import write_table

        with in_command_terms():
            drawn = fitted.sample(count or 10, where=fixed, random_state=seed)
        state_accuracy(drawn)
        write_table(drawn, output, decimal=reading["decimal"])
        announce(len(drawn), output)
        return

    source = open_table(given, reading, model=fitted)
    conditions = source.values[[name for name in source.values if name in known]]
    if conditions.empty:
        raise ValueError(f"{source.name} has none of the model's columns: {', '.join(known)}")
    with in_command_terms(source):
        drawn = fitted.sample(count or 1, where=fixed, given=conditions, random_state=seed)
    state_accuracy(drawn)
    rows = conditions.index.repeat(count or 1)
    write_results(source, drawn.drop(columns=conditions.columns), output, rows=rows)
