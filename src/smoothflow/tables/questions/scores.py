"""How likely rows are, also given some of their cells, and which cell is to blame."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from smoothflow.messages import Message, Option
from smoothflow.tables.models.column_model import chunks
from smoothflow.tables.models.interface import TableModel
from smoothflow.tables.parts import Array
from smoothflow.tables.questions.imputation import best_value
from smoothflow.tables.questions.percentiles import ScoreQuantiles
from smoothflow.tables.questions.posterior import distinct_rows, weigh
from smoothflow.tables.questions.suspects import scores_from, shortlist
from smoothflow.tables.questions.units import Units
from smoothflow.tables.schema.columns import Numeric

_NUMBERS_PER_CHUNK = 2_000_000
_REFERENCE_ROWS, _REFERENCE_CELLS = 2000, 30_000


def log_density(model: TableModel, values: Array) -> Array:
    return np.where(model.schema.is_impossible(values), -np.inf, model.log_density(values))


def log_density_given(model: TableModel, values: Array, given: list[int]) -> tuple[Array, Array]:
    """The log density of the cells outside `given`, and the effective particles behind it."""
    columns = np.arange(values.shape[1])
    hidden = (columns >= model.schema.given) & ~np.isin(columns, given)
    if not hidden.any():
        raise ValueError(
            Message(Option("given"), " names every column, which leaves nothing to score")
        )
    unknown = np.broadcast_to(hidden, values.shape)
    scores = model.log_density(values, np.argmax(unknown, axis=1))
    effective = np.full(len(values), np.inf)
    if model.coupled(hidden[None]).any():
        first, question = distinct_rows(values, unknown)
        evidence, effective = np.empty((2, len(first)))
        # Labels and small counts are quick to answer well, since few rows differ.
        columns_given = [model.schema.columns[index] for index in given]
        is_coarse = all(not isinstance(c, Numeric) or len(c.common) for c in columns_given)
        effort = 16 if is_coarse and len(given) == 1 else 1
        asked = values[first], unknown[first]
        for found in weigh(model, *asked, gaps=True, trailing=False, effort=effort):
            evidence[found.rows], effective[found.rows] = found.log_evidence, found.effective
        scores, effective = scores - evidence[question], effective[question]
    return np.where(model.schema.is_impossible(values), -np.inf, scores), effective


def without_units(
    model: TableModel, units: Units | None, values: Array, scores: Array, given: Sequence[int] = ()
) -> Array:
    """Log densities, of all cells but the `given` ones, as they rank in any units.

    A whole-row flow needs no `units`, since all its rows have the same. Format 1 has none either.
    """
    if units is None:
        return scores
    is_scored = ~np.isin(model.schema.modelled, given)
    return np.asarray(scores - units.of_cells(model.schema, values) @ is_scored)


def quantiles_given(
    model: TableModel, units: Units | None, contexts: Array, given: list[int]
) -> ScoreQuantiles:
    """How the model's own samples score given these columns. The same call gives the same answer.

    `contexts` holds values of the columns that the model is itself conditioned on.
    """
    count = int(np.clip(_REFERENCE_CELLS // len(model.schema.columns), 200, _REFERENCE_ROWS))
    drawn = own_samples(model, contexts, count)
    found = log_density_given(model, drawn, given)[0]
    return ScoreQuantiles.of(without_units(model, units, drawn, found, given))


def own_samples(model: TableModel, contexts: Array, count: int) -> Array:
    """Always the same samples, for the given columns' `contexts` in turn."""
    schema, random = model.schema, np.random.default_rng(0)
    values = np.full((count, len(schema.columns)), np.nan)
    if schema.given:
        values[:, : schema.given] = np.resize(contexts, (count, schema.given))
    unknown = np.broadcast_to(np.arange(values.shape[1]) >= schema.given, values.shape)
    return model.draw(values, unknown, random.standard_normal(values.shape), gaps=True)


def blame(model: TableModel, values: Array, candidates: Array) -> tuple[pd.DataFrame, Array]:
    """Each row's most surprising cell among the `candidates`, and the effective particles."""
    schema = model.schema
    culprits, surprises, expected, effective = worst_cells(model, values, candidates)
    held, best = np.empty((2, len(values)), dtype=object)
    for index in np.unique(culprits):
        column, rows_blamed = schema.columns[index], culprits == index
        held[rows_blamed] = column.write(values[rows_blamed, index]).to_numpy(dtype=object)
        best[rows_blamed] = column.write(expected[rows_blamed]).to_numpy(dtype=object)
    answers = {
        "blamed_column": np.array(schema.names, dtype=object)[culprits],
        "blamed_value": pd.Series(held, dtype=object),
        "expected_value": pd.Series(best, dtype=object),
        "surprise": surprises,
    }
    return pd.DataFrame(answers), effective


def worst_cells(model: TableModel, values: Array, candidates: Array) -> tuple[Array, ...]:
    """The columns that `blame` names, their surprises and expected values, and the particles.

    A cell's surprise is the gain in the row's log density, on average, when that cell is redrawn
    given all the others. It has no units, and no column comes first.
    """
    culprits = np.empty(len(values), dtype=np.int64)
    surprises, expected, effective = np.empty((3, len(values)))
    size = max(1, _NUMBERS_PER_CHUNK // (30 * values.shape[1]))
    for rows in chunks(len(values), size):
        suspects = shortlist(model, values[rows], candidates)
        results = _weigh_cells(model, values[rows], suspects)
        worst = np.arange(len(suspects)), np.argmax(results[0], axis=1)
        culprits[rows] = suspects[worst]
        surprises[rows], expected[rows], effective[rows] = (each[worst] for each in results)
    return culprits, surprises, expected, effective


def _weigh_cells(model: TableModel, values: Array, suspects: Array) -> list[Array]:
    """The suspects' surprises, expected values and effective particles."""
    repeated = np.tile(values, (suspects.shape[1], 1))
    unknown = np.arange(values.shape[1]) == suspects.T.reshape(-1, 1)
    before = scores_from(model, values, suspects).T.ravel()
    after, expected, effective = np.empty((3, len(repeated)))
    for found in weigh(model, repeated, unknown, gaps=True):
        after[found.rows] = np.sum(found.weights * (found.known + found.drawn), axis=1)
        effective[found.rows] = found.effective
        for index in np.flatnonzero(unknown[found.rows].any(axis=0)):
            own, column = unknown[found.rows, index], model.schema.columns[index]
            cells = found.values[own, :, index]
            expected[found.rows[own]] = best_value(column, cells, found.weights[own])
    return [each.reshape(suspects.shape[::-1]).T for each in (after - before, expected, effective)]
