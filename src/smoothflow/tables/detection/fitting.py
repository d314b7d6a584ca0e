"""From a table to everything that a detector's file holds."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from smoothflow.messages import Message, Option, counted, shortened
from smoothflow.storage import stored
from smoothflow.tables.detection.preparation import Preparation, Prepared
from smoothflow.tables.detection.strangeness import Judge
from smoothflow.tables.fingerprints import Origin, row_hashes
from smoothflow.tables.fitting import Fitted, fit_table
from smoothflow.tables.frames import Names, refuse_nested_cells
from smoothflow.tables.models.column_model import ColumnModel
from smoothflow.tables.parts import Part
from smoothflow.tables.questions.drift import Histograms
from smoothflow.tables.questions.percentiles import ScoreQuantiles
from smoothflow.tables.schema.declarations import Declaration
from smoothflow.tables.schema.planning import Request
from smoothflow.tables.splitting import Budget
from smoothflow.tables.training_rows import Data

# A rank needs less training than a sample does. These many rows get the least, in seconds.
_SHORT_ROWS, _LEAST_SECONDS, _MOST_SECONDS = 4000, 4.0, 15.0
_HELD_OUT, _MOST_HELD_OUT = 0.2, 20_000
_MOST_ROWS_JUDGED = 200_000


@stored("detector_fit")
@dataclass(kw_only=True, eq=False)
class Detection(Part):
    """The table model of the prepared rows, its `judge`, and the scores of ordinary rows."""

    preparation: Preparation
    fitted: Fitted
    judge: Judge
    quantiles: ScoreQuantiles

    @property
    def model(self) -> ColumnModel:
        assert isinstance(self.fitted.model, ColumnModel)
        return self.fitted.model


def fit_detection(
    table: pd.DataFrame,
    names: Names,
    request: Request,
    groups: Any,
    budget: Budget,
    *,
    fraction: float | None,
    rate: float,
) -> tuple[Detection, list[str]]:
    """The detection that flags a share `rate` of ordinary rows, and notices on sure errors."""
    refuse_nested_cells(table, request.modelled)
    preparation = Preparation.of(table, request.modelled, request.declared)
    prepared = preparation.apply(table)
    seconds = min(_LEAST_SECONDS * max(len(table) / _SHORT_ROWS, 1), _MOST_SECONDS)
    fitted = fit_table(
        Data(table=prepared.cleaned, weights=None, groups=groups, validation=None, stream=None),
        names,
        _of_prepared(request, preparation),
        replace(budget, default_seconds=seconds),
        model="columns",
        family=None,
        fraction=min(_HELD_OUT, _MOST_HELD_OUT / len(table)) if fraction is None else fraction,
    )
    model, schema = fitted.model, fitted.model.schema
    assert isinstance(model, ColumnModel) and fitted.units and fitted.histograms
    preparation = preparation.without(schema.left_out)
    prepared = prepared.without(schema.left_out)
    values = schema.read(prepared.cleaned)
    trained = fitted.record.origins(row_hashes(values)) == Origin.TRAINED
    if cycles := [index for index, name in enumerate(schema.names) if name in preparation.cycles]:
        fitted.histograms = Histograms.of(
            model, values[trained], values[~trained], worth=fitted.histograms.worth, exempt=cycles
        )

    # Sure errors are flagged anyway. Counted as ordinary, they would use up the rate.
    rows = np.flatnonzero(~prepared.has_errors | prepared.has_errors.all())
    if len(rows) > _MOST_ROWS_JUDGED:
        rows = np.random.default_rng(0).choice(rows, _MOST_ROWS_JUDGED, replace=False)
    judge, strangeness = Judge.of(model, fitted.units, values[rows], trained[rows])
    # The strangest rows shaped the model's scales and bounds, so new ones are stranger still.
    quantiles = ScoreQuantiles.of(-strangeness, exact_at=rate, unseen=1)
    detection = Detection(preparation=preparation, fitted=fitted, judge=judge, quantiles=quantiles)
    return detection, _notices(preparation, prepared)


def _of_prepared(request: Request, preparation: Preparation) -> Request:
    """The request in the names of the prepared table."""
    modelled = preparation.model_names(request.modelled)
    if not modelled:
        raise ValueError("The table holds only times, and too few to show a calendar: add columns")
    kept = set(modelled) | set(request.declared) - {clock.name for clock in preparation.clocks}
    declared = {name: each for name, each in request.declared.items() if name in kept}
    declared |= {name: Declaration(kinds=("categorical",)) for name in preparation.cycles}
    wanted = (request.wanted & kept) | (preparation.owners.keys() - set(preparation.cycles))
    return replace(request, modelled=modelled, declared=declared, wanted=wanted)


def _notices(preparation: Preparation, prepared: Prepared) -> list[str]:
    notices: list[str] = []
    for source in preparation.sources:
        name = source.name
        for word in source.own_words:
            notices.append(
                f"{shortened(word, 20)!r} fills over a tenth of {name!r}, so it counts as a gap, "
                "and not as an error."
            )
        if count := int(prepared.unreadable[name].sum()):
            notices.append(
                f"{counted(count, 'cell')} of {name!r} cannot be read, and will be flagged."
            )
        if count := int((outside := prepared.outside[name]).sum()):
            commonest = prepared.values[name][outside].mode()[:1].to_numpy()
            text = (
                f"{counted(count, 'cell')} of {name!r}, such as {source.write(commonest)[0]}, will "
                "be flagged for lying far from all the others."
            )
            if not source.ticks and np.sum(prepared.values[name] == commonest[0]) == count > 1:
                allow = Option("types", {name: f"spike:{commonest[0]:.15g}"})
                text = Message(text, " If that value is ordinary, pass ", allow, ".")
            notices.append(text)
    return notices
