"""What the per-column model's training minimises, and which weights it keeps."""

import copy
import math

import numpy as np
import torch
from torch import Tensor

from smoothflow.randomness import make_generator
from smoothflow.storage import with_prefix
from smoothflow.tables.models.batches import Batch, RowStream, batches
from smoothflow.tables.models.column_model import ColumnModel
from smoothflow.tables.models.features import PLAIN
from smoothflow.tables.models.hiding import with_hidden_inputs
from smoothflow.tables.models.likelihood import Encoded
from smoothflow.tables.models.recipe import Recipe
from smoothflow.tables.parts import Array
from smoothflow.tables.splitting import WeightedRows
from smoothflow.training.objective import Objective
from smoothflow.training.process_group import current_processes

_MOST_VALIDATION_ROWS = 4000
_INDIFFERENCE = 0.002
# A short table is repeated up to this many rows, so that each copy hides other inputs.
_LEAST_HIDING_ROWS = 30_000
# A factor on a column's base values, and whether it keeps its own tails or takes the logistic's.
_WIDENINGS = ((1.0, 1), (1.06, 1), (0.95, 1), (0.9, 1), (1.06, 0), (1.0, 0), (0.92, 0), (0.84, 0))
# Noise and dropout end after so many steps, within these shares of the budget. They also end where
# the held-out rows stop improving.
_NOISY_STEPS, _LEAST_NOISY_SHARE, _MOST_NOISY_SHARE = 200, 0.3, 0.6


class TrainingLoss(Objective):
    """The negative log-likelihood of batches of rows, with the recipe's noise and penalty.

    Noise and dropout keep a network from overfitting, but also blur a tight relation. So training
    is noisy at first and exact later, and each column keeps the weights that suit it.
    """

    def __init__(
        self,
        model: ColumnModel,
        rows: WeightedRows,
        stream: RowStream | None,
        recipe: Recipe,
        seed: int,
    ) -> None:
        self.model, self.recipe, self.processes = model, recipe, current_processes()
        self.is_noisy, self.steps = True, 0
        self.generator, self.random = make_generator(seed), np.random.default_rng(seed)
        if model.schema.given:
            rows = repeated(rows, _LEAST_HIDING_ROWS * min(1, 10 / model.schema.given))
        self.batches = batches(rows, stream, self._encode, recipe.batch_size, self.generator)
        _, shape, _, _, gate = model.network.features.T
        self.plain = torch.nonzero(shape == PLAIN)[:, 0]
        self.penalties = (gate[model.network.lines] < 1) * recipe.sparsity

    def encode(self, values: Array) -> Encoded:
        if self.model.schema.given:
            values = with_hidden_inputs(self.model.schema, values, self.random)
        return self.model.encode(values)

    def _encode(self, rows: WeightedRows) -> Batch:
        # A row's features take the place of its inputs, so that no step works them out again.
        inputs, *others = self.encode(rows.values)
        parts = [lines.T.contiguous() for lines in (self.model.network.expand(inputs), *others)]
        return *parts, torch.tensor(rows.weights).to(parts[0])

    def loss(self, progress: float) -> Tensor:
        self.steps += 1
        share = _MOST_NOISY_SHARE if self.steps <= _NOISY_STEPS else _LEAST_NOISY_SHARE
        self.is_noisy &= progress < share
        *parts, weights = batch = next(self.batches)
        self.model.network.dropout = self.recipe.dropout * self.is_noisy
        if self.is_noisy:
            # Noise on the inputs smooths what a small table teaches (Rothfuss et al., 2019).
            shape = len(weights), len(self.plain)
            noise = torch.randn(shape, generator=self.generator, dtype=torch.float32)
            parts[0][:, self.plain] += self.recipe.noise * noise.to(weights.device)
        *parts, shares = map(self.processes.share, batch)
        rows = Encoded._make(part.T.contiguous() for part in parts)
        scores = self.model.likelihood(rows, rows.inputs)[0]
        return self._detail_penalty() - (scores @ shares).sum() * self.processes.size / len(weights)

    def _detail_penalty(self) -> Tensor:
        """A group lasso, which lets a network use fine features only where they clearly help."""
        network = self.model.network
        sizes = (network.first.square().sum(1, keepdim=True) + 1e-8).sqrt() * network.gates.abs()
        return (sizes * self.penalties).sum()


