"""What the per-column model's training minimises, and which weights it keeps."""

import copy
import math

import numpy as np
import torch
from torch import Tensor

from smoothflow.randomness import make_generator
from smoothflow.storage import with_prefix
from smoothflow.tables.models.batches import Batch, Stream, batches
from smoothflow.tables.models.column_model import ColumnModel
from smoothflow.tables.models.features import PLAIN
from smoothflow.tables.models.hiding import with_hidden_inputs
from smoothflow.tables.models.likelihood import Encoded
from smoothflow.tables.models.recipe import Recipe
from smoothflow.tables.parts import Array
from smoothflow.tables.splitting import Rows
from smoothflow.training.objective import Objective
from smoothflow.training.team import current_team

_MOST_VALIDATION_ROWS = 4000
# A short table is repeated up to this many rows, so that each copy hides other inputs.
_LEAST_HIDING_ROWS = 30_000
_BASE_SCALES = (1.06, 1.0, 0.95, 0.9, 0.84)


class TrainingLoss(Objective):
    """The negative log-likelihood of batches of rows, with the recipe's noise and penalty."""

    def __init__(
        self, model: ColumnModel, rows: Rows, stream: Stream | None, recipe: Recipe, seed: int
    ) -> None:
        self.model, self.recipe, self.team = model, recipe, current_team()
        self.generator, self.random = make_generator(seed), np.random.default_rng(seed)
        if model.schema.given:
            rows = repeated(rows, _LEAST_HIDING_ROWS * min(1, 10 / model.schema.given))
        self.batches = batches(rows, stream, self._encode, recipe.batch_size, self.generator)
        source, shape, _, _, gate = model.network.features.T
        self.plain_inputs = source[shape == PLAIN].long()
        self.penalties = (gate < 1) * recipe.sparsity

    def encode(self, values: Array) -> Encoded:
        if self.model.schema.given:
            values = with_hidden_inputs(self.model.schema, values, self.random)
        return self.model.encode(values)

    def _encode(self, rows: Rows) -> Batch:
        parts = [lines.T.contiguous() for lines in self.encode(rows.values)]
        return *parts, torch.tensor(rows.weights).to(parts[0])

    def loss(self, progress: float) -> Tensor:
        *parts, weights = batch = next(self.batches)
        if self.recipe.noise:
            # Noise on the inputs smooths what a small table teaches (Rothfuss et al., 2019).
            shape = len(weights), len(self.plain_inputs)
            noise = torch.randn(shape, generator=self.generator, dtype=torch.float32)
            parts[0][:, self.plain_inputs] += self.recipe.noise * noise.to(weights.device)
        *parts, shares = map(self.team.share, batch)
        scores = self.model.likelihood(Encoded._make(part.T.contiguous() for part in parts))[0]
        return self._detail_penalty() - (scores @ shares).sum() * (self.team.size / len(weights))

    def _detail_penalty(self) -> Tensor:
        """A group lasso, which lets a network use fine features only where they clearly help."""
        network = self.model.network
        sizes = (network.first.square().sum(1, keepdim=True) + 1e-8).sqrt() * network.gates.abs()
        return (sizes @ self.penalties).sum()


def repeated(rows: Rows, count: float) -> Rows:
    """The rows, as many times over as fit into `count`."""
    return rows.take(np.tile(np.arange(len(rows.values)), max(1, int(count // len(rows.values)))))


class ColumnLikelihood(TrainingLoss):
    """The objective of a fit. It keeps each column's best weights apart.

    The networks share nothing, and some overfit long before others have converged.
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
        super().__init__(model, rows, stream, recipe, seed)
        held_out = held_out.thinned(_MOST_VALIDATION_ROWS)
        self.price = 1 / len(held_out.values)
        held_out = repeated(held_out, 1000 * bool(model.schema.given))
        self.held_out = self.encode(held_out.values)
        self.held_out_shares = torch.from_numpy(held_out.weights / held_out.weights.sum())
        self.steps_per_check = max(20, 6 * len(self.held_out_shares) // recipe.batch_size)
        self.best = copy.deepcopy(model.network)
        self.records = torch.full((len(model.schema.modelled),), math.inf, dtype=torch.float64)

    def validation_loss(self) -> float:
        losses = self._held_out_losses()
        if (is_better := losses < self.records).any():
            self.best.copy_columns(self.model.network, is_better)
            self.records = torch.where(is_better, losses, self.records)
        return float(self.records.sum())

    def finish(self) -> None:
        """Take each column's best weights, and widen those that the held-out rows find too sure."""
        network, losses = self.model.network, []
        network.load_state_dict(self.best.state_dict())
        for scale in _BASE_SCALES:
            network.base_scale.fill_(scale)
            losses.append(self._held_out_losses() + (scale != 1) * self.price)
        scales = torch.tensor(_BASE_SCALES, dtype=torch.float32)
        network.base_scale[:, 0] = scales[torch.stack(losses).argmin(0)]

    def _held_out_losses(self) -> Tensor:
        return -self.model.score_in_chunks(self.held_out)[0] @ self.held_out_shares

    def state(self) -> dict[str, Tensor]:
        return {"records": self.records, **self.best.state_dict(prefix="best.")}

    def resume(self, state: dict[str, Tensor]) -> None:
        self.best.load_state_dict(with_prefix(state, "best."))
        self.records = state["records"]
