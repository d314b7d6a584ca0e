"""Sheets of images, and of where they are surprising."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image
from torch import Tensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SMALLEST_SIDE, _GUTTER = 64, 2
_PAIRS_PER_ROW, _PAIR_INCHES = 4, 2.6
# A level drawn by chance costs 8 bits, so the colours run a little beyond that.
_MOST_BITS = 10


def image_sheet(pixels: Tensor, *, columns: int | None = None) -> Image.Image:
    """Images in a grid. Small ones are enlarged by a whole factor.

    Args:
        pixels: uint8, `(n, channels, height, width)`. Unless RGB, the first channel is shown.
        columns: the images in a row; by default the grid is square.

    Returns:
        A Pillow picture, which has `save(path)`.

    Example:
        >>> sf.report.image_sheet(torch.zeros(4, 1, 32, 32, dtype=torch.uint8)).size
        (130, 130)
    """
    tiles = _as_rgb(pixels)
    zoom = max(1, _SMALLEST_SIDE // max(tiles.shape[1:3]))
    columns = columns or math.ceil(len(tiles) ** 0.5)
    padding = ((0, -len(tiles) % columns), (0, _GUTTER), (0, _GUTTER), (0, 0))
    tiles = np.pad(tiles.repeat(zoom, axis=1).repeat(zoom, axis=2), padding, constant_values=255)
    sheet = np.vstack([np.hstack(row) for row in tiles.reshape(-1, columns, *tiles.shape[1:])])
    return Image.fromarray(sheet[:-_GUTTER, :-_GUTTER])


def surprise_sheet(pixels: Tensor, bits: Tensor, *, names: Sequence[str] | None = None) -> "Figure":
    """Each image beside a heat map of the bits that its pixels cost, on one colour scale.

    Args:
        pixels: uint8, of shape `(n, channels, height, width)`.
        bits: their `LocalImageFlow.surprise`, in the same shape.
        names: a title for each image; by default its number.

    Returns:
        A matplotlib figure, which has `savefig(path)`.

    Example:
        >>> images = torch.randint(256, (1, 3, 6, 6), dtype=torch.uint8)
        >>> bits = sf.image_flow((3, 6, 6), design="local").surprise(images)
        >>> figure = sf.report.surprise_sheet(images, bits)
    """
    from matplotlib.figure import Figure

    from smoothflow.report.style import INK, label

    if pixels.ndim != 4 or len(pixels) == 0 or bits.shape != pixels.shape:
        raise ValueError("pixels and bits must both have shape (n, channels, height, width)")
    names = [str(number) for number in range(len(pixels))] if names is None else names
    # Large pictures get the page's whole width.
    columns = min(len(pixels), _PAIRS_PER_ROW if pixels.shape[3] <= 128 else 1)
    rows, width = -(-len(pixels) // columns), _PAIR_INCHES * _PAIRS_PER_ROW
    side = width / (2 * columns) * min(2.0, pixels.shape[2] / pixels.shape[3])
    figure = Figure(figsize=(width + 1, max(2.5, rows * (side + 0.3))), layout="constrained")
    for place, (tile, cost) in enumerate(zip(_as_rgb(pixels), bits.cpu().mean(1), strict=True)):
        left, right = (figure.add_subplot(rows, 2 * columns, 2 * place + k) for k in (1, 2))
        left.imshow(tile)
        heat = right.imshow(cost.numpy(), cmap="magma", vmin=0, vmax=_MOST_BITS)
        for axis, title in ((left, label(names[place], limit=20)), (right, f"{cost.mean():.2f}")):
            axis.set_title(title, fontsize=8, color=INK)
            axis.set_axis_off()
    bar = figure.colorbar(heat, ax=figure.axes, extend="max", shrink=min(1, 2 / rows), pad=0.01)
    bar.set_label("bits per channel of a pixel", fontsize=9, color=INK)
    return figure


def _as_rgb(pixels: Tensor) -> np.ndarray:
    tiles = pixels.cpu().numpy().transpose(0, 2, 3, 1)
    return tiles if tiles.shape[3] == 3 else tiles[..., :1].repeat(3, axis=3)
