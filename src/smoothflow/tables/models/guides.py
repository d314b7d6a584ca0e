"""Least-squares forecasts of each numeric column from the earlier ones.

A column's flow models what its forecast leaves over. That is computed in float64, so nearly
collinear columns keep their precision, and a tiny table starts from a good Gaussian fit.
"""

from dataclasses import dataclass, replace

import numpy as np

from smoothflow.storage import stored
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.schema.columns import Numeric
from smoothflow.tables.schema.formulas import Sum, sparse_sum
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.schema.scales import deviation_of, spread_of
from smoothflow.tables.schema.states import BODY, GAP, Cells

_MOST_DESIGN_STATES = 64
LEAST_DEVIATION = 1e-6
# Latent values are standardised, so anything past this is wild and must not sway other columns.
TAME = 7.0


@stored("table_guide")
@dataclass(kw_only=True, eq=False)
class Guide(Part):
    """A linear forecast on the latent line, from the earlier columns' values and states.

    Where a column is nearly a sum of others in the table's own units, `relation` takes its place.
    The forecast always feeds later columns, but `leads` its own only where that sharpens it.
    """

    weights: Array
    offset: float
    deviation: float
    leads: bool
    relation: Sum | None = None
    relation_deviation: float = 0.0


class Design:
    """The regressors of some rows, filled in one column at a time.

    A gap holds its forecast, and `doubts` carries that forecast's variance to later columns.
    """

    def __init__(self, schema: Schema, values: Array) -> None:
        self.schema, self.values = schema, values
        self.states = [np.flatnonzero(column.possible_states) for column in schema.columns]
        self.states = [s[1:] if len(s) <= _MOST_DESIGN_STATES else s[:0] for s in self.states]
        self.starts = np.cumsum([0] + [1 + len(states) for states in self.states])
        self.regressors = np.zeros((self.starts[-1], len(values)))
        self.doubts = np.zeros((len(schema.columns), len(values)))
        self.doubtful: list[int] = []

    def doubt(self, weights: Array) -> Array:
        return weights[self.starts[self.doubtful]] ** 2 @ self.doubts[self.doubtful]

    def forecast(self, index: int, guide: Guide | None) -> tuple[Array, Array]:
        """The latent mean and standard deviation of a column."""
        if guide is None:
            return np.zeros(len(self.values)), np.ones(len(self.values))
        mean = guide.weights @ self.regressors[: len(guide.weights)] + guide.offset
        deviation = np.sqrt(guide.deviation**2 + self.doubt(guide.weights))
        if guide.relation is not None:
            centre, width = self._related(index, guide.relation, guide.relation_deviation)
            usable = np.abs(centre) < TAME
            mean, deviation = np.where(usable, centre, mean), np.where(usable, width, deviation)
        return mean, deviation

    def _related(self, index: int, relation: Sum, deviation: float) -> tuple[Array, Array]:
        column = self.schema.columns[index]
        assert isinstance(column, Numeric) and column.axis is not None
        with np.errstate(invalid="ignore"):
            centre, log_slope = column.axis.scale.forward(relation.evaluate(self.values))
        return centre, np.clip(deviation * np.exp(np.minimum(log_slope, 300)), LEAST_DEVIATION, 1)

    def record(self, index: int, cells: Cells, mean: Array, deviation: Array) -> Array:
        """Add a column, and return its latent values as later columns see them."""
        centre, is_gap = cells.place.centre, cells.state == GAP
        excess = np.maximum(np.abs(centre) - TAME, 0.0)
        seen = np.sign(centre) * (np.abs(centre) - excess + excess / (1 + excess))
        start = self.starts[index]
        if is_gap.any() and isinstance(self.schema.columns[index], Numeric):
            seen = np.where(is_gap, np.clip(mean, -TAME, TAME), seen)
            self.doubts[index] = np.where(is_gap, deviation**2, 0.0)
            self.doubtful.append(index)
        self.regressors[start] = seen
        self.regressors[start + 1 : self.starts[index + 1]] = (
            cells.state == self.states[index][:, None]
        )
        return seen


