"""A model's answers as data frames that line up with the user's table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from smoothflow.tables.fitting import Fitted
from smoothflow.tables.frames import as_frame
from smoothflow.tables.questions import imputation, scores
from smoothflow.tables.questions.posterior import accuracy
from smoothflow.tables.schema.categorical import RARE, Categorical
from smoothflow.tables.schema.layout import Schema


def score_table(
    fitted: Fitted, table: pd.DataFrame, given: Sequence[str] | None, *, blames: bool
) -> pd.DataFrame:
    """What `FlowDensity.score_table` returns."""
    model = fitted.model
    schema, values = model.schema, model.schema.read(table)
    fixed = [index for index in schema.positions(given) if index >= schema.given]
    if fixed:
        found, effective = scores.log_density_given(model, values, fixed)
        reference = scores.quantiles_given(model, fitted.units, fitted.contexts, fixed)
    else:
        found, effective = scores.log_density(model, values), np.zeros(0)
        reference = fitted.quantiles
    ranked = scores.without_units(model, fitted.units, values, found, fixed)
    result = pd.DataFrame({"log_density": found, "percentile": 100 * reference.share_below(ranked)})
    if blames:
        blamed, more = scores.blame(model, values, np.setdiff1d(schema.modelled, fixed))
        cells = blamed["blamed_value"].to_numpy(copy=True)
        # An unseen or rare word has no code of its own, so its text comes from the table.
        for row in np.flatnonzero(pd.isna(cells) | pd.Series(cells).isin([RARE])):
            cells[row] = table[blamed["blamed_column"][row]].iloc[row]
        result = result.join(blamed.assign(blamed_value=pd.Series(cells, dtype=object)))
        effective = np.minimum(effective, more) if fixed else more
    result.index = table.index
    result.attrs |= accuracy(effective)
    return result


def as_read(schema: Schema, table: pd.DataFrame) -> pd.DataFrame:
    """The schema's columns of the table, with the dtypes of samples. Unseen words stay."""
    values = schema.read(table)
    parsed = schema.write(values).set_axis(table.index)
    for index, column in enumerate(schema.columns):
        if isinstance(column, Categorical) and (unseen := values[:, index] < 0).any():
            # Written as gaps, they would turn whole numbers into floats.
            known = column.write(np.maximum(values[:, index], 0)).set_axis(table.index)
            parsed[column.name] = imputation.with_cells(known, unseen, table[column.name][unseen])
    return parsed


def as_given(X: Any, filled: pd.DataFrame, marks: pd.DataFrame, *, mark: bool) -> Any:
    """A filled table in the form of `X`, with its `marks` beside it if it is to `mark` them."""
    frame = as_frame(X)
    filled.columns = filled.columns if frame is None else frame.columns
    for name in marks if mark else ():
        if f"{name}_imputed" in filled:
            raise ValueError(f"The table already has a column {name}_imputed: rename it")
        filled[f"{name}_imputed"] = marks[name].to_numpy()
    return filled.to_numpy() if frame is None else filled