def repeated(rows: WeightedRows, count: float) -> WeightedRows:
    """The rows, as many times over as fit into `count`."""
    return rows.take(np.tile(np.arange(len(rows.values)), max(1, int(count // len(rows.values)))))


class ColumnLikelihood(TrainingLoss):
    """The objective of a fit. It keeps each column's best weights apart.

    The networks share nothing, and some overfit long before others have converged.
    """

    def __init__(
        self,
        model: ColumnModel,
        rows: WeightedRows,
        stream: RowStream | None,
        held_out: WeightedRows,
        recipe: Recipe,
        seed: int,
    ) -> None:
        super().__init__(model, rows, stream, recipe, seed)
        held_out = held_out.thinned(_MOST_VALIDATION_ROWS)
        self.price = 1 / len(held_out.values)
        # The least gain that counts, in nats a row. Every column's record creeps up by chance.
        columns = len(model.schema.modelled)
        self.tolerance = max(1e-3 * columns**0.75, 0.5 * columns * self.price)
        held_out = repeated(held_out, 1000 * bool(model.schema.given))
        self.held_out = self.encode(held_out.values)
        self.held_out_shares = torch.from_numpy(held_out.weights / held_out.weights.sum())
        self.steps_per_check = max(20, 6 * len(self.held_out_shares) // recipe.batch_size)
        self.last_gain, self.idle_checks = math.inf, 0
        self.best = copy.deepcopy(model.network)
        self.records = torch.full((len(model.schema.modelled),), math.inf, dtype=torch.float64)

    def validation_loss(self) -> float:
        losses = self._held_out_losses()
        # Between weights that the held-out rows cannot tell apart, the later have less noise.
        if (is_as_good := losses < self.records + _INDIFFERENCE).any():
            self.best.copy_columns(self.model.network, is_as_good)
            self.records = torch.fmin(losses, self.records)
        loss, self.idle_checks = float(self.records.sum()), self.idle_checks + 1
        if loss < self.last_gain - self.tolerance:
            self.last_gain, self.idle_checks = loss, 0
        self.is_noisy &= self.idle_checks < min(self.recipe.patience, 4)
        return loss

    @property
    def is_opening(self) -> bool:
        return self.is_noisy

    @torch.no_grad()
    def finish(self) -> None:
        """Take each column's best weights, and widen those that the held-out rows find too sure."""
        network, losses = self.model.network, []
        network.load_state_dict(self.best.state_dict())
        for scale, tails in _WIDENINGS:
            network.base_scale.fill_(scale)
            network.tails.copy_(tails * self.best.tails)
            losses.append(self._held_out_losses() + (scale * tails != 1) * self.price)
        scales, tails = torch.tensor(_WIDENINGS).to(network.tails)[torch.stack(losses).argmin(0)].T
        network.base_scale[:, 0] = scales
        network.tails.copy_(tails * self.best.tails)

    def _held_out_losses(self) -> Tensor:
        return -self.model.score_in_chunks(self.held_out)[0] @ self.held_out_shares

    def state(self) -> dict[str, Tensor]:
        counts = [self.is_noisy, self.steps, self.idle_checks]
        phase = torch.tensor([self.last_gain, *counts], dtype=torch.float64)
        return {"records": self.records, "phase": phase, **self.best.state_dict(prefix="best.")}

    def resume(self, state: dict[str, Tensor]) -> None:
        self.best.load_state_dict(with_prefix(state, "best."))
        self.records, (self.last_gain, *counts) = state["records"], state["phase"].tolist()
        is_noisy, self.steps, self.idle_checks = map(int, counts)
        self.is_noisy = bool(is_noisy)
