"""The cell to blame for a detector's score, in the terms of the user's own table."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from smoothflow.tables.detection.preparation import Prepared
from smoothflow.tables.detection.strangeness import Judged
from smoothflow.tables.models.column_model import ColumnModel
from smoothflow.tables.parts import Array
from smoothflow.tables.questions import scores

if TYPE_CHECKING:
    from smoothflow.tables.detection.fitting import Detection

# In nats. Below this, the model has learned the row's cluster, and no cell stands out to it.
_LEAST_SURPRISE = 3.0


def blame_cells(
    detection: "Detection", table: pd.DataFrame, prepared: Prepared, values: Array, judged: Judged
) -> pd.DataFrame:
    """Each row's blamed column, its cell, the value expected there, and its surprise.

    A sure error comes first, then a cell that is unheard of, and then the one that is most
    surprising given all the others. A far row with no such cell has its farthest one blamed.
    """
    model, preparation = detection.model, detection.preparation
    names, owners = model.schema.names, preparation.owners
    culprits = np.zeros(len(values), dtype=np.int64)
    surprises, expected = np.full((2, len(values)), np.nan)

    def weigh(rows: Array, candidates: Array) -> None:
        found = scores.worst_cells(model, values[rows], candidates)
        culprits[rows], surprises[rows], expected[rows] = found[:3]

    errors = np.full(len(values), None, dtype=object)
    for marks in (prepared.outside, prepared.unreadable):
        for name in marks.columns[::-1]:
            errors[marks[name].to_numpy()] = name
    is_sure = pd.notna(errors)
    weigh(~is_sure & ~judged.is_unheard_of, np.arange(len(names)))
    stands_out = judged.is_unheard_of | (judged.is_far & (surprises < _LEAST_SURPRISE))
    chosen = np.where(~is_sure & stands_out, judged.farthest, -1)
    times = [clock.name for clock in preparation.clocks]
    for name in set(errors[is_sure]).difference(times):
        chosen[errors == name] = names.index(name)
    for index in np.unique(chosen[chosen >= 0]):
        weigh(chosen == index, np.array([index]))

    blamed, sources = errors.copy(), {source.name: source for source in preparation.sources}
    best = np.full(len(values), np.nan, dtype=object)
    is_weighed = ~is_sure | (chosen >= 0)
    for index in np.unique(culprits[is_weighed]):
        rows, column = is_weighed & (culprits == index), model.schema.columns[index]
        name, cells = column.name, column.write(expected[rows])
        if (clock := owners.get(name)) is not None:
            source, wanted = sources[clock.name], {name: cells.to_numpy(float, na_value=np.nan)}
            # Three on a Sunday morning needs both another hour and another day.
            for other in sorted(
                {clock.labels[cycle] for cycle in clock.cycles} & set(names) - {name}
            ):
                wanted[other] = _mended(
                    model, values[rows], judged.extreme[rows], names.index(other)
                )
            seconds = prepared.values[clock.name].to_numpy()[rows] / source.ticks
            for label, goal in wanted.items():
                present = prepared.table[label].to_numpy(float, na_value=np.nan)[rows]
                moved = clock.moved(seconds, label, present, goal)
                seconds = moved if label == name else np.where(np.isnan(moved), seconds, moved)
            cells = source.write(source.ticks * seconds.round())
            name = clock.name
        elif name in sources:
            cells = sources[name].write(cells.to_numpy(float, na_value=np.nan))
        blamed[rows], best[rows] = name, cells.to_numpy(dtype=object)

    held = np.empty(len(values), dtype=object)
    for name in set(blamed):
        held[blamed == name] = table[name][blamed == name].to_numpy(dtype=object)
    answers = {"blamed_column": blamed, "blamed_value": held, "expected_value": best}
    return pd.DataFrame(answers, dtype=object).assign(surprise=surprises)


def _mended(model: ColumnModel, values: Array, extreme: Array, index: int) -> Array:
    """The value expected in a column of numbers where its cell is `extreme`, and NaN elsewhere."""
    expected, rows = np.full(len(values), np.nan), extreme[:, index]
    expected[rows] = scores.worst_cells(model, values[rows], np.array([index]))[2]
    return np.asarray(model.schema.columns[index].write(expected).to_numpy(float, na_value=np.nan))
