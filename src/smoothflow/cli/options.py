"""Arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file written by fit.")]
TablePath = Annotated[
    Path,
    Argument(
        metavar="TABLE",
        help="CSV or TSV (also gzipped), Parquet, .xlsx or .npy; - reads standard input.",
    ),
]
DataPath = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A table: CSV or TSV (also gzipped), Parquet, .xlsx or .npy; - reads standard input. "
        "Or images: an .npz file or a folder of pictures.",
    ),
]
TableOutput = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        metavar="FILE",
        help="A .csv, .tsv (also .gz) or .parquet file. Default: CSV on standard output.",
    ),
]
Columns = Annotated[
    list[str] | None, Option(metavar="A,B", help="The columns to use. Default: all of them.")
]
Seed = Annotated[
    int | None, Option(min=0, max=2**32 - 1, metavar="N", help="Makes the result repeatable.")
]
Device = Annotated[
    str | None, Option(metavar="NAME", help="Where to compute: cpu (default), cuda or cuda:N.")
]
MaxSeconds = Annotated[
    float | None, Option(metavar="S", help="Train for at most this many seconds.")
]
MaxSteps = Annotated[
    int | None, Option(min=1, metavar="N", help="Train for at most this many steps.")
]


def holds_images(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".npz"


def _reading(*flags: str, **settings: Any) -> Any:
    return Option(*flags, rich_help_panel="Reading the table", show_default=False, **settings)


Separator = Annotated[
    str | None,
    _reading("--sep", metavar="CHAR", help="A character, tab or space. Default: as in the file."),
]
Decimal = Annotated[str, _reading(metavar="CHAR", help="The decimal mark: . (default) or ,")]
Thousands = Annotated[str | None, _reading(metavar="CHAR", help="The mark between thousands.")]
Encoding = Annotated[
    str, _reading(metavar="NAME", help="utf-8 (default), cp1252, utf-16 and so on.")
]
Skip = Annotated[int, _reading(min=0, metavar="N", help="Skip this many lines above the header.")]
Header = Annotated[
    bool | None, _reading("--header/--no-header", help="Whether the first row names the columns.")
]
Sheet = Annotated[str | None, _reading(metavar="NAME", help="The worksheet. Default: the first.")]
Missing = Annotated[
    list[str] | None, _reading(metavar="WORD", help="Also read this as a gap, such as -999.")
]
NotMissing = Annotated[
    list[str] | None, _reading(metavar="WORD", help="Keep this word, such as NA, as a value.")
]

Reading = dict[str, Any]
"""Keyword arguments for `read_table`."""

_READING_OPTIONS: dict[str, tuple[Any, Any]] = {
    "separator": (Separator, None),
    "decimal": (Decimal, "."),
    "thousands": (Thousands, None),
    "encoding": (Encoding, "utf-8"),
    "skip": (Skip, 0),
    "header": (Header, None),
    "sheet": (Sheet, None),
    "missing": (Missing, None),
    "not_missing": (NotMissing, None),
}


def with_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command every option for reading a table, gathered in its `reading` parameter."""

    @functools.wraps(command)
    def extended(**arguments: Any) -> None:
        chosen = {name: arguments.pop(name) for name in _READING_OPTIONS}
        command(**arguments, reading={k: v for k, v in chosen.items() if v is not None})

    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
        for name, (kind, default) in _READING_OPTIONS.items()
    ]
    extended.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    extended.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return extended
