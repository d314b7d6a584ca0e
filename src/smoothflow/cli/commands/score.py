from typing import Annotated

from typer import Option

from smoothflow.cli.console import check_inputs, check_output, refuse_options
from smoothflow.cli.options import (
    DataPath,
    Device,
    ModelPath,
    Reading,
    TableOutput,
    holds_images,
    with_reading_options,
)
from smoothflow.cli.tables import is_image_model, load_model, table_model


@with_reading_options
def score(
    model: ModelPath,
    table: DataPath,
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
    device: Device = None,
    reading: Reading,
) -> None:
    """Add each row's log density and its percentile among held-out rows (low is strange)."""
    check_output(output, inputs=[model, table])
    check_inputs(table)
    loaded = load_model(model, device)
    if is_image_model(loaded) != holds_images(table):
        wanted = "an .npz file or a folder of pictures" if is_image_model(loaded) else "a table"
        raise ValueError(f"{model} scores {wanted}, which {table} is not")
    if is_image_model(loaded):
        refuse_options("images", given=given, blame=blame)

        from smoothflow.cli.images import score_images

        score_images(loaded, table, output, top=top)
        return

    from smoothflow.cli.table_answers import score_table

    fitted = table_model(loaded, model)
    score_table(fitted, table, reading, output, given=given, blame=blame, top=top)
