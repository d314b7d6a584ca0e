"""What the regressor and the classifier share: a model of one column given the others."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted, column_or_1d

from smoothflow.devices import Device, open_device
from smoothflow.families import Family
from smoothflow.tables.density import FlowDensity
from smoothflow.tables.estimator import RandomState, TableEstimator
from smoothflow.tables.frames import Names, as_table, without_mask
from smoothflow.tables.parts import Array
from smoothflow.tables.questions.predictions import Prediction, checked_levels, predict
from smoothflow.tables.schema.columns import Column


class TablePredictor(TableEstimator):
    """An estimator whose `density_` is the `FlowDensity` of a target given the other columns."""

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
        """Fit the distribution of a target given the inputs.

        Args:
            X: the inputs: a data frame, or an array of shape (rows, inputs).
            y: the target, of shape (rows,). It keeps its name, or is called "y".
            sample_weight: a weight for each row, or the name of the column that holds them.
            groups: a label for each row, or a column's name. Whole groups are held out.
            validation: a pair (X, y) to validate on, in place of rows of `X`.

        Returns:
            The estimator itself.

        Example:
            >>> X = np.linspace(0, 1, 80)[:, None]
            >>> y = 3 * X[:, 0] + np.random.default_rng(0).normal(0, 0.1, 80)
            >>> model = sf.FlowRegressor(max_steps=2, random_state=0).fit(X, y)
            >>> model.n_features_in_
            1
        """
        table = as_table(X)
        names, cells = Names.of(X, table), as_target(y)
        target = "y" if cells.name is None else str(cells.name)
        if cells.dtype.kind == "f" and cells.isin([np.inf, -np.inf]).any():
            raise ValueError(f"The target {target!r} holds infinity: drop those rows")
        if target in table and cells.name is not None:
            raise ValueError(f"The target {target!r} is also a column of X: drop it there")
        while target in table:
            target += "_"
        if validation is not None:
            validation = joined(names.table(validation[0], "the model"), target, validation[1])
        reserved = [name for name in (sample_weight, groups) if isinstance(name, str)]
        given = [name for name in names.names if name not in reserved]
        density = FlowDensity(columns=[target], given=given, **self._options_for(target))
        density.fit(
            joined(table, target, cells),
            sample_weight=sample_weight,
            groups=groups,
            validation=validation,
        )
        self._adopt(density, names)
        return self

    def _options_for(self, target: str) -> dict[str, Any]:
        return self.get_params(deep=False)

    def _adopt(self, density: FlowDensity, names: Names) -> None:
        self.density_, self._names, self.n_features_in_ = density, names, len(names.names)
        for stale in ("feature_names_in_", "classes_"):
            self.__dict__.pop(stale, None)
        if names.labelled == names.names:
            self.feature_names_in_ = np.array(names.names, dtype=object)

    def arguments(self) -> dict[str, Any]:
        check_is_fitted(self)
        return {"options": self._stored_options(), "density": self.density_, "names": self._names}

    def is_outside(self, X: Any) -> Array:
        """Which rows have a number beyond those of training, or an unseen word.

        Args:
            X: the inputs, of shape (rows, inputs).

        Returns:
            Truth values of shape (rows,). The predictions for marked rows are extrapolations.

        Example:
            >>> X = np.linspace(0, 1, 80)[:, None]
            >>> y = 3 * X[:, 0] + np.random.default_rng(0).normal(0, 0.1, 80)
            >>> model = sf.FlowRegressor(max_steps=2, random_state=0).fit(X, y)
            >>> model.is_outside([[0.5], [9.0]]).tolist()
            [False, True]
        """
        return self._predict(self._values(X)).outside

    @property
    def _target(self) -> Column:
        return self.density_._fitted.model.schema.columns[-1]

    def _values(self, X: Any, y: Any = None) -> Array:
        """The rows as the model takes them, with the target last."""
        check_is_fitted(self)
        schema, name = self.density_._fitted.model.schema, self._target.name
        table = self._names.table(X, type(self).__name__).drop(columns=name, errors="ignore")
        last = len(schema.columns) - 1
        return schema.read(table if y is None else joined(table, name, y), optional=[last])

    def _predict(self, values: Array, levels: Any = (), *, mean: bool = False) -> Prediction:
        model = self.density_._fitted.model
        model.move_to(open_device(self.device))
        return predict(model, values, values.shape[1] - 1, checked_levels(levels), mean=mean)


def as_target(y: Any) -> pd.Series:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None")
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    return (
        y
        if isinstance(y, pd.Series)
        else pd.Series(column_or_1d(without_mask(y), warn=True)).infer_objects()
    )


def joined(table: pd.DataFrame, name: str, y: Any) -> pd.DataFrame:
    """The table with the target beside it, matched by position."""
    cells = as_target([y] * len(table) if pd.api.types.is_scalar(y) else y)
    if len(cells) != len(table):
        raise ValueError(f"X has {len(table):,} rows, but y has {len(cells):,}")
    joined = table.copy(deep=False)
    joined[name] = cells.array
    return joined
