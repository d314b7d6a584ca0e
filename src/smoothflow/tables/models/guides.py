"""Fitting the linear forecasts, by robust least squares."""

from dataclasses import replace

import numpy as np

from smoothflow.tables.discovery.sums import explained_by_earlier, sparse_sum
from smoothflow.tables.models.design import (
    LEAST_DEVIATION,
    TAME,
    Design,
    Formula,
    Guide,
    Regressors,
)
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.columns import Numeric
from smoothflow.tables.schema.relations import Linear, as_numeric
from smoothflow.tables.schema.scales import deviation_of, spread_of
from smoothflow.tables.schema.states import BODY, Place

# A column with more regressors keeps only those that clearly bear on it, some at a time.
_MOST_REGRESSORS, _REGRESSORS_PER_ROUND = 160, 24
_FORMULA_ROWS = 2000
# A formula must leave over less than this share of a column's variance.
_UNEXPLAINED = 0.02


def fit_guides(
    layout: Regressors, values: Array, random: np.random.Generator
) -> list[Guide | None]:
    """A guide for each numeric column with a body, from the training rows."""
    schema = layout.schema
    used = np.minimum(layout.starts[:-1], _MOST_REGRESSORS).astype(np.float64)
    cost = sum(
        size**2 for size, c in zip(used, schema.columns, strict=True) if isinstance(c, Numeric)
    )
    rows = int(np.clip(3e8 / (cost + 1), 3000, 20_000))
    values = np.asfortranarray(values[random.permutation(len(values))[:rows]])
    design = Design(layout, values, lambda index: values[:, index])
    formulas = _Formulas(layout, values[:_FORMULA_ROWS])
    guides: list[Guide | None] = []
    variances = np.zeros(0)
    for index, column in enumerate(schema.columns):
        cells, guide = column.encode(values[:, index]), None
        if isinstance(column, Numeric) and column.axis is not None:
            usable = (cells.state == BODY) & (np.abs(cells.place.centre) < TAME)
            for tie in schema.ties_of[index]:
                is_tied = ~tie.is_broken(schema.columns, values) & ~np.isnan(tie.total(values))
                # Tied cells need no forecast, as long as enough others are left to fit one.
                usable &= ~is_tied | (np.sum(usable & ~is_tied) < 30)
            if usable.sum() > 2:
                cells_used = values[usable, index]
                place = (column.axis.place if column.axis.levels else column.axis.even_place)(
                    cells_used
                )
                own = np.flatnonzero(usable)
                guide = _fit_guide(design, variances, index, place, own, formulas, random)
        design.record(index, cells, *design.forecast(index, guide))
        recorded = design.regressors[len(variances) : layout.starts[index + 1]]
        variances = np.append(variances, recorded.var(axis=1))
        guides.append(guide)
    return guides


def _fit_guide(
    design: Design,
    variances: Array,
    index: int,
    place: Place,
    rows: Array,
    formulas: "_Formulas",
    random: np.random.Generator,
) -> Guide:
    low, centre, high = place[:3]
    low, high = np.where(low < -TAME, centre, low), np.where(high > TAME, centre, high)
    # Spread over their cells, rounded values cannot look more certain than they are.
    target = low + (high - low) * random.random(len(rows))
    x = design.regressors[: design.layout.starts[index]]
    chosen = _choose_regressors(x, variances, rows, target)
    x, trust, weights = x[chosen][:, rows], np.ones(len(rows)), np.zeros(len(x))
    for _ in range(3):
        weights[chosen], offset, inflation = _ridge(x, target, trust)
        residual, doubt = target - weights[chosen] @ x - offset, design.doubt(weights)[rows]
        surest = residual[doubt <= np.median(doubt)]
        variance = max(_trimmed_deviation(surest) ** 2 * inflation, LEAST_DEVIATION**2)
        trust, before = variance / (variance + doubt + residual**2 / 16), trust
        if np.min(trust / before) > 0.4:
            break
    guide = Guide(weights=weights, offset=offset, deviation=float(np.sqrt(variance)), leads=True)

    def entropy_under(candidate: Guide) -> float:
        mean, deviation = (part[rows] for part in design.forecast(index, candidate))
        return _entropy((target - mean) / deviation) + float(np.log(deviation).mean())

    if (formula := formulas.of_relation(index)) is not None:
        return replace(guide, formula=formula)
    least = entropy_under(guide)
    # Subtracting a weak forecast would only smear a sharp peak of the column's own.
    best = replace(guide, leads=least < _entropy(target) + 0.05)
    for formula in formulas.candidates(index, rows):
        if (entropy := entropy_under(replace(guide, formula=formula))) < least - 0.1:
            best, least = replace(guide, formula=formula), entropy
    return best


