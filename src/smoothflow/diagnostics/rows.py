"""The real rows that a table model is checked on, and what each was to its fit."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from smoothflow.tables import FlowDensity, FlowDetector
from smoothflow.tables.fingerprints import Origin, row_hashes
from smoothflow.tables.training_rows import weights_of


@dataclass(frozen=True)
class RealRows:
    """A `table`, with each row's `Origin` and weight. `weights` is None if they are unknown."""

    table: pd.DataFrame
    origins: np.ndarray
    weights: np.ndarray | None

    @classmethod
    def of(
        cls,
        model: FlowDensity | FlowDetector,
        table: pd.DataFrame,
        origins: np.ndarray,
        weights: Any = None,
    ) -> Self:
        """Rows of known origins. They take their weights from the fit's column by default."""
        record = model._fitted.record
        if weights is None and record.weights in table:
            weights = record.weights
        if record.streamed and np.any(origins == Origin.TRAINED):
            # Beside the table of the fit, any row may have come in its stream.
            origins = np.where(origins == Origin.UNKNOWN, Origin.TRAINED, origins)
        is_known = weights is not None or not record.weighted
        return cls(table, origins, weights_of(table, weights) if is_known else None)


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """The `table` to report on, further rows to check on, and the table of the fit."""

    table: RealRows
    validation: RealRows | None = None
    training: RealRows | None = None

    @classmethod
    def of(
        cls,
        model: FlowDensity | FlowDetector,
        table: Any,
        *,
        validation: Any = None,
        training: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Tell the old rows of whole tables from the new ones."""

        def read(rows: Any) -> tuple[pd.DataFrame, np.ndarray]:
            if not len(rows):
                raise ValueError("The table to check has no rows")
            return model._table(rows), row_hashes(model._values(rows))

        def located(rows: Any, weights: Any = None) -> RealRows:
            frame, hashes = read(rows)
            weights = record.weights_of(hashes) if weights is None else weights
            return RealRows.of(model, frame, record.origins(hashes, known), weights)

        record, known, old = model._fitted.record, None, None
        if training is not None:
            frame, known = read(training)
            old = RealRows.of(model, frame, record.training_origins(known))
        further = None if validation is None else located(validation)
        return cls(table=located(table, sample_weight), validation=further, training=old)


def representative(weights: np.ndarray, most: int, random: np.random.Generator) -> np.ndarray:
    """The positions of at most `most` rows that stand for the weighted ones without any weights.

    They are no more than the weights leave of the rows' precision (Kish's effective size).
    """
    order = random.permutation(np.flatnonzero(weights))
    if np.ptp(weights[order]) == 0:
        return order[:most]
    shares = weights[order] / weights.sum()
    # Drawing adds noise of its own, hence fewer rows than the effective size.
    count = int(np.clip(0.7 / (shares @ shares), 1, most))
    places = np.searchsorted(np.cumsum(shares), (np.arange(count) + random.random()) / count)
    return order[np.minimum(places, len(order) - 1)]


def independent(levels: pd.DataFrame, groups: np.ndarray) -> np.ndarray:
    """The positions of as many rows, spread over the groups, as the rows are worth if independent.

    `levels` are the rows' calibration levels. The column whose levels agree most within groups sets
    the design effect.
    """
    centred = (levels - levels.mean()).fillna(0.0).reset_index(drop=True)
    codes = pd.factorize(groups)[0]
    codes = np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)
    effect = ((centred.groupby(codes).sum() ** 2).sum() / (centred**2).sum()).max()
    count = int(len(codes) / effect) if effect > 1 else len(codes)
    spaced = np.linspace(0, len(codes) - 1, max(count, min(len(codes), 10))).astype(np.int64)
    return np.argsort(codes, kind="stable")[spaced]
