"""A few cells of each row that could be to blame. Weighing one takes dozens of passes.

A wrong cell scores badly itself, or spoils the scores of the columns that depend on it. One pass
shows that. The likeliest cells are then probed with a few other values each.
"""

import numpy as np
from scipy.special import ndtri

from smoothflow.tables.models.column_model import ColumnModel
from smoothflow.tables.models.interface import TableModel
from smoothflow.tables.parts import Array
from smoothflow.tables.questions.posterior import complete
from smoothflow.tables.schema.states import LOG_IMPOSSIBLE

_MOST_PROBED, _MOST_WEIGHED = 10, 3
_PROBES = ndtri(np.array([1, 3, 5]) / 6)
_FARTHEST_PROBE = 4.0


def shortlist(model: TableModel, values: Array, candidates: Array) -> Array:
    """For each row, the `candidates` whose replacement would help it most."""
    suspects = np.tile(candidates, (len(values), 1))
    if len(candidates) <= _MOST_WEIGHED:
        return suspects
    if len(candidates) > _MOST_PROBED and isinstance(model, ColumnModel):
        typical, links = model.links
        losses = np.maximum(typical - model.cell_scores(values), 0)
        suspicion = (losses @ links)[:, candidates - model.schema.given]
        suspects = _highest(suspects, suspicion, _MOST_PROBED)
    return _highest(suspects, _best_scores(model, values, suspects), _MOST_WEIGHED)


def _highest(suspects: Array, marks: Array, count: int) -> Array:
    return np.take_along_axis(suspects, np.argsort(-marks, axis=1)[:, :count], axis=1)


def _best_scores(model: TableModel, values: Array, suspects: Array) -> Array:
    """The highest log density that the row reaches with another value in each suspect's place."""
    unknown = np.arange(values.shape[1]) == suspects.reshape(-1, 1)
    hidden = np.where(unknown, np.nan, np.repeat(values, suspects.shape[1], axis=0))
    noise = np.tile(_PROBES[:, None], (len(hidden), 1, 1))
    first = complete(model, hidden, unknown, noise, gaps=True, trailing=True)
    # Later cells can pin a value down between the probes. Their residuals show where.
    slopes = (first.residuals[:, 2] - first.residuals[:, 0]) / np.ptp(_PROBES)
    aim = -np.sum(slopes * first.residuals[:, 1], axis=1) / (1 + np.sum(slopes**2, axis=1))
    aim = np.clip(aim, -_FARTHEST_PROBE, _FARTHEST_PROBE)[:, None, None]
    second = complete(model, hidden, unknown, aim, gaps=True, trailing=True)
    best = np.hstack([first.known + first.drawn, second.known + second.drawn]).max(axis=1)
    return best.reshape(suspects.shape) - scores_from(model, values, suspects)


def scores_from(model: TableModel, values: Array, starts: Array) -> Array:
    """`model.log_density` of each row from each of its `starts`, of shape (row, start)."""
    if not isinstance(model, ColumnModel):
        return model.log_density(values)[:, None] + np.zeros(starts.shape)
    totals = np.cumsum(model.cell_scores(values)[:, ::-1], axis=1)[:, ::-1]
    penalty = LOG_IMPOSSIBLE * model.schema.is_impossible(values)[:, None]
    return np.take_along_axis(totals, starts - model.schema.given, axis=1) + penalty
