"""The unknown cells of rows given their known ones, by adaptive importance sampling.

A model draws unknown cells from normal noise, and the known cells that follow give the weight.
Each row's noise first comes from the standard normal, and then from Gaussians fitted to the rounds
so far. Every draw is weighted against the mixture of all rounds (Cornuet et al., 2012), so a round
that aims badly costs time but no correctness.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtri, softmax
from torch.quasirandom import SobolEngine

from smoothflow.tables.models.interface import Sweep, TableModel
from smoothflow.tables.parts import Array

# The first round misses a sharp peak altogether, the second finds it and the third settles on it.
_LEAST_ROUNDS, _MOST_ROUNDS = 3, 8
_MOST_ADAPTED_CELLS = 64
_NUMBERS_PER_CHUNK = 8_000_000
# Noise past this has no value of its own in float64.
_REACH = 7.0
_FEW_DRAWS = 10


class Gaussian(NamedTuple):
    """One Gaussian for each row: its mean, principal axes as columns, and their deviations."""

    mean: Array
    axes: Array
    deviations: Array

    @classmethod
    def standard(cls, rows: int, size: int) -> "Gaussian":
        return cls(
            np.zeros((rows, size)), np.tile(np.eye(size), (rows, 1, 1)), np.ones((rows, size))
        )

    @classmethod
    def of(cls, noise: Array, log_weights: Array) -> "Gaussian":
        """The moments of weighted noise, with the largest weights capped so that several count."""
        size = noise.shape[2]
        cap = np.sort(log_weights, axis=1)[:, [-min(2 * size + 3, noise.shape[1])]]
        weights = softmax(np.minimum(log_weights, cap), axis=1)[..., None]
        mean = np.sum(weights * noise, axis=1)
        offsets = noise - mean[:, None]
        variances, axes = np.linalg.eigh((weights * offsets).swapaxes(1, 2) @ offsets)
        return cls(mean, axes, np.sqrt(np.maximum(variances, 1e-14)))

    def take(self, rows: Array) -> "Gaussian":
        return Gaussian(*(part[rows] for part in self))

    def colour(self, white: Array) -> Array:
        return self.mean[:, None] + (white * self.deviations[:, None]) @ self.axes.swapaxes(1, 2)

    def whiten(self, noise: Array) -> Array:
        return (noise - self.mean[:, None]) @ self.axes / self.deviations[:, None]

    def log_density(self, noise: Array) -> Array:
        """Without the constant, which all of them share."""
        log_volume = np.log(self.deviations).sum(axis=1, keepdims=True)
        return -0.5 * np.sum(self.whiten(noise) ** 2, axis=2) - log_volume


@dataclass(kw_only=True)
class Particles:
    """Weighted completions of some `rows`. Each array's first axes are (row, particle)."""

    rows: Array
    noise: Array
    """That of the coupled cells."""
    values: Array
    known: Array
    drawn: Array
    log_weights: Array
    """Their exponentials sum to the density of the known cells."""

    def __post_init__(self) -> None:
        self.log_evidence = logsumexp(self.log_weights, axis=1)
        self.weights = np.exp(self.log_weights - self.log_evidence[:, None])
        self.effective = 1 / np.sum(self.weights**2, axis=1)


def complete(
    model: TableModel, values: Array, unknown: Array, noise: Array, *, gaps: bool, trailing: bool
) -> Sweep:
    """A sweep of each row for each particle. `noise[..., k]` serves the kth unknown cell."""
    rows, size = noise.shape[:2]
    rank = np.clip(np.cumsum(unknown, axis=1) - 1, 0, noise.shape[2] - 1)
    placed = np.take_along_axis(noise, rank[:, None], axis=2).reshape(rows * size, -1)
    values, unknown = (np.repeat(each, size, axis=0) for each in (values, unknown))
    sweep = model.sweep(values, unknown, placed, gaps=gaps, trailing=trailing)
    return Sweep(*(part.reshape(rows, size, *part.shape[1:]) for part in sweep))


