"""One column's distribution given the earlier cells of each row, in closed form."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit, logit, ndtr

from smoothflow.families import Family
from smoothflow.tables.models.likelihood import to_base
from smoothflow.tables.models.network import Heads
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.axes import Levels, Ruler
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.scales import FAR
from smoothflow.tables.schema.states import BODY, FIRST_VALUE, GAP

_NODES = np.linspace(-4.0, 4.0, 161)


def standardised(latent: Array, mean: Array, deviation: Array) -> Array:
    """Latent values less their forecast; infinite ones stay at ±FAR."""
    return np.where(np.abs(latent) >= FAR, latent, np.clip((latent - mean) / deviation, -FAR, FAR))


def latent_range(column: Numeric, allowed: tuple[Array, Array]) -> tuple[Array, Array]:
    """The latent interval of the body's values that lie in the `allowed` range."""
    low, high = allowed
    if column.axis is None:
        return np.zeros(len(low)), np.zeros(len(low))
    with np.errstate(invalid="ignore"):
        least = column.axis.edge_above(np.clip(low, -1e300, 1e300), inclusive=False)
        most = column.axis.edge_above(np.clip(high, -1e300, 1e300))
    return np.where(np.isinf(low), -FAR, least), np.where(np.isinf(high), FAR, most)


