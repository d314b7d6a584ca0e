"""Building and training the per-column model."""

from dataclasses import replace
from functools import partial

import numpy as np

from smoothflow.families import Family, resolve_family
from smoothflow.randomness import make_generator
from smoothflow.tables.models import features
from smoothflow.tables.models.batches import RowStream
from smoothflow.tables.models.column_model import ColumnModel
from smoothflow.tables.models.column_objective import ColumnLikelihood
from smoothflow.tables.models.design import Regressors
from smoothflow.tables.models.guides import fit_guides
from smoothflow.tables.models.hiding import state_shares
from smoothflow.tables.models.network import NEVER, ColumnNetworks
from smoothflow.tables.models.recipe import DEFAULT_SECONDS, Recipe, choose_recipe
from smoothflow.tables.models.screening import screen_features
from smoothflow.tables.models.trend_fit import fit_trends
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.schema.states import BODY
from smoothflow.tables.splitting import Budget, WeightedRows
from smoothflow.training.loop import Settings, train
from smoothflow.training.result import FitResult

_FEWEST_STEPS = 100
_MOST_RAKED_CELLS = 200_000
_FAMILY = "cubic-conjugation"


def _first_logits(schema: Schema, rows: WeightedRows, index: int) -> Array:
    """The logits that give a column's states their frequencies."""
    possible, values = schema.possible_states(index), rows.values
    state = schema.columns[index].encode(values[:, index]).state
    for number, tie in enumerate(schema.ties_of[index], len(schema.columns[index].possible_states)):
        state[(np.abs(tie.total(values)) <= tie.slack) & (state == BODY)] = number
    counts = np.bincount(state, rows.weights, len(possible)) + 0.5
    some = slice(None, None, len(values) * len(possible) // _MOST_RAKED_CELLS + 1)
    if (allowed := schema.allowed(values[some], index).states) is not None:
        counts[: len(allowed)] *= _raking(counts[: len(allowed)], allowed, rows.weights[some])
    return np.where(possible, np.log(counts / counts.sum()), NEVER)


def _raking(counts: Array, allowed: Array, weights: Array) -> Array:
    """Factors that keep the states' `counts` although each is `allowed` in only some rows."""
    factors, rows = np.ones(len(counts)), weights * counts.sum() / weights.sum()
    for _ in range(20):
        shares = counts * factors
        expected = shares * (allowed @ (rows / np.maximum(shares @ allowed, 1e-9)))
        factors = np.clip(factors * (counts + 1) / (expected + 1), 0.01, 100)
    return factors


def _build_model(
    schema: Schema, rows: WeightedRows, recipe: Recipe, family: Family, seed: int
) -> ColumnModel:
    listed: list[features.Feature] = []
    reach, first = [], 0
    for index in range(len(schema.columns)):
        reach += [len(listed)] * (index >= schema.given)
        if index < len(schema.columns) - 1:
            listed += features.features_of(schema, index, first, recipe.octaves)
        first += features.input_count(schema, index)
    logits = [_first_logits(schema, rows, index) for index in schema.modelled]
    shares = state_shares(schema, rows.values)
    guides = fit_guides(Regressors(schema, shares), rows.values, np.random.default_rng(seed))
    with_networks = partial(ColumnModel, schema=schema, guides=guides, input_shares=shares)
    networks = partial(
        ColumnNetworks,
        features=np.array(listed, dtype=np.float64).reshape(-1, 5),
        reach=reach,
        sizes=[len(own) for own in logits],
        family=family,
        width=recipe.width,
        depth=recipe.depth,
    )
    chosen = None
    if len(listed) > recipe.inputs:
        blank = with_networks(network=networks(chosen=[np.arange(0)] * len(reach)))
        chosen = screen_features(blank, rows.values, recipe.inputs)
    network = networks(chosen=chosen)
    network.initialize(logits, recipe.shape_gain, make_generator(seed))
    return with_networks(network=network)


def _step_seconds(model: ColumnModel, recipe: Recipe) -> float:
    """A rough cost of one step on one core, from the sizes alone."""
    network = model.network
    weights = sum(parameter.numel() for parameter in network.parameters())
    passes = 1 + model.likelihood.has_cells
    each_cell = 15e-9 * recipe.width * recipe.depth / 3 + 5e-9 * passes * network.family.n_params
    # Half of the first layer is masked, unless its features were chosen.
    unmasked = weights + (2 * sum(network.counts) - network.mask.numel()) * network.width
    each_row = 1.2e-10 * unmasked + each_cell * len(model.schema.modelled)
    return (
        3e-3
        + (2e-8 if recipe.optimizer == "soap" else 6e-9) * weights
        + recipe.batch_size * each_row
    )


def fit_columns(
    schema: Schema,
    rows: WeightedRows,
    stream: RowStream | None,
    held_out: WeightedRows,
    family: Family | str | None,
    budget: Budget,
) -> tuple[ColumnModel, FitResult]:
    """Build and train the per-column model."""
    sizes = len(rows.values), len(schema.columns), len(schema.modelled)
    recipe = choose_recipe(*sizes, budget.max_seconds)
    sample = rows.thinned(100_000)
    family = resolve_family(family or _FAMILY, depth=recipe.members, width=recipe.member_widths)
    model = _build_model(schema, sample, recipe, family, budget.seed)
    model.move_to(budget.device)
    objective = ColumnLikelihood(model, rows, stream, held_out, recipe, budget.seed)
    max_steps = budget.max_steps
    if max_steps is None and budget.max_seconds is None:
        seconds = budget.default_seconds or DEFAULT_SECONDS
        fewest = _FEWEST_STEPS * (seconds / DEFAULT_SECONDS) ** 0.5
        max_steps = min(int(max(fewest, seconds / _step_seconds(model, recipe))), recipe.most_steps)
    settings = Settings(
        max_seconds=budget.seconds_left(),
        max_steps=max_steps,
        learning_rate=recipe.learning_rate,
        weight_decay=recipe.weight_decay,
        optimizer=recipe.optimizer,
        networks_apart=True,
        patience=recipe.patience,
        tolerance=objective.tolerance,
        seed=budget.seed,
        progress=budget.progress,
        checkpoint=budget.checkpoint,
        data=[rows.values, rows.weights, held_out.values],
    )
    result = train(model.network, objective, settings)
    objective.finish()
    return replace(model, trends=fit_trends(model, sample.values)), result
