"""Learning the distribution of whole rows from rows with gaps that are missing at random.

The networks learn each column from the rows that have it. That is unbiased where a gap depends on
earlier columns only. Otherwise the gaps are filled and the model is tilted towards the filled rows,
in turn. Steps to the likeliest tilt make this stochastic EM (Celeux and Diebolt, 1985). Random
steps make it data augmentation (Tanner and Wong, 1987), whose fills are proper imputations.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.linalg import solve_triangular
from scipy.special import chdtrc
from torch import Tensor

from smoothflow.tables.models.column_model import ColumnModel
from smoothflow.tables.models.likelihood import Encoded
from smoothflow.tables.models.tilt_fit import TiltFit, no_tilt
from smoothflow.tables.models.tilts import Tilt
from smoothflow.tables.parts import Array
from smoothflow.tables.questions.posterior import weigh
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.splitting import Budget

# Where gaps hold most of the information, a step forgets only a seventh of the last one. Few
# imputations must then lie further apart, or they vary too little.
_STEPS_IN_ALL, _FEWEST_STEPS_BETWEEN = 60, 3
_FEWEST_EM_ROUNDS, _MOST_EM_ROUNDS, _STEPS_PER_EM_ROUND = 2, 6, 7
# These bound the cost: the cells that a tilt is fitted to, and those of rows that need particles.
_MOST_CELLS, _MOST_EM_CELLS, _MOST_COUPLED_EM_CELLS = 300_000, 100_000, 25_000
# A row can stay at one fill for as long as its pool lasts, since the tilt then favours that fill.
_STEPS_PER_POOL = 12
_FEW_GAPS = 0.01
# Roughly what the EM rounds cost for each of 500 rows and each pair of columns.
_EM_SECONDS = 2e-6


class _Chain:
    """Rows whose coupled cells are always filled, and the tilt that they are fitted by.

    Cells after a row's last known one tell nothing, and stay out. Weighing a row is dear, so each
    has a pool of completions, which Metropolis moves correct for what the tilt did since.
    """

    def __init__(
        self,
        model: ColumnModel,
        values: Array,
        unknown: Array,
        fitted: Array,
        earlier: float,
        random: np.random.Generator,
    ) -> None:
        """The tilt is fitted to the `fitted` rows, and to `earlier` times as many seen before."""
        given, device = model.schema.given, model.network.device
        tilt = model.network.tilt or no_tilt(model.network)
        self.model, self.random = model.tilted(tilt), random
        self.values, self.unknown = np.where(unknown, np.nan, values), unknown
        self.coupled = model.coupled(unknown)
        self.rows = np.flatnonzero(self.coupled.any(axis=1))
        self.effective = np.full(len(values), np.inf)
        counted = torch.from_numpy((~unknown | self.coupled)[:, given:].T.copy()).to(device)
        first = int(np.argmax(unknown.any(axis=0))) - given
        # Of the rows with coupled cells: which are fitted, and where they are among those.
        self.is_fitted = torch.from_numpy(np.isin(self.rows, fitted))
        self.places = torch.from_numpy(np.flatnonzero(np.isin(fitted, self.rows)))
        self.counted, self.encoded = counted[:, self.rows], model.encode(self.values[fitted])
        columns = list(range(first, len(counted)))
        self.fit = TiltFit(self.model, counted[:, fitted], columns, earlier)

    @property
    def tilt(self) -> Tilt:
        return self.fit.tilt

    def restock(self, size: int, effort: int) -> None:
        """Draw `size` completions of each row under today's tilt, and take the first."""
        values, unknown = self.values[self.rows], self.unknown[self.rows]
        coupled = self.coupled[self.rows]
        number = np.cumsum(coupled).reshape(coupled.shape) - 1
        pool = np.empty((coupled.sum(), size + 1))
        options = {"gaps": False, "trailing": False}
        for found in weigh(
            self.model, values, unknown, effort=effort, random=self.random, **options
        ):
            chosen = _resampled(found.weights, size + 1, self.random)
            rows, columns = np.nonzero(coupled[found.rows])
            cells = found.values[rows[:, None], chosen[rows], columns[:, None]]
            pool[number[found.rows[rows], columns]] = cells
            self.effective[self.rows[found.rows]] = found.effective
        self.pool, self.origin = iter(pool.T), self.model.tilted(self.tilt)
        if len(self.rows):
            self.values[self.rows], self.current = self._candidates()
            self.current_origin = self._scores(self.origin, self.current)
            self._pass_on()
        self.fit.measure(self.encoded)

    def _candidates(self) -> tuple[Array, Encoded]:
        values = self.values[self.rows]
        values[self.coupled[self.rows]] = next(self.pool)
        return values, self.model.encode(values)

    def _scores(self, model: ColumnModel, rows: Encoded) -> Tensor:
        return (model.score_in_chunks(rows)[0] * self.counted.cpu()).sum(0)

    def _pass_on(self) -> None:
        for lines, own in zip(self.encoded, self.current, strict=True):
            lines[:, self.places] = own[:, self.is_fitted]

    def step(self, *, at_random: bool) -> None:
        self.fit.step(self.encoded, self.random if at_random else None)
        if not len(self.rows):
            return
        values, tried = self._candidates()
        origin = self._scores(self.origin, tried)
        gain = self._scores(self.model, tried) - origin
        gain -= self._scores(self.model, self.current) - self.current_origin
        taken = -self.random.exponential(size=len(values)) < gain.numpy()
        self.values[self.rows[taken]], marks = values[taken], torch.from_numpy(taken)
        self.current_origin[marks] = origin[marks]
        for lines, new in zip(self.current, tried, strict=True):
            lines[:, marks] = new[:, marks]
        self._pass_on()

    def completed(self) -> Array:
        """The rows, with their trailing cells drawn too."""
        trailing, values = self.unknown & ~self.coupled, self.values.copy()
        rows = np.flatnonzero(trailing.any(axis=1))
        noise = self.random.standard_normal((len(rows), values.shape[1]))
        values[rows] = self.model.draw(values[rows], trailing[rows], noise, gaps=False)
        return values


