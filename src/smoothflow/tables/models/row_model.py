"""Whole-row flows, for continuous columns without gaps."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from smoothflow.families import Family
from smoothflow.flows import Flow, autoregressive_flow, coupling_flow, radial_flow
from smoothflow.messages import Message, Option
from smoothflow.storage import stored
from smoothflow.tables.arrays import to_tensor
from smoothflow.tables.models.column_model import chunks
from smoothflow.tables.models.interface import NO_CONDITIONS, Sweep
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.schema.columns import Numeric
from smoothflow.tables.schema.conditions import Condition
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.schema.states import BODY, LOG_IMPOSSIBLE
from smoothflow.tables.splitting import Budget, WeightedRows
from smoothflow.training import fit
from smoothflow.training.result import FitResult

ROW_MODELS = ("coupling", "autoregressive", "radial")
# Unknown cells are proposed from a normal this much wider than their standardised column.
_PROPOSAL_WIDTH = 1.5
# Latent values are standardised, so a row with one past this is wild and would spoil a fit.
TAME = 12.0
_MOST_TRAINING_CELLS = 20_000_000
_CALIBRATION_DRAWS = 49
_COLLINEAR = 1e-3


@stored("table_row_model")
@dataclass(kw_only=True, eq=False)
class RowModel(Part):
    """A `TableModel` that is one flow of all the modelled columns' latent values."""

    schema: Schema
    flow: Flow

    def __post_init__(self) -> None:
        self.columns = [
            c for c in self.schema.columns[self.schema.given :] if isinstance(c, Numeric)
        ]
        self.axes = [column.axis for column in self.columns if column.axis is not None]

    def move_to(self, device: torch.device) -> None:
        self.flow.to(device)

    def for_filling(self, *, everywhere: bool = False) -> "RowModel":
        return self

    def context(self, values: Array) -> Tensor | None:
        return _context(self.schema, values)

    def latent(
        self, values: Array, random: np.random.Generator | None = None
    ) -> tuple[Array, Array]:
        """The flow's inputs and their log slopes; -inf for a gap or a value out of range.

        With `random`, a rounded value is spread over its cell, so that ties cannot be learned.
        """
        latent, log_slopes = [], []
        for index, (column, axis) in enumerate(
            zip(self.columns, self.axes, strict=True), self.schema.given
        ):
            x = values[:, index]
            cells = column.encode(x)
            position = axis.position(axis.snap(np.where(np.isnan(x), column.median, x)))
            if random is not None:
                position = position + axis.step * random.uniform(-0.499, 0.499, len(x))
            own, log_slope = axis.scaled(position)
            is_inside = (cells.state == BODY) & np.isfinite(cells.place.log_unit)
            latent.append(own)
            log_slopes.append(np.where(is_inside, log_slope, -np.inf))
        return np.stack(latent).T, np.stack(log_slopes).T

    def with_floor(self, values: Array, score: Array, log_slopes: Array) -> Array:
        """The rows' log densities, from the flow's `score` of their latent values."""
        floor = sum(
            column.encode(values[:, index]).log_floor
            for index, column in enumerate(self.columns, self.schema.given)
        )
        return np.logaddexp(score + np.sum(log_slopes, axis=1), floor)

    @torch.no_grad()
    def _score(self, values: Array, latent: Array, log_slopes: Array) -> tuple[Array, Array]:
        codes, log_det = self.flow.to_latent(to_tensor(latent), self.context(values))
        score = (self.flow.base.log_prob(codes) + log_det).cpu().numpy()
        penalty = LOG_IMPOSSIBLE * self.schema.is_impossible(values)
        return self.with_floor(values, score, log_slopes) + penalty, codes.cpu().numpy()

    def log_density(self, values: Array, start: Array | None = None) -> Array:
        total = np.empty(len(values))
        for rows in chunks(len(values)):
            total[rows] = self._score(values[rows], *self.latent(values[rows]))[0]
        return total

    def coupled(self, unknown: Array) -> Array:
        return unknown & ~unknown[:, self.schema.given :].all(axis=1, keepdims=True)

    @torch.no_grad()
    def _propose(self, values: Array, unknown: Array, noise: Array) -> tuple[Array, Array]:
        """The completed rows, and the latent values that their unknown cells came from."""
        given, values = self.schema.given, values.copy()
        latent = _PROPOSAL_WIDTH * noise[:, given:]
        if (is_free := unknown[:, given:].all(axis=1)).any():
            codes = torch.from_numpy(noise[is_free, given:])
            latent[is_free] = (
                self.flow.to_data(codes, self.context(values[is_free]))[0].cpu().numpy()
            )
        for place, (column, axis) in enumerate(zip(self.columns, self.axes, strict=True)):
            rows = unknown[:, given + place]
            values[rows, given + place] = column.spelled(axis.value_at(latent[rows, place]))
        return values, latent

    def draw(
        self,
        values: Array,
        unknown: Array,
        noise: Array,
        *,
        gaps: bool,
        within: Mapping[int, Condition] = NO_CONDITIONS,
    ) -> Array:
        return self._propose(values, unknown, noise)[0]

    def sweep(
        self,
        values: Array,
        unknown: Array,
        noise: Array,
        *,
        gaps: bool,
        trailing: bool,
        within: Mapping[int, Condition] = NO_CONDITIONS,
    ) -> Sweep:
        values, proposed = self._propose(values, unknown, noise)
        latent, log_slopes = self.latent(values)
        is_drawn = unknown[:, self.schema.given :]
        score, codes = self._score(values, np.where(is_drawn, proposed, latent), log_slopes)
        log_proposal = stats.norm.logpdf(proposed, scale=_PROPOSAL_WIDTH) + log_slopes
        drawn = np.where(
            is_drawn.all(axis=1), score, np.where(is_drawn, log_proposal, 0).sum(axis=1)
        )
        return Sweep(values, score - drawn, drawn, np.nan_to_num(codes))

    def calibration(self, values: Array, random: np.random.Generator) -> Array:
        """Each cell's rank among draws of its column, given the given columns alone."""
        unknown = np.broadcast_to(np.arange(values.shape[1]) >= self.schema.given, values.shape)
        below, equal = np.zeros((2, *values.shape))
        for _ in range(_CALIBRATION_DRAWS):
            drawn = self.draw(values, unknown, random.standard_normal(values.shape), gaps=False)
            below, equal = below + (drawn < values), equal + (drawn == values)
        levels = (below + (equal + 1) * random.random(values.shape)) / (_CALIBRATION_DRAWS + 1)
        return np.where(unknown & ~np.isnan(values), levels, np.nan)


