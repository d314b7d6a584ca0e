"""What the local flow sees of the pixels that come before a pixel, row by row."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from smoothflow.images.logit import LEVELS

# In levels. Rounding leaves about this much contrast in a flat patch.
_LEAST_CONTRAST = 0.5
# In units of the contrast. Beyond this a difference only says that there is an edge.
_MOST_DIFFERENCE = 12.0
_POSITION_FEATURES = 7
_MOST_RADIUS = 16


class Sites(NamedTuple):
    """Some pixels of a batch of images, as three indices of equal length."""

    image: Tensor
    row: Tensor
    column: Tensor


class View(NamedTuple):
    """What is known before some pixels. Each part has the pixels along its last axis."""

    features: Tensor
    anchor: Tensor
    """For each plane, the mean of the pixels to the left and above."""
    contrast: Tensor
    """For each plane, how far the near pixels typically lie from the anchor."""

    def surprise(self, plane: int, value: Tensor) -> Tensor:
        """A pixel's own value in `plane`, as a feature for its later channels."""
        difference = (value - self.anchor[plane]) / self.contrast[plane]
        return difference.clamp(-_MOST_DIFFERENCE, _MOST_DIFFERENCE)


class Window(nn.Module):
    """Turns the earlier pixels within two half discs into features.

    Colours are taken as *planes*: the first channel, and then each channel less the one before,
    which varies far less. Within the radius `near`, each plane gives its differences from a local
    mean in units of the local contrast, so that a faint edge looks like a strong one. Within
    `wide`, each pixel gives its brightness.
    """

    steps: Tensor
    closeness: Tensor

    def __init__(self, shape: tuple[int, ...], *, near: float, wide: float) -> None:
        super().__init__()
        for radius in (near, wide):
            if not 1 <= radius <= _MOST_RADIUS:
                raise ValueError(f"radius must be from 1 to {_MOST_RADIUS} pixels, not {radius!r}")
        self.channels, self.height, self.width = shape
        offsets = _earlier_offsets(max(near, wide))
        self.near, self.wide = len(_earlier_offsets(near)), len(_earlier_offsets(wide))
        self.margin = int(max(near, wide))
        self.size = self.channels * (self.near + 4) + self.wide + _POSITION_FEATURES
        self.stride = self.width + 2 * self.margin
        steps = torch.tensor([down * self.stride + right for down, right in offsets])
        closeness = torch.tensor([1 / math.hypot(*each) ** 2 for each in offsets[: self.near]])
        self.register_buffer("steps", steps[:, None], persistent=False)
        self.register_buffer("closeness", closeness / closeness.sum(), persistent=False)

    def canvas(self, cells: Tensor) -> Tensor:
        """Levels `(image, channel, height, width)` as `(channel, place)`, within a margin."""
        margins = (self.margin, self.margin, self.margin, 0)
        return pad(cells.transpose(0, 1), margins, value=LEVELS).flatten(1)

    def places(self, sites: Sites) -> Tensor:
        """Where `sites` lie on the canvas."""
        row = sites.image * (self.height + self.margin) + sites.row + self.margin
        return row * self.stride + sites.column + self.margin

    def wavefronts(self) -> list[Tensor]:
        """The numbers of an image's pixels, in groups that see only the groups before them."""
        row, column = torch.arange(self.height)[:, None], torch.arange(self.width)
        times = (row * min(self.margin + 1, self.width) + column).flatten()
        return list(times.argsort(stable=True).split(times.bincount().tolist()))

    def forward(self, canvas: Tensor, sites: Sites, middles: Tensor) -> View:
        """The view from `sites`. `middles` gives each level's value, and NaN for the margin."""
        places = (self.places(sites) + self.steps).flatten()
        read = torch.cat([channel.index_select(0, places) for channel in canvas])
        values = middles.index_select(0, read.int()).view(self.channels, len(self.steps), -1)
        centre, unit = middles[LEVELS // 2], (middles[LEVELS - 1] - middles[0]) / 4
        planes = as_planes(values[:, : self.near] - centre)
        anchor = planes[:, :2].nanmean(1).nan_to_num()
        differences = (planes - anchor[:, None]).nan_to_num()
        contrast = self.closeness @ differences.abs() + _LEAST_CONTRAST
        scaled = (differences / contrast[:, None]).clamp(-_MOST_DIFFERENCE, _MOST_DIFFERENCE)
        brightness = ((values[:, : self.wide].mean(0) - centre) / unit).nan_to_num()
        known = values.nan_to_num(0.0)
        features = [
            scaled.flatten(0, 1),
            anchor / unit,
            contrast.log() - 1,
            (known.amax(1) - centre) / unit,
            (known[:, 0] - known[:, 1]).sign(),
            brightness,
            self._position(sites).to(values),
        ]
        anchor = torch.cat([anchor[:1] + centre, anchor[1:]])
        return View(torch.cat(features), anchor, contrast)

    def _position(self, sites: Sites) -> Tensor:
        _, row, column = sites
        borders = [row == 0, row == 1, column == 0, column == 1, column == self.width - 1]
        return torch.stack([*borders, 4 * row / self.height - 2, 4 * column / self.width - 2])


def as_planes(channels: Tensor) -> Tensor:
    """The first of the `channels`, and then each less the one before."""
    return torch.cat([channels[:1], channels.diff(dim=0)])


def _earlier_offsets(radius: float) -> list[tuple[int, int]]:
    """The steps down and to the right to the earlier pixels within `radius`, nearest first."""
    span = range(-int(radius), int(radius) + 1)
    earlier = [(down, right) for down in span for right in span if (down, right) < (0, 0)]
    within = [each for each in earlier if math.hypot(*each) <= radius]
    return sorted(within, key=lambda each: math.hypot(*each))
