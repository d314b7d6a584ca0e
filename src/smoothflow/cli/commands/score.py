from pathlib import Path
from typing import Annotated, TypedDict

from smoothflow import jobs
from smoothflow.cli.options import (
    Answering,
    DataPath,
    ModelPath,
    Reading,
    TableOutput,
    holds_images,
    option,
    refuse_options,
)


class ForTables(TypedDict, total=False):
    given: Annotated[
        list[str] | None,
        option("Score the other columns given these: strange for this month.", "C,D"),
    ]
    blame: Annotated[
        bool,
        option("Name each row's most surprising cell and its expected value.", None, "--blame"),
    ]
    contamination: Annotated[
        float | None, option("With a detector: flag this share of ordinary rows.", "SHARE")
    ]


class ForImages(TypedDict, total=False):
    heat_map: Annotated[
        Path | None, option("Show where the strangest images are surprising, in this .png.", "FILE")
    ]


def score(
    model: ModelPath,
    data: DataPath,
    *,
    output: TableOutput = None,
    top: Annotated[int | None, option("Write only the N strangest rows.", "N", min=1)] = None,
    table: ForTables,
    images: ForImages,
    common: Answering,
    reading: Reading,
) -> None:
    """Add each row's percentile (low is strange), and its log density or a detector's flag."""
    if holds_images(data):
        refuse_options("images", {**table, **reading})
        jobs.score_images(model, data, output, top=top, **images, **common)
    else:
        refuse_options("a table", images)
        jobs.score_table(model, data, output, top=top, reading=reading, **table, **common)