def _context(schema: Schema, values: Array) -> Tensor | None:
    """The given columns' latent values, and indicators of their categories, spikes and gaps."""
    parts = []
    for index, column in enumerate(schema.columns[: schema.given]):
        cells = column.encode(values[:, index])
        parts += [cells.state == state for state in np.flatnonzero(column.possible_states)[1:]]
        if column.possible_states[BODY]:
            parts.append(np.clip(cells.place.centre, -TAME, TAME))
    return to_tensor(np.stack(parts, dtype=np.float64).T) if parts else None


def _refuse_unless_continuous(schema: Schema, name: str) -> None:
    remedy = Message("leave it out with ", Option("columns"), ", or use the default model")
    if schema.relations:
        raise ValueError(f"The {name} model cannot keep rules between columns: use the default one")
    for column in schema.columns[schema.given :]:
        if not isinstance(column, Numeric) or column.axis is None:
            fault = f"is {column.kind}"
        elif column.gaps or len(column.spikes):
            fault = "has gaps" if column.gaps else "has a spike"
        else:
            continue
        raise ValueError(
            Message(
                f"The {name} model needs continuous columns without gaps, "
                f"but {column.name!r} {fault}: ",
                remedy,
            )
        )


def _is_nearly_collinear(values: Array) -> bool:
    """Whitening speeds a fit of such columns, and blurs the sharp features of others."""
    standard = (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-300)
    return bool(np.linalg.eigvalsh(standard.T @ standard / len(values))[0] < _COLLINEAR)


def _build_flow(
    name: str, cells: Array, context: int, family: Family | str | None, seed: int
) -> Flow:
    size = cells.shape[1]
    if name == "radial":
        layers, harmonics = (6, 3) if size == 2 else (4, 1)
        return radial_flow(
            size,
            layers=layers,
            harmonics=harmonics,
            marginals=size != 2,
            context=context,
            family=family,
            seed=seed,
        )
    build = coupling_flow if name == "coupling" else autoregressive_flow
    return build(
        size,
        context=context,
        mixing="lu",
        whiten=_is_nearly_collinear(cells),
        family=family,
        seed=seed,
    )


def fit_rows(
    name: str,
    schema: Schema,
    rows: WeightedRows,
    held_out: WeightedRows,
    family: Family | str | None,
    budget: Budget,
) -> tuple[RowModel, FitResult]:
    """Build and train a whole-row flow. Its learning curves are in the table's own units."""
    _refuse_unless_continuous(schema, name)
    context = _context(schema, rows.values[:1])
    size = 0 if context is None else context.shape[1]
    flow = _build_flow(
        name, rows.thinned(100_000).values[:, schema.given :], size, family, budget.seed
    ).to(budget.device)
    model, random = RowModel(schema=schema, flow=flow), np.random.default_rng(budget.seed)

    def prepared(rows: WeightedRows) -> tuple[tuple[Array, Tensor | None, Array], float]:
        rows = rows.thinned(_MOST_TRAINING_CELLS // rows.values.shape[1])
        latent, log_slopes = model.latent(rows.values, random)
        tame = np.all((np.abs(latent) < TAME) & np.isfinite(log_slopes), axis=1)
        if not tame.any():
            raise ValueError("No validation row lies within the range of the training rows")
        offset = float(np.average(log_slopes[tame].sum(axis=1), weights=rows.weights[tame]))
        return (latent[tame], model.context(rows.values[tame]), rows.weights[tame]), offset

    ((x, context, weights), offset), (validation, held_offset) = prepared(rows), prepared(held_out)
    max_steps = budget.max_steps
    if max_steps is None and budget.max_seconds is None:
        # About a minute of one core; steps, unlike seconds, keep the fit reproducible.
        max_steps = int(50 / (0.012 + 3e-8 * sum(weight.numel() for weight in flow.parameters())))
    result = fit(
        flow,
        x,
        context,
        weights=weights,
        validation=validation,
        max_seconds=budget.seconds_left(),
        max_steps=max_steps,
        seed=budget.seed,
        progress=budget.progress,
        checkpoint=budget.checkpoint,
    )
    history = [
        check._replace(
            train_loss=check.train_loss - offset,
            validation_loss=check.validation_loss - held_offset,
        )
        for check in result.history
    ]
    return model, replace(result, history=history, best_loss=result.best_loss - held_offset)
