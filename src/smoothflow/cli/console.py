"""Printing, and the checks that a command makes before it starts long work."""

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from smoothflow.messages import for_command
from smoothflow.report.formatting import format_cell, numeric_columns

if TYPE_CHECKING:
    from smoothflow.report.page import Verdict

_COLOURS = {"good": "green", "note": "blue", "warning": "yellow", "bad": "red"}
_BADGES = {"good": "good", "note": "note", "warning": "check", "bad": "poor"}


def notice(text: str) -> None:
    """Tell the user something, on standard error."""
    if not _is_follower():
        print(_printable(for_command(text)), file=sys.stderr)


def _is_follower() -> bool:
    is_team = "MASTER_ADDR" in os.environ and os.environ.get("SMOOTHFLOW_DISTRIBUTED") != "0"
    return is_team and os.environ.get("RANK", "0") != "0"


def end_if_follower() -> None:
    """Under torchrun all processes train, and then the first one alone prints and writes."""
    if _is_follower():
        raise SystemExit(0)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table of results; numbers are formatted as on the report page."""
    rows = list(rows)
    numeric = numeric_columns(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, name in enumerate(header):
        justify = "right" if place in numeric else "left"
        table.add_column(_plain(name), justify=justify, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        table.add_row(*(_plain(format_cell(value)) for value in row))
    _console().print(table)


def print_verdict(verdict: "Verdict") -> None:
    """Print a report's verdict and its findings."""
    findings = Table.grid(padding=(0, 2))
    for finding in verdict.findings:
        badge = Text(_BADGES[finding.level], style=_COLOURS[finding.level])
        findings.add_row("", badge, _plain(for_command(finding.text)))
    console = _console()
    console.print(Text(_printable(verdict.headline), style=f"bold {_COLOURS[verdict.level]}"))
    console.print(findings)


def check_inputs(*paths: Path | None) -> None:
    """Refuse a missing file now, before seconds go into loading the libraries."""
    for path in paths:
        if path is not None and str(path) != "-" and not path.exists():
            raise ValueError(f"{path}: there is no such file")


def check_output(path: Path | None, *, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse now an output that could not be written later, or that would replace an input."""
    if path is None or str(path) == "-":
        return
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder; add a file name")
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ValueError(f"cannot write {path}: permission denied")
    if any(other is not None and other.resolve() == path.resolve() for other in inputs):
        raise ValueError(f"cannot write {path}: this command also uses it; choose another name")


def refuse_options(subject: str, **options: object) -> None:
    """Refuse the options that were given, since they would be ignored."""
    for name in filter(options.get, options):
        raise ValueError(f"--{name.replace('_', '-')} does not apply to {subject}")


def check_page_output(path: Path, *, inputs: Iterable[Path | None] = ()) -> None:
    """As `check_output`, for a report."""
    check_output(path, inputs=inputs)
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"a report is an HTML page; end {path} in .html")


def _console() -> Console:
    # A file or a pipe has no width, so lines there stay whole.
    return Console(highlight=False, width=None if sys.stdout.isatty() else 160)


def _plain(text: str) -> Text:
    """Text in which Rich looks for no markup."""
    return Text(_printable(text))


def _printable(text: str) -> str:
    """Text from a user's file, without the control characters that a terminal would obey."""
    return "".join(" " if ord(c) < 32 or 127 <= ord(c) < 160 else c for c in text)
