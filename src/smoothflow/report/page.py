"""A page of sections, rendered to one HTML file that needs no script, font or network.

Every string is plain text and is escaped on the way out.
"""

import base64
import io
import os
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import jinja2
import matplotlib
from matplotlib.figure import Figure

from smoothflow.atomic import atomic_file
from smoothflow.messages import for_reader
from smoothflow.report.formatting import format_cell, numeric_columns

Level = Literal["good", "note", "warning", "bad"]


@dataclass(frozen=True)
class Finding:
    """One judgement, in a sentence or two.

    Attributes:
        level: "good", "note", "warning" or "bad".
        text: the judgement, with its figures and any advice.
        check: a fixed name for programs, such as "copies", where the report gives one.

    Example:
        >>> sf.report.Finding("good", "No sample is a copy.", check="copies").check
        'copies'
    """

    level: Level
    text: str
    check: str = ""


@dataclass(frozen=True)
class Verdict:
    """The answer that opens a page, and the findings that support it.

    Attributes:
        level: "good", "warning" or "bad", after the worst finding.
        headline: the answer in one sentence.
        findings: each check's `Finding`, worst first.
        figures: the numbers behind the findings, by name.

    Example:
        >>> drift = sf.report.Finding("warning", "The column price has drifted.", check="drift")
        >>> verdict = sf.report.Verdict("warning", "Check the new rows.", [drift])
        >>> [finding.check for finding in verdict.findings if finding.level != "good"]
        ['drift']
    """

    level: Level
    headline: str
    findings: Sequence[Finding] = ()
    figures: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Tile:
    """A headline number with its name and a hint at how to read it."""

    name: str
    value: str
    hint: str = ""


@dataclass(frozen=True)
class Table:
    """Rows of text or numbers; `marked` holds the (row, column) of cells to highlight."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    _: KW_ONLY
    caption: str = ""
    marked: Collection[tuple[int, int]] = ()


@dataclass(frozen=True)
class Picture:
    """A matplotlib figure. The caption also describes it to screen readers."""

    figure: Figure
    caption: str


@dataclass(frozen=True)
class Section:
    """A heading and its blocks; a plain string is a paragraph."""

    title: str
    blocks: Sequence[str | Finding | Table | Picture]


@dataclass(frozen=True)
class Page:
    """A whole report."""

    title: str
    sections: Sequence[Section]
    _: KW_ONLY
    subtitle: str = ""
    verdict: Verdict | None = None
    tiles: Sequence[Tile] = ()
    footer: str = ""

    def html(self) -> str:
        """The page as a complete HTML document."""
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("smoothflow.report", "."),
            autoescape=True,
            finalize=for_reader,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters.update(
            kind=lambda block: type(block).__name__,
            cell=format_cell,
            embedded=_data_address,
            numeric_columns=numeric_columns,
        )
        return environment.get_template("page.html").render(page=self)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the page; a failure leaves an existing file as it was."""
        text = self.html()
        with atomic_file(path) as file:
            file.write(text.encode("utf-8", "replace"))


def _data_address(figure: Figure) -> str:
    """The figure as SVG, with its dense parts as pixels to keep the page small."""
    for axis in figure.axes:
        for collection in axis.collections:
            collection.set_rasterized(True)
        for line in axis.lines:
            if line.get_path().vertices.size > 4000:  # type: ignore[union-attr]
                line.set_rasterized(True)
    buffer = io.BytesIO()
    # Labels stay text, so the browser draws scripts for which matplotlib has no font. The fixed
    # salt and the missing date make the same figure give the same bytes.
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "smoothflow"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode("ascii")
