"""One column's distribution given the rest of each row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from smoothflow.tables.models.column_model import ColumnModel, chunks
from smoothflow.tables.models.interface import TableModel
from smoothflow.tables.parts import Array
from smoothflow.tables.questions.imputation import category_shares
from smoothflow.tables.questions.novelty import is_outside, refuse_unknown_inputs
from smoothflow.tables.questions.posterior import Particles, weigh
from smoothflow.tables.schema.categorical import Categorical
from smoothflow.tables.schema.columns import Column, Numeric


@dataclass
class Prediction:
    """Arrays with one entry, or one row, for each row. They assume that the cell is no gap.

    A row is `outside` if another cell lies beyond the training rows' reach or is an unseen word.
    """

    mean: Array
    quantiles: Array
    probabilities: Array
    cdf: Array
    log_density: Array
    effective: Array
    outside: Array

    def as_table(self, column: Column, levels: Array, *, observed: bool) -> pd.DataFrame:
        if isinstance(column, Categorical):
            table = {"label": column.write(np.argmax(self.probabilities, axis=1).astype(float))}
            table |= {f"p_{x}": p for x, p in zip(column.labels, self.probabilities.T, strict=True)}
        else:
            is_time = column.dtype in ("datetime", "timedelta")
            table = {"mean": column.write(self.mean) if is_time else self.mean}
            for level, values in zip(levels, self.quantiles.T, strict=True):
                table[f"q{level:g}"] = column.write(values)
            table |= {"cdf": self.cdf} if observed else {}
        table |= {"log_density": self.log_density} if observed else {}
        return pd.DataFrame(table | {"outside": self.outside})


def checked_levels(levels: Sequence[float] | float) -> Array:
    found = np.atleast_1d(np.asarray(levels, dtype=np.float64))
    if found.ndim != 1 or not np.all((found > 0) & (found < 1)):
        raise ValueError(f"levels= must be numbers between 0 and 1, not {levels!r}")
    return found


def predict(
    model: TableModel, values: Array, target: int, levels: Array, *, mean: bool = True
) -> Prediction:
    """From the closed forms where the target is the last column, and else from particles."""
    schema, column, count = model.schema, model.schema.columns[target], len(values)
    if target < schema.given:
        raise ValueError(f"Column {column.name!r} is given, so this model cannot predict it")
    labels = len(column.labels) if isinstance(column, Categorical) else 0
    shapes = (count, (count, len(levels)), (count, labels), count, count, count)
    refuse_unknown_inputs(model, values, pd.RangeIndex(count))
    blanks = [np.full(shape, np.nan) for shape in shapes]
    result = Prediction(*[*blanks, is_outside(schema, values, target)])
    result.effective[:] = np.inf
    others = schema.unknown_gaps(values)
    others[:, target] = False
    unknown = others | (np.arange(values.shape[1]) == target)

    is_closed, log_present = np.zeros(count, dtype=bool), np.zeros(count)
    if isinstance(model, ColumnModel):
        is_closed[:] = ~others.any(axis=1) & (target == len(schema.columns) - 1)
        for rows in chunks(count if is_closed.any() or column.gaps else 0, 2048):
            [(_, conditional)] = model.conditionals(values[rows], [target])
            conditional = conditional.without_wild(result.outside[rows])
            repeated = np.repeat(levels[:, None], len(conditional.gap), axis=1)
            result.quantiles[rows] = conditional.quantile(repeated).T
            result.cdf[rows] = conditional.cdf(values[rows, target])
            log_present[rows] = np.log1p(-conditional.gap)
            if labels:
                result.probabilities[rows] = conditional.probabilities().T
            elif mean:
                result.mean[rows] = conditional.expectation()

    # The density is the ratio of the evidence with the target to the evidence without it.
    observed, start = ~np.isnan(values[:, target]), np.argmax(unknown, axis=1)
    whole = observed & ~others.any(axis=1)
    result.log_density[whole] = model.log_density(values[whole], start[whole])
    for found in weigh(
        model, values, others & observed[:, None], gaps=False, trailing=False, effort=4
    ):
        rows_found = found.rows
        own_start = np.argmax(others[rows_found], axis=1)
        between = [model.log_density(values[rows_found], s) for s in (start[rows_found], own_start)]
        result.log_density[rows_found] = found.log_evidence + between[0] - between[1]
    for found in weigh(model, values, unknown & ~is_closed[:, None], gaps=False, effort=4):
        _fill_from_particles(result, found, column, values[found.rows, target], target, levels)
    result.log_density -= log_present
    if labels:
        # Two estimates of one probability would differ by their errors.
        own = result.probabilities[np.arange(count), np.nan_to_num(values[:, target]).astype(int)]
        is_seen = (values[:, target] >= 0) & (own > 1e-4)
        result.log_density[is_seen] = np.log(own[is_seen])
    result.log_density[observed & schema.is_impossible(values)] = -np.inf
    return result


def _fill_from_particles(
    result: Prediction, found: Particles, column: Column, actual: Array, target: int, levels: Array
) -> None:
    rows, cells, weights = found.rows, found.values[:, :, target], found.weights
    result.effective[rows] = found.effective
    result.log_density[rows] -= found.log_evidence
    reached = np.minimum(np.sum(weights * (cells <= actual[:, None]), axis=1), 1.0)
    result.cdf[rows] = np.where(np.isnan(actual), np.nan, reached)
    if isinstance(column, Numeric):
        result.mean[rows] = column.average(cells, weights)
    else:
        result.probabilities[rows] = category_shares(cells, weights, len(column.labels))
    order = np.argsort(cells, axis=1)
    totals = np.cumsum(np.take_along_axis(weights, order, axis=1), axis=1)
    for place, level in enumerate(levels):
        chosen = order[np.arange(len(rows)), np.argmax(totals >= level * totals[:, -1:], axis=1)]
        result.quantiles[rows, place] = cells[np.arange(len(rows)), chosen]
