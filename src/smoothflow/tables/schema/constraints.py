"""Inequalities between columns, met by truncating each column to what the earlier ones allow."""

from dataclasses import dataclass

import numpy as np

from smoothflow.storage import stored
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.declarations import Rule
from smoothflow.tables.schema.formulas import Formula, Sum


@stored("table_inequality")
@dataclass(kw_only=True, eq=False)
class Inequality(Part):
    """weights · columns + offset >= 0, or > 0 if strict. `text` is the declared rule, if any."""

    columns: list[int]
    weights: Array
    offset: float = 0.0
    strict: bool = False
    text: str | None = None

    def is_broken(self, values: Array) -> Array:
        total = values[:, self.columns] @ self.weights + self.offset
        return total <= 0 if self.strict else total < 0


def from_rules(rules: list[Rule], names: list[str]) -> list[Inequality]:
    """The rules' inequalities and those that follow from chains of them."""
    pairs = {(str(rule.lesser), str(rule.greater)): (rule.strict, rule.text) for rule in rules}
    chained: dict[tuple[str, str], tuple[bool, str | None]] = dict(pairs)
    for middle in {name for pair in pairs for name in pair}:
        below = [(a, strict) for (a, b), (strict, _) in chained.items() if b == middle]
        above = [(b, strict) for (a, b), (strict, _) in chained.items() if a == middle]
        for lesser, first in below:
            for greater, second in above:
                if lesser == greater:
                    raise ValueError(f"The rules on {lesser!r} form a circle: remove one of them")
                chained.setdefault((lesser, greater), (first or second, None))
    return [
        Inequality(
            columns=[names.index(lesser), names.index(greater)],
            weights=np.array([-1.0, 1.0]),
            strict=strict,
            text=text,
        )
        for (lesser, greater), (strict, text) in sorted(chained.items())
    ]


def from_sums(columns: list[Column], formulas: list[Formula | None]) -> list[Inequality]:
    """What keeps a determined column in its range, such as the last share of a whole."""
    found = []
    for column, formula in zip(columns, formulas, strict=True):
        if not (isinstance(formula, Sum) and isinstance(column, Numeric)):
            continue
        for sign, end in zip((1.0, -1.0), column.support, strict=True):
            weights, offset = sign * formula.weights, sign * (formula.offset - end)
            least = sum(
                min(weight * reach for reach in _support(columns[parent]))
                for parent, weight in zip(formula.parents, weights, strict=True)
            )
            if np.isfinite(end) and least + offset < -formula.tolerance:
                found.append(Inequality(columns=formula.parents, weights=weights, offset=offset))
    return found


def _support(column: Column) -> tuple[float, float]:
    assert isinstance(column, Numeric)
    return column.support


def allowed_range(
    inequalities: list[Inequality], columns: list[Column], values: Array, index: int
) -> tuple[Array, Array] | None:
    """The closed range that the earlier cells leave to a column, or None if it is in no inequality.

    Room is left for the later columns, each taken at the most favourable end of its own range.
    """
    column = columns[index]
    involved = [inequality for inequality in inequalities if index in inequality.columns]
    if not involved or not isinstance(column, Numeric):
        return None
    low, high = np.full(len(values), -np.inf), np.full(len(values), np.inf)
    for inequality in involved:
        rest = np.full(len(values), inequality.offset)
        for other, weight in zip(inequality.columns, inequality.weights, strict=True):
            if other < index:
                rest += weight * values[:, other]
            elif other > index:
                rest += max(weight * end for end in _support(columns[other]))
        own = inequality.weights[inequality.columns.index(index)]
        bound = -rest / own
        if inequality.strict:
            size = np.abs(np.nan_to_num(bound, posinf=0.0, neginf=0.0))
            nudge = 0.01 * column.step or 1e-7 * column.spread
            bound = bound + np.sign(own) * np.maximum(nudge, 1e-15 * size)
        # A gap in an earlier column gives NaN, which these two ignore.
        low, high = (np.fmax(low, bound), high) if own > 0 else (low, np.fmin(high, bound))
    return low, high
