"""One measure of how strange a row is, from a coarse view of it and a sharp one.

    strangeness = hypot(1.5 + distance, 2.5 log(max(surprise, 1))) - 1.5

`distance` is from the crowd of the model's samples. `surprise` is that of the row's worst cells,
each given those before it. Both count from the median row, in steps that reach the strangest tenth.
A surprise within that step is ordinary chance, and would only blur the distance. A great one is
sure to be an error, but how great it is shows only how tight the broken relation was, hence the
logarithm.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp
from scipy.stats import mannwhitneyu

from smoothflow.storage import stored
from smoothflow.tables.detection.deviations import deviations
from smoothflow.tables.detection.distance import SAMPLES, UNHEARD_OF, Crowd, Distances, tamed
from smoothflow.tables.models.column_model import ColumnModel
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.questions.scores import own_samples
from smoothflow.tables.questions.units import Units
from smoothflow.tables.schema.states import LOG_RESERVE

_WEIGHT_OF_SURPRISE = 2.5
# About how many steps the median row lies from the very centre of the crowd.
_MEDIAN_DISTANCE = 1.5
_GREAT_SURPRISE = 4.0
# One row in a hundred has an extreme cell by chance. Beside a mismatch, only a rarer one counts.
_WILD_NATS = 7.0
# In nats. Cells within about this much of the worst one add to a row's surprise.
_SOFTNESS = 2.0
_NATS_OF_ROOM = 1.5
# A deviation only lifts an error that the model has learned above ordinary cells. The density knows
# better how much farther a heavy tail may go.
_MOST_NATS_OF_DEVIATION = 8.0
# The least steps, in deviations and in nats, for a table in which most rows are alike.
_LEAST_STEPS = np.array([0.05, 0.5])


class Judged(NamedTuple):
    """Each row's `strangeness`, whether it `is_far` out, and its `farthest` cell's column.

    That cell `is_unheard_of` if no other could excuse it, as with a new word. `extreme` marks the
    cells that are out of the ordinary in their own column.
    """

    strangeness: Array
    is_far: Array
    farthest: Array
    is_unheard_of: Array
    extreme: Array


@stored("detector_judge")
@dataclass(kw_only=True, eq=False)
class Judge(Part):
    """What the two views are measured against.

    Args:
        usual_cells: the median score of each column's cells, without units.
        medians, steps: of the distance and of the surprise.
        far: the squared distance from the columns' middles beyond which a row is far out.
    """

    crowd: Crowd
    units: Units
    usual_cells: Array
    medians: Array
    steps: Array
    far: float

    @classmethod
    def of(
        cls, model: ColumnModel, units: Units, rows: Array, trained: Array
    ) -> tuple[Self, Array]:
        """The judge for the rows of a fit, and how strange those would be if they were new."""
        schema = model.schema
        crowd = Crowd.of(schema, rows, own_samples(model, np.zeros((0, 0)), SAMPLES))
        cells = model.cell_scores(rows) - units.of_cells(schema, rows)
        usual_cells = np.median(cells, axis=0).round(2)
        nats = usual_cells - cells
        # A cell this rare was alone of its kind, and the fit made room for it. As many new rows
        # will hold something for which it made none (Good, 1953).
        is_alone = (nats > np.log(len(rows))) & (nats < -LOG_RESERVE - _NATS_OF_ROOM)
        surprise = _as_if_new(_soft_maximum(nats + _NATS_OF_ROOM * is_alone), trained)
        surprise = np.maximum(surprise, _least_surprise(model, rows))
        views = np.column_stack([crowd.distances(schema, rows).crowd, surprise])
        medians, outer = np.quantile(views, [0.5, 0.9], axis=0).round(3)
        steps = np.maximum(outer - medians, _LEAST_STEPS)
        views = (views - medians) / steps
        central = crowd.distances(schema, crowd.samples).cells.sum(axis=1)
        judge = cls(
            crowd=crowd,
            units=units,
            usual_cells=usual_cells,
            medians=medians,
            steps=steps,
            far=float(np.quantile(central, 0.99)),
        )
        return judge, _combined(*views.T)

    def __call__(self, model: ColumnModel, values: Array) -> Judged:
        found = self.crowd.distances(model.schema, values)
        cells = model.cell_scores(values) - self.units.of_cells(model.schema, values)
        nats = self.usual_cells - cells
        surprise = np.maximum(_soft_maximum(nats), _least_surprise(model, values))
        views = np.column_stack([found.crowd, surprise])
        distance, surprise = ((views - self.medians) / self.steps).T
        farthest = np.argmax(found.cells + 1e3 * found.extreme, axis=1)
        return Judged(
            strangeness=_combined(distance, surprise),
            is_far=self._is_far(found, nats, surprise),
            farthest=farthest,
            is_unheard_of=np.any(found.extreme & (found.cells >= UNHEARD_OF), axis=1),
            extreme=found.extreme,
        )

    def _is_far(self, found: Distances, nats: Array, surprise: Array) -> Array:
        """Marks the rows with a wild cell, outer ones that go together, or no surprise."""
        is_outer = found.extreme.any(axis=1) | (found.cells.sum(axis=1) > self.far)
        is_wild = found.extreme & ((nats > _WILD_NATS) | (found.cells >= _WILD_NATS * 2))
        go_together = _soft_maximum(nats) < self.medians[1] + _GREAT_SURPRISE * self.steps[1]
        return np.asarray(is_wild.any(axis=1) | (is_outer & go_together) | (surprise <= 1))


def _combined(distance: Array, surprise: Array) -> Array:
    coarse = np.maximum(_MEDIAN_DISTANCE + distance, 0)
    sharp = _WEIGHT_OF_SURPRISE * np.log(np.maximum(surprise, 1))
    return np.asarray(np.hypot(coarse, sharp) - _MEDIAN_DISTANCE)


def _soft_maximum(nats: Array) -> Array:
    return np.asarray(_SOFTNESS * logsumexp(nats / _SOFTNESS, axis=1))


def _least_surprise(model: ColumnModel, values: Array) -> Array:
    """What the rows' surprise would be if each number had a bell curve with the same quartiles."""
    # The median cell of a bell curve lies about 0.3 nats below its peak.
    nats = np.minimum(tamed(deviations(model, values)) ** 2 / 2 - 0.3, _MOST_NATS_OF_DEVIATION)
    return _soft_maximum(np.nan_to_num(nats, nan=-UNHEARD_OF))


def _as_if_new(surprise: Array, trained: Array) -> Array:
    """The surprises, with those of the `trained` rows stretched to match the held-out rows'.

    A model is less surprised by rows that it has learned from. The held-out rows are too few to
    show the far tail themselves, but enough to show by how much.
    """
    old, new = surprise[trained], surprise[~trained]
    # Some difference is to be expected, so a hint of one is enough.
    if min(len(old), len(new)) < 5 or mannwhitneyu(new, old, alternative="greater").pvalue > 0.2:
        return surprise
    levels = np.linspace(0.5, 0.97, 20)
    before, after = np.quantile(old, levels), np.quantile(new, levels)
    stretch = np.clip(after.std() / before.std(), 1, 3) if before.std() else 1.0
    middle = max(after.mean(), before.mean())
    return np.where(trained, middle + stretch * (surprise - before.mean()), surprise)
