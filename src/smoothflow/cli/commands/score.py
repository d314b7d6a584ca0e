from typing import Annotated

from typer import Option

from smoothflow.cli.console import notice
from smoothflow.cli.options import ModelPath, Reading, TableOutput, TablePath, with_reading_options
from smoothflow.cli.tables import (
    check_table_output,
    column_names,
    in_command_terms,
    open_model,
    open_table,
    state_accuracy,
    write_results,
)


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
    check_table_output(output, model, table)
    fitted = open_model(model)
    source = open_table(table, reading, model=fitted)
    conditions = column_names("--given", given, [*fitted.columns_, *fitted.given_]) or None
    rows = None
    with in_command_terms(source):
        scores = fitted.score_table(source.values, given=conditions, blame=blame and top is None)
        if unscored := int(scores["log_density"].isna().sum()):
            notice(f"{unscored:,} rows could not be scored; their log_density is empty.")
        if top is not None:
            rows = scores["log_density"].sort_values(kind="stable", na_position="first").index[:top]
            scores = scores.loc[rows]
            if blame:
                blamed = fitted.score_table(source.values.loc[rows], given=conditions, blame=True)
                scores = scores.join(blamed.drop(columns=scores.columns))
            scores.insert(0, "row", rows)
    state_accuracy(scores)
    write_results(source, scores, output, rows=rows)