def weigh(
    model: TableModel,
    values: Array,
    unknown: Array,
    *,
    gaps: bool,
    trailing: bool = True,
    effort: int = 1,
    random: np.random.Generator | None = None,
) -> Iterator[Particles]:
    """Particles for every row that has an unknown cell, a few rows at a time.

    `effort`, a power of two, multiplies the particles. Without `random` all rows share one
    quasi-random sequence, so that a row's answer depends on nothing but the row.
    """
    values, counts = np.where(unknown, np.nan, values), model.coupled(unknown).sum(axis=1)
    for count in np.unique(counts[unknown.any(axis=1)]).tolist():
        rows = np.flatnonzero((counts == count) & unknown.any(axis=1))
        rows = rows[np.argsort(np.argmax(unknown[rows], axis=1), kind="stable")]
        size = effort * (32 if count == 1 else 64 if count <= 16 else 128)
        step = max(1, _NUMBERS_PER_CHUNK // (size * _MOST_ROUNDS * (values.shape[1] + count + 5)))
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            run = _Rounds(model, values[part], unknown[part], count, size, random)
            yield run.until_settled(part, gaps=gaps, trailing=trailing)


@lru_cache(maxsize=4)
def _sequence(count: int, dimensions: int) -> Array:
    return SobolEngine(dimensions, scramble=True, seed=0).draw(count).double().numpy()


class _Rounds:
    def __init__(
        self,
        model: TableModel,
        values: Array,
        unknown: Array,
        coupled: int,
        size: int,
        random: np.random.Generator | None,
    ) -> None:
        self.model, self.values, self.unknown = model, values, unknown
        self.coupled, self.size = coupled, size
        rows, columns = values.shape
        self.points = _sequence(size * _MOST_ROUNDS, columns)[:, : unknown.sum(axis=1).max()]
        shape = (rows, 1, self.points.shape[1])
        self.shifts = np.zeros(shape) if random is None else random.random(shape)
        total = size * _MOST_ROUNDS
        self.noise, self.filled = np.zeros((rows, total, coupled)), np.zeros((rows, total, columns))
        self.known, self.drawn = np.zeros((2, rows, total))
        self.log_mixture, self.log_weights = np.full((2, rows, total), -np.inf)

    def until_settled(self, rows: Array, *, gaps: bool, trailing: bool) -> Particles:
        size, coupled = self.size, self.coupled
        active = np.arange(len(rows))
        proposals = [Gaussian.standard(len(rows), coupled)]
        for number in range(_MOST_ROUNDS):
            new, used = slice(number * size, (number + 1) * size), slice((number + 1) * size)
            noise = ndtri(np.clip((self.points[new] + self.shifts[active]) % 1, 1e-9, 1 - 1e-9))
            noise[..., :coupled] = proposals[-1].colour(noise[..., :coupled])
            given = self.values[active], self.unknown[active]
            sweep = complete(self.model, *given, noise, gaps=gaps, trailing=trailing)
            self.noise[active, new], self.filled[active, new] = noise[..., :coupled], sweep.values
            self.known[active, new], self.drawn[active, new] = sweep.known, sweep.drawn
            self._reweigh(active, proposals, new)

            effective = 1 / np.sum(softmax(self.log_weights[active, used], axis=1) ** 2, axis=1)
            going = (effective < size) | (number + 1 < (_LEAST_ROUNDS if coupled else 2))
            if not going.any() or (coupled > _MOST_ADAPTED_CELLS and number >= 1):
                break
            active, proposals = active[going], [proposal.take(going) for proposal in proposals]
            if not 0 < coupled <= _MOST_ADAPTED_CELLS:
                proposals.append(proposals[0])
                continue
            if number in (0, 1, 3):
                fitted = _linearised(noise[going, :, :coupled], sweep.residuals[going])
            else:
                fitted = Gaussian.of(self.noise[active, used], self.log_weights[active, used])
            wider = fitted.deviations * (1 + 0.3 / np.sqrt(coupled))
            proposals.append(fitted._replace(deviations=wider))
        return Particles(
            rows=rows,
            noise=self.noise[:, used],
            values=self.filled[:, used],
            known=self.known[:, used],
            drawn=self.drawn[:, used],
            log_weights=self.log_weights[:, used],
        )

    def _reweigh(self, active: Array, proposals: list[Gaussian], new: slice) -> None:
        noise, mixture = self.noise[active, : new.stop], self.log_mixture[active, : new.stop]
        for proposal in proposals[:-1]:
            mixture[:, new] = np.logaddexp(mixture[:, new], proposal.log_density(noise[:, new]))
        mixture = np.logaddexp(mixture, proposals[-1].log_density(noise))
        self.log_mixture[active, : new.stop] = mixture
        log_target = self.known[active, : new.stop] - 0.5 * np.sum(noise**2, axis=2)
        self.log_weights[active, : new.stop] = log_target - mixture - np.log(self.size)


def _linearised(noise: Array, residuals: Array) -> Gaussian:
    """The noise's posterior if the residuals were linear in it, as they are for Gaussian columns.

    What the regression leaves unexplained widens the result (García-Fernández et al., 2015).
    """
    size, identity = noise.shape[1], np.eye(noise.shape[2])
    residuals = np.clip(residuals, -1e5, 1e5)
    centre, typical = noise.mean(axis=1, keepdims=True), residuals.mean(axis=1, keepdims=True)
    x, y = noise - centre, residuals - typical
    slopes = np.linalg.solve(x.swapaxes(1, 2) @ x + 1e-12 * identity, x.swapaxes(1, 2) @ y)
    unexplained = np.sum((y - x @ slopes) ** 2, axis=1, keepdims=True) / (size - len(identity))
    trusted = slopes / (1 + unexplained)
    precisions, axes = np.linalg.eigh(identity + trusted @ slopes.swapaxes(1, 2))
    precisions = np.maximum(precisions, 1.0)
    pull = (centre @ slopes - typical) @ trusted.swapaxes(1, 2)
    mean = (pull @ axes / precisions[:, None] @ axes.swapaxes(1, 2))[:, 0]
    return Gaussian(np.clip(mean, -_REACH, _REACH), axes, precisions**-0.5)


def accuracy(effective: Array) -> dict[str, str]:
    """What an answer says of itself, from its rows' effective numbers of draws; inf is exact."""
    effective = effective[np.isfinite(effective)]
    if not len(effective):
        return {}
    typical, poor = float(np.median(effective)), int(np.sum(effective < _FEW_DRAWS))
    text = (
        f"Approximate, by importance sampling: typically {typical:,.0f} effective draws, for an "
        f"error of about {100 / np.sqrt(typical):.0f}% of the model's own uncertainty."
    )
    if poor:
        text += (
            f" Fewer than {_FEW_DRAWS} in {poor:,} of {len(effective):,} cases; those are rough."
        )
    return {"accuracy": text}


def distinct_rows(values: Array, unknown: Array) -> tuple[Array, Array]:
    """The first of each set of rows that ask the same question, and each row's set."""
    keys = np.ascontiguousarray(np.where(unknown, np.inf, values))
    whole = keys.view(np.dtype((np.void, keys.itemsize * keys.shape[1]))).ravel()
    _, first, inverse = np.unique(whole, return_index=True, return_inverse=True)
    return first, inverse
