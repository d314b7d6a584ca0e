"""One column's distribution given the earlier cells of each row, in closed form."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, ndtr

from smoothflow.families import Family
from smoothflow.tables.arrays import array_like, to_tensor
from smoothflow.tables.models.likelihood import to_base
from smoothflow.tables.models.network import Heads
from smoothflow.tables.models.tails import from_log_odds, log_odds
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.axes import Axis
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.relations import Allowed, as_numeric, overlap, state_of
from smoothflow.tables.schema.scales import FAR
from smoothflow.tables.schema.states import BODY, FIRST_VALUE, GAP

_NODES = np.linspace(-4.0, 4.0, 161)


def standardised(latent: Array, mean: Array, deviation: Array) -> Array:
    """Latent values less their forecast; infinite ones stay at ±FAR."""
    residual = np.minimum(np.maximum((latent - mean) / deviation, -FAR), FAR)
    return np.where(np.abs(latent) >= FAR, latent, residual)


def latent_range(axis: Axis, low: Array, high: Array) -> Array:
    """The two ends of the latent interval that holds the values from `low` to `high`."""
    with np.errstate(invalid="ignore", over="ignore"):
        least = axis.edge_above(np.clip(low, -1e300, 1e300), inclusive=False)
        most = axis.edge_above(np.clip(high, -1e300, 1e300))
    return np.stack([np.where(low == -np.inf, -FAR, least), np.where(high == np.inf, FAR, most)])


@dataclass(kw_only=True)
class Conditional:
    """The distribution of a cell that is not a gap. Arrays have the rows on their last axis.

    `shares` are the states' probabilities with the gap's taken out, which is `gap`. `points` are
    the values of the states from FIRST_VALUE on: categories, spikes and ties. The body is cut to
    `range`. Where `value` is not NaN, the cell has that value.
    """

    column: Column
    family: Family
    heads: Heads
    shares: Array
    gap: Array
    points: Array
    mean: Array
    deviation: Array
    range: tuple[Array, Array] | None
    value: Array | None

    def take(self, rows: Array) -> "Conditional":
        """The same for some of the rows."""
        return replace(
            self,
            heads=self.heads.map(
                lambda part: part.expand(*part.shape[:-1], len(self.gap))[..., rows]
            ),
            shares=self.shares[:, rows],
            gap=self.gap[rows],
            points=self.points if self.points.shape[1] == 1 else self.points[:, rows],
            mean=self.mean[rows],
            deviation=self.deviation[rows],
            range=self.range and (self.range[0][rows], self.range[1][rows]),
            value=None if self.value is None else self.value[rows],
        )

    @property
    def _axis(self) -> Axis | None:
        return self.column.axis if isinstance(self.column, Numeric) else None

    def _log_odds(self, latent: Array) -> Array:
        x = to_tensor(standardised(latent, self.mean, self.deviation))[..., None, :]
        z = to_base(self.family, self.heads, x)[0]
        return array_like(latent, log_odds(z, self.heads.bend)[..., 0, :])

    def _latent_at(self, z: Array) -> Array:
        heads = self.heads
        y = from_log_odds(to_tensor(z)[..., None, :], heads.bend)
        y = y if heads.base_shift is None else y - heads.base_shift
        y = self.family.inverse(y / heads.base_scale, heads.raw.mT)[0]
        x = (y.double() * (-heads.log_scale).exp() + heads.shift)[..., 0, :]
        return self.mean + self.deviation * array_like(z, x)

    def quartiles(self) -> Array:
        """The latent quartiles of the uncut body, of shape (2, row)."""
        return self._latent_at(np.log(3) * np.array([[-1], [1]]) + np.zeros_like(self.gap))

    @cached_property
    def _latent_ends(self) -> Array:
        assert self._axis is not None and self.range is not None
        return latent_range(self._axis, *self.range)

    @cached_property
    def _ends(self) -> tuple[Array, Array, Array]:
        """The range's probabilities, from the tail that keeps them precise, and its side."""
        low, high = self._log_odds(self._latent_ends)
        side = np.where(low > 0, -1.0, 1.0)
        return expit(side * low), expit(side * high), side

    @property
    def _body_mass(self) -> Array | float:
        """The share of the uncut body that lies in the range."""
        if self.range is None or self._axis is None:
            return 1.0
        low, high, side = self._ends
        return np.maximum(side * (high - low), 0.0)

    def _body_cdf(self, x: Array, inclusive: bool) -> Array:
        assert self._axis is not None
        z = self._log_odds(self._axis.edge_above(x, inclusive=inclusive))
        if self.range is None:
            return expit(z)
        low, high, side = self._ends
        return np.clip((expit(side * z) - low) / np.where(high == low, 1.0, high - low), 0, 1)

    def _body_quantile(self, level: Array) -> Array:
        column, axis = as_numeric(self.column), self._axis
        assert axis is not None
        level = np.minimum(np.maximum(level, 1e-12), 1 - 1e-12)
        if self.range is None:
            return column.spelled(axis.value_at(self._latent_at(_logit(level))))
        low, high, side = self._ends
        latent = self._latent_at(np.clip(side * _logit(low + level * (high - low)), -FAR, FAR))
        # The draw is inside already, but for the round-off of float32.
        least, most = self._latent_ends
        inset = 1e-6 * np.minimum(most - least, 1.0)
        found = column.spelled(axis.value_at(np.clip(latent, least + inset, most - inset)))
        return np.clip(found, *self.range)

    def _settled(self, values: Array) -> Array:
        return values if self.value is None else np.where(np.isnan(self.value), values, self.value)

    def probabilities(self) -> Array:
        """The probability of each category, of shape (category, row)."""
        shares = self.shares[FIRST_VALUE:]
        if self.value is None:
            return shares
        return np.where(np.isnan(self.value), shares, self.points == self.value)

    def quantile(self, level: Array) -> Array:
        """The values at `level`, of shape (..., row); categories count in their order."""
        shares, points = self.shares[FIRST_VALUE:], self.points
        if self._axis is None:
            totals = np.cumsum(shares, axis=0)
            choice = np.sum(totals[:-1] <= level[..., None, :] * totals[-1], axis=-2)
            return self._settled(points[choice, 0])
        found, passed = np.full_like(level, np.nan), np.zeros_like(level)
        for number in range(points.shape[0]):
            point, share = points[number], shares[number]
            start = np.sum(shares * (points < point), axis=0)
            start = start + self.shares[BODY] * self._share_before(number)
            found = np.where((level >= start) & (level < start + share), point, found)
            passed = passed + np.where(level >= start + share, share, 0.0)
        body = self._body_quantile((level - passed) / np.maximum(self.shares[BODY], 1e-300))
        return self._settled(np.where(np.isnan(found), body, found))

    def _share_before(self, number: int) -> Array | float:
        """The body's share below one of the points. On a circle, they come first."""
        column, axis = as_numeric(self.column), self._axis
        assert axis is not None
        if number < len(column.spikes):
            spike, (low, high) = column.spikes[number], axis.support
            if axis.period is not None or not low < spike < high:
                return float(spike >= high and axis.period is None)
        return self._body_cdf(self.points[number] + np.zeros_like(self.gap), False)

    def draw(self, level: Array) -> Array:
        """The quantile, where the highest levels stand for a gap."""
        level = level / np.maximum(1 - self.gap, 1e-300)
        return np.where(level > 1, np.nan, self.quantile(np.minimum(level, 1 - 1e-12)))

    def tamed(self, drawn: Array, level: Array, exempt: Array) -> Array:
        """The draws, with those beyond the column's reach drawn again within it.

        A row that is `exempt` keeps its draw. So does one whose whole body lies just outside, as
        the sum of two large cells may, or whose relations leave it no room inside.
        """
        column = self.column
        if not isinstance(column, Numeric) or column.axis is None:
            return drawn
        is_free = ~exempt if self.value is None else ~exempt & np.isnan(self.value)
        if len(rows := np.flatnonzero(column.is_far(drawn) & is_free)):
            own = self.take(rows)
            reach = (np.full(len(rows), end) for end in column.reach)
            low, high = overlap(own.range, *reach)
            inside = replace(own, range=(low, high))
            # The level's later digits are as good as a fresh random number.
            again = inside._body_quantile(level[rows] * 1e7 % 1)
            is_wild = drawn[rows] != np.clip(drawn[rows], *_wild_limits(column))
            has_mass = inside._body_mass > 0.01 * own._body_mass
            drawn[rows] = np.where(has_mass | (is_wild & (low < high)), again, drawn[rows])
        return drawn

    def without_wild(self, exempt: Array) -> "Conditional":
        """The distribution with its body cut off where draws would be wild, unless `exempt`.

        A network can make a long tail longer still, and then the mean hangs on it.
        """
        column = self.column
        if not isinstance(column, Numeric) or column.axis is None or np.isinf(column.reach).any():
            return self
        ends = (np.where(exempt, np.nan, end) for end in _wild_limits(column))
        cut = overlap(self.range, *ends)
        low, high = map(np.where, [cut[0] < cut[1]] * 2, cut, self.range or (-np.inf, np.inf))
        return replace(self, range=(low, high))

    def narrowed(self, allowed: Allowed) -> tuple["Conditional", Array]:
        """The distribution given that the cell is as allowed, and the probability of that.

        Rows where that is impossible keep their distribution.
        """
        fits = fitting_states(allowed, self.points, len(self.shares), self.gap)
        shares, cut = self.shares * fits, self
        if allowed.body_range is not None and self._axis is not None:
            cut = replace(self, range=overlap(self.range, *allowed.body_range))
            shares[BODY] *= np.minimum(cut._body_mass / np.maximum(self._body_mass, 1e-300), 1)
        present = total = shares.sum(axis=0)
        if self.value is not None:
            is_allowed = fits[state_of(self.column, self.value), np.arange(len(total))]
            if allowed.range is not None:
                is_allowed &= (self.value >= allowed.range[0]) & (self.value <= allowed.range[1])
            present = np.where(np.isnan(self.value), total, is_allowed)
        gap = self.gap * fits[GAP]
        mass, is_left = gap + (1 - self.gap) * present, total > 0
        if cut.range is not None and cut is not self:
            before = self.range or (-np.inf, np.inf)
            low, high = map(np.where, [shares[BODY] > 0] * 2, cut.range, before)
            cut = replace(self, range=(low, high))
        shares = np.where(is_left, shares / np.maximum(total, 1e-300), self.shares)
        gap = np.where(mass > 0, gap / np.maximum(mass, 1e-300), self.gap)
        return replace(cut, shares=shares, gap=gap), mass

    def cdf(self, values: Array, *, inclusive: bool = True) -> Array:
        """The probability of a value up to `values`, or below them; NaN for a gap."""
        column, x = self.column, np.nan_to_num(values)
        is_spike = np.zeros(len(x), dtype=bool)
        if isinstance(column, Numeric):
            state = column.state_of(values)
            is_spike = state >= FIRST_VALUE
            x = np.where(is_spike, np.r_[0, 0, column.spikes][state], x)
        reached = self.points <= x if inclusive else self.points < x
        total = np.zeros(len(x))
        if self._axis is not None:
            total = self.shares[BODY] * self._body_cdf(x, inclusive)
            if self._axis.period is not None:
                total, reached = np.where(is_spike, 0.0, total), reached | ~is_spike
        total = total + np.sum(self.shares[FIRST_VALUE:] * reached, axis=0)
        if self.value is not None:
            certain = self.value <= x if inclusive else self.value < x
            total = np.where(np.isnan(self.value), total, certain)
        return np.where(np.isnan(values), np.nan, np.clip(total, 0, 1))

    def expectation(self) -> Array:
        """The mean of a numeric column, by quadrature over the body's quantiles."""
        column, rows = as_numeric(self.column), len(self.gap)
        points, weights = self.points + np.zeros(rows), self.shares[FIRST_VALUE:]
        if column.axis is not None:
            body = self._body_quantile(np.repeat(ndtr(_NODES)[:, None], rows, 1))
            masses = np.diff(ndtr(np.r_[-np.inf, (_NODES[1:] + _NODES[:-1]) / 2, np.inf]))
            points = np.concatenate([points, body])
            weights = np.concatenate([weights, masses[:, None] * self.shares[BODY]])
        return self._settled(column.average(points.T, weights.T))


def _wild_limits(column: Numeric) -> tuple[float, float]:
    """The column's reach, with half of its length added at each end."""
    low, high = column.reach
    return low - (high - low) / 2, high + (high - low) / 2


def _logit(level: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(level) - np.log(1 - level)


def fitting_states(allowed: Allowed, points: Array, count: int, like: Array) -> Array:
    """Marks the states (state, row) that are allowed. A tie is as allowed as the body would be."""
    own = count if allowed.states is None else allowed.states.shape[0]
    everything = np.ones_like(like, dtype=bool, shape=(count, like.shape[0]))
    fits = everything.copy()
    if allowed.states is not None:
        fits = fits & np.concatenate([allowed.states, *[allowed.states[:1]] * (count - own)])
    if allowed.range is not None:
        inside = (points >= allowed.range[0]) & (points <= allowed.range[1])
        fits = fits & np.concatenate([everything[:FIRST_VALUE], inside])
    return fits
