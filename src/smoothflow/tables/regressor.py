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
    `predict_proba`, as in `FlowClassifier`. `types` and `rules` may name the target too.

    Args:
        types: kinds that override the inferred ones, such as `{"zip": "categorical"}`.
        rules: orders that the target keeps, such as `["dewp<=temp"]`.
        relations: find orders, implications, lookups and sums that hold for the target.
        ignore_relations: those to leave out, as in `FlowDensity`.
        family: a `Family`, or its name.
        max_seconds: a budget of time; with no budget, a fit takes up to about 25 s.
        max_steps: a budget of training steps.
        validation_fraction: the share of rows held out; by default a tenth.
        device: where the network runs, such as "cuda".
        progress: show a bar; by default on a terminal only.
        random_state: a seed or a NumPy generator.

    Attributes:
        density_: the fitted `FlowDensity` of the target given the other columns.

    Example:
        >>> X = np.linspace(0, 1, 80)[:, None]
        >>> y = 3 * X[:, 0] + np.random.default_rng(0).normal(0, 0.1, 80)
        >>> model = sf.FlowRegressor(max_steps=2, random_state=0).fit(X, y)
        >>> model.predict_quantiles(X, [0.05, 0.95]).shape
        (80, 2)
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
        """The target's mean for each row or, for a target of words, its likeliest class.

        Args:
            X: the inputs, of shape (rows, inputs).

        Returns:
            An array of shape (rows,).

        Example:
            >>> X = np.linspace(0, 1, 80)[:, None]
            >>> y = 3 * X[:, 0] + np.random.default_rng(0).normal(0, 0.1, 80)
            >>> model = sf.FlowRegressor(max_steps=2, random_state=0).fit(X, y)
            >>> model.predict([[0.5]]).round(1).tolist()
            [1.5]
        """
        found = self._predict(self._values(X), mean=True)
        if not _has_classes(self):
            return self._written(found.mean)
        if self.classes_.dtype.kind in "biuf":
            return found.probabilities @ self.classes_
        return self.classes_[np.argmax(found.probabilities, axis=1)]

    def predict_quantiles(self, X: Any, levels: Sequence[float]) -> Array:
        """The target's quantiles, which never cross.

        Args:
            X: the inputs, of shape (rows, inputs).
            levels: probabilities between 0 and 1, such as 0.05 and 0.95 for a 90% interval.

        Returns:
            An array of shape (rows, levels).

        Example:
            >>> X = np.linspace(0, 1, 80)[:, None]
            >>> y = 3 * X[:, 0] + np.random.default_rng(0).normal(0, 0.1, 80)
            >>> model = sf.FlowRegressor(max_steps=2, random_state=0).fit(X, y)
            >>> [(low, high)] = model.predict_quantiles([[0.5]], [0.05, 0.95])
            >>> bool(1.2 < low < high < 1.8)
            True
        """
        return self._written(self._predict(self._values(X), levels=levels).quantiles)

    def predict_cdf(self, X: Any, y: Any) -> Array:
        """The probability of a target up to `y`.

        Args:
            X: the inputs, of shape (rows, inputs).
            y: a value for each row, or one for all.

        Returns:
            An array of shape (rows,).

        Example:
            >>> X = np.linspace(0, 1, 80)[:, None]
            >>> y = 3 * X[:, 0] + np.random.default_rng(0).normal(0, 0.1, 80)
            >>> model = sf.FlowRegressor(max_steps=2, random_state=0).fit(X, y)
            >>> model.predict_cdf([[0.1], [0.9]], 1.5).round().tolist()
            [1.0, 0.0]
        """
        return self._predict(self._values(X, y)).cdf

    def predict_log_density(self, X: Any, y: Any) -> Array:
        """The log density of `y`, per unit of the target.

        Args:
            X: the inputs, of shape (rows, inputs).
            y: a value for each row, or one for all.

        Returns:
            An array of shape (rows,).

        Example:
            >>> X = np.linspace(0, 1, 80)[:, None]
            >>> y = 3 * X[:, 0] + np.random.default_rng(0).normal(0, 0.1, 80)
            >>> model = sf.FlowRegressor(max_steps=2, random_state=0).fit(X, y)
            >>> model.predict_log_density(X, y).shape
            (80,)
        """
        return self._predict(self._values(X, y)).log_density

    def predict_density(self, X: Any, grid: Any) -> Array:
        """The target's density at each point of a grid.

        It is per unit of the target, and per second for times. A rounded target's density is level
        across each of its cells. A spike, such as a common zero, gives its probability instead.

        Args:
            X: the inputs, of shape (rows, inputs).
            grid: values of the target, the same for all rows.

        Returns:
            An array of shape (rows, points).

        Example:
            >>> X = np.linspace(0, 1, 80)[:, None]
            >>> y = 3 * X[:, 0] + np.random.default_rng(0).normal(0, 0.1, 80)
            >>> model = sf.FlowRegressor(max_steps=2, random_state=0).fit(X, y)
            >>> round(float(model.predict_density([[0.5]], np.arange(0, 3, 0.01)).sum() * 0.01), 2)
            1.0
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
        """The probability of each of `classes_`, for a categorical target only.

        Args:
            X: the inputs, of shape (rows, inputs).

        Returns:
            An array of shape (rows, classes).

        Example:
            >>> X, y = np.linspace(0, 1, 80)[:, None], ["low"] * 40 + ["high"] * 40
            >>> model = sf.FlowRegressor(max_steps=2, random_state=0).fit(X, y)
            >>> model.predict_proba(X).shape
            (80, 2)
        """
        return self._predict(self._values(X)).probabilities

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of `predict` or, for a target of words, the share of classes that it gets right.

        Args:
            X: the inputs, of shape (rows, inputs).
            y: the true targets, of shape (rows,).
            sample_weight: a weight for each row.

        Returns:
            A number that is 1 at best.

        Example:
            >>> X = np.linspace(0, 1, 80)[:, None]
            >>> y = 3 * X[:, 0] + np.random.default_rng(0).normal(0, 0.1, 80)
            >>> model = sf.FlowRegressor(max_steps=2, random_state=0).fit(X, y)
            >>> model.score(X, y) > 0.9
            True
        """
        if _has_classes(self) and self.classes_.dtype.kind not in "biuf":
            return float(np.average(self.predict(X) == np.ravel(y), weights=sample_weight))
        return float(super().score(X, y, sample_weight))
