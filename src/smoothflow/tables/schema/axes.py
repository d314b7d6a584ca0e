"""Where a numeric column's values lie on the latent line, as points or as cells.

The way there never turns back, so a quantile of the latent value is a quantile of the column:

    value → position (a circle opened, a calendar's idle times closed up) → scale → heaps
"""

from dataclasses import dataclass, field

import numpy as np

from smoothflow.storage import stored
from smoothflow.tables.parts import Array, Part, no_values
from smoothflow.tables.schema.calendars import Calendar
from smoothflow.tables.schema.heaps import Heaps
from smoothflow.tables.schema.rounding import on_grid
from smoothflow.tables.schema.scales import FAR, Scale
from smoothflow.tables.schema.states import Place

# The edges of a narrower cell differ mostly by round-off, so it counts as a point.
_NARROWEST_CELL = 1e-10


@stored("table_axis")
@dataclass(kw_only=True, eq=False)
class Axis(Part):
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
    calendar: Calendar | None = None
    heaps: Heaps | None = None

    @property
    def levels(self) -> Heaps | None:
        """The heaps, if the column takes no other values."""
        return self.heaps if self.heaps is not None and self.heaps.are_all else None

    @property
    def bounds(self) -> tuple[float, float]:
        return (
            -np.inf if self.low is None else self.low,
            np.inf if self.high is None else self.high,
        )

    @property
    def support(self) -> tuple[float, float]:
        """The least and greatest values that the axis gives."""
        if self.levels is None:
            return self.bounds
        return float(self.levels.values[0]), float(self.levels.values[-1])

    def snap(self, x: Array) -> Array:
        """The nearest values that the column can take."""
        if self.levels is not None:
            return np.where(np.isnan(x), x, self.levels.nearest_value(x))
        if self.period is not None:
            start = self.bounds[0] - self.step / 2
            x = start + (x - start) % self.period
        if self.step:
            x = on_grid(x, self.origin, self.step)
        return np.minimum(np.maximum(x, self.bounds[0]), self.bounds[1])

    def unrolled(self, x: Array) -> Array:
        """Values round a circle as they rise from its cut, which is how its heaps hold them."""
        return x if self.period is None else self.cut + (x - self.cut) % self.period

    def position(self, x: Array) -> Array:
        """The distance along the opened axis."""
        if self.period is not None:
            return np.clip((x - self.cut) % self.period, self.margin, self.period - self.margin)
        low, high = self.bounds
        x = np.minimum(np.maximum(x, low + self.margin), high - self.margin)
        return x - self.step * np.searchsorted(self.skipped, x) if len(self.skipped) else x

    def scaled(self, position: Array) -> tuple[Array, Array]:
        """The latent value before heaps take their room, and its log slope."""
        if self.calendar is None:
            return self.scale.forward(position)
        busy_time, log_pace = self.calendar.forward(position)
        latent, log_slope = self.scale.forward(busy_time)
        return latent, np.minimum(log_slope, 300) + log_pace

    def place(self, x: Array) -> Place:
        place = self.even_place(x)
        return place if self.heaps is None else self.heaps.place(self.unrolled(x), place)

    def even_place(self, x: Array) -> Place:
        """Where the values would lie if there were no heaps."""
        low, high = self.bounds
        inside = (x >= low - self.step / 2) & (x <= high + self.step / 2)
        position = self.position(self.snap(x) if self.step or self.levels else x)
        if not self.step:
            centre, log_slope = self.scaled(position)
            return Place(centre, centre, centre, np.where(inside, log_slope, -np.inf))
        positions = position + np.array([[-self.step / 2], [0.0], [self.step / 2]])
        latent, log_slope = self.scaled(positions)
        edges, centre = self._stretched_at_ends(positions[::2], latent[::2]), latent[1]
        is_cell = edges[1] - edges[0] > _NARROWEST_CELL
        edges = np.where(is_cell, edges, centre)
        log_unit = np.where(is_cell, -np.log(self.step), log_slope[1])
        return Place(edges[0], centre, edges[1], np.where(inside, log_unit, -np.inf))

    def _stretched_at_ends(self, position: Array, latent: Array) -> Array:
        """Rounding error must not part the outermost cells from infinity."""
        if self.scale.low is not None:
            latent = np.where(position <= self.scale.low + self.step / 4, -FAR, latent)
        if self.scale.high is not None:
            latent = np.where(position >= self.scale.high - self.step / 4, FAR, latent)
        return latent

    def value_at(self, latent: Array) -> Array:
        if self.heaps is None:
            return self._even_value_at(latent)
        heaped = self.heaps.value_at(latent)
        if self.heaps.are_all:
            return heaped
        heaped = heaped if self.period is None else self.snap(heaped)
        return np.where(np.isnan(heaped), self._even_value_at(self.heaps.inverse(latent)), heaped)

    def _even_value_at(self, latent: Array) -> Array:
        x = self.scale.inverse(latent)
        if self.calendar is not None:
            x = self.calendar.inverse(x)
        if self.period is not None:
            x = x + self.cut
        for point in self.skipped:
            x = x + self.step * (x > point - self.step / 2)
        return self.snap(x)

    def edge_above(self, x: Array, *, inclusive: bool = True) -> Array:
        """The latent value that parts the values up to `x` (or below it) from the greater ones."""
        if self.period is not None:
            place = self.place(self.snap(x).ravel())
            return (place.high if inclusive else place.low).reshape(x.shape)
        position = x
        if self.step:
            cells = np.floor((x - self.origin) / self.step + (1e-4 if inclusive else -1e-4))
            position = self.origin + (cells + 0.5) * self.step
            if len(self.skipped):
                position = position - self.step * np.searchsorted(self.skipped, position)
        edge = self._stretched_at_ends(position, self.scaled(position)[0])
        return edge if self.heaps is None else self.heaps.edge_above(x, edge, inclusive=inclusive)

    def around(self, x: Array, deviation: Array | float) -> tuple[Array, Array]:
        """The centre and the half width of x ± deviation, before heaps take their room."""
        centre, log_slope = self.scale.forward(x)
        width = deviation * np.exp(np.minimum(log_slope, 300))
        if self.calendar is None:
            return centre, width
        low, high = (self.scaled(x + side * deviation)[0] for side in (-1, 1))
        return (low + high) / 2, np.maximum((high - low) / 2, width / 4)
