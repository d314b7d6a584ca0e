"""Linear forecasts of each numeric column from the earlier ones.

A column's flow models what its forecast leaves over. That is computed in float64, so nearly
collinear columns keep their precision, and a tiny table starts from a good Gaussian fit.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from smoothflow.storage import stored
from smoothflow.tables.models.features import has_body
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.schema.columns import Numeric
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.schema.relations import as_numeric
from smoothflow.tables.schema.states import BODY, GAP, Cells

_MOST_DESIGN_STATES = 64
# Among more, most are zero, and it pays to pick out the others.
_MANY_WEIGHTS = 160
LEAST_DEVIATION = 1e-6
# Latent values are standardised, so anything past this is wild and must not sway other columns.
TAME = 7.0


@stored("table_formula")
@dataclass(kw_only=True, eq=False)
class Formula(Part):
    """What a column nearly equals in its own units: a weighted sum, or a product of powers.

    The error has this `deviation`; for a product, that of its logarithm.
    """

    parents: list[int]
    weights: Array
    offset: float
    deviation: float
    is_product: bool = False

    def evaluate(self, values_of: Callable[[int], Array]) -> tuple[Array, Array | float]:
        """The value and its deviation, or NaN where the formula has none."""
        terms = [values_of(parent) for parent in self.parents]
        if self.is_product:
            terms = [np.log(np.where(term > 0, term, np.nan)) for term in terms]
        total = self.weights @ np.stack(terms) + self.offset
        if not self.is_product:
            return total, self.deviation
        product = np.exp(np.minimum(total, 700))
        return product, product * self.deviation


@stored("table_guide")
@dataclass(kw_only=True, eq=False)
class Guide(Part):
    """A linear forecast on the latent line, from the earlier columns' values and states.

    A `formula` takes its place wherever that has a value. The forecast always feeds later columns,
    but `leads` its own only where that sharpens it.
    """

    weights: Array
    offset: float
    deviation: float
    leads: bool
    formula: Formula | None = None


class Regressors:
    """Where each column's regressors lie: its latent value, and indicators of its states.

    `shares` are the frequencies of the given columns' states, if those can be hidden.
    """

    def __init__(self, schema: Schema, shares: list[Array] | None) -> None:
        self.schema, self.shares = schema, shares
        states = [np.flatnonzero(column.possible_states) for column in schema.columns]
        self.states = [s[1:] if len(s) <= _MOST_DESIGN_STATES else s[:0] for s in states]
        self.starts = np.cumsum([0] + [1 + len(states) for states in self.states])


class Design:
    """The regressors of some rows, filled in one column at a time.

    A gap holds its forecast, and `doubts` carries that forecast's variance to later columns. A
    hidden category holds every category's share. `values_of` gives a column as formulas take it.
    """

    def __init__(
        self, layout: Regressors, values: Array, values_of: Callable[[int], Array]
    ) -> None:
        self.values_of = values_of
        self.layout, self.schema, self.values = layout, layout.schema, values
        self.regressors = np.zeros_like(
            values, shape=(layout.starts[-1], values.shape[0]), order="C"
        )
        self.doubts = np.zeros_like(values, shape=values.shape[::-1], order="C")
        self.doubtful: list[int] = []
        self.hidden: dict[int, Array] = {}

    def doubt(self, weights: Array) -> Array:
        """The variance that gaps and hidden categories add to a forecast with these weights."""
        starts, states, shares = self.layout.starts, self.layout.states, self.layout.shares
        total = np.zeros_like(self.values[:, 0])
        # On a wide table, most weights are zero.
        if used := np.compress(weights[starts[self.doubtful]], self.doubtful).tolist():
            total = weights[starts[used]] ** 2 @ self.doubts[used]
        for index, is_hidden in self.hidden.items():
            assert shares is not None
            own, share = (
                weights[starts[index] + 1 : starts[index + 1]],
                shares[index][states[index]],
            )
            total = total + is_hidden * (share @ own**2 - (share @ own) ** 2)
        return total

    def forecast(self, index: int, guide: Guide | None) -> tuple[Array, Array]:
        """The latent mean and standard deviation of a column."""
        mean = np.zeros_like(self.values[:, 0])
        if guide is None:
            return mean, mean + 1
        if 0 < 4 * np.count_nonzero(guide.weights) < len(guide.weights) > _MANY_WEIGHTS:
            used = np.flatnonzero(guide.weights).tolist()
            mean = guide.weights[used] @ self.regressors[used]
        elif len(guide.weights):
            mean = guide.weights @ self.regressors[: len(guide.weights)]
        mean, deviation = (
            mean + guide.offset,
            np.sqrt(guide.deviation**2 + self.doubt(guide.weights)),
        )
        if guide.formula is not None:
            axis = as_numeric(self.schema.columns[index]).axis
            assert axis is not None
            with np.errstate(invalid="ignore", over="ignore"):
                centre, width = axis.around(*guide.formula.evaluate(self.values_of))
            usable, width = np.abs(centre) < TAME, np.clip(width, LEAST_DEVIATION, 1)
            mean, deviation = np.where(usable, centre, mean), np.where(usable, width, deviation)
        return mean, deviation

    def record(self, index: int, cells: Cells, mean: Array, deviation: Array) -> Array:
        """Add a column, and return its latent values as later columns see them."""
        layout, seen = self.layout, cells.place.centre
        start, stop = layout.starts[index : index + 2]
        indicators = cells.state == layout.states[index][:, None]
        if has_body(self.schema.columns[index]):
            excess = np.maximum(np.abs(seen) - TAME, 0.0)
            if excess.any():
                seen = np.sign(seen) * (np.abs(seen) - excess + excess / (1 + excess))
        elif layout.shares and index < len(layout.shares) and (cells.state == BODY).any():
            self.hidden[index], shares = cells.state == BODY, layout.shares[index]
            indicators = np.where(
                self.hidden[index], shares[layout.states[index], None], indicators
            )
        is_number = isinstance(self.schema.columns[index], Numeric)
        if is_number and (is_gap := cells.state == GAP).any():
            seen = np.where(is_gap, np.clip(mean, -TAME, TAME), seen)
            self.doubts[index] = np.where(is_gap, deviation**2, 0.0)
            self.doubtful.append(index)
        self.regressors[start] = seen
        if stop > start + 1:
            self.regressors[start + 1 : stop] = indicators
        return seen
