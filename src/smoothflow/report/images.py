"""A sheet of images."""

import math

import numpy as np
from PIL import Image
from torch import Tensor

_SMALLEST_SIDE, _GUTTER = 64, 2


def image_sheet(pixels: Tensor, *, columns: int | None = None) -> Image.Image:
    """uint8 images `(n, channels, height, width)` in a grid, as a picture that has `save(path)`.

    Small images are enlarged by a whole factor. Images that are not RGB show their first channel.
    """
    tiles = pixels.cpu().numpy().transpose(0, 2, 3, 1)
    tiles = tiles if tiles.shape[3] == 3 else tiles[..., :1].repeat(3, axis=3)
    zoom = max(1, _SMALLEST_SIDE // max(tiles.shape[1:3]))
    columns = columns or math.ceil(len(tiles) ** 0.5)
    padding = ((0, -len(tiles) % columns), (0, _GUTTER), (0, _GUTTER), (0, 0))
    tiles = np.pad(tiles.repeat(zoom, axis=1).repeat(zoom, axis=2), padding, constant_values=255)
    sheet = np.vstack([np.hstack(row) for row in tiles.reshape(-1, columns, *tiles.shape[1:])])
    return Image.fromarray(sheet[:-_GUTTER, :-_GUTTER])
