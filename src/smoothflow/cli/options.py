"""Arguments and options that several commands share."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypedDict

import typer

from smoothflow.messages import Option


def option(help: str, metavar: str | None = None, *flags: str, **settings: Any) -> Any:
    """An option whose help gives its default, since the library's function holds that."""
    return typer.Option(*flags, help=help, metavar=metavar, show_default=False, **settings)


def output_option(help: str, metavar: str = "FILE") -> Any:
    return option(help, metavar, "--output", "-o")


def refuse_options(subject: str, given: Mapping[str, Any]) -> None:
    """Refuse the options that were given, since they would be ignored."""
    for name in given:
        raise ValueError(f"{Option(name).for_command()} does not apply to {subject}")


def holds_images(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".npz"


_TABLE = "CSV or TSV (also gzipped), Parquet, .xlsx or .npy; - reads standard input."
_DATA = f"A table: {_TABLE} Or images: an .npz file or a folder of pictures."
_OUTPUT = "A .csv, .tsv (also .gz) or .parquet file. Default: CSV on standard output."
_FAMILIES = (
    "cubic-rational (default), cubic-conjugation (default for columns and lattices), "
    "sinh-conjugation, spline, spline+ or affine."
)

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file written by fit.")]
TablePath = Annotated[Path, typer.Argument(metavar="TABLE", help=_TABLE)]
DataPath = Annotated[Path, typer.Argument(metavar="DATA", help=_DATA)]
TableOutput = Annotated[Path | None, output_option(_OUTPUT)]
Columns = Annotated[list[str] | None, option("The columns to use. Default: all of them.", "A,B")]
Seed = Annotated[int | None, option("Makes the result repeatable.", "N", min=0, max=2**32 - 1)]
Device = Annotated[str | None, option("Where to compute: cpu (default), cuda or cuda:N.", "NAME")]
RawText = Annotated[bool, option("Leave text such as =A1 unescaped in CSV.", None, "--raw-text")]

training = partial(option, rich_help_panel="The model and its training")
Family = Annotated[str | None, training(_FAMILIES, "NAME")]
Checkpoint = Annotated[Path | None, training("Save progress here, and resume from it.", "FILE")]
SavedFlow = Annotated[Path | None, training("Sample from this saved flow; do not train.", "FILE")]


class Budget(TypedDict, total=False):
    max_seconds: Annotated[float | None, option("Train for at most this many seconds.", "S")]
    max_steps: Annotated[int | None, option("Train for at most this many steps.", "N", min=1)]
    seed: Seed
    device: Device


class Answering(TypedDict, total=False):
    raw_text: RawText
    device: Device


_reading = partial(option, rich_help_panel="Reading the table")


class Reading(TypedDict, total=False):
    sep: Annotated[str | None, _reading("A character, tab or space.", "CHAR")]
    decimal: Annotated[str | None, _reading("The decimal mark: . or ,", "CHAR")]
    thousands: Annotated[str | None, _reading("The mark between thousands.", "CHAR")]
    encoding: Annotated[str | None, _reading("utf-8 (default), cp1252, utf-16 and so on.", "NAME")]
    skip: Annotated[int | None, _reading("Skip this many lines above the header.", "N", min=0)]
    header: Annotated[bool | None, _reading("Whether the first row names the columns.")]
    sheet: Annotated[str | None, _reading("The worksheet.", "NAME")]
    missing: Annotated[list[str] | None, _reading("Also read this as a gap, such as -999.", "WORD")]
    not_missing: Annotated[
        list[str] | None, _reading("Keep this word, such as NA, as a value.", "WORD")
    ]
    day_first: Annotated[bool | None, _reading("Whether 01/02/2024 is in February.")]
    first_year: Annotated[int | None, _reading("The earliest year of two digits, as 1930.", "YEAR")]
    keep_totals: Annotated[bool, _reading("Keep rows of totals.", None, "--keep-totals")]
