"""Evening out a column whose values lie in narrow clusters, such as places on a map.

A flow of a few members learns such a margin slowly, if at all. Counting rows finds it at once, and
leaves the networks to learn how it depends on the other columns.
"""

from dataclasses import replace

import numpy as np

from smoothflow.tables.parts import Array
from smoothflow.tables.schema.kernel_estimates import mesh_for, smoothed
from smoothflow.tables.schema.scales import Scale

# In standard deviations of the column. Coarser structure is left to the flow.
_BANDWIDTH = 0.35
# So many rows lie between two knots, which therefore show no single row.
_FEWEST_ROWS_PER_PIECE, _MOST_PIECES = 30, 200
# In nats a row. A warp bends linear relations, and a flow gains less than this by itself.
_LEAST_GAIN = 0.15


def with_warp(scale: Scale, latent: Array) -> Scale:
    """The scale with a warp, if one fitted to half of the `latent` values suits the others."""
    if len(latent) < 20 * _FEWEST_ROWS_PER_PIECE:
        return scale
    halves = np.array_split(np.random.default_rng(0).permutation(latent[np.abs(latent) < 10]), 2)
    halves = [half[:10_000] for half in halves]
    # Most columns are smooth, and lose by a warp on the first try.
    if (gain := _gain(*halves)) < 0 or gain + _gain(*halves[::-1]) < 2 * _LEAST_GAIN:
        return scale
    knots, images = _warp(np.concatenate(halves))
    return replace(scale, knots=knots, images=images)


def _warp(latent: Array) -> tuple[Array, Array]:
    """Quantiles of the values, and the same quantiles of a kernel estimate."""
    pieces = min(len(latent) // _FEWEST_ROWS_PER_PIECE, _MOST_PIECES)
    # Each knot is the mean of the ten values round its quantile.
    ordered, levels = np.sort(latent), (np.arange(pieces) + 0.5) / pieces
    knots = ordered[(levels * len(latent)).astype(int)[:, None] + np.arange(-5, 5)].mean(axis=1)
    is_apart = np.append(True, np.diff(knots) > 1e-6)
    mesh = mesh_for(latent, _BANDWIDTH)
    below = smoothed(mesh, latent, np.ones(len(latent)), _BANDWIDTH)
    return knots[is_apart], np.interp(levels[is_apart], below / below[-1], mesh)


def _gain(fitted: Array, tested: Array) -> float:
    """How much better the warp's own density scores than an estimate that a flow can match."""
    knots, images = _warp(fitted)
    tested = tested[(tested > knots[0]) & (tested < knots[-1])]
    if not len(tested):
        return 0.0
    mesh = mesh_for(fitted, _BANDWIDTH)

    def log_density(x: Array, bandwidth: float) -> Array:
        masses = np.diff(smoothed(mesh, fitted, np.ones(len(fitted)), bandwidth))
        return np.log(masses[np.searchsorted(mesh[1:-1], x)])

    slopes = (np.diff(images) / np.diff(knots))[np.searchsorted(knots, tested) - 1]
    warped = log_density(np.interp(tested, knots, images), _BANDWIDTH) + np.log(slopes)
    return float(np.mean(warped - log_density(tested, _BANDWIDTH / 2)))
