"""From a table and an estimator's options to everything that a model file holds."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from smoothflow.families import Family, resolve_family
from smoothflow.messages import Message, Option
from smoothflow.storage import stored
from smoothflow.tables.fingerprints import TrainingRecord
from smoothflow.tables.frames import Names
from smoothflow.tables.models.baseline import baseline_name, baseline_scores
from smoothflow.tables.models.column_model import ColumnModel
from smoothflow.tables.models.column_training import fit_columns
from smoothflow.tables.models.interface import TableModel
from smoothflow.tables.models.row_model import ROW_MODELS, fit_rows
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.questions.augmentation import with_unbiased_fills
from smoothflow.tables.questions.drift import Histograms
from smoothflow.tables.questions.percentiles import ScoreQuantiles, made_up_contexts
from smoothflow.tables.questions.scores import without_units
from smoothflow.tables.questions.units import Units
from smoothflow.tables.schema.categorical import Categorical
from smoothflow.tables.schema.planning import Request
from smoothflow.tables.splitting import Budget
from smoothflow.tables.training_rows import Data, split
from smoothflow.training.result import FitResult

_MOST_ROWS_SCORED, _CELLS_FOR_UNITS = 20_000, 100_000
STOP_REASONS = {
    "converged": "the held-out rows stopped improving",
    "max_steps": "its steps were used up",
    "max_seconds": "its time was used up",
    "diverged": "it kept diverging, so the best weights so far were kept",
    "interrupted": "it was interrupted, so the best weights so far were kept",
}
# Roughly what the search for relations costs for each pair of columns.
_RELATION_SECONDS = 1.4e-5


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
    histograms: Histograms | None = None
    units: Units | None = None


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
    width = len(request.modelled) + len(request.given)
    if request.relations and not budget.affords(_RELATION_SECONDS * width**2, share=0.15):
        budget.tell_of_skipping("seeking relations between them")
        request = replace(request, relations=False, turned_down=[])
    parts = split(data, request, fraction, np.random.default_rng(budget.seed))
    schema, rows, held_out = parts.schema, parts.training, parts.held_out
    fitted: TableModel
    if model == "columns":
        fitted, result = fit_columns(schema, rows, parts.stream, held_out, family, budget)
        fitted = with_unbiased_fills(fitted, rows.values, budget)
    else:
        fitted, result = fit_rows(model, schema, rows, held_out, family, budget)

    scored = held_out.thinned(_MOST_ROWS_SCORED)
    scores, shares = fitted.log_density(scored.values), scored.weights / scored.weights.sum()
    mean, baseline = shares @ scores, shares @ baseline_scores(schema, rows, scored.values)
    variance = shares**2 @ (scores - mean) ** 2 * len(scores) / max(len(scores) - 1, 1)
    # A model of one column has nothing more to be given, and so needs no contexts.
    given = scored.values[:, : schema.given * (len(schema.modelled) > 1)]
    is_category = [isinstance(column, Categorical) for column in schema.columns]
    units = None
    if isinstance(fitted, ColumnModel):
        count = int(np.clip(_CELLS_FOR_UNITS // width, 400, 2000))
        units = Units.of(fitted, rows.thinned(count).values)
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
        quantiles=ScoreQuantiles.of(without_units(fitted, units, scored.values, scores)),
        units=units,
        contexts=made_up_contexts(given, is_category),
        record=parts.record,
        histograms=Histograms.of(fitted, rows.values, held_out.values, worth=parts.worth),
    )
