"""What the per-column model's training minimises, and which weights it keeps."""

import copy
import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from smoothflow.randomness import make_generator
from smoothflow.storage import with_prefix
from smoothflow.tables.models.batches import Encoded, Stream, batches
from smoothflow.tables.models.column_model import ColumnModel
from smoothflow.tables.models.features import PLAIN
from smoothflow.tables.models.network import ColumnNetworks
from smoothflow.tables.models.recipe import Recipe
from smoothflow.tables.models.smoothing import smoothed_copies
from smoothflow.tables.splitting import Rows
from smoothflow.training.team import current_team

_MOST_VALIDATION_ROWS = 10_000
# The noise on a small table holds for the first count of steps, and is gone after the second.
_NOISY_STEPS, _QUIET_STEPS = 800, 1400
# Copies take this share of a noisy batch. A fit too short to learn from them never makes them.
_SHARE_OF_COPIES, _STEPS_BEFORE_COPIES = 0.6, 30
# What all held-out rows together must gain, in nats, for a column to be kept without its noise.
_PRICE_OF_QUIET = 3.0
_BASE_SCALES = (1.0, 0.97, 0.94, 0.91, 0.87, 0.82)


class ColumnLikelihood:
    """The training objective. It also keeps each column's best weights apart.

    The networks share nothing, and some overfit long before others have converged. On a small
    table, noise on the cells (Rothfuss et al., 2019) and smoothed copies of the rows steady the
    fit. They would blur a sharp relation, so they fade, and a column that clearly gains from that
    keeps its later weights.
    """

    def __init__(
        self,
        model: ColumnModel,
        rows: Rows,
        stream: Stream | None,
        held_out: Rows,
        recipe: Recipe,
        seed: int,
    ) -> None:
        self.model, self.recipe, self.team = model, recipe, current_team()
        self.rows, self.seed = rows, seed
        self.generator, network = make_generator(seed), model.network
        self.batches = batches(rows, stream, self._encode, recipe.batch_size, self.generator)
        held_out = held_out.thinned(_MOST_VALIDATION_ROWS)
        self.held_out = model.encode(held_out.values)
        self.held_out_shares = torch.from_numpy(held_out.weights / held_out.weights.sum())
        self.steps_per_check = max(15, 6 * len(self.held_out_shares) // recipe.batch_size)
        self.best = copy.deepcopy(network)
        # Each column's best loss, and that loss with the price of less noise.
        self.records = torch.full((2, len(model.schema.modelled)), math.inf, dtype=torch.float64)
        self.steps, self.loudness = torch.tensor(0), 1.0
        source, shape, _, _, gate = network.features.T
        self.plain_inputs = source[shape == PLAIN].long()
        self.penalties = (gate < 1) * recipe.sparsity

    @property
    def is_opening(self) -> bool:
        return bool(self.recipe.noise and self.loudness)

    def _encode(self, rows: Rows) -> Encoded:
        inputs, targets = self.model.encode(rows.values)
        return inputs, targets, torch.tensor(rows.weights).to(inputs)

    def loss(self, progress: float) -> Tensor:
        self.steps += 1
        inputs, targets, weights = batch = next(self.batches)
        if self.is_opening:
            done = max(int(self.steps) / _QUIET_STEPS, 1.3 * progress)
            self.loudness = min(1.0, max(0.0, (1 - done) / (1 - _NOISY_STEPS / _QUIET_STEPS)))
            inputs[:, self.plain_inputs] += self._noise(len(inputs), len(self.plain_inputs))
            targets[:, 1:3] += self._noise(len(targets), 1, targets.shape[2])
            if self.steps > _STEPS_BEFORE_COPIES and self._copies is not None:
                count = int(_SHARE_OF_COPIES * self.loudness * len(inputs))
                chosen = torch.randint(len(self._copies[0]), (count,), generator=self.generator)
                inputs[:count], targets[:count] = (each[chosen] for each in self._copies)
        inputs, targets, shares = map(self.team.share, batch)
        total = (self.model.score_encoded(inputs, targets) @ shares).sum()
        return self._detail_penalty() - total * (self.team.size / len(weights))

    @cached_property
    def _copies(self) -> tuple[Tensor, Tensor] | None:
        copies = smoothed_copies(self.model, self.rows, np.random.default_rng(self.seed))
        return None if copies is None else self.model.encode(copies)

    def _noise(self, *shape: int) -> Tensor:
        noise = torch.randn(shape, generator=self.generator).to(self.model.network.device)
        return self.recipe.noise * self.loudness * noise

    def _detail_penalty(self) -> Tensor:
        """A group lasso, which lets a network use fine features only where they clearly help."""
        network = self.model.network
        sizes = (network.first.square().sum(1, keepdim=True) + 1e-8).sqrt() * network.gates.abs()
        return (sizes @ self.penalties).sum()

    def validation_loss(self) -> float:
        losses = self._held_out_losses()
        priced = losses + _PRICE_OF_QUIET * (1 - self.loudness) / len(self.held_out_shares)
        for column in torch.nonzero(priced < self.records[1])[:, 0].tolist():
            self.records[:, column] = torch.stack([losses[column], priced[column]])
            _copy_column(self.best, self.model.network, column)
        return float(self.records[0].sum())

    def finish(self) -> None:
        """Take each column's best weights, and widen those that the held-out rows find too sure."""
        network, losses = self.model.network, []
        network.load_state_dict(self.best.state_dict())
        for scale in _BASE_SCALES:
            network.base_scale.fill_(scale)
            losses.append(self._held_out_losses() + (scale < 1) / len(self.held_out_shares))
        network.base_scale[:, 0] = torch.tensor(_BASE_SCALES)[torch.stack(losses).argmin(0)]

    def _held_out_losses(self) -> Tensor:
        return -self.model.score_in_chunks(*self.held_out) @ self.held_out_shares

    def state(self) -> dict[str, Tensor]:
        return {
            "records": self.records,
            "steps": self.steps,
            **self.best.state_dict(prefix="best."),
        }

    def resume(self, state: dict[str, Tensor]) -> None:
        self.best.load_state_dict(with_prefix(state, "best."))
        self.records, self.steps = state["records"], state["steps"]


def _copy_column(target: ColumnNetworks, source: ColumnNetworks, column: int) -> None:
    for kept, weight in zip(target.owned_by(column), source.owned_by(column), strict=True):
        kept.copy_(weight)
