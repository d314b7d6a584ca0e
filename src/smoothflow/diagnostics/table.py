"""Run every check of a table model, within a time that hardly grows with the table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smoothflow.diagnostics.calibration import Calibration, check_calibration
from smoothflow.diagnostics.copying import CopyingCheck, check_copying
from smoothflow.diagnostics.features import share_above
from smoothflow.diagnostics.pairs import compare_pairs
from smoothflow.diagnostics.rows import Evidence, RealRows, independent, representative
from smoothflow.diagnostics.two_sample import FEWEST_ROWS, TwoSampleTest, classifier_test
from smoothflow.diagnostics.validity import ValidityCheck, check_validity
from smoothflow.tables import FlowDensity
from smoothflow.tables.fingerprints import Origin
from smoothflow.tables.models.baseline import baseline_scores
from smoothflow.tables.schema.columns import Numeric
from smoothflow.tables.splitting import WeightedRows

_MOST_ROWS_PLOTTED = 20_000
_SAMPLES_PLOTTED = 10_000
_MOST_ROWS_TESTED = 3_000
_ROWS_MEASURED = 1_000
_MOST_DISTANCE_CELLS = 1_000_000
_MOST_COLUMNS_PAIRED = 100
_ROWS_BLAMED = 10


@dataclass(frozen=True, kw_only=True)
class TableChecks:
    """The evidence on a model's fit. A check is None if the table has too few rows for it."""

    origin: Origin
    """That of the rows which were judged: new ones, else the fit's held-out ones, else all."""
    held_out: pd.DataFrame
    """Those rows, or some of them that stand for all without weights or groups."""
    data: pd.DataFrame
    """Rows to show beside the `samples`: the new ones if there are any, else the whole table."""
    samples: pd.DataFrame
    categorical: frozenset[str]
    log_likelihood: float
    """The mean over the judged rows whose score is finite."""
    standard_error: float
    gain: float | None
    not_finite: int
    transforms: pd.DataFrame
    calibration: dict[str, Calibration]
    predictions: pd.DataFrame | None
    """For the held-out rows, if the model is of one column given others."""
    pairs: pd.DataFrame
    classifier: TwoSampleTest | None
    validity: ValidityCheck | None
    copying: CopyingCheck | None
    membership: tuple[float, float] | None
    """The chance that a training row scores above another real row, and its standard error."""
    drift: pd.DataFrame | None
    """That of the new rows, if those were judged."""
    least_likely: pd.DataFrame
    """The scores and blamed cells of the strangest rows, strangest first."""
    least_likely_rows: pd.DataFrame
    least_likely_places: np.ndarray


class _Pool:
    """Several tables' rows as the model reads them, with their origins, weights and groups."""

    def __init__(self, model: FlowDensity, parts: list[RealRows], random: np.random.Generator):
        self.random, self.group = random, (group := model._fitted.record.groups)
        self.rows = pd.concat([_plain(model, part.table) for part in parts], ignore_index=True)
        self.origins = np.concatenate([part.origins for part in parts])
        self.weights = np.concatenate(
            [np.ones(len(part.table)) if part.weights is None else part.weights for part in parts]
        )
        self.groups = np.concatenate(
            [
                p.table[group].to_numpy(object) if group in p.table else np.full(len(p.table), None)
                for p in parts
            ]
        )

    def marks(self, *origins: Origin) -> np.ndarray:
        return np.isin(self.origins, origins) & (self.weights > 0)

    def some(self, marks: np.ndarray, most: int) -> pd.DataFrame:
        """At most `most` rows that stand for the marked ones, labelled with their positions."""
        return self.rows.iloc[representative(self.weights * marks, most, self.random)]

    def with_groups(self, rows: pd.DataFrame) -> pd.DataFrame:
        if self.group is None or self.group in rows:
            return rows
        return rows.assign(**{self.group: self.groups[rows.index]})

    def unweighted(self, marks: np.ndarray, most: int) -> pd.DataFrame:
        return self.rows.iloc[self.random.permutation(np.flatnonzero(marks))[:most]]


def _plain(model: FlowDensity, rows: Any) -> pd.DataFrame:
    """The rows as the model reads them, with times in pandas' own types whatever they came in."""
    parsed = model.parse(rows)
    for column in model._fitted.model.schema.columns:
        if isinstance(column, Numeric) and column.container is not None:
            parsed[column.name] = column.parsed(parsed[column.name]).values.array
    return parsed