def _resampled(weights: Array, size: int, random: np.random.Generator) -> Array:
    """`size` particles of each row by systematic resampling, in a random order."""
    rows = np.arange(len(weights))[:, None]
    levels = (np.arange(size) + random.uniform(1e-6, 1 - 1e-6, rows.shape)) / size
    ladder = (np.cumsum(weights, axis=1) + 2 * rows).ravel()
    return random.permuted(np.searchsorted(ladder, 2 * rows + levels), axis=1) % weights.shape[1]


def imputations(
    model: ColumnModel,
    values: Array,
    unknown: Array,
    count: int,
    trained_rows: int,
    random: np.random.Generator,
) -> Iterator[tuple[Array, Array]]:
    """`count` completions of the rows, each by a model of its own, and their effective particles.

    The rows are taken to be among the `trained_rows`. If they are new, the imputations vary a
    little more than they need to.
    """
    most = max(_MOST_CELLS // values.shape[1], 3000)
    fitted = np.sort(random.permutation(len(values))[:most])
    earlier = max(trained_rows, len(values)) / len(fitted) - 1
    chain = _Chain(model, values, unknown, fitted, earlier, random)
    between = int(np.clip(_STEPS_IN_ALL // count, _FEWEST_STEPS_BETWEEN, _STEPS_PER_POOL))
    taken = 0
    for number in range(count):
        for _ in range(between if number else _STEPS_PER_POOL):
            if taken % _STEPS_PER_POOL == 0:
                chain.restock(_STEPS_PER_POOL, effort=2)
            chain.step(at_random=True)
            taken += 1
        yield chain.completed(), chain.effective


def with_unbiased_fills(model: ColumnModel, values: Array, budget: Budget) -> ColumnModel:
    """The model with a tilt for filling, if the gaps of its training rows `values` need one."""
    schema, random = model.schema, np.random.default_rng(budget.seed)
    values = values[random.permutation(len(values))[: _MOST_EM_CELLS // values.shape[1] + 1000]]
    unknown = schema.applicable_gaps(values)
    if not _depend_on_later_cells(schema, values, unknown):
        return model
    cost = np.cumsum(model.coupled(unknown).any(axis=1)) * values.shape[1]
    rows = np.flatnonzero(cost <= max(_MOST_COUPLED_EM_CELLS, 500 * values.shape[1]))
    if not budget.affords(_EM_SECONDS * min(len(rows), 500) * values.shape[1] ** 2, share=0.25):
        budget.tell_of_skipping("correcting single fills for gaps that depend on later columns")
        return model
    chain = _Chain(model.for_filling(), values[rows], unknown[rows], rows, 0.0, random)
    # Fills agree with the tilt that made them, so EM is slow where a column has many of them.
    wanted = round(20 * chain.coupled.mean(axis=0).max())
    affordable = _FEWEST_EM_ROUNDS * _MOST_COUPLED_EM_CELLS // max(cost[rows[-1]], 1)
    path = []
    for _ in range(max(_FEWEST_EM_ROUNDS, min(wanted, affordable, _MOST_EM_ROUNDS))):
        chain.restock(_STEPS_PER_EM_ROUND, effort=1)
        for _ in range(_STEPS_PER_EM_ROUND):
            chain.step(at_random=False)
            path.append([weights.clone() for weights in chain.tilt.weights])
    # The mean of the last steps has less of the fills' own noise.
    weights = [torch.stack(own).mean(0) for own in zip(*path[len(path) // 2 + 1 :], strict=True)]
    return replace(model, tilt=replace(chain.tilt, weights=weights))


def _depend_on_later_cells(schema: Schema, values: Array, unknown: Array) -> bool:
    """Whether some column's gaps can be foretold from the cells after it, beyond those before."""
    tested = np.flatnonzero(unknown[:, :-1].mean(axis=0) >= _FEW_GAPS)
    if not len(tested):
        return False
    blocks = []
    for column, cells in zip(schema.columns, values.T, strict=True):
        encoded = column.encode(cells)
        latent, is_known = np.clip(encoded.place.centre, -3, 3), ~np.isnan(cells)
        common = np.argsort(-np.bincount(encoded.state, is_known))[1:8]
        block = np.vstack([latent, latent**2, encoded.state == common[:, None]]) * is_known
        # Gaps that merely come together bias nothing, so a gap counts as an average cell.
        blocks.append(block - np.outer(block.sum(axis=1) / max(is_known.sum(), 1), is_known))
    ends = np.cumsum([len(block) for block in blocks])
    x = np.vstack(blocks)
    # One factor serves every regression, since each is on the features before some place.
    gram = x @ x.T
    root = np.linalg.cholesky(gram + np.eye(len(x)))
    shares = unknown[:, tested].mean(axis=0)
    products = x @ (unknown[:, tested] - shares)
    explained = solve_triangular(root, products, lower=True)
    variances = np.diag(gram)[:, None] - np.cumsum(root**2, axis=1)
    skews = np.abs(np.einsum("ij,ij,ij->i", x, x, x)) / np.maximum(np.diag(gram), 1.0)
    for number, index in enumerate(tested):
        start, later, share = (
            ends[index] - len(blocks[index]),
            slice(ends[index], None),
            shares[number],
        )
        before = explained[:start, number]
        totals = products[later, number] - root[later, :start] @ before
        left = variances[later, start - 1] if start else np.diag(gram)[later]
        # Each earlier feature explains one row's worth of the gaps' variance by chance.
        spread = share * (1 - share)
        spread -= np.clip((before @ before - start * spread) / len(values), 0, 0.99 * spread)
        spread = max(spread, 1e-12)
        scores = _deviance(
            totals, np.maximum(left, 1.0) * spread, skews[later] * abs(1 - 2 * share)
        )
        if chdtrc(1, scores.max()) * len(scores) * len(tested) < 0.02:
            return True
    return False


def _deviance(totals: Array, variances: Array, jumps: Array) -> Array:
    """totals² / variances, less where a few `jumps` of this size can make up a total.

    Two rare things coincide by Poisson's law, whose tail is far longer than the normal one.
    """
    excess = np.maximum(np.abs(totals) * jumps / variances, 1e-3)
    return totals**2 / variances * 2 * ((1 + excess) * np.log1p(excess) - excess) / excess**2
