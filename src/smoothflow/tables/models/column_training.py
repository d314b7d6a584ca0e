"""Sizing and training the per-column model."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from smoothflow.families import Family, resolve_family
from smoothflow.randomness import make_generator, seeded
from smoothflow.tables.models import features
from smoothflow.tables.models.batches import Encoded, Stream, batches
from smoothflow.tables.models.column_model import ColumnModel
from smoothflow.tables.models.guides import fit_guides
from smoothflow.tables.models.network import NEVER, ColumnNetworks
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.splitting import Budget, Rows
from smoothflow.training.loop import Settings, train
from smoothflow.training.result import FitResult

# What a fit with no budget aims at on one core. It is turned into steps, to stay reproducible.
_DEFAULT_SECONDS = 45.0
_MOST_VALIDATION_ROWS = 10_000
OVERRIDES: dict = {}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    width: int
    depth: int
    members: int
    octaves: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    dropout: float = 0.0
    optimizer: object = None
    patience: int = 12


def choose_recipe(rows: int, columns: int, modelled: int) -> Recipe:
    """Larger networks and finer features for more rows; smaller ones for very many columns."""
    width = 32 if rows < 1000 or modelled > 60 else 64 if modelled > 3 else 128
    return replace(
        Recipe(
            width=width if modelled <= 200 else 16,
            depth=2 if rows < 1000 else 3,
            members=4 if rows < 1000 else 12,
            octaves=0 if rows < 1000 or columns > 100 else 5 if columns <= 30 else 2,
            batch_size=min(rows, 128 if rows < 3000 else 256 if rows < 100_000 else 512),
            learning_rate=5e-3,
            weight_decay=min(0.5, 1000 / rows),
        ),
        **OVERRIDES,
    )


def _build_network(schema: Schema, rows: Rows, recipe: Recipe, family: Family) -> ColumnNetworks:
    listed: list[features.Feature] = []
    reach, logits, first = [], [], 0
    sample = slice(None, None, len(rows.values) // 100_000 + 1)
    for index, column in enumerate(schema.columns):
        if index >= schema.given:
            possible, state = (
                column.possible_states,
                column.encode(rows.values[sample, index]).state,
            )
            counts = np.bincount(state, rows.weights[sample], len(possible)) + 0.5
            logits.append(np.where(possible, np.log(counts / counts.sum()), NEVER))
            reach.append(len(listed))
        if index < len(schema.columns) - 1:
            listed += features.features_of(column, first, recipe.octaves)
        first += features.input_count(column)
    return ColumnNetworks(
        features=np.array(listed, dtype=np.float64).reshape(-1, 5),
        reach=reach,
        logits=logits,
        family=family,
        width=recipe.width,
        depth=recipe.depth,
    )


class _Likelihood:
    """The training objective. It also keeps each column's best weights apart.

    The networks share nothing, and some overfit long before others have converged.
    """

    def __init__(
        self,
        model: ColumnModel,
        rows: Rows,
        stream: Stream | None,
        held_out: Rows,
        batch_size: int,
        seed: int,
    ) -> None:
        self.model, self.generator = model, make_generator(seed)
        self.batches = batches(rows, stream, self._encode, batch_size, self.generator)
        held_out = held_out.thinned(_MOST_VALIDATION_ROWS)
        self.held_out = model.encode(held_out.values)
        self.held_out_shares = torch.from_numpy(held_out.weights / held_out.weights.sum())
        self.steps_per_check = max(15, 6 * len(self.held_out_shares) // batch_size)
        self.best_losses = torch.full((len(model.schema.modelled),), math.inf, dtype=torch.float64)
        self.best_weights: dict[int, list[Tensor]] = {}

    def _encode(self, rows: Rows) -> Encoded:
        inputs, targets = self.model.encode(rows.values)
        return inputs, targets, torch.tensor(rows.weights).to(inputs)

    def loss(self, progress: float) -> Tensor:
        inputs, targets, weights = next(self.batches)
        return -(self.model.score_encoded(inputs, targets) @ weights).sum() / len(weights)

    def validation_loss(self) -> float:
        losses = -self.model.score_in_chunks(*self.held_out) @ self.held_out_shares
        for column in torch.nonzero(losses < self.best_losses)[:, 0].tolist():
            self.best_losses[column] = losses[column]
            self.best_weights[column] = [w.clone() for w in self.model.network.owned_by(column)]
        return float(self.best_losses.sum())

    def restore_best(self) -> None:
        for column, best in self.best_weights.items():
            for weight, kept in zip(self.model.network.owned_by(column), best, strict=True):
                weight.copy_(kept)


def _step_seconds(model: ColumnModel, recipe: Recipe) -> float:
    """A rough cost of one step on one core, from the sizes alone."""
    network = model.network
    weights = sum(parameter.numel() for parameter in network.parameters())
    passes = 1 + model.has_cells + 2 * bool(model.schema.inequalities)
    each_cell = 15e-9 * recipe.width * recipe.depth / 3 + 5e-9 * passes * network.family.n_params
    each_row = 1.2e-10 * weights + each_cell * len(model.schema.modelled)
    return 1.5e-3 + 6e-9 * weights + recipe.batch_size * each_row


def fit_columns(
    schema: Schema,
    rows: Rows,
    stream: Stream | None,
    held_out: Rows,
    family: Family | str | None,
    budget: Budget,
) -> tuple[ColumnModel, FitResult]:
    """Build and train the per-column model."""
    recipe = choose_recipe(len(rows.values), len(schema.columns), len(schema.modelled))
    with seeded(budget.seed):
        network = _build_network(schema, rows, recipe, resolve_family(family, depth=recipe.members))
    network.dropout = recipe.dropout
    guides = fit_guides(schema, rows.values, np.random.default_rng(budget.seed))
    model = ColumnModel(schema=schema, guides=guides, network=network.to(budget.device))
    objective = _Likelihood(model, rows, stream, held_out, recipe.batch_size, budget.seed)

    def make_optimizer(_: list[nn.Parameter]) -> torch.optim.Optimizer:
        decayed = [network.gates, network.first, *network.weights, *network.wide_weights]
        groups = [
            {"params": decayed, "weight_decay": recipe.weight_decay},
            {"params": [*network.biases, *network.wide_biases], "weight_decay": 0.0},
        ]
        if recipe.optimizer:
            return recipe.optimizer(groups, recipe.learning_rate)
        return torch.optim.AdamW(groups, lr=recipe.learning_rate, betas=(0.9, 0.99), fused=True)

    max_steps = budget.max_steps
    if max_steps is None and budget.max_seconds is None:
        max_steps = max(50, int(_DEFAULT_SECONDS / _step_seconds(model, recipe)))
    settings = Settings(
        max_seconds=budget.seconds_left(),
        max_steps=max_steps,
        patience=recipe.patience,
        seed=budget.seed,
        progress=budget.progress,
        optimizer=make_optimizer,
    )
    result = train(network, objective, settings)
    objective.restore_best()
    return model, result