def check_table(
    model: FlowDensity, evidence: Evidence, *, samples: pd.DataFrame | None = None, seed: int = 0
) -> TableChecks:
    """Check a model, and its own samples or these, on real rows that it was not trained on."""
    random = np.random.default_rng(seed)

    def draws(like: pd.DataFrame, count: int) -> pd.DataFrame:
        """About `count` samples, with the same given columns as the rows of `like`."""
        state = int(random.integers(2**31))
        if samples is not None:
            return _plain(model, samples.sample(min(count, len(samples)), random_state=state))
        if not model.given_:
            return _plain(model, model.sample(count, random_state=state))
        given = like.sample(min(count, len(like)), random_state=state)[model.given_]
        drawn = model.sample(count // len(given), given=given, random_state=state)
        return _plain(model, drawn)

    checked = [rows for rows in (evidence.table, evidence.validation) if rows is not None]
    pool = _Pool(model, checked, random)
    old = pool if evidence.training is None else _Pool(model, [evidence.training], random)
    origin, judged = _rows_to_judge(pool)
    held_out = pool.some(judged, _MOST_ROWS_TESTED)
    transforms = model.calibration(held_out, random_state=seed).dropna(axis=1, how="all")
    if pd.notna(groups := pool.groups[held_out.index]).any() and transforms.shape[1]:
        kept = independent(transforms, groups)
        held_out, transforms = held_out.iloc[kept], transforms.iloc[kept].dropna(axis=1, how="all")

    categorical = frozenset(model.types_.index[model.types_["categories"].notna()])
    data = pool.some(judged if origin == Origin.NEW else pool.weights > 0, _MOST_ROWS_PLOTTED)
    plotted = draws(data, _SAMPLES_PLOTTED)
    # Spare samples sharpen the tests when held-out rows are few.
    tested = draws(held_out, max(len(held_out), min(5 * len(held_out), _ROWS_MEASURED)))
    trained = old.marks(Origin.TRAINED) & (origin != Origin.TRAINED)
    classifier = validity = copying = membership = None
    if len(held_out) >= FEWEST_ROWS:
        classifier = classifier_test(
            held_out, tested, categorical=categorical, given=model.given_, seed=seed
        )
        half = len(held_out) // 2
        real = held_out[:half], held_out[half:]
        if trained.sum() >= half:
            real = old.some(trained, _MOST_ROWS_PLOTTED), held_out
        drawn = draws(held_out, _MOST_ROWS_TESTED)
        validity = check_validity(*real, drawn, categorical=categorical)
    if len(held_out) >= FEWEST_ROWS and trained.sum() >= FEWEST_ROWS:
        # The fit's own held-out rows come from the same source for certain.
        others = old, old.marks(Origin.HELD_OUT)
        others = others if others[1].sum() >= FEWEST_ROWS else (pool, judged)
        members = old.unweighted(trained, _MOST_DISTANCE_CELLS // data.shape[1])
        strangers = others[0].unweighted(others[1], _MOST_ROWS_TESTED)
        measured = draws(strangers, _ROWS_MEASURED)
        copying = check_copying(members, strangers, measured, categorical=categorical)
        scored = (model.score_samples(rows[:_MOST_ROWS_TESTED]) for rows in (members, strangers))
        membership = share_above(*scored)

    own = evidence.table.table
    table_scores = model.score_table(own)
    strangest = np.lexsort(table_scores[["log_density", "percentile"]].fillna(-np.inf).T.to_numpy())
    strangest = strangest[:_ROWS_BLAMED]
    rows = pool.unweighted(judged, _MOST_ROWS_PLOTTED)
    mean, error, gain = _likelihood(model, rows, pool.weights[rows.index], origin)
    varying = [name for name in data if data[name].nunique(dropna=False) > 1]
    paired = varying[:_MOST_COLUMNS_PAIRED]
    pairs = compare_pairs(data[paired], plotted[paired], categorical=categorical)
    predicts = len(model.columns_) == 1 and model.given_
    return TableChecks(
        origin=origin,
        held_out=held_out,
        data=data,
        samples=plotted,
        categorical=categorical,
        log_likelihood=mean,
        standard_error=error,
        gain=gain,
        not_finite=int((~np.isfinite(table_scores["log_density"])).sum()),
        transforms=transforms,
        calibration={name: check_calibration(column) for name, column in transforms.items()},
        predictions=model.predict_column(held_out) if predicts else None,
        pairs=pairs[pairs["first"].isin(model.columns_) | pairs["second"].isin(model.columns_)],
        classifier=classifier,
        validity=validity,
        copying=copying,
        membership=membership,
        drift=model.drift(pool.with_groups(rows)) if origin == Origin.NEW else None,
        least_likely=model.score_table(own.iloc[strangest], blame=True),
        least_likely_rows=model.parse(own.iloc[strangest]),
        least_likely_places=strangest,
    )


def _rows_to_judge(pool: _Pool) -> tuple[Origin, np.ndarray]:
    """New rows are judged by themselves, since old ones would hide a change."""
    new, held_out = pool.marks(Origin.NEW, Origin.UNKNOWN), pool.marks(Origin.HELD_OUT)
    if new.sum() >= min(FEWEST_ROWS, np.sum(pool.weights > 0)):
        return Origin.NEW, new
    if np.sum(new | held_out) >= min(FEWEST_ROWS, pool.marks(Origin.TRAINED).sum()):
        return Origin.HELD_OUT, new | held_out
    return Origin.TRAINED, pool.weights > 0


def _likelihood(
    model: FlowDensity, rows: pd.DataFrame, weights: np.ndarray, origin: Origin
) -> tuple[float, float, float | None]:
    """The rows' mean log density, its standard error, and its gain over the baseline."""
    scores = model.score_samples(rows)
    finite = np.isfinite(scores)
    if not finite.any():
        return -np.inf, np.nan, None
    scores, shares = scores[finite], weights[finite] / weights[finite].sum()
    mean = float(shares @ scores)
    error = float(np.sqrt(shares**2 @ (scores - mean) ** 2 * len(scores) / max(len(scores) - 1, 1)))
    if origin != Origin.NEW:
        return mean, error, model.held_out_["gain"]
    if len(scores) < 2 * FEWEST_ROWS:
        return mean, error, None
    # Each half of the new rows is scored by a baseline that was fitted to the other half.
    values, baseline = model._values(rows)[finite], np.empty(len(scores))
    for half, other in (
        (slice(0, None, 2), slice(1, None, 2)),
        (slice(1, None, 2), slice(0, None, 2)),
    ):
        fitted_to = WeightedRows.of(values[other], shares[other])
        baseline[half] = baseline_scores(model._fitted.model.schema, fitted_to, values[half])
    return mean, error, mean - float(shares @ baseline)
