"""The estimator that finds bad rows."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted

from smoothflow.atomic import PathLike
from smoothflow.devices import Device, open_device
from smoothflow.messages import Message, Option, notify
from smoothflow.storage import stored
from smoothflow.tables.detection.blame import blame_cells
from smoothflow.tables.detection.fitting import Detection, fit_detection
from smoothflow.tables.detection.preparation import Prepared, Source
from smoothflow.tables.detection.strangeness import Judged
from smoothflow.tables.estimator import RandomState, TableEstimator, make_random, table_to_fit
from smoothflow.tables.fitting import STOP_REASONS
from smoothflow.tables.models.column_model import ColumnModel
from smoothflow.tables.parts import Array
from smoothflow.tables.questions import drift
from smoothflow.tables.schema.columns import Column
from smoothflow.tables.schema.planning import make_request
from smoothflow.tables.training_rows import worth_of

# What a sure error adds to its row's strangeness, which puts it beyond every row without one.
_ERROR = 1000.0


@stored("flow_detector")
class FlowDetector(OutlierMixin, TableEstimator):
    """Finds bad rows in a table of numbers, words, times and gaps, also among its training rows.

    A row is strange if it lies far out, if its cells do not go together, or if one cannot be read.
    Of a time it sees the hour, the weekday and the lag from other times, but not how late it is.

    Args:
        contamination: the share of rows like those of the fit that is flagged, up to 0.5. A row
            with an unreadable cell, or with a code such as -999, is flagged besides.
        columns, types, relations, ignore_relations: as in `FlowDensity`.
        max_seconds, max_steps: budgets. With neither, a few thousand rows take about ten seconds,
            and the same `random_state` gives the same detector.
        validation_fraction: the share of rows held out; by default a fifth, up to 20,000 rows.
        device, progress, random_state: as in `FlowDensity`.

    Attributes:
        offset_: the score below which a row is flagged.
        types_, relations_: as in `FlowDensity`. A time has a row for each thing that is seen of it.

    Example:
        >>> rows = np.random.default_rng(0).normal(size=(500, 2))
        >>> detector = sf.FlowDetector(max_steps=5, random_state=0).fit(rows)
        >>> detector.predict([[0.0, 0.5], [0.0, 9.0]])
        array([ 1, -1])
        >>> detector.score_table([[0.0, 9.0]], blame=True)[["flag", "reason", "blamed_column"]]
           flag   reason blamed_column
        0  True  far out            x1
        >>> detector.drift(rows + [0, 1]).index[0]
        'x1'
    """

    def __init__(
        self,
        *,
        contamination: float = 0.01,
        columns: Sequence[str] | None = None,
        types: Mapping[str, str] | None = None,
        relations: bool = True,
        ignore_relations: Sequence[str] | None = None,
        max_seconds: float | None = None,
        max_steps: int | None = None,
        validation_fraction: float | None = None,
        device: Device = None,
        progress: bool | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.contamination = contamination
        self.columns = columns
        self.types = types
        self.relations = relations
        self.ignore_relations = ignore_relations
        self.max_seconds = max_seconds
        self.max_steps = max_steps
        self.validation_fraction = validation_fraction
        self.device = device
        self.progress = progress
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any = None, *, groups: Any = None, checkpoint: PathLike | None = None
    ) -> Self:
        """Learn what is ordinary in a table.

        Args:
            X: a data frame, or an array of shape (row, column). It may hold errors.
            y: ignored; scikit-learn passes it.
            groups: a column's name or a label for each row. Each group is held out whole.
            checkpoint: a file that is written as the fit goes, and resumed from if it exists.

        Returns:
            The detector itself.
        """
        rate = _checked_rate(self.contamination)
        budget = self._budget(make_random(self.random_state), checkpoint)
        table, names = table_to_fit(X)
        request = make_request(
            names.names,
            columns=self.columns,
            given=None,
            types=self.types,
            rules=None,
            reserved=[groups] if isinstance(groups, str) else [],
            smooth=False,
            relations=self.relations,
            ignore_relations=self.ignore_relations,
        )
        found, errors = fit_detection(
            table, names, request, groups, budget, fraction=self.validation_fraction, rate=rate
        )
        self._adopt(found)
        for notice in [*self.notices_, *errors]:
            notify(notice)
        return self

    def _adopt(self, detection: Detection) -> None:
        self._detection, self._fitted = detection, detection.fitted
        schema, names = detection.model.schema, self._fitted.names
        preparation = detection.preparation
        self._name_features(names)
        self.offset_ = detection.quantiles.score_at(self.contamination)
        self.types_, self.relations_ = schema.summary(), schema.relation_summary()
        used = {*schema.names, *(source.name for source in preparation.sources)}
        self.columns_ = [name for name in names.names if name in used]
        self.spellings_ = {source.name: source.spelling for source in preparation.sources}
        self.stop_reason_ = STOP_REASONS[self._fitted.result.reason]
        left_out = {name: f"it only follows {time!r}" for name, time in preparation.passing.items()}
        self.notices_ = [
            f"Left out {name!r}: {reason}."
            for name, reason in (schema.left_out | left_out).items()
            if reason != "as asked"
        ]

    def arguments(self) -> dict[str, Any]:
        check_is_fitted(self)
        return {"options": self._stored_options(), "detection": self._detection}

    @classmethod
    def from_arguments(cls, options: dict[str, Any], detection: Detection) -> Self:
        estimator = cls(**options)
        estimator._adopt(detection)
        return estimator

    def _model(self) -> ColumnModel:
        check_is_fitted(self)
        self._detection.model.move_to(open_device(self.device))
        return self._detection.model

    def _table_columns(self) -> Sequence[Column | Source]:
        """How a file's columns are to be read."""
        sources = {source.name: source for source in self._detection.preparation.sources}
        columns = {column.name: column for column in self._fitted.model.schema.columns}
        return [sources.get(name) or columns[name] for name in self.columns_]

    def _table(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        names = self._fitted.names
        # An empty batch often comes without its columns, as from a query that found nothing.
        if getattr(X, "shape", None) in ((0,), (0, 0)) or (isinstance(X, list) and not X):
            return pd.DataFrame(columns=names.names)
        return names.table(X, type(self).__name__)

    def _values(self, X: Any) -> Array:
        """The rows as the model was shown them in its fit."""
        table = self._table(X)
        return self._model().schema.read(self._detection.preparation.apply(table).cleaned)

    def _judged(self, table: pd.DataFrame) -> tuple[Prepared, Array, Judged]:
        model, prepared = self._model(), self._detection.preparation.apply(table)
        values = model.schema.read(prepared.table)
        judged = self._detection.judge(model, values)
        errors = 2 * prepared.unreadable.any(axis=1) + prepared.outside.any(axis=1)
        strangeness = np.minimum(judged.strangeness, _ERROR) + _ERROR * errors.to_numpy(float)
        return prepared, values, judged._replace(strangeness=strangeness)

    def score_samples(self, X: Any) -> Array:
        """How ordinary each row is.

        Args:
            X: rows with the columns of the fit.

        Returns:
            A score for each row: about 0 for a typical one, and lower for a stranger one.
        """
        return -self._judged(self._table(X))[2].strangeness

    def decision_function(self, X: Any) -> Array:
        """How far each row is from being flagged.

        Args:
            X: rows with the columns of the fit.

        Returns:
            `score_samples` less `offset_`, which is negative for the rows that are flagged.
        """
        return np.asarray(self.score_samples(X) - self.offset_)

    def predict(self, X: Any) -> Array:
        """Which rows are flagged.

        Args:
            X: rows with the columns of the fit.

        Returns:
            −1 for each row that is flagged, and 1 for the others.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def score_table(
        self, X: Any, *, blame: bool = False, contamination: float | None = None
    ) -> pd.DataFrame:
        """Rank and flag the rows, and say why.

        Args:
            X: rows with the columns of the fit.
            blame: add the `blamed_column`, with its `blamed_value`, its `expected_value` given the
                rest of the row, and its `surprise` in nats.
            contamination: flag at this rate, in place of the detector's own.

        Returns:
            Each row's `percentile` among ordinary rows, which is low for a strange one, its `flag`,
            and the `reason` for that: "unreadable", "far out", or "mismatch" for ordinary cells
            that do not go together.
        """
        table, quantiles = self._table(X), self._detection.quantiles
        cut = self.offset_
        if contamination is not None:
            cut = quantiles.score_at(_checked_rate(contamination))
        prepared, values, judged = self._judged(table)
        is_flagged = -judged.strangeness < cut
        is_far = judged.is_far | prepared.outside.any(axis=1).to_numpy(bool)
        is_unreadable = prepared.unreadable.any(axis=1).to_numpy(bool)
        reasons = np.select([is_unreadable, is_far], ["unreadable", "far out"], "mismatch")
        result = pd.DataFrame(
            {
                "percentile": 100 * quantiles.share_below(-judged.strangeness),
                "flag": is_flagged,
                "reason": pd.Series(reasons, dtype="string").where(is_flagged),
            }
        )
        if blame:
            judged = judged._replace(is_far=judged.is_far & is_flagged)
            result = result.join(blame_cells(self._detection, table, prepared, values, judged))
        return result.set_axis(table.index)

    def drift(self, X: Any) -> pd.DataFrame:
        """Which columns have changed since the fit.

        When the rows come is no drift, since one night's batch holds only one weekday.

        Args:
            X: new rows with the columns of the fit.

        Returns:
            A row for each column, the worst first, with the fields of `FlowDensity.drift`.
        """
        table, fitted = self._table(X), self._fitted
        worth = worth_of(table.get(fitted.record.groups))
        return drift.drift(self._model(), fitted.histograms, self._values(table), worth)


def _checked_rate(rate: Any) -> float:
    if isinstance(rate, bool) or not isinstance(rate, float | np.floating) or not 0 < rate <= 0.5:
        problem = f" is the share of rows to flag, above 0 and up to 0.5, not {rate!r}"
        raise ValueError(Message(Option("contamination"), problem))
    return float(rate)
