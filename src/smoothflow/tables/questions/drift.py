"""Which columns of new rows differ from those of the fit: in their margins, or in their relations.

Every test compares counts of new rows with counts of real old ones, so the model's own errors raise
no alarm.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

from smoothflow.storage import stored
from smoothflow.tables.models.column_model import ColumnModel
from smoothflow.tables.models.interface import TableModel
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.questions import scores
from smoothflow.tables.schema.categorical import Categorical
from smoothflow.tables.schema.rounding import FEWEST_ROWS

_MARGIN_CUTS = np.array([1, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99]) / 100
_LEVEL_CUTS = np.array([0.5, 2, 10, 25, 50, 75, 90, 98, 99.5]) / 100
_MOST_ROWS_COUNTED, _MOST_ROWS_CALIBRATED = 200_000, 5000
_ROWS_BLAMED, _LARGEST_SURPRISE = 200, 20.0
# The chance of any alarm without drift. The tests overlap, so the true one is smaller.
FALSE_ALARMS = 0.03
# A smaller share of the rows is no drift, however sure it is.
_LEAST_CHANGE = 0.01


@stored("table_margins")
@dataclass(kw_only=True, eq=False)
class Histograms(Part):
    """Counts of a table's rows, in bins of each column and of its calibration levels.

    A numeric column's bins lie between its `cuts`, and a categorical one has a bin for each word.
    The last bin is for gaps. `levels` and `scores` count rows that the model was not trained on;
    `scores` has bins of their log density, between `score_cuts`. One row is `worth` so many
    independent ones. The `exempt` columns may change freely.
    """

    cuts: list[Array | None]
    margins: list[Array]
    levels: Array
    score_cuts: Array
    scores: Array
    worth: float
    exempt: list[int]

    @classmethod
    def of(
        cls,
        model: TableModel,
        rows: Array,
        held_out: Array,
        *,
        worth: float = 1.0,
        exempt: Sequence[int] = (),
    ) -> Self:
        """The histograms of the fit's `rows`, and of those that it `held_out`."""
        rows, held_out = _some(rows, _MOST_ROWS_COUNTED), _some(held_out, _MOST_ROWS_CALIBRATED)
        cuts = [
            None if isinstance(column, Categorical) else _cuts(cells)
            for column, cells in zip(model.schema.columns, rows.T, strict=True)
        ]
        found = _scores(model, held_out, exempt)
        score_cuts = _cuts(found)
        return cls(
            cuts=cuts,
            margins=_margins(model, cuts, rows),
            levels=_levels(model, held_out),
            score_cuts=score_cuts,
            scores=_counts(found, score_cuts),
            worth=worth,
            exempt=list(exempt),
        )


