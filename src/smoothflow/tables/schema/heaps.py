"""Values that repeat, each with an interval of the latent line to itself.

An interval is as wide as its value is common, and the ordinary values close up between them. So the
networks see a smooth distribution, any number of heaps costs no more than one, and mass and density
still total one.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from smoothflow.storage import stored
from smoothflow.tables.arrays import look_up
from smoothflow.tables.parts import Array, Part, no_values
from smoothflow.tables.schema.rounding import nearest
from smoothflow.tables.schema.scales import FAR, Polyline
from smoothflow.tables.schema.states import Place

# A forecast that is looser than this does not notice how heaps shift the values.
_TIGHT_FORECAST = 0.15


@stored("table_heaps")
@dataclass(kw_only=True, eq=False)
class Heaps(Part):
    """Each of the sorted `values`, to within `tolerance`, owns the interval from `lows` to `highs`.

    Other values move from `knots` to `images`. Without knots the heaps fill the line, and another
    value shares the small part of the nearest heap's mass that `unseen` gives.
    """

    values: Array
    lows: Array
    highs: Array
    step: float
    tolerance: float
    knots: Array = field(default_factory=no_values)
    images: Array = field(default_factory=no_values)
    unseen: Array = field(default_factory=no_values)

    @property
    def are_all(self) -> bool:
        return not len(self.knots)

    @cached_property
    def _forward(self) -> Polyline:
        return Polyline(self.knots, self.images)

    @cached_property
    def _inverse(self) -> Polyline:
        return Polyline(self.images, self.knots)

    @cached_property
    def territories(self) -> Array:
        """The ends of the stretches that are nearest to each heap."""
        middles = (self.values[1:] + self.values[:-1]) / 2
        return np.r_[2 * self.values[0] - middles[0], middles, 2 * self.values[-1] - middles[-1]]

    def nearest_value(self, x: Array) -> Array:
        return look_up(nearest(self.values, x), self.values)

    def holds(self, x: Array) -> Array:
        return np.abs(x - self.nearest_value(x)) <= self.tolerance

    def place(self, x: Array, even: Place) -> Place:
        """The places of `x`, from those that it would have without heaps."""
        heap = nearest(self.values, x)
        is_heap = np.abs(x - look_up(heap, self.values)) <= self.tolerance
        low, high = look_up(heap, self.lows), look_up(heap, self.highs)
        log_unit = -np.log(self.step or 1.0)
        if self.are_all:
            bounds = self.territories
            room = np.maximum(np.diff(bounds) - self.step, 1e-300)
            with np.errstate(divide="ignore"):
                between = look_up(heap, np.log(self.unseen / room))
            between = np.where((x >= bounds[0]) & (x <= bounds[-1]), between, -np.inf)
            own = look_up(heap, np.log1p(-self.unseen) + log_unit)
            return Place(low, even.centre, high, np.where(is_heap, own, between))
        moved_low, slope = self._forward(even.low)
        moved_high = self._forward(even.high)[0] if self.step else moved_low
        # A cell's width shows its own shrinking, and a point's unit must.
        shrunk = np.where(moved_high > moved_low, 0.0, np.log(np.maximum(slope, 1e-300)))
        return Place(
            np.where(is_heap, low, moved_low),
            even.centre,
            np.where(is_heap, high, moved_high),
            np.where(is_heap, log_unit, even.log_unit + shrunk),
        )

    def value_at(self, latent: Array) -> Array:
        """The heap that owns each latent value, or NaN."""
        heap = np.searchsorted(self.highs[:-1], latent)
        value = look_up(heap, self.values)
        if self.are_all:
            return value
        is_heap = (latent >= look_up(heap, self.lows)) & (latent <= look_up(heap, self.highs))
        return np.where(is_heap, value, np.nan)

    def inverse(self, latent: Array) -> Array:
        """Where an ordinary latent value lay before the heaps took their room."""
        return self._inverse(latent)[0]

    def edge_above(self, x: Array, even: Array, *, inclusive: bool) -> Array:
        """`Axis.edge_above`, from what it would be without heaps."""
        if self.are_all:
            slack = 2e-4 * self.tolerance * (1 if inclusive else -1)
            return look_up(np.searchsorted(self.values, x + slack), np.append(self.lows, FAR))
        moved = self._forward(even)[0]
        if self.step:
            return moved
        own = look_up(nearest(self.values, x), self.highs if inclusive else self.lows)
        return np.where(self.holds(x), own, moved)

    def carry(self, mean: Array, deviation: Array) -> tuple[Array, Array]:
        """A tight forecast, moved along with the values that it stands for."""
        if self.are_all:
            return mean, deviation
        low, high = (self._forward(mean + side * deviation)[0] for side in (-1, 1))
        is_tight = deviation < _TIGHT_FORECAST
        width = np.maximum((high - low) / 2, deviation / 20)
        return np.where(is_tight, (low + high) / 2, mean), np.where(is_tight, width, deviation)