@dataclass(kw_only=True)
class Conditional:
    """The distribution of a cell that is not a gap. Arrays have the rows on their last axis.

    `shares` are the states' probabilities with the gap's taken out, which is `gap`. Where
    `determined` is not NaN, the cell has that value.
    """

    column: Column
    family: Family
    heads: Heads
    shares: Array
    gap: Array
    mean: Array
    deviation: Array
    allowed: tuple[Array, Array] | None
    determined: Array | None

    def __post_init__(self) -> None:
        self._ends: tuple[Array, Array] | None = None
        if self.allowed is not None and isinstance(self.column, Numeric):
            least, most = latent_range(self.column, self.allowed)
            self._ends = self._to_base(least), self._to_base(most)

    def _to_base(self, latent: Array) -> Array:
        x = torch.from_numpy(standardised(latent, self.mean, self.deviation)).float()
        return to_base(self.family, self.heads, x[..., None, :])[0][..., 0, :].double().numpy()

    def _from_base(self, z: Array) -> Array:
        heads, base = self.heads, torch.from_numpy(z).float()[..., None, :]
        y = self.family.inverse(base / heads.base_scale, heads.raw.mT)[0].double()
        x = (y * (-heads.log_scale).exp() + heads.shift)[..., 0, :].numpy()
        return self.mean + self.deviation * x

    def _mirrored_ends(self) -> tuple[Array, Array, Array]:
        """The truncation's probabilities, from the tail that keeps them precise, and its side."""
        assert self._ends is not None
        side = np.where(self._ends[0] > 0, -1.0, 1.0)
        return expit(side * self._ends[0]), expit(side * self._ends[1]), side

    def _body_cdf(self, axis: Ruler | Levels, x: Array, inclusive: bool) -> Array:
        z = self._to_base(axis.edge_above(x, inclusive=inclusive))
        if self._ends is None:
            return expit(z)
        low, high, side = self._mirrored_ends()
        return np.clip((expit(side * z) - low) / np.where(high == low, 1.0, high - low), 0, 1)

    def _body_quantile(self, axis: Ruler | Levels, level: Array) -> Array:
        level = np.clip(level, 1e-12, 1 - 1e-12)
        if self._ends is None or self.allowed is None:
            return axis.value_at(self._from_base(logit(level)))
        assert isinstance(self.column, Numeric)
        low, high, side = self._mirrored_ends()
        latent = self._from_base(np.clip(side * logit(low + level * (high - low)), -FAR, FAR))
        # The draw is inside already, but for the round-off of float32.
        least, most = latent_range(self.column, self.allowed)
        inset = 1e-6 * np.minimum(most - least, 1.0)
        return axis.value_at(np.clip(latent, least + inset, most - inset))

    def _settled(self, values: Array) -> Array:
        if self.determined is None:
            return values
        return np.where(np.isnan(self.determined), values, self.determined)

    def probabilities(self) -> Array:
        """The probability of each category, of shape (category, row)."""
        shares = self.shares[FIRST_VALUE:]
        if self.determined is None:
            return shares
        certain = np.arange(len(shares))[:, None] == self.determined
        return np.where(np.isnan(self.determined), shares, certain)

    def quantile(self, level: Array) -> Array:
        """The values at `level`, of shape (..., row); categories count in their order."""
        column, shares = self.column, self.shares
        if not isinstance(column, Numeric) or column.axis is None:
            passed = np.cumsum(shares[FIRST_VALUE:-1], axis=0) <= level[..., None, :]
            choice = passed.sum(axis=-2)
            found = column.spikes[choice] if isinstance(column, Numeric) else choice
            return self._settled(found.astype(np.float64))
        spiked, passed_share, below = np.full(level.shape, np.nan), np.zeros(level.shape), 0.0
        for spike, share in zip(column.spikes, shares[FIRST_VALUE:], strict=True):
            start = below + shares[BODY] * self._share_before(spike)
            spiked = np.where((level >= start) & (level < start + share), spike, spiked)
            passed_share += np.where(level >= start + share, share, 0.0)
            below = below + share
        body_level = (level - passed_share) / np.maximum(shares[BODY], 1e-300)
        body = column.spelled(self._body_quantile(column.axis, body_level))
        body = body if self.allowed is None else np.clip(body, *self.allowed)
        return self._settled(np.where(np.isnan(spiked), body, spiked))

    def _share_before(self, spike: float) -> Array | float:
        """The body's share below a spike. On a circle, spikes come first."""
        assert isinstance(self.column, Numeric) and self.column.axis is not None
        low, high = self.column.axis.support
        if self.column.period is not None or not low < spike < high:
            return float(spike >= high and self.column.period is None)
        return self._body_cdf(self.column.axis, np.full(len(self.gap), spike), False)

    def cdf(self, values: Array, *, inclusive: bool = True) -> Array:
        """The probability of a value up to `values`, or below them; NaN for a gap."""
        column, x = self.column, np.nan_to_num(values)
        if isinstance(column, Numeric):
            state = column.state_of(values)
            is_spike = state >= FIRST_VALUE
            points, x = (
                column.spikes,
                np.append(column.spikes, 0)[np.where(is_spike, state - 2, -1)],
            )
            x = np.where(is_spike, x, np.nan_to_num(values))
        else:
            points = np.arange(len(column.labels))
        reached = points[:, None] <= x if inclusive else points[:, None] < x
        total = np.zeros(len(x))
        if isinstance(column, Numeric) and column.axis is not None:
            total = self.shares[BODY] * self._body_cdf(column.axis, x, inclusive)
            if column.period is not None:
                total, reached = np.where(is_spike, 0.0, total), reached | ~is_spike
        total = total + np.sum(self.shares[FIRST_VALUE:] * reached, axis=0)
        if self.determined is not None:
            certain = self.determined <= x if inclusive else self.determined < x
            total = np.where(np.isnan(self.determined), total, certain)
        return np.where(np.isnan(values), np.nan, np.clip(total, 0, 1))

    def expectation(self) -> Array:
        """The mean of a numeric column, by quadrature over the body's quantiles."""
        column = self.column
        assert isinstance(column, Numeric)
        rows = len(self.gap)
        points, weights = np.repeat(column.spikes[:, None], rows, 1), self.shares[FIRST_VALUE:]
        if column.axis is not None:
            body = self._body_quantile(column.axis, np.repeat(ndtr(_NODES)[:, None], rows, 1))
            masses = np.diff(ndtr(np.r_[-np.inf, (_NODES[1:] + _NODES[:-1]) / 2, np.inf]))
            points = np.concatenate([points, body])
            weights = np.concatenate([weights, masses[:, None] * self.shares[BODY]])
        return self._settled(column.average(points.T, weights.T))


def shares_of(logits: torch.Tensor) -> tuple[Array, Array]:
    """The states' probabilities given that the cell is not a gap, and the gap's probability."""
    logits = logits.double()
    gap = logits.softmax(0)[GAP].numpy()
    logits[GAP] = -np.inf
    return logits.softmax(0).numpy(), gap
