"""From a table and an estimator's options to everything that a model file holds."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smoothflow.families import Family, resolve_family
from smoothflow.messages import Message, Option
from smoothflow.storage import stored
from smoothflow.tables.fingerprints import TrainingRecord, row_hashes
from smoothflow.tables.frames import Names, refuse_nested_cells
from smoothflow.tables.models.baseline import baseline_name, baseline_scores
from smoothflow.tables.models.column_training import fit_columns
from smoothflow.tables.models.interface import TableModel
from smoothflow.tables.models.row_model import ROW_MODELS, fit_rows
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.questions.percentiles import ScoreQuantiles, made_up_contexts
from smoothflow.tables.schema.categorical import Categorical
from smoothflow.tables.schema.declarations import known_names
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.schema.parsing import read_numbers
from smoothflow.tables.schema.planning import Request, plan
from smoothflow.tables.splitting import Budget, Rows, checked_weights, choose_held_out
from smoothflow.training.result import FitResult

_MOST_ROWS_SCORED = 20_000


@stored("table_fit")
@dataclass(kw_only=True, eq=False)
class Fitted(Part):
    """A model, how it was trained, and what its percentiles refer to. None of it is a real row.

    `contexts` are made-up cells of the given columns, for which the model can draw ordinary rows.
    """

    model: TableModel
    names: Names
    result: FitResult
    summary: dict[str, Any]
    quantiles: ScoreQuantiles
    contexts: Array
    record: TrainingRecord


@dataclass(frozen=True, kw_only=True)
class Data:
    """What a fit learns from. `weights` and `groups` are arrays, names of columns, or None."""

    table: pd.DataFrame
    weights: Any
    groups: Any
    validation: pd.DataFrame | None
    stream: Iterable[pd.DataFrame] | None


def fit_table(
    data: Data,
    names: Names,
    request: Request,
    budget: Budget,
    *,
    model: str,
    family: Family | str | None,
    fraction: float | None,
) -> Fitted:
    if model not in ("columns", *ROW_MODELS):
        raise ValueError(
            Message(Option("model"), f" must be columns, {', '.join(ROW_MODELS)}; not {model!r}")
        )
    if data.stream is not None and model != "columns":
        raise ValueError(f"The {model} model needs its rows in memory: use the default model")
    resolve_family(family)
    random = np.random.default_rng(budget.seed)
    schema, rows, held_out, record = _split(data, request, fraction, random)

    def stream() -> Iterator[Rows]:
        for frame in data.stream or ():
            if len((more := _usable_rows(schema, frame, data.weights)).values):
                yield more

    fitted: TableModel
    if model == "columns":
        more = None if data.stream is None else stream
        fitted, result = fit_columns(schema, rows, more, held_out, family, budget)
    else:
        fitted, result = fit_rows(model, schema, rows, held_out, family, budget)

    scored = held_out.thinned(_MOST_ROWS_SCORED)
    scores, shares = fitted.log_density(scored.values), scored.weights / scored.weights.sum()
    mean, baseline = shares @ scores, shares @ baseline_scores(schema, rows, scored.values)
    variance = shares**2 @ (scores - mean) ** 2 * len(scores) / max(len(scores) - 1, 1)
    # A model of one column has nothing more to be given, and so needs no contexts.
    given = scored.values[:, : schema.given * (len(schema.modelled) > 1)]
    is_category = [isinstance(column, Categorical) for column in schema.columns]
    return Fitted(
        model=fitted,
        names=names,
        result=result,
        summary={
            "rows": len(scores),
            "log_likelihood": float(mean),
            "standard_error": float(np.sqrt(variance)),
            "baseline": float(baseline),
            "baseline_name": baseline_name(schema),
            "gain": float(mean - baseline),
        },
        quantiles=ScoreQuantiles.of(scores),
        contexts=made_up_contexts(given, is_category),
        record=record,
    )


def _weights_of(table: pd.DataFrame, weights: Any) -> Array:
    if isinstance(weights, str):
        weights = read_numbers(table[known_names(weights, table.columns)[0]])
    return checked_weights(weights, len(table))


def _usable_rows(schema: Schema, table: pd.DataFrame, weights: Any) -> Rows:
    """The rows of a further table that can be scored, weighted if it has the weights' column."""
    values = schema.read(table)
    has_weights = isinstance(weights, str) and weights in table and len(table)
    shares = _weights_of(table, weights) if has_weights else np.ones(len(table))
    usable = (shares > 0) & ~schema.is_impossible(values)
    return Rows.of(values[usable], shares[usable] if usable.any() else None)


def _split(
    data: Data, request: Request, fraction: float | None, random: np.random.Generator
) -> tuple[Schema, Rows, Rows, TrainingRecord]:
    table, groups = data.table, data.groups
    refuse_nested_cells(table, request.given + request.modelled)
    weights = _weights_of(table, data.weights)
    if isinstance(groups, str):
        groups = table[known_names(groups, table.columns)[0]]
    if groups is not None:
        if data.validation is not None:
            raise ValueError(
                Message("Pass ", Option("groups"), " or ", Option("validation"), ", not both")
            )
        if np.shape(groups) != (len(table),):
            raise ValueError(f"groups= needs one value for each of {len(table)} rows")
        groups = np.asarray(groups)[weights > 0]
    used = weights > 0
    if not used.all():
        table, weights = table[used], weights[used]
    if len(table) < 2:
        raise ValueError("A fit needs at least 2 rows, and the table has 1 sample")

    if data.validation is None:
        held = choose_held_out(table[request.given + request.modelled], groups, fraction, random)
    else:
        held = np.zeros(len(table), dtype=bool)
    schema, values = plan(table, request, ~held)
    if data.validation is None:
        held_out = Rows.of(values[held], weights[held])
    else:
        held_out = _usable_rows(schema, data.validation, data.weights)
        if not len(held_out.values):
            raise ValueError(
                Message("No row in ", Option("validation"), " keeps the declared rules")
            )
    record = _record(schema, data, values, used, ~held)
    return schema, Rows.of(values[~held], weights[~held]), held_out, record


def _record(
    schema: Schema, data: Data, values: Array, used: Array, trained: Array
) -> TrainingRecord:
    """The record of the whole table, from the `values` of its `used` rows, which have a weight."""
    # A row without weight may hold anything. If it cannot be read, no report can take it either.
    with contextlib.suppress(ValueError):
        if not used.all():
            values = schema.read(data.table)
            trained = np.isin(np.arange(len(used)), np.flatnonzero(used)[trained])
    return TrainingRecord.of(
        row_hashes(values),
        trained,
        streamed=data.stream is not None,
        weighted=data.weights is not None,
        weights=data.weights if isinstance(data.weights, str) else None,
    )
