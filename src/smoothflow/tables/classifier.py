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

    Classes are words, whole numbers or truth values, and a row with a gap in `y` teaches none.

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
        classes_: the classes in sorted order, which is that of the columns of `predict_proba`.
        density_: the fitted `FlowDensity` of the class given the other columns.

    Example:
        >>> X, y = np.linspace(0, 1, 80)[:, None], ["low"] * 40 + ["high"] * 40
        >>> model = sf.FlowClassifier(max_steps=2, random_state=0).fit(X, y)
        >>> model.predict_proba(X).shape
        (80, 2)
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
        """Fit the probabilities of the classes given the inputs.

        Args:
            X: the inputs: a data frame, or an array of shape (rows, inputs).
            y: each row's class, of shape (rows,).
            sample_weight: a weight for each row, or the name of the column that holds them.
            groups: a label for each row, or a column's name. Whole groups are held out.
            validation: a pair (X, y) to validate on, in place of rows of `X`.

        Returns:
            The estimator itself.

        Example:
            >>> X, y = np.linspace(0, 1, 80)[:, None], ["low"] * 40 + ["high"] * 40
            >>> model = sf.FlowClassifier(max_steps=2, random_state=0).fit(X, y)
            >>> model.classes_.tolist()
            ['high', 'low']
        """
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
        """The probability of each of `classes_`.

        Args:
            X: the inputs, of shape (rows, inputs).

        Returns:
            An array of shape (rows, classes), whose rows sum to one.

        Example:
            >>> X, y = np.linspace(0, 1, 80)[:, None], ["low"] * 40 + ["high"] * 40
            >>> model = sf.FlowClassifier(max_steps=2, random_state=0).fit(X, y)
            >>> model.predict_proba(X).shape
            (80, 2)
        """
        found = self._predict(self._values(X)).probabilities
        found = found[:, self._target.read(pd.Series(self.classes_)).astype(np.int64)]
        # The networks compute in float32, and scikit-learn's metrics check the sum in float64.
        return found / found.sum(axis=1, keepdims=True)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`.

        Args:
            X: the inputs, of shape (rows, inputs).

        Returns:
            An array of shape (rows, classes).

        Example:
            >>> X, y = np.linspace(0, 1, 80)[:, None], ["low"] * 40 + ["high"] * 40
            >>> model = sf.FlowClassifier(max_steps=2, random_state=0).fit(X, y)
            >>> model.predict_log_proba(X).shape
            (80, 2)
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> Array:
        """Each row's likeliest class.

        Args:
            X: the inputs, of shape (rows, inputs).

        Returns:
            An array of shape (rows,).

        Example:
            >>> X, y = np.linspace(0, 1, 80)[:, None], ["low"] * 40 + ["high"] * 40
            >>> model = sf.FlowClassifier(max_steps=40, random_state=0).fit(X, y)
            >>> model.predict([[0.0], [1.0]]).tolist()
            ['low', 'high']
        """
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
