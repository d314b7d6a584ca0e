"""The estimator of one column's distribution given the others."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from smoothflow.storage import stored
from smoothflow.tables.density import FlowDensity
from smoothflow.tables.frames import Names
from smoothflow.tables.parts import Array
from smoothflow.tables.predictor import TablePredictor
from smoothflow.tables.schema.categorical import Categorical

_CELLS_AT_ONCE = 1_000_000


def _has_classes(regressor: "FlowRegressor") -> bool:
    return hasattr(regressor, "classes_")


@stored("flow_regressor")
class FlowRegressor(RegressorMixin, TablePredictor):
    """The whole distribution of a target given a table: mean, quantiles, CDF and density.

    The table needs no preparation, and the target may be of any kind; a categorical one gets
    `predict_proba`, as in `FlowClassifier`. The options are those of `FlowDensity`, and `types` and
    `rules` may name the target too. `density_` is the fitted `FlowDensity` of the target given the
    other columns.
    """

    def _adopt(self, density: FlowDensity, names: Names) -> None:
        super()._adopt(density, names)
        if isinstance(self._target, Categorical):
            self.classes_ = pd.Series(self._target.labels).to_numpy()

    @classmethod
    def from_arguments(cls, options: dict[str, Any], density: FlowDensity, names: Names) -> Self:
        estimator = cls(**options)
        estimator._adopt(density, names)
        return estimator

    def _written(self, values: Array) -> Array:
        """Numbers as floats, and times and categories as themselves."""
        target = self._target
        if isinstance(target, Categorical) or target.dtype in ("datetime", "timedelta"):
            return target.write(values.ravel()).to_numpy().reshape(values.shape)
        return values

    def predict(self, X: Any) -> Array:
        """The target's mean for each row or, for a target of words, its likeliest class."""
        found = self._predict(self._values(X), mean=True)
        if not _has_classes(self):
            return self._written(found.mean)
        if self.classes_.dtype.kind in "biuf":
            return found.probabilities @ self.classes_
        return self.classes_[np.argmax(found.probabilities, axis=1)]

    def predict_quantiles(self, X: Any, levels: Sequence[float]) -> Array:
        """The target's quantiles, of shape (rows, levels). They never cross."""
        return self._written(self._predict(self._values(X), levels=levels).quantiles)

    def predict_cdf(self, X: Any, y: Any) -> Array:
        """The probability of a target up to `y`: one value for each row, or one for all."""
        return self._predict(self._values(X, y)).cdf

    def predict_log_density(self, X: Any, y: Any) -> Array:
        """The log density of `y`, per unit of the target."""
        return self._predict(self._values(X, y)).log_density

    def predict_density(self, X: Any, grid: Any) -> Array:
        """The target's density at each point of `grid`, of shape (rows, points).

        It is per unit of the target, and per second for times. A rounded target's density is level
        across each of its cells. A spike, such as a common zero, gives its probability instead.
        """
        values = self._values(X)
        if np.ndim(grid) != 1:
            raise ValueError("grid must be a list of the target's values, the same for all rows")
        points = self._target.read(pd.Series(grid, name=self._target.name).reset_index(drop=True))
        if np.isnan(points).any():
            raise ValueError("grid holds a gap, which has no density")
        density = np.empty((len(values), len(points)))
        size = _CELLS_AT_ONCE // max(len(points) * values.shape[1], 1) + 1
        for start in range(0, len(values) if len(points) else 0, size):
            pairs = np.repeat(values[start : start + size], len(points), axis=0)
            pairs[:, -1] = np.resize(points, len(pairs))
            found = self._predict(pairs).log_density
            density[start : start + size] = np.exp(found).reshape(-1, len(points))
        return density

    @available_if(_has_classes)
    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`, of shape (rows, classes)."""
        return self._predict(self._values(X)).probabilities

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of `predict` or, for a target of words, the share of classes that it gets right."""
        if _has_classes(self) and self.classes_.dtype.kind not in "biuf":
            return float(np.average(self.predict(X) == np.ravel(y), weights=sample_weight))
        return float(super().score(X, y, sample_weight))
