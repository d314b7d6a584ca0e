"""Where a numeric column's values lie on the latent line, as points or as cells.

A `Ruler` serves continuous and regularly rounded values, and `Levels` serves irregular ones.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from smoothflow.storage import stored
from smoothflow.tables.parts import Array, Part, no_values
from smoothflow.tables.schema.scales import FAR, Scale, spread_of


class Place(NamedTuple):
    """Latent edges and centre of each value (all equal for a point), and its change of units.

    A cell's log density is the log of its mass plus `log_unit`; a point's is its latent log
    density plus `log_unit`. It is -inf for a value that the axis does not cover.
    """

    low: Array
    centre: Array
    high: Array
    log_unit: Array


def nearest(sorted_values: Array, x: Array) -> Array:
    """The position of the nearest of `sorted_values`."""
    return np.searchsorted((sorted_values[1:] + sorted_values[:-1]) / 2, x)


def on_grid(x: Array, origin: float, step: float) -> Array:
    """The nearest grid points, equal to what reading them from a file would give."""
    x = origin + np.round((x - origin) / step) * step
    for decimals in range(13):
        if round(step, decimals) == step and round(origin, decimals) == origin:
            with np.errstate(over="ignore"):
                return np.where(np.abs(x) < 1e15, np.round(x, decimals), x) + 0.0
    return x


@stored("table_ruler")
@dataclass(kw_only=True, eq=False)
class Ruler(Part):
    """Values from `low` to `high`, continuous or on a grid, along a line or round a circle.

    A circle is opened at `cut`. Grid points in `skipped` belong to spikes and take no room.
    `margin` keeps a continuous value that sits exactly on a bound at a finite latent value.
    """

    scale: Scale = field(default_factory=Scale)
    step: float = 0.0
    origin: float = 0.0
    low: float | None = None
    high: float | None = None
    margin: float = 0.0
    period: float | None = None
    cut: float = 0.0
    skipped: Array = field(default_factory=no_values)

    @property
    def support(self) -> tuple[float, float]:
        return (
            -np.inf if self.low is None else self.low,
            np.inf if self.high is None else self.high,
        )

    def snap(self, x: Array) -> Array:
        """The nearest values that the column can take."""
        if self.period is not None:
            start = self.support[0] - self.step / 2
            x = start + (x - start) % self.period
        if self.step:
            x = on_grid(x, self.origin, self.step)
        return np.clip(x, *self.support)

    def position(self, x: Array) -> Array:
        """The distance along the opened axis, which `scale` takes."""
        if self.period is not None:
            return np.clip((x - self.cut) % self.period, self.margin, self.period - self.margin)
        low, high = self.support
        x = np.clip(x, low + self.margin, high - self.margin)
        return x - self.step * np.searchsorted(self.skipped, x) if len(self.skipped) else x

    def place(self, x: Array) -> Place:
        low, high = self.support
        inside = (x >= low - self.step / 2) & (x <= high + self.step / 2)
        position = self.position(self.snap(x) if self.step else x)
        centre, log_slope = self.scale.forward(position)
        if not self.step:
            return Place(centre, centre, centre, np.where(inside, log_slope, -np.inf))
        edges = [self._edge(position + side * self.step / 2) for side in (-1, 1)]
        return Place(edges[0], centre, edges[1], np.where(inside, -np.log(self.step), -np.inf))

    def _edge(self, position: Array) -> Array:
        latent = self.scale.forward(position)[0]
        # Rounding error must not part the outermost cells from infinity.
        if self.scale.low is not None:
            latent = np.where(position <= self.scale.low + self.step / 4, -FAR, latent)
        if self.scale.high is not None:
            latent = np.where(position >= self.scale.high - self.step / 4, FAR, latent)
        return latent

    def value_at(self, latent: Array) -> Array:
        x = self.scale.inverse(latent)
        if self.period is not None:
            x = x + self.cut
        for point in self.skipped:
            x = x + self.step * (x > point - self.step / 2)
        return self.snap(x)

    def edge_above(self, x: Array, *, inclusive: bool = True) -> Array:
        """The latent value that parts the values up to `x` (or below it) from the greater ones."""
        if self.period is not None:
            place = self.place(self.snap(x))
            return place.high if inclusive else place.low
        if self.step:
            cells = np.floor((x - self.origin) / self.step + (1e-4 if inclusive else -1e-4))
            x = self.origin + (cells + 0.5) * self.step
            return self._edge(x - self.step * np.searchsorted(self.skipped, x))
        return self._edge(x)


@stored("table_levels")
@dataclass(kw_only=True, eq=False)
class Levels(Part):
    """A list of values, unevenly spaced or unevenly popular, each with a cell of its own.

    Cells are as wide as their values are common, so the networks see a smooth distribution. A
    value between two levels shares the small part of the nearest one's mass given by `unseen`.
    """

    scale: Scale
    step: float
    values: Array
    edges: Array
    unseen: Array

    @property
    def support(self) -> tuple[float, float]:
        return float(self.values[0]), float(self.values[-1])

    def snap(self, x: Array) -> Array:
        return np.where(np.isnan(x), x, self.values[nearest(self.values, x)])

    def territory(self, x: Array) -> tuple[Array, Array]:
        """The ends of the stretch that is nearest to the same level as `x`."""
        level, bounds = nearest(self.values, x), _territories(self.values)
        return bounds[level], bounds[level + 1]

    def _tolerance(self) -> float:
        return self.step / 2 or 1e-3 * float(np.diff(self.values).min())

    def place(self, x: Array) -> Place:
        level = nearest(self.values, x)
        bounds = _territories(self.values)
        room = np.maximum(np.diff(bounds) - self.step, 1e-300)
        with np.errstate(divide="ignore"):
            between = np.log(self.unseen / room)[level]
        log_unit = np.where(
            np.abs(x - self.values[level]) <= self._tolerance(),
            np.log1p(-self.unseen)[level] - np.log(self.step or 1.0),
            np.where((x >= bounds[0]) & (x <= bounds[-1]), between, -np.inf),
        )
        centre = self.scale.forward(self.values)[0][level]
        return Place(self.edges[level], centre, self.edges[level + 1], log_unit)

    def value_at(self, latent: Array) -> Array:
        return self.values[np.searchsorted(self.edges[1:-1], latent)]

    def edge_above(self, x: Array, *, inclusive: bool = True) -> Array:
        """The latent value that parts the values up to `x` (or below it) from the greater ones."""
        slack = 2e-4 * self._tolerance()
        return self.edges[np.searchsorted(self.values, x + (slack if inclusive else -slack))]


def _territories(values: Array) -> Array:
    middles = (values[1:] + values[:-1]) / 2
    return np.concatenate([[2 * values[0] - middles[0]], middles, [2 * values[-1] - middles[-1]]])


def fit_levels(values: Array, counts: Array, scale: Scale, step: float) -> Levels:
    """Cells whose masses under a kernel estimate of the column equal the values' frequencies."""
    latent = scale.forward(values)[0]
    shares = counts / counts.sum()
    gaps = np.diff(latent)
    nearest_gap = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    typical_gap = float(np.median(np.repeat(nearest_gap, np.ceil(1000 * shares).astype(int))))
    width = max(0.7 * typical_gap, 0.05 * spread_of(latent), 0.05)
    mesh = np.linspace(latent[0] - 5 * width, latent[-1] + 5 * width, 2000)
    smooth = ndtr((mesh[:, None] - latent) / width) @ shares
    smooth = (1 - 1e-9) * smooth + 1e-9 * np.linspace(0, 1, len(mesh))
    edges = np.interp(np.cumsum(shares)[:-1], smooth, mesh)
    has_room = np.diff(_territories(values)) > 1.25 * step
    return Levels(
        scale=scale,
        step=step,
        values=values,
        edges=np.concatenate([[-FAR], edges, [FAR]]),
        unseen=np.where(has_room, 0.5 / (counts + 1), 0.0),
    )
