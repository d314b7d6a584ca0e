"""The estimator of a row's class."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from smoothflow.storage import stored
from smoothflow.tables.density import FlowDensity
from smoothflow.tables.frames import Names
from smoothflow.tables.parts import Array
from smoothflow.tables.predictor import TablePredictor, as_target
from smoothflow.tables.schema.labels import Label, distinct_labels
from smoothflow.tables.schema.limits import MOST_CATEGORIES


@stored("flow_classifier")
class FlowClassifier(ClassifierMixin, TablePredictor):
    """The probability of each class given a table, which needs no preparation.

    Classes are words, whole numbers or truth values, and a row with a gap in `y` teaches none. The
    options are those of `FlowDensity`.

    Attributes:
        classes_: the classes in sorted order, which is that of the columns of `predict_proba`.
        density_: the fitted `FlowDensity` of the class given the other columns.
    """

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        validation: tuple[Any, Any] | None = None,
    ) -> Self:
        """Fit the classes `y`. `validation` is (X, y), and the rest is as in `FlowDensity.fit`."""
        cells = as_target(y)
        classes = _classes_of(cells)
        super().fit(X, cells, sample_weight=sample_weight, groups=groups, validation=validation)
        self.classes_ = classes
        return self

    def _options_for(self, target: str) -> dict[str, Any]:
        types = {**(self.types or {}), target: "categorical"}
        return super()._options_for(target) | {"types": types}

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"classes": self.classes_.tolist()}

    @classmethod
    def from_arguments(
        cls, options: dict[str, Any], density: FlowDensity, names: Names, classes: list[Label]
    ) -> Self:
        estimator = cls(**options)
        estimator._adopt(density, names)
        estimator.classes_ = pd.Series(classes).to_numpy()
        return estimator

    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`, of shape (rows, classes)."""
        found = self._predict(self._values(X)).probabilities
        found = found[:, self._target.read(pd.Series(self.classes_)).astype(np.int64)]
        # The networks compute in float32, and scikit-learn's metrics check the sum in float64.
        return found / found.sum(axis=1, keepdims=True)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> Array:
        """Each row's likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


def _classes_of(cells: pd.Series) -> Array:
    present = cells.dropna().drop_duplicates().astype(object).infer_objects()
    if present.empty:
        raise ValueError("y holds no class: all of it is NaN")
    if pd.api.types.infer_dtype(present) not in ("string", "integer", "floating", "boolean"):
        raise ValueError(
            "Unknown label type: the classes must all be words, whole numbers or truth values"
        )
    if present.dtype.kind == "f":
        check_classification_targets(cells.dropna().to_numpy(np.float64))
    if len(present) > MOST_CATEGORIES:
        raise ValueError(f"y has {len(present):,} classes, and the limit is {MOST_CATEGORIES:,}")
    codes = pd.Series(distinct_labels(present)[0])
    if (is_unclear := codes.duplicated() | (codes < 0)).any():
        raise ValueError(
            f"The class {present.iloc[is_unclear.argmax()]!r} is blank, or differs from another "
            "only by spaces: correct it"
        )
    return np.sort(present.to_numpy())
