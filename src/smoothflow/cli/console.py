"""Printing. Text from a user's file reaches the terminal as text, never as codes or markup."""

import codecs
import io
import logging
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from smoothflow.messages import for_command, printable
from smoothflow.outputs import is_writer
from smoothflow.report.formatting import format_cell, numeric_columns

if TYPE_CHECKING:
    from smoothflow.report.page import Verdict

_COLOURS = {"good": "green", "note": "blue", "warning": "yellow", "bad": "red"}
_BADGES = {"good": "good", "note": "note", "warning": "check", "bad": "poor"}
_IN_ASCII = str.maketrans({"±": "+/-", "−": "-", "×": "x", "…": "...", "⟨": "<", "⟩": ">"})


def notice(text: object, *, always: bool = False) -> None:
    """Tell the user something, on standard error. Under torchrun, only the first process does."""
    if always or is_writer():
        print(printable(for_command(text)), file=sys.stderr)


class NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notice(record.msg)


def tolerate_locale() -> None:
    """Spell out the signs that the locale lacks, where Python would stop."""

    def spelled(error: Any) -> tuple[bytes, int]:
        text = error.object[error.start : error.end].translate(_IN_ASCII)
        return text.encode("ascii", "backslashreplace"), error.end

    codecs.register_error("smoothflow", spelled)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="smoothflow")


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
        findings.add_row("", badge, _plain(finding.text))
    _console().print(
        "", _plain(verdict.headline, f"bold {_COLOURS[verdict.level]}"), findings, sep="\n"
    )


def _console() -> Console:
    # A file or a pipe has no width, so lines there stay whole.
    return Console(highlight=False, width=None if sys.stdout.isatty() else 160)


def _plain(text: str, style: str = "") -> Text:
    return Text(printable(for_command(text)), style)
