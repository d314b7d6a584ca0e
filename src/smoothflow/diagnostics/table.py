"""Run every check of a table model, within a time that hardly grows with the table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from smoothflow.diagnostics.calibration import Calibration, check_calibration
from smoothflow.diagnostics.copying import CopyingCheck, check_copying
from smoothflow.diagnostics.two_sample import FEWEST_ROWS, TwoSampleTest, classifier_test
from smoothflow.tables import FlowDensity
from smoothflow.tables.fingerprints import Origin, row_hashes

_MOST_ROWS_PLOTTED = 20_000
_SAMPLES_PLOTTED = 10_000
_MOST_ROWS_TESTED = 3_000
_ROWS_MEASURED = 1_000
_MOST_DISTANCE_CELLS = 1_000_000
_ROWS_BLAMED = 10


@dataclass(frozen=True, kw_only=True)
class TableChecks:
    """The evidence on a model's fit. A check is None if the table has too few rows for it."""

    rows: int
    training_rows: int
    unknown_rows: int
    """Rows that count as new only because nothing says otherwise."""
    held_out: pd.DataFrame
    """The rows that were checked: those that the model was not trained on, if there are enough."""
    on_training_rows: bool
    data: pd.DataFrame
    samples: pd.DataFrame
    categorical: frozenset[str]
    log_likelihood: float
    """The mean over the held-out rows whose score is finite."""
    standard_error: float
    not_finite: int
    transforms: pd.DataFrame
    calibration: dict[str, Calibration]
    predictions: pd.DataFrame | None
    """For the held-out rows, if the model is of one column given others."""
    classifier: TwoSampleTest | None
    copying: CopyingCheck | None
    least_likely: pd.DataFrame
    """The scores and blamed cells of the strangest rows, strangest first."""
    least_likely_rows: pd.DataFrame
    least_likely_places: np.ndarray


def check_table(
    model: FlowDensity,
    table: pd.DataFrame,
    *,
    validation: pd.DataFrame | None = None,
    training: pd.DataFrame | None = None,
    origins: np.ndarray | None = None,
    seed: int = 0,
) -> TableChecks:
    """Check a model on the rows of `table` and `validation` that it was not trained on.

    `training` is the table of the fit. `origins` gives each row's `Origin` where the caller knows
    it, as for a sample of a long file.
    """
    generator = np.random.default_rng(seed)

    def some(frame: pd.DataFrame, count: int) -> pd.DataFrame:
        return frame.sample(count, random_state=generator) if len(frame) > count else frame

    def draws(like: pd.DataFrame, count: int) -> pd.DataFrame:
        """About `count` samples, with the same given columns as the rows of `like`."""
        state = int(generator.integers(2**31))
        if not model.given_:
            return model.sample(count, random_state=state)[like.columns]
        given = some(like, count)[model.given_]
        return model.sample(count // len(given), given=given, random_state=state)[like.columns]

    data, scores, record = model.parse(table), model.score_table(table), model._fitted.record
    known = None if training is None else row_hashes(model._values(training))
    if origins is None:
        origins = record.origins(row_hashes(model._values(table)), known)
    trained, unknown_rows = origins == Origin.TRAINED, int(np.sum(origins == Origin.UNKNOWN))
    if record.streamed and trained.any():
        # Beside the table of the fit, any row may have come in its stream.
        trained, unknown_rows = origins != Origin.HELD_OUT, 0
    if training is None or known is None:
        training = data[trained]
    else:
        training = model.parse(training)[record.training_origins(known) == Origin.TRAINED]
    unseen, unseen_scores = data[~trained], scores["log_density"][~trained]
    if validation is not None:
        new = validation[
            record.origins(row_hashes(model._values(validation)), known) != Origin.TRAINED
        ]
        if len(new):
            unseen = pd.concat([unseen, model.parse(new)], ignore_index=True)
            unseen_scores = np.append(unseen_scores, model.score_samples(new))
    on_training_rows = len(unseen) < min(FEWEST_ROWS, trained.sum())
    if on_training_rows:
        unseen, unseen_scores = data, scores["log_density"]
    finite = pd.Series(unseen_scores).loc[np.isfinite]

    held_out = some(unseen, _MOST_ROWS_TESTED)
    kinds = model.types_["kind"]
    categorical = frozenset(kinds.index[kinds.isin(["categorical", "boolean"])])
    # Spare samples sharpen the tests when held-out rows are few.
    tested = draws(held_out, max(len(held_out), min(5 * len(held_out), _ROWS_MEASURED)))
    classifier = copying = None
    if len(held_out) >= FEWEST_ROWS:
        classifier = classifier_test(
            held_out, tested, categorical=categorical, given=model.given_, seed=seed
        )
        if len(training) >= FEWEST_ROWS and not on_training_rows:
            reference = some(training, _MOST_DISTANCE_CELLS // data.shape[1])
            measured = some(held_out, _ROWS_MEASURED), some(tested, _ROWS_MEASURED)
            copying = check_copying(reference, *measured, categorical=categorical)

    transforms = model.calibration(held_out, random_state=seed).dropna(axis=1, how="all")
    strangest = np.argsort(scores["log_density"].fillna(-np.inf).to_numpy())[:_ROWS_BLAMED]
    plotted = some(data, _MOST_ROWS_PLOTTED)
    predicts = len(model.columns_) == 1 and model.given_
    return TableChecks(
        rows=len(data),
        training_rows=int(trained.sum()),
        unknown_rows=unknown_rows,
        held_out=held_out,
        on_training_rows=on_training_rows,
        data=plotted,
        samples=draws(plotted, _SAMPLES_PLOTTED),
        categorical=categorical,
        log_likelihood=float(finite.mean()),
        standard_error=float(finite.sem()),
        not_finite=int((~np.isfinite(scores["log_density"])).sum()),
        transforms=transforms,
        calibration={name: check_calibration(column) for name, column in transforms.items()},
        predictions=model.predict_column(held_out) if predicts else None,
        classifier=classifier,
        copying=copying,
        least_likely=model.score_table(table.iloc[strangest], blame=True),
        least_likely_rows=data.iloc[strangest],
        least_likely_places=strangest,
    )
