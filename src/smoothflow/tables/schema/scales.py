"""A smooth, fixed map from a column's range onto the real line, where it looks roughly normal."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from smoothflow.storage import stored
from smoothflow.tables.arrays import look_up
from smoothflow.tables.parts import Array, Part, no_values
from smoothflow.tables.schema.rounding import blurred

# Stands for an infinite latent value; a column's own values lie within about ten of zero.
FAR = 1e6
_SAMPLE = 2000


def _open_edge(distance: Array, softness: float) -> tuple[Array, Array]:
    """The inverse of softplus and its log slope: a logarithm near 0, the identity far from it."""
    log_share = np.log(-np.expm1(-np.maximum(distance, 0.0) / softness))
    return distance + softness * log_share, -log_share


def _close_edge(opened: Array, softness: float) -> Array:
    return softness * np.logaddexp(0.0, opened / softness)


class Polyline:
    """The increasing map through some knots, with slope one beyond them. It may jump or rest."""

    def __init__(self, knots: Array, images: Array) -> None:
        runs, rises = np.diff(knots), np.diff(images)
        self.knots = knots
        self.starts, self.bases = np.append(knots[0], knots), np.append(images[0], images)
        self.slopes = np.r_[1.0, rises / np.where(runs > 0, runs, np.inf), 1.0]

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """The images and the slopes. ±FAR stays where it is."""
        piece = np.searchsorted(self.knots, x, side="right")
        slope = look_up(piece, self.slopes)
        image = look_up(piece, self.bases) + slope * (x - look_up(piece, self.starts))
        return np.where(np.abs(x) >= FAR, x, image), slope


@stored("table_scale")
@dataclass(kw_only=True, eq=False)
class Scale(Part):
    """Opens the lower edge, then the upper edge, squashes heavy tails by asinh, and standardises.

    A warp then moves `knots` to `images`, if there are any.
    All of it is float64, so a column such as 1e9 + noise reaches the networks at full precision.
    """

    low: float | None = None
    high: float | None = None
    low_softness: float = 1.0
    high_softness: float = 1.0
    tail: float | None = None
    tail_centre: float = 0.0
    mean: float = 0.0
    deviation: float = 1.0
    knots: Array = field(default_factory=no_values)
    images: Array = field(default_factory=no_values)

    @cached_property
    def _warps(self) -> tuple[Polyline, Polyline]:
        return Polyline(self.knots, self.images), Polyline(self.images, self.knots)

    def forward(self, x: Array) -> tuple[Array, Array]:
        """The latent value and the log slope."""
        y, log_slope = self._unstandardised(x)
        with np.errstate(over="ignore"):
            latent = np.minimum(np.maximum((y - self.mean) / self.deviation, -FAR), FAR)
        if len(self.knots):
            latent, slope = self._warps[0](latent)
            log_slope = log_slope + np.log(slope)
        return latent, log_slope - np.log(self.deviation)

    def inverse(self, latent: Array) -> Array:
        latent = self._warps[1](latent)[0] if len(self.knots) else latent
        y = self.mean + self.deviation * latent
        if self.tail is not None:
            y = self.tail_centre + self.tail * np.sinh(np.clip(y, -40.0, 40.0))
        if self.high is not None:
            y = self.top() - _close_edge(self.top() - y, self.high_softness)
        if self.low is not None:
            y = self.low + _close_edge(y, self.low_softness)
        return y

    def top(self) -> float:
        assert self.high is not None
        if self.low is None:
            return self.high
        return float(_open_edge(np.array(self.high - self.low), self.low_softness)[0])

    def _unstandardised(self, x: Array) -> tuple[Array, Array]:
        y, log_slope = x, np.zeros_like(x)
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            if self.low is not None:
                y, log_slope = _open_edge(y - self.low, self.low_softness)
            if self.high is not None:
                _, more = _open_edge(self.top() - y, self.high_softness)
                y, log_slope = y + self.high_softness * more, log_slope + more
            if self.tail is not None:
                u = (y - self.tail_centre) / self.tail
                y, log_slope = np.arcsinh(u), log_slope - np.log(self.tail * np.hypot(1.0, u))
        return y, log_slope

    def _normality(self, x: Array) -> float:
        y, log_slope = self._unstandardised(x)
        return float(log_slope.mean() - np.log(max(deviation_of(y), 1e-300)))


def deviation_of(x: Array) -> float:
    """The standard deviation, for values of any magnitude."""
    reach = float(np.ptp(x))
    return reach * float(np.std((x - x[0]) / reach)) if reach else 0.0


def spread_of(x: Array) -> float:
    """A width that wild values leave alone; it is positive even for a constant."""
    # On a wide table this is called thousands of times, and np.quantile is ten times as slow.
    ordered = np.sort(x)
    for share, normal_range in ((0.25, 1.349), (0.05, 3.29), (0.0, 5.0)):
        low, high = _quantile(ordered, share), _quantile(ordered, 1 - share)
        if high > low:
            return float(high - low) / normal_range
    return abs(float(x[0])) or 1.0


def _quantile(ordered: Array, level: float) -> float:
    place, part = divmod(level * (len(ordered) - 1), 1)
    below = float(ordered[int(place)])
    return below + part * (float(ordered[int(place) + 1]) - below) if part else below


def is_wild(x: Array) -> Array:
    """Marks the few values that a wide, empty stretch parts from all the others."""
    distance = np.abs(x - _quantile(np.sort(x), 0.5))
    outer = np.sort(distance)
    outer = outer[outer >= outer[int(0.95 * (len(x) - 1))]]
    outer = outer[outer > 0]
    leaps = np.flatnonzero(outer[1:] > 6 * outer[:-1])
    return distance > outer[leaps[0]] if len(leaps) else np.zeros(len(x), dtype=bool)


def fit_scale(x: Array, low: float | None, high: float | None, *, heavy: bool = False) -> Scale:
    """The scale that makes `x`, strictly inside (low, high), most nearly normal.

    A bend must earn its place: straight scales keep linear relations between columns linear.
    """
    if len(x) > _SAMPLE:
        x = np.quantile(x, (np.arange(_SAMPLE) + 0.5) / _SAMPLE, method="nearest")
    margin = 0.03 + 4 / len(x)
    spread = spread_of(x)
    spread = blurred(spread, spread / 100)
    scale = Scale(low=low, high=high, low_softness=spread / 10, high_softness=spread / 10)

    def best_of(options: list[Scale], margin: float) -> Scale:
        best = max(options, key=lambda option: option._normality(x))
        return best if best._normality(x) > scale._normality(x) + margin else scale

    if low is not None:
        # Past the largest value the scale is straight again, which keeps samples' tails tame.
        widths = np.minimum(spread * np.array([0.3, 1, 3, 10, 30, 1e9]), x.max() - low)
        widths = np.array([blurred(width, width / 10) for width in widths])
        scale = best_of([replace(scale, low_softness=float(w)) for w in widths], margin)
    if high is not None:
        inner = spread_of(replace(scale, high=None)._unstandardised(x)[0])
        scale = replace(scale, high_softness=inner / 10)
        scale = best_of([replace(scale, high_softness=inner * w) for w in (0.3, 1, 3, 10)], margin)
    y, _ = scale._unstandardised(x)
    inner = spread_of(y)
    centre = blurred(float(np.median(y)), inner / 20)
    squashed = [replace(scale, tail=inner * w, tail_centre=centre) for w in (0.25, 0.5, 1, 2)]
    scale = best_of(squashed, -np.inf if heavy else 2 * margin)
    y, _ = scale._unstandardised(x)
    deviation = deviation_of(y) or blurred(spread, spread / 10)
    return replace(scale, mean=blurred(float(y.mean()), deviation / 20), deviation=deviation)