def fit_guides(schema: Schema, values: Array, random: np.random.Generator) -> list[Guide | None]:
    """A guide for each numeric column with a body, from the training rows."""
    starts = Design(schema, values[:0]).starts
    cost = float(np.sum(starts.astype(np.float64) ** 2))
    rows = int(min(20_000, max(4 * starts[-1], 2e9 / cost)))
    values = values[random.permutation(len(values))[:rows]]
    rounds = 3 if cost * len(values) < 1e10 else 1
    design = Design(schema, values)
    guides: list[Guide | None] = []
    for index, column in enumerate(schema.columns):
        cells = column.encode(values[:, index])
        usable = (cells.state == BODY) & (np.abs(cells.place.centre) < TAME)
        guide = None
        if isinstance(column, Numeric) and column.axis is not None and usable.sum() > 2:
            guide = _fit_guide(design, index, cells, np.flatnonzero(usable), rounds, random)
        design.record(index, cells, *design.forecast(index, guide))
        guides.append(guide)
    return guides


def _fit_guide(
    design: Design, index: int, cells: Cells, rows: Array, rounds: int, random: np.random.Generator
) -> Guide:
    low, centre, high = (edge[rows] for edge in cells.place[:3])
    low, high = np.where(low < -TAME, centre, low), np.where(high > TAME, centre, high)
    # Spread over their cells, rounded values cannot look more certain than they are.
    target = low + (high - low) * random.random(len(rows))
    x = design.regressors[: design.starts[index], rows]
    trust = np.ones(len(rows))
    for _ in range(rounds):
        weights, offset, inflation = _ridge(x, target, trust)
        residual, doubt = target - weights @ x - offset, design.doubt(weights)[rows]
        surest = residual[doubt <= np.median(doubt)]
        variance = max(_trimmed_deviation(surest) ** 2 * inflation, LEAST_DEVIATION**2)
        trust = variance / (variance + doubt + residual**2 / 16)
    guide = Guide(weights=weights, offset=offset, deviation=float(np.sqrt(variance)), leads=True)

    def entropy_under(candidate: Guide) -> float:
        mean, deviation = (part[rows] for part in design.forecast(index, candidate))
        return _entropy((target - mean) / deviation) + float(np.log(deviation).mean())

    least = entropy_under(guide)
    related = (
        _with_relation(design, index, rows[: max(2000, 3 * index)], guide) if rounds > 1 else None
    )
    if related is not None and entropy_under(related) < least - 0.1:
        return related
    # Subtracting a weak forecast would only smear a sharp peak of the column's own.
    guide.leads = least < _entropy(target) + 0.05
    return guide


def _with_relation(design: Design, index: int, rows: Array, guide: Guide) -> Guide | None:
    columns, values = design.schema.columns, design.values[rows]
    column = columns[index]
    assert isinstance(column, Numeric)
    earlier = [i for i in range(index) if isinstance(columns[i], Numeric)]
    earlier = [i for i in earlier if design.schema.formulas[i] is None]
    tame = np.all(np.abs(design.regressors[design.starts[earlier]][:, rows]) <= TAME, axis=0)
    fitted = sparse_sum(values[tame][:, earlier], values[tame, index], earlier)
    if fitted is None or column.period is not None:
        return None
    deviation = float(np.hypot(_trimmed_deviation(fitted[1]), column.step / 3))
    return replace(guide, relation=fitted[0], relation_deviation=deviation)


def _ridge(x: Array, y: Array, trust: Array) -> tuple[Array, float, float]:
    """Weights, offset, and how much larger new rows' squared errors will be than these rows'.

    The penalty maximises the evidence (MacKay, 1992).
    """
    count, root = float(trust.sum()), np.sqrt(trust)
    x_mean, y_mean = x @ trust / count, float(y @ trust / count)
    x, y = (x - x_mean[:, None]) * root, (y - y_mean) * root
    spectrum, basis = np.linalg.eigh(x @ x.T)
    spectrum, reach = np.maximum(spectrum, 0.0), basis.T @ (x @ y)
    penalty, used, weights = 1.0, 0.0, reach
    for _ in range(6):
        weights = basis @ (reach / (spectrum + penalty))
        used = float(np.sum(spectrum / (spectrum + penalty)))
        noise = float(np.sum((y - weights @ x) ** 2)) / max(count - 1 - used, 1.0)
        penalty = float(np.clip(noise * used / (weights @ weights + 1e-12), 1e-12 * count, 1e6))
    return (
        weights,
        y_mean - float(weights @ x_mean),
        (count + 1 + used) / max(count - 1 - used, 1.0),
    )


def _trimmed_deviation(x: Array) -> float:
    return deviation_of(x[np.abs(x - np.median(x)) <= 8 * spread_of(x)])


def _entropy(x: Array) -> float:
    """Vasicek's estimate, up to a constant that depends on the number of values."""
    x, reach = np.sort(x), max(1, min(10, len(x) // 8))
    return float(np.log(np.maximum(x[reach:] - x[:-reach], 1e-9)).mean())
