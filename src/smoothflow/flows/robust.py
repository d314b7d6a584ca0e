"""The centre and spread of each column of rows, which a few wild cells do not move."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

# Beyond the other cells' farthest by this factor, a handful are wild. A crowd must lie farther
# still, since it may be a rare mode.
_HANDFUL, _LEAP, _CROWD_LEAP = 10, 20.0, 200.0
_MOST_WILD_SHARE, _MOST_CROWD_SHARE = 0.025, 0.01
_QUARTILES_OF_A_NORMAL = 1.349


class Extent(NamedTuple):
    """Each column's median, and the greatest distance from it among the cells that are not wild."""

    centre: Tensor
    reach: Tensor

    def is_wild(self, rows: Tensor) -> Tensor:
        """Marks the wild cells of these rows, or of others like them."""
        return ((rows - self.centre).abs() > _LEAP * self.reach) & (self.reach > 0)


def extent_of(rows: Tensor) -> Extent:
    """The extent of float64 `rows`. A wide, empty stretch parts wild cells from all the others."""
    centre = rows.nanmedian(0).values.nan_to_num(0.0)
    most = int(_MOST_WILD_SHARE * len(rows))
    farthest = (rows - centre).abs().nan_to_num(0.0).topk(most + 1, 0).values
    counts = torch.arange(1, most + 1)[:, None]
    needed = torch.where(counts <= _HANDFUL, _LEAP, _CROWD_LEAP)
    is_few = (counts <= _HANDFUL) | (counts <= _MOST_CROWD_SHARE * len(rows))
    leaps = is_few & (farthest[:-1] > needed * farthest[1:]) & (farthest[1:] > 0)
    wild = torch.cat([torch.zeros_like(centre)[None], counts * leaps]).amax(0).long()
    return Extent(centre, farthest.gather(0, wild[None])[0])


def tame_cells(rows: Tensor) -> Tensor:
    """Float64 `rows` with NaN in place of the wild cells."""
    return rows.masked_fill(extent_of(rows).is_wild(rows), math.nan)


def mean_and_deviation(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Of each column, without its NaN. A constant or empty column has a deviation of zero."""
    # From the median, so that a constant's deviation is exactly zero.
    centre = rows.nanmedian(0).values.nan_to_num(0.0)
    mean = centre + (rows - centre).nanmean(0).nan_to_num(0.0)
    return mean, (rows - mean).square().nanmean(0).sqrt().nan_to_num(0.0)


def median_and_spread(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Of each column. The spread is a normal's deviation for its quartiles, unless those tie."""
    low, median, high = rows.sort(0).values[[len(rows) // 4, len(rows) // 2, 3 * len(rows) // 4]]
    deviation = mean_and_deviation(tame_cells(rows))[1]
    spread = (high - low) / _QUARTILES_OF_A_NORMAL
    return median, torch.where(spread > 0, spread, deviation)
