"""The unknown cells of rows given their known ones, by adaptive importance sampling.

A model draws unknown cells from normal noise, and the known cells that follow give the weight.
Each row's noise first comes from the standard normal, and then from Gaussians fitted to the rounds
so far. Every draw is weighted against the mixture of all rounds (Cornuet et al., 2012), so a round
that aims badly costs time but no correctness.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import logsumexp, ndtri, softmax
from torch.quasirandom import SobolEngine

from smoothflow.tables.models.interface import Drawing, Sweep
from smoothflow.tables.parts import Array

# Each round's particles, as a multiple of the first's. Most rows settle in one or two.
_GROWTH = (1, 1, 1, 1, 2, 2, 4, 4)
# A row is settled once its effective draws reach this share of the first round's particles.
_SETTLED = 0.75
_MOST_ADAPTED_CELLS = 64
_NUMBERS_PER_CHUNK = 8_000_000
# Noise past this has no value of its own in float64.
_REACH = 7.0
FEW_DRAWS = 8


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


def _for_each_particle(values: Array, unknown: Array, noise: Array) -> tuple[Array, Array, Array]:
    """A row for each particle, with `noise[..., k]` at its kth unknown cell."""
    size, rank = noise.shape[1], np.minimum(np.cumsum(unknown, axis=1), noise.shape[2]) - 1
    rows, columns = np.nonzero(unknown)
    # Columns come first in memory, since the model goes through them one by one.
    placed = np.zeros((values.shape[1], len(values), size))
    placed[columns, rows] = noise[rows, :, rank[rows, columns]]
    values, unknown = (np.repeat(each.T, size, axis=1).T for each in (values, unknown))
    return values, unknown, placed.reshape(len(placed), -1).T


def complete(
    model: Drawing, values: Array, unknown: Array, noise: Array, *, gaps: bool, trailing: bool
) -> Sweep:
    """A sweep of each row for each particle. `noise[..., k]` serves the kth unknown cell."""
    sweep = model.sweep(*_for_each_particle(values, unknown, noise), gaps=gaps, trailing=trailing)
    return Sweep(*(part.reshape(*noise.shape[:2], *part.shape[1:]) for part in sweep))


def weigh(
    model: Drawing,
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
    rows = np.flatnonzero(unknown.any(axis=1))
    rows = rows[np.lexsort((np.argmax(unknown[rows], axis=1), counts[rows]))]
    # The regression of a round needs a few particles more than the row has coupled cells.
    sizes = effort * np.select(
        [counts == 0, counts <= 7, counts <= 18, counts <= 40], [32, 16, 32, 64], 128
    )
    cost = np.cumsum(4 * sizes[rows] * (values.shape[1] + counts[rows] + 5)) // _NUMBERS_PER_CHUNK
    for chunk in np.split(rows, np.flatnonzero(np.diff(cost)) + 1) if len(rows) else ():
        runs = [
            _Rounds(own, values[own], unknown[own], int(counts[own[0]]), int(sizes[own[0]]), random)
            for own in np.split(chunk, np.flatnonzero(np.diff(counts[chunk])) + 1)
        ]
        # Rows with different numbers of unknown cells share each pass through the model.
        while going := [run for run in runs if len(run.active)]:
            asked = [run.next_round() for run in going]
            joined = (
                np.concatenate([part.T for part in parts], axis=-1).T
                for parts in zip(*asked, strict=True)
            )
            sweep = model.sweep(*joined, gaps=gaps, trailing=trailing)
            stops = np.cumsum([len(question[0]) for question in asked])
            for run, *parts in zip(
                going, *(np.split(part, stops[:-1]) for part in sweep), strict=True
            ):
                yield from run.take(Sweep(*parts))


@lru_cache(maxsize=16)
def _sequence(count: int, dimensions: int) -> Array:
    return SobolEngine(dimensions, scramble=True, seed=0).draw(count, dtype=torch.float64).numpy()


class _Rounds:
    """The particles of rows that have the same number of coupled cells. Settled rows drop out."""

    def __init__(
        self,
        rows: Array,
        values: Array,
        unknown: Array,
        coupled: int,
        size: int,
        random: np.random.Generator | None,
    ) -> None:
        self.active, self.values, self.unknown = rows, values, unknown
        self.coupled, self.size, self.sizes = coupled, size, list[int]()
        self.points = _sequence(size * sum(_GROWTH), values.shape[1])[
            :, : unknown.sum(axis=1).max()
        ]
        shape = (len(rows), 1, self.points.shape[1])
        self.shifts = np.zeros(shape) if random is None else random.random(shape)
        self.proposals = [Gaussian.standard(len(rows), coupled)]
        # For each particle so far: its noise, values, known, drawn, and the mixture's log density.
        widths = ((coupled,), (values.shape[1],), (), (), ())
        self.kept = [np.zeros((len(rows), 0, *width)) for width in widths]

    def next_round(self) -> tuple[Array, Array, Array]:
        """The values, unknown cells and noise for the model to sweep."""
        first = sum(self.sizes)
        self.sizes.append(self.size * _GROWTH[len(self.sizes)])
        points = self.points[first : sum(self.sizes)]
        noise = ndtri(np.clip((points + self.shifts) % 1, 1e-9, 1 - 1e-9))
        self.noise = self.proposals[-1].colour(noise[..., : self.coupled])
        noise[..., : self.coupled] = self.noise
        return _for_each_particle(self.values, self.unknown, noise)

    def take(self, sweep: Sweep) -> Iterator[Particles]:
        """Weigh a round's particles, give those of the rows that are settled, and aim the next."""
        sweep = Sweep(*(part.reshape(*self.noise.shape[:2], *part.shape[1:]) for part in sweep))
        mixture = np.full(sweep.known.shape, -np.inf)
        for proposal, size in zip(self.proposals[:-1], self.sizes, strict=False):
            mixture = np.logaddexp(mixture, np.log(size) + proposal.log_density(self.noise))
        new = self.noise, sweep.values, sweep.known, sweep.drawn, mixture
        noise, values, known, drawn, mixture = map(np.hstack, zip(self.kept, new, strict=True))
        mixture = np.logaddexp(
            mixture, np.log(self.sizes[-1]) + self.proposals[-1].log_density(noise)
        )
        log_weights = known - 0.5 * np.sum(noise**2, axis=2) - mixture

        number, is_adapted = len(self.sizes), 0 < self.coupled <= _MOST_ADAPTED_CELLS
        effective = 1 / np.sum(softmax(log_weights, axis=1) ** 2, axis=1)
        going = effective < _SETTLED * self.size
        going &= number < (len(_GROWTH) if self.coupled <= _MOST_ADAPTED_CELLS else 2)
        if (done := ~going).any():
            yield Particles(
                rows=self.active[done],
                noise=noise[done],
                values=values[done],
                known=known[done],
                drawn=drawn[done],
                log_weights=log_weights[done],
            )
        self.kept = [part[going] for part in (noise, values, known, drawn, mixture)]
        self.active, self.values, self.unknown, self.shifts = (
            part[going] for part in (self.active, self.values, self.unknown, self.shifts)
        )
        self.proposals = [proposal.take(going) for proposal in self.proposals]
        fitted = self.proposals[0]
        if is_adapted and going.any():
            if number in (1, 2, 4):
                fitted = _linearised(self.noise[going], sweep.residuals[going])
            else:
                fitted = Gaussian.of(self.kept[0], log_weights[going])
            wider = fitted.deviations * (1 + 0.3 / np.sqrt(self.coupled))
            fitted = fitted._replace(deviations=wider)
        self.proposals.append(fitted)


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


def accuracy(effective: Array) -> dict[str, Any]:
    """What an answer says of itself, from its rows' effective numbers of draws; inf is exact."""
    unconverged = tuple(np.flatnonzero(effective < FEW_DRAWS).tolist())
    effective = effective[np.isfinite(effective)]
    if not len(effective):
        return {}
    typical, poor = float(np.median(effective)), len(unconverged)
    text = (
        f"Approximate, by importance sampling: typically {typical:,.0f} effective draws, for an "
        f"error of about {100 / np.sqrt(typical):.0f}% of the model's own uncertainty."
    )
    if poor:
        text += f" Fewer than {FEW_DRAWS} in {poor:,} of {len(effective):,} cases; those are rough."
    return {"accuracy": text, "unconverged": unconverged}


def distinct_rows(values: Array, unknown: Array) -> tuple[Array, Array]:
    """The first of each set of rows that ask the same question, and each row's set."""
    keys = np.ascontiguousarray(np.where(unknown, np.inf, values))
    whole = keys.view(np.dtype((np.void, keys.itemsize * keys.shape[1]))).ravel()
    _, first, inverse = np.unique(whole, return_index=True, return_inverse=True)
    return first, inverse
