"""The Gaussian that a table model is compared with, in the same units."""

import numpy as np
from scipy import linalg
from scipy.special import log_ndtr

from smoothflow.tables.parts import Array
from smoothflow.tables.schema.columns import Numeric
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.schema.rounding import nearest
from smoothflow.tables.schema.states import BODY
from smoothflow.tables.splitting import WeightedRows

_MOST_CELLS = 1_000_000


def baseline_name(schema: Schema) -> str:
    columns = [schema.columns[index] for index in schema.modelled]
    if not any(column.possible_states[BODY] for column in columns):
        return "plain frequencies"
    is_plain = all(column.possible_states.sum() == 1 for column in columns)
    return "a Gaussian" if is_plain else "a Gaussian with plain frequencies"


def baseline_scores(schema: Schema, training: WeightedRows, values: Array) -> Array:
    """The log density of `values` under a joint Gaussian of the numbers in `training`.

    Categories, spikes and gaps get their frequencies. Like the model, the baseline gives rounded
    values their cell's mass, keeps a floor under wild ones, and knows the determined columns.
    """
    training = training.thinned(_MOST_CELLS // values.shape[1])
    free = [index for index, formula in enumerate(schema.formulas) if formula is None]
    numbers = [index for index in free if schema.columns[index].possible_states[BODY]]
    seen, new = _residuals(schema, numbers, training, values)
    total = np.zeros(len(values))
    for index in [index for index in free if index >= schema.given]:
        column = schema.columns[index]
        state, cells = (
            column.encode(training.values[:, index]).state,
            column.encode(values[:, index]),
        )
        possible = column.possible_states
        counts = np.bincount(state, training.weights, len(possible)) + 0.5 * possible
        with np.errstate(divide="ignore"):
            score = np.log(counts / counts.sum())[cells.state]
        unit = cells.place.log_unit
        if isinstance(column, Numeric) and index in numbers:
            place, weights = numbers.index(index), training.weights * (state == BODY)
            variance = (weights @ seen[:, place] ** 2 + 1e-12) / (weights.sum() + 1e-12)
            deviation = np.sqrt(variance) * column.spread
            body = _log_body(
                column, values[:, index], new[:, place] * column.spread, deviation, unit
            )
            body = _with_heaps(column, training, index, values[:, index], body)
            unit = np.where(cells.state == BODY, body, unit)
        total += np.logaddexp(score + unit, cells.log_floor)
    return total


def _with_heaps(
    column: Numeric, training: WeightedRows, index: int, x: Array, body: Array
) -> Array:
    """Heaps among continuous values have masses, which a density cannot be compared with."""
    axis = column.axis
    if axis is None or axis.heaps is None or axis.step or axis.levels:
        return body
    seen, heaps = training.values[:, index], axis.heaps
    weights = training.weights * (column.state_of(seen) == BODY)
    keys = [np.where(heaps.holds(y), 1 + nearest(heaps.values, y), 0) for y in (seen, x)]
    counts = np.bincount(keys[0], weights, 1 + len(heaps.values)) + 0.5
    return np.log(counts / counts.sum())[keys[1]] + np.where(keys[1], 0.0, body)


def _residuals(
    schema: Schema, numbers: list[int], training: WeightedRows, values: Array
) -> list[Array]:
    """What a regression on the earlier numbers leaves of each, in units of its spread."""
    columns = [c for c in (schema.columns[index] for index in numbers) if isinstance(c, Numeric)]
    medians, spreads = np.array([[c.median, c.spread] for c in columns]).reshape(-1, 2).T
    tables = [
        np.clip(np.nan_to_num((table[:, numbers] - medians) / spreads), -1e6, 1e6)
        for table in (training.values, values)
    ]
    shares = training.weights / training.weights.sum()
    tables = [table - shares @ tables[0] for table in tables]
    covariance = (tables[0].T * shares) @ tables[0]
    # Shrinking towards the diagonal keeps it invertible with few rows or a repeated column.
    ridge = (len(numbers) / len(shares)) ** 2 if len(shares) < 10 * len(numbers) else 1e-10
    root = np.linalg.cholesky(covariance + np.diag(ridge * np.diag(covariance) + 1e-12))
    return [table @ linalg.inv(root / np.diag(root)).T if numbers else table for table in tables]


def _log_body(column: Numeric, x: Array, residual: Array, deviation: float, unit: Array) -> Array:
    assert column.axis is not None
    if (levels := column.axis.levels) is not None:
        level = nearest(levels.values, x)
        low, high = levels.territories[level] - x, levels.territories[level + 1] - x
    elif column.step > 1e-3 * deviation:
        low, high, unit = (
            np.array(-column.step / 2),
            np.array(column.step / 2),
            -np.log(column.step),
        )
    else:
        return -0.5 * (residual / deviation) ** 2 - np.log(deviation * np.sqrt(2 * np.pi))
    # Mirrored into the lower tail, where the difference keeps its precision.
    middle, half = -np.abs(residual + (low + high) / 2) / deviation, (high - low) / 2 / deviation
    upper, lower = log_ndtr(middle + half), log_ndtr(middle - half)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(upper + np.log1p(-np.exp(lower - upper)), nan=-np.inf) + unit
