from pathlib import Path
from typing import Annotated

from typer import Option

from smoothflow.cli.console import check_inputs, check_output, refuse_options
from smoothflow.cli.options import (
    Device,
    ModelPath,
    Reading,
    Seed,
    TableOutput,
    with_reading_options,
)
from smoothflow.cli.tables import is_image_model, load_model, table_model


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
    label: Annotated[
        str | None, Option("--class", metavar="NAME", help="For images: draw this class only.")
    ] = None,
    temperature: Annotated[
        float | None, Option(metavar="T", help="For images: below 1 gives tamer ones. Default: 1.")
    ] = None,
    seed: Seed = None,
    device: Device = None,
    reading: Reading,
) -> None:
    """Draw new rows, or images, from a model. Images go to a .png sheet or an .npz file."""
    check_output(output, inputs=[model, given])
    check_inputs(given)
    loaded = load_model(model, device)
    if is_image_model(loaded):
        refuse_options("images", where=where, given=given)

        from smoothflow.cli.images import sample_images

        warmth = 1.0 if temperature is None else temperature
        sample_images(loaded, output, count=count, label=label, temperature=warmth, seed=seed)
        return
    refuse_options("a table", temperature=temperature, **{"class": label})

    from smoothflow.cli.table_answers import sample_table

    fitted = table_model(loaded, model)
    sample_table(fitted, given, reading, output, count=count, where=where, seed=seed)
