from pathlib import Path
from typing import Annotated, TypedDict

import smoothflow as sf
from smoothflow import jobs
from smoothflow.cli import options
from smoothflow.cli.options import option, refuse_options

_ROWS = "How many rows to draw. Default: 10, or 1 for each row of --given."
_WHERE = "Draw rows with this value, or in a range such as 30..40 or 65..; repeat to allow several."


class Common(TypedDict, total=False):
    n: Annotated[int | None, option(_ROWS, "N", "--rows", "-n", min=1)]
    seed: options.Seed


class ForTables(TypedDict, total=False):
    where: Annotated[list[str] | None, option(_WHERE, "COL=VALUE")]
    given: Annotated[Path | None, option("Draw the other columns for each of its rows.", "TABLE")]
    raw_text: options.RawText


class ForImages(TypedDict, total=False):
    label: Annotated[str | None, option("For images: draw this class only.", "NAME", "--class")]
    temperature: Annotated[float, option("For images: below 1 gives tamer ones.", "T")]


def sample(
    model: options.ModelPath,
    *,
    output: options.TableOutput = None,
    device: options.Device = None,
    common: Common,
    table: ForTables,
    images: ForImages,
    reading: options.Reading,
) -> None:
    """Draw new rows, or images, from a model. Images go to a .png sheet or an .npz file."""
    loaded = sf.load(model, device=device)
    if isinstance(loaded, sf.images.ImageFlow):
        refuse_options("images", {**table, **reading})
        jobs.sample_images(loaded, output, **common, **images)
    else:
        refuse_options("a table", images)
        jobs.sample_table(loaded, output, reading=reading, **common, **table)