def _choose_regressors(x: Array, variance: Array, rows: Array, y: Array) -> Array:
    """The regressors that vary or, if those are many, the ones that clearly add to the fit.

    Their `variance` in all rows ranks them well enough for nearly all, and spares a copy of `x`.
    """
    if len(rows) < 0.9 * x.shape[1] or np.sum(variance > 1e-14) <= _MOST_REGRESSORS:
        x, rows = x.take(rows, axis=1), np.arange(len(rows))
        variance = np.einsum("ij,ij->i", x, x) / len(y) - x.mean(axis=1) ** 2
    chosen = np.flatnonzero(variance > 1e-14)
    if len(chosen) <= _MOST_REGRESSORS:
        return chosen
    chosen, left = chosen[:0], np.zeros(x.shape[1])
    left[rows] = y - y.mean()
    # The largest that chance gives among so many, in standard errors.
    threshold = np.sqrt(2 * np.log(len(x)))
    for _ in range(4):
        scores = np.abs(x @ left) / np.sqrt(np.maximum(variance, 1e-12) * (left @ left) + 1e-300)
        scores[chosen] = 0
        best = np.argsort(-scores)[: min(np.sum(scores > threshold), _REGRESSORS_PER_ROUND)]
        if not len(best):
            break
        chosen = np.append(chosen, best)
        own = x[chosen][:, rows]
        own -= own.mean(axis=1, keepdims=True)
        gram = own @ own.T + 1e-6 * np.eye(len(chosen))
        left[rows] = y - y.mean() - np.linalg.solve(gram, own @ y) @ own
    return chosen


class _Formulas:
    """Finds what a column nearly equals: a sum of earlier ones, or a product of their powers."""

    def __init__(self, layout: Regressors, values: Array) -> None:
        self.schema = schema = layout.schema
        self.values, self.numbers = values.copy(), []
        for index, column in enumerate(schema.columns):
            if isinstance(column, Numeric) and column.axis is not None and column.period is None:
                is_wild = np.abs(column.axis.even_place(values[:, index]).centre) > TAME
                is_wild &= column.state_of(values[:, index]) == BODY
                self.values[is_wild | (np.abs(values[:, index]) > 1e30), index] = np.nan
                if (
                    schema.formulas[index] is None
                    and np.mean(np.isnan(self.values[:, index])) < 0.9
                ):
                    self.numbers.append(index)
        with np.errstate(invalid="ignore", divide="ignore"):
            self.logarithms = np.log(np.where(self.values > 0, self.values, np.nan))
        # A product has no value beyond a factor's zero, and a network would not see it end.
        self.positive = [
            index
            for index in self.numbers
            if np.mean(np.isnan(self.logarithms[:, index])) < 0.3
            and not _crosses_zero(as_numeric(schema.columns[index]), self.values[:, index])
        ]
        self.promising = [
            {
                i
                for i, share in zip(own, explained_by_earlier(x[:, own]), strict=True)
                if share > 0.95
            }
            if len(own) > 1
            else set()
            for own, x in ((self.numbers, self.values), (self.positive, self.logarithms))
        ]

    def of_relation(self, index: int) -> Formula | None:
        """The sum that the column keeps up to rounding, if there is one."""
        for relation in self.schema.restrictions[index]:
            if isinstance(relation, Linear) and relation.slack and not relation.exact:
                return Formula(
                    parents=relation.columns[:-1],
                    weights=-relation.weights[:-1],
                    offset=-relation.offset,
                    deviation=relation.slack / 2,
                )
        return None

    def candidates(self, index: int, rows: Array) -> list[Formula]:
        found, rows = [], rows[rows < len(self.values)]
        column = as_numeric(self.schema.columns[index])
        spaces = (self.numbers, self.values), (self.positive, self.logarithms)
        for is_product, (own, x) in enumerate(spaces):
            if index not in self.promising[is_product] or not len(rows):
                continue
            earlier, y = [other for other in own if other < index], x[rows, index]
            if (fitted := sparse_sum(x[rows][:, earlier], y, _UNEXPLAINED)) is None:
                continue
            parents, weights, offset = [earlier[term] for term in fitted[0]], *fitted[1:]
            errors = y - x[rows][:, parents] @ weights - offset
            rounding = (
                column.step / 3 / (max(column.median, column.step, 1e-300) if is_product else 1)
            )
            deviation = float(np.hypot(_trimmed_deviation(errors[~np.isnan(errors)]), rounding))
            found.append(
                Formula(
                    parents=parents,
                    weights=weights,
                    offset=offset,
                    deviation=deviation,
                    is_product=bool(is_product),
                )
            )
        return found


def _crosses_zero(column: Numeric, values: Array) -> bool:
    """A negative code is a state of its own, and one stray value is an error."""
    return bool(np.sum((values < 0) & (column.state_of(values) == BODY)) > 1)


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