def drift(
    model: TableModel, old: Histograms | None, values: Array, worth: float = 1.0
) -> pd.DataFrame:
    """One row for each column, worst first; see `FlowDensity.drift`.

    Without `old` histograms, a few samples of the model stand in for the rows of the fit.
    """
    schema, size = model.schema, len(model.schema.columns)
    margin, relation, margin_p, relation_p = (
        np.zeros(size),
        np.zeros(size),
        np.ones(size),
        np.ones(size),
    )
    blamed, is_row_odd = np.zeros(size), False
    exempt = [] if old is None else old.exempt
    tests = size + len(schema.modelled) + 1
    if len(values):
        if old is None:
            samples = scores.own_samples(model, values[:, : schema.given], 500)
            old = Histograms.of(model, samples, samples)
        counted, tested = _some(values, _MOST_ROWS_COUNTED), _some(values, _MOST_ROWS_CALIBRATED)
        levels, found = _levels(model, tested), _scores(model, tested, old.exempt)
        for index, counts in enumerate(_margins(model, old.cuts, counted)):
            if index in old.exempt:
                continue
            margin[index], margin_p[index] = _difference(
                old.worth * old.margins[index], worth * counts, ordered=old.cuts[index] is not None
            )
            relation[index], relation_p[index] = _difference(
                old.worth * old.levels[index], worth * levels[index], ordered=True
            )
        change, chance = _difference(
            old.worth * old.scores, worth * _counts(found, old.score_cuts), ordered=True
        )
        is_row_odd = tests * chance < FALSE_ALARMS and change >= _LEAST_CHANGE
    margin_p, relation_p = (np.minimum(tests * p, 1.0) for p in (margin_p, relation_p))
    has_moved = (margin_p < FALSE_ALARMS) & (margin >= _LEAST_CHANGE)
    is_unrelated = (relation_p < FALSE_ALARMS) & (relation >= _LEAST_CHANGE)

    if (is_unrelated & ~has_moved).any() or (is_row_odd and not has_moved.any()):
        # A column that lost its relations shows in the levels of those that follow it in the
        # model's order. Redrawing it mends them all, so it takes the blame.
        blamed = _blame(model, tested[np.argsort(found)[: min(_ROWS_BLAMED, len(found) // 3 + 1)]])
        blamed[exempt] = 0.0
        culprit = int(np.argmax(blamed))
        if not has_moved.any() and (is_row_odd or blamed[culprit] > 2 * blamed.mean()):
            relation[culprit] = max(relation.max(), change)
            relation_p[culprit] = min(relation_p.min(), tests * chance)
            is_unrelated[culprit] = True
    answer = pd.DataFrame(
        {
            "drifted": has_moved | is_unrelated,
            "change": np.select([has_moved, is_unrelated], ["margin", "relation"], "none"),
            "margin": margin,
            "relation": relation,
            "p_value": np.minimum(margin_p, relation_p),
        },
        index=pd.Index(schema.names, name="column"),
    )
    # A moved margin also moves those of the columns that depend on it, but by less.
    severity = np.select([has_moved, is_unrelated], [margin, blamed], -answer["p_value"])
    order = np.lexsort((-margin, -severity, ~is_unrelated & ~has_moved, ~has_moved))
    return answer.iloc[order[~np.isin(order, exempt)]]


def _scores(model: TableModel, rows: Array, exempt: Sequence[int]) -> Array:
    """The rows' log densities, without those of the `exempt` columns' own cells."""
    if not exempt:
        return scores.log_density(model, rows)
    assert isinstance(model, ColumnModel)
    return np.asarray(model.cell_scores(rows) @ ~np.isin(model.schema.modelled, exempt))


def _some(rows: Array, most: int) -> Array:
    if len(rows) <= most:
        return rows
    return rows[np.random.default_rng(0).choice(len(rows), most, replace=False)]


def _cuts(cells: Array) -> Array:
    """Points near some quantiles, each halfway between two values and with several rows beyond."""
    distinct, counts = np.unique(cells[np.isfinite(cells)], return_counts=True)
    below = np.cumsum(counts)[:-1]
    usable = np.flatnonzero((below >= FEWEST_ROWS) & (counts.sum() - below >= FEWEST_ROWS))
    if not len(usable):
        # A constant has a bin of its own.
        middle = np.median(cells[np.isfinite(cells)]) if counts.sum() >= FEWEST_ROWS else 0.0
        return middle + np.array([-1e-9, 1e-9]) * max(abs(middle), 1e-9)
    after = np.searchsorted(below[usable], _MARGIN_CUTS * counts.sum())
    chosen = usable[np.unique(np.minimum(after, len(usable) - 1))]
    return (distinct[chosen] + distinct[chosen + 1]) / 2


def _counts(cells: Array, cuts: Array) -> Array:
    bins = np.where(np.isnan(cells), len(cuts) + 1, np.searchsorted(cuts, cells))
    return np.bincount(bins, minlength=len(cuts) + 2)


def _margins(model: TableModel, cuts: list[Array | None], rows: Array) -> list[Array]:
    counts = []
    for column, own, cells in zip(model.schema.columns, cuts, rows.T, strict=True):
        if own is None:
            assert isinstance(column, Categorical)
            own = np.arange(len(column.labels)) - 0.5
        counts.append(_counts(cells, own))
    return counts


def _levels(model: TableModel, rows: Array) -> Array:
    levels = model.calibration(rows, np.random.default_rng(0))
    # A gap has no level, and counts in the margin.
    return np.stack([_counts(cells[~np.isnan(cells)], _LEVEL_CUTS) for cells in levels.T])


def _difference(old: Array, new: Array, *, ordered: bool) -> tuple[float, float]:
    """The largest difference in the share of some bins, and the chance of one as telling.

    Each bin gets Fisher's exact test and, if they are `ordered`, so do each lower part and each
    pair of tails.
    """
    old, new = np.round(old), np.round(new)
    if not old.sum() or not new.sum():
        return 0.0, 1.0
    parts = np.stack([old, new])
    # Over many categories, chance alone would add up to a large difference.
    noise = np.sqrt((old + new) / (old.sum() * new.sum()) * 2 / np.pi)
    moved = np.sum(np.abs(old / old.sum() - new / new.sum()) - noise) / 2
    if ordered:
        lower, upper = (np.cumsum(side, axis=1) for side in (parts[:, :-1], parts[:, -2::-1]))
        tails = (lower + upper)[:, : (len(old) - 2) // 2]
        parts = np.hstack([parts, lower[:, 1:-1], tails])
    parts = parts[:, parts.sum(axis=0) > 0]
    law = hypergeom(old.sum() + new.sum(), parts.sum(axis=0), new.sum())
    chance = 2 * np.minimum(law.cdf(parts[1]), law.sf(parts[1] - 1)).min() * parts.shape[1]
    change = np.abs(parts[0] / old.sum() - parts[1] / new.sum()).max()
    return float(max(change, moved)), float(min(chance, 1.0))


def _blame(model: TableModel, rows: Array) -> Array:
    """For each column, the surprise of the cells that were blamed in it."""
    schema = model.schema
    found = scores.blame(model, rows, np.array(schema.modelled))[0]
    surprises = found["surprise"].clip(0, _LARGEST_SURPRISE).fillna(0.0)
    totals = surprises.groupby(found["blamed_column"]).sum()
    return np.array(totals.reindex(schema.names, fill_value=0.0))
