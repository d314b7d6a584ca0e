"""The look that all plots share, set on each figure so that matplotlib's defaults stay alone."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Blue and orange stay apart under the common kinds of colour blindness.
DATA = "#3b6ea5"
MODEL = "#e0752d"
GUIDE = "#8b95a1"
SOFT = "#5b6774"
INK = "#28313b"

PAGE_WIDTH = 10.0  # inches


def panels(
    count: int = 1, *, columns: int = 4, width: float = PAGE_WIDTH, height: float = 2.6
) -> tuple[Figure, list[Axes]]:
    """A figure with `count` tidy axes in rows of `columns`; `height` is one row's, in inches."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(width, height * rows), layout="constrained")
    return figure, [tidy(figure.add_subplot(rows, columns, place + 1)) for place in range(count)]


def tidy(axis: Axes) -> Axes:
    """Give an axis a light frame and small type."""
    axis.spines[["top", "right"]].set_visible(False)
    axis.spines[["left", "bottom"]].set_color(GUIDE)
    axis.tick_params(labelsize=8, color=GUIDE, labelcolor=INK, length=3)
    for direction in (axis.xaxis, axis.yaxis):
        direction.label.set(fontsize=9, color=INK)
        direction.get_offset_text().set(fontsize=8, color=INK)
    return axis


def label(text: object, *, limit: int = 32) -> str:
    """A user's text as a one-line plot label, with no part of it read as a formula."""
    shown = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    if len(shown) > limit:
        shown = shown[: limit - 1] + "…"
    return shown.replace("$", r"\$")
