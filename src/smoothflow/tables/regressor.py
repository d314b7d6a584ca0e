"""The estimator of one column's distribution given the others."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, column_or_1d

from smoothflow.devices import Device, open_device
from smoothflow.families import Family
from smoothflow.storage import stored
from smoothflow.tables.density import FlowDensity
from smoothflow.tables.estimator import RandomState, TableEstimator
from smoothflow.tables.frames import Names, as_table, without_mask
from smoothflow.tables.parts import Array
from smoothflow.tables.questions.predictions import Prediction, checked_levels, predict
from smoothflow.tables.schema.categorical import Categorical
from smoothflow.tables.schema.columns import Column


def _has_classes(regressor: "FlowRegressor") -> bool:
    return hasattr(regressor, "classes_")


@stored("flow_regressor")
class FlowRegressor(RegressorMixin, TableEstimator):
    """The whole distribution of a target given a table: mean, quantiles, CDF and density.

    The table needs no preparation, and the target may be of any kind; a categorical one gets
    `predict_proba`. The options are those of `FlowDensity`, and `types` and `rules` may name the
    target too. `density_` is the fitted `FlowDensity` of the target given the other columns.
    """

    def __init__(
        self,
        *,
        types: Mapping[str, str] | None = None,
        rules: Sequence[str] | None = None,
        relations: bool = True,
        ignore_relations: Sequence[str] | None = None,
        family: Family | str | None = None,
        max_seconds: float | None = None,
        max_steps: int | None = None,
        validation_fraction: float | None = None,
        device: Device = None,
        progress: bool | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.types = types
        self.rules = rules
        self.relations = relations
        self.ignore_relations = ignore_relations
        self.family = family
        self.max_seconds = max_seconds
        self.max_steps = max_steps
        self.validation_fraction = validation_fraction
        self.device = device
        self.progress = progress
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        validation: tuple[Any, Any] | None = None,
    ) -> Self:
        """Fit the target `y`, which keeps its name or is called "y". `validation` is (X, y)."""
        table = as_table(X)
        names, cells = Names.of(X, table), _as_target(y)
        target = "y" if cells.name is None else str(cells.name)
        if target in table and cells.name is not None:
            raise ValueError(f"The target {target!r} is also a column of X: drop it there")
        while target in table:
            target += "_"
        if validation is not None:
            validation = _joined(names.table(validation[0], "the model"), target, validation[1])
        reserved = [name for name in (sample_weight, groups) if isinstance(name, str)]
        given = [name for name in names.names if name not in reserved]
        density = FlowDensity(columns=[target], given=given, **self.get_params(deep=False))
        density.fit(
            _joined(table, target, cells),
            sample_weight=sample_weight,
            groups=groups,
            validation=validation,
        )
        self._adopt(density, names)
        return self

    def _adopt(self, density: FlowDensity, names: Names) -> None:
        self.density_, self._names, self.n_features_in_ = density, names, len(names.names)
        for stale in ("feature_names_in_", "classes_"):
            self.__dict__.pop(stale, None)
        if names.labelled == names.names:
            self.feature_names_in_ = np.array(names.names, dtype=object)
        if isinstance(self._target, Categorical):
            self.classes_ = pd.Series(self._target.labels).to_numpy()

    def arguments(self) -> dict[str, Any]:
        check_is_fitted(self)
        return {"options": self._stored_options(), "density": self.density_, "names": self._names}

    @classmethod
    def from_arguments(cls, options: dict[str, Any], density: FlowDensity, names: Names) -> Self:
        estimator = cls(**options)
        estimator._adopt(density, names)
        return estimator

    @property
    def _target(self) -> Column:
        return self.density_._fitted.model.schema.columns[-1]

    def _predict(
        self, X: Any, y: Any = None, levels: Any = (), *, mean: bool = False
    ) -> Prediction:
        check_is_fitted(self)
        model, name = self.density_._fitted.model, self._target.name
        model.move_to(open_device(self.device))
        table = self._names.table(X, type(self).__name__).drop(columns=name, errors="ignore")
        last = len(model.schema.columns) - 1
        values = model.schema.read(table if y is None else _joined(table, name, y), optional=[last])
        return predict(model, values, last, checked_levels(levels), mean=mean)

    def _written(self, values: Array) -> Array:
        """Numbers as floats, and times and categories as themselves."""
        target = self._target
        if isinstance(target, Categorical) or target.dtype in ("datetime", "timedelta"):
            return target.write(values.ravel()).to_numpy().reshape(values.shape)
        return values

    def predict(self, X: Any) -> Array:
        """The target's mean for each row or, for a target of words, its likeliest class."""
        found = self._predict(X, mean=True)
        if not _has_classes(self):
            return self._written(found.mean)
        if self.classes_.dtype.kind in "biuf":
            return found.probabilities @ self.classes_
        return self.classes_[np.argmax(found.probabilities, axis=1)]

    def predict_quantiles(self, X: Any, levels: Sequence[float]) -> Array:
        """The target's quantiles, of shape (rows, levels). They never cross."""
        return self._written(self._predict(X, levels=levels).quantiles)

    def predict_cdf(self, X: Any, y: Any) -> Array:
        """The probability of a target up to `y`: one value for each row, or one for all."""
        return self._predict(X, y).cdf

    def predict_log_density(self, X: Any, y: Any) -> Array:
        """The log density of `y`, per unit of the target."""
        return self._predict(X, y).log_density

    @available_if(_has_classes)
    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`, of shape (rows, classes)."""
        return self._predict(X).probabilities

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of `predict` or, for a target of words, the share of classes that it gets right."""
        if _has_classes(self) and self.classes_.dtype.kind not in "biuf":
            return float(np.average(self.predict(X) == np.ravel(y), weights=sample_weight))
        return float(super().score(X, y, sample_weight))


def _as_target(y: Any) -> pd.Series:
    if y is None:
        raise ValueError("FlowRegressor requires y to be passed, but the target y is None")
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    return (
        y
        if isinstance(y, pd.Series)
        else pd.Series(column_or_1d(without_mask(y), warn=True)).infer_objects()
    )


def _joined(table: pd.DataFrame, name: str, y: Any) -> pd.DataFrame:
    """The table with the target beside it, matched by position."""
    cells = _as_target([y] * len(table) if pd.api.types.is_scalar(y) else y)
    if len(cells) != len(table):
        raise ValueError(f"X has {len(table):,} rows, but y has {len(cells):,}")
    joined = table.copy(deep=False)
    joined[name] = cells.array
    return joined
