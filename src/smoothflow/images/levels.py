"""The line on which the 256 levels of a subpixel lie, each in a cell of its own width."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from smoothflow.images.logit import LEVELS

# A level is compared with the median of those up to this far from it.
_NEARBY = 12
# Added to both counts, so that chance in a few images makes no cell wide.
_PRIOR_COUNT = 200
_WIDEST = 32.0


class Levels(nn.Module):
    """A piecewise linear map of pixel values that widens the cells of favoured levels.

    Scans and stretched pictures use some levels far more than the next ones. A smooth density
    follows such a comb once each cell is as wide as its level is frequent. Where the histogram is
    smooth, every width is 1.
    """

    edges: Tensor
    is_fitted: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("edges", torch.arange(LEVELS + 1.0))
        self.register_buffer("is_fitted", torch.tensor(False))

    def initialize(self, x: Tensor) -> None:
        counts = cells_of(x).flatten().bincount(minlength=LEVELS).to(self.edges)
        windows = pad(counts, (_NEARBY, _NEARBY), value=torch.nan).unfold(0, 2 * _NEARBY + 1, 1)
        widths = (counts + _PRIOR_COUNT) / (windows.nanmedian(1).values + _PRIOR_COUNT)
        self.edges[1:] = widths.clamp(1 / _WIDEST, _WIDEST).cumsum(0)
        self.is_fitted.fill_(True)

    def middles(self) -> Tensor:
        """The middle of each level's cell, and then NaN for a place outside the image."""
        return pad((self.edges[:-1] + self.edges[1:]) / 2, (0, 1), value=torch.nan)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Pixel values as places on the line, and the log slope."""
        cells = cells_of(x).long()
        widths = self.edges.diff()[cells]
        return self.edges[cells] + (x - cells) * widths, widths.log()

    def inverse(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """Places on the line as pixel values, and the log slope."""
        cells = torch.bucketize(places.detach().contiguous(), self.edges[1:-1], right=True)
        widths = self.edges.diff()[cells]
        return cells + (places - self.edges[cells]) / widths, -widths.log()


def cells_of(x: Tensor) -> Tensor:
    """The level whose cell holds each value. The first and last cells have no outer end."""
    if x.is_floating_point():
        x = x.detach().nan_to_num().clamp(0, LEVELS - 1)
    return x.to(torch.int16)
