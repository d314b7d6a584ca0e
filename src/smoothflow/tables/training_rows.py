"""From the data of a fit to its schema, the rows that train and the rows that are held out."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable

from smoothflow.messages import Message, Option
from smoothflow.tables.fingerprints import TrainingRecord, row_hashes
from smoothflow.tables.frames import refuse_nested_cells
from smoothflow.tables.further_rows import FurtherRows
from smoothflow.tables.models.batches import RowStream
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.declarations import Declaration, known_names
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.schema.parsing import read_numbers
from smoothflow.tables.schema.planning import Request, plan
from smoothflow.tables.schema.subjects import find_subjects, subject_groups
from smoothflow.tables.splitting import WeightedRows, checked_weights, choose_held_out


@dataclass(frozen=True, kw_only=True)
class Data:
    """What a fit learns from. `weights` and `groups` are arrays, names of columns, or None."""

    table: pd.DataFrame
    weights: Any
    groups: Any
    validation: pd.DataFrame | None
    stream: Iterable[pd.DataFrame] | None


@dataclass(frozen=True, kw_only=True)
class Split:
    """The rows of a fit, as its `schema` reads them.

    `stream` gives one pass over further rows. One row is `worth` so many independent ones.
    """

    schema: Schema
    training: WeightedRows
    held_out: WeightedRows
    stream: RowStream | None
    record: TrainingRecord
    worth: float


def split(
    data: Data, request: Request, fraction: float | None, random: np.random.Generator
) -> Split:
    """Infer the schema, and hold out a `fraction` of the rows unless the data has a validation."""
    refuse_nested_cells(data.table, request.given + request.modelled)
    own_rows, further = len(data.table), None
    if data.stream is not None:
        further = FurtherRows(data.stream)
        start = further.take_start_if_novel(data.table[request.given + request.modelled])
        data = data if start is None else _extended(data, start)
    every_weight = weights_of(data.table, data.weights)
    used = every_weight > 0
    table, weights = data.table if used.all() else data.table[used], every_weight[used]
    if len(table) < 2:
        raise ValueError("A fit needs at least 2 rows, and the table has 1 sample")
    subjects = find_subjects(table, _exempt(data, request))
    groups, group_column = _groups(data, used, subjects)
    held = np.zeros(len(table), dtype=bool)
    if data.validation is None:
        held = choose_held_out(table[request.given + request.modelled], groups, fraction, random)

    ignored = {name: Declaration(kinds=("ignore",)) for name in subjects}
    schema, values = plan(table, replace(request, declared=request.declared | ignored), ~held)
    for name in (schema.left_out.keys() & subjects) - request.declared.keys():
        schema.left_out[name] = "it identifies a subject who has several rows" + (
            ", so whole subjects are held out" if name == group_column else ""
        )

    def stream() -> Iterator[WeightedRows]:
        held_groups = None if group_column is None else table[group_column][held].dropna().unique()
        for frame in () if further is None else further.frames(schema):
            if group_column in frame:
                frame = frame[~frame[group_column].isin(held_groups)]
            if len((more := _usable_rows(schema, frame, data.weights)).values):
                yield more

    hashes, trained = _hashes_and_marks(schema, data.table, values, used, ~held)
    return Split(
        schema=schema,
        training=WeightedRows.of(values[~held], weights[~held]),
        held_out=(
            WeightedRows.of(values[held], weights[held])
            if data.validation is None
            else _validation_rows(schema, data.validation, data.weights)
        ),
        worth=worth_of(groups),
        stream=None if further is None else stream,
        record=TrainingRecord.of(
            hashes[:own_rows],
            trained[:own_rows],
            every_weight[:own_rows]
            if data.weights is not None and len(hashes) == len(used)
            else None,
            streamed=further is not None,
            weighted=data.weights is not None,
            weights=data.weights if isinstance(data.weights, str) else None,
            groups=group_column,
        ),
    )


def worth_of(groups: Any) -> float:
    """What one row is worth in independent rows, if those of a group are all alike."""
    if groups is None or not len(groups):
        return 1.0
    sizes = np.bincount(subject_groups(pd.Series(groups)))
    return float(sizes.sum() / (sizes @ sizes))


def weights_of(table: pd.DataFrame, weights: Any) -> Array:
    """Each row's weight, from an array, the name of a column, or None."""
    if isinstance(weights, str):
        weights = read_numbers(table[known_names(weights, table.columns)[0]])
    return checked_weights(weights, len(table))


def _extended(data: Data, rows: pd.DataFrame) -> Data:
    """The data with further rows, which are of weight 1 and groups of their own by default."""
    weights, groups = data.weights, data.groups
    if isinstance(weights, str):
        rows = rows if weights in rows else rows.assign(**{weights: 1.0})
    elif weights is not None:
        weights = np.append(weights, np.ones(len(rows)))
    if groups is not None and not isinstance(groups, str):
        groups = np.append(pd.factorize(np.ravel(groups))[0], -2 - np.arange(len(rows)))
    table = pd.concat([data.table, rows], ignore_index=True)
    return replace(data, table=table, weights=weights, groups=groups)


def _exempt(data: Data, request: Request) -> set[str]:
    """The columns that are never taken for subjects, since the user has said what they are."""
    names = {name for name, each in request.declared.items() if "ignore" not in each.kinds}
    names |= {str(side) for rule in request.rules for side in (rule.lesser, rule.greater)}
    names |= {data.weights} if isinstance(data.weights, str) else set()
    names |= set(request.modelled) if len(request.modelled) == 1 else set()
    unused = data.table.drop(columns=request.given + request.modelled)
    # Cells that are lists cannot be counted, and are only refused in the model's own columns.
    return names | {
        name
        for name, cells in unused.items()
        if cells.dtype == object and not all(map(is_hashable, cells))
    }


def _groups(data: Data, used: Array, subjects: list[str]) -> tuple[Array | None, str | None]:
    """The group of each `used` row, if there are groups, and the column that they come from."""
    table, groups = data.table, data.groups
    if groups is None:
        if not subjects or data.validation is not None:
            return None, None
        return subject_groups(table[subjects[0]])[used], subjects[0]
    if data.validation is not None:
        raise ValueError(
            Message("Pass ", Option("groups"), " or ", Option("validation"), ", not both")
        )
    if isinstance(groups, str):
        return np.asarray(table[known_names(groups, table.columns)[0]])[used], groups
    if np.shape(groups) != (len(table),):
        raise ValueError(f"groups= needs one value for each of {len(table)} rows")
    return np.asarray(groups)[used], None


def _usable_rows(schema: Schema, table: pd.DataFrame, weights: Any) -> WeightedRows:
    """The rows of a further table that can be scored, weighted if it has the weights' column."""
    values = schema.read(table)
    has_weights = isinstance(weights, str) and weights in table and len(table)
    shares = weights_of(table, weights) if has_weights else np.ones(len(table))
    usable = (shares > 0) & ~schema.is_impossible(values)
    return WeightedRows.of(values[usable], shares[usable] if usable.any() else None)


def _validation_rows(schema: Schema, table: pd.DataFrame, weights: Any) -> WeightedRows:
    rows = _usable_rows(schema, table, weights)
    if not len(rows.values):
        raise ValueError(Message("No row in ", Option("validation"), " keeps the declared rules"))
    return rows


def _hashes_and_marks(
    schema: Schema, table: pd.DataFrame, values: Array, used: Array, trained: Array
) -> tuple[Array, Array]:
    """Every row's hash and whether it trained, from the `values` of the rows that have a weight."""
    # A row without weight may hold anything. If it cannot be read, no report can take it either.
    with contextlib.suppress(ValueError):
        if not used.all():
            values = schema.read(table)
            trained = np.isin(np.arange(len(used)), np.flatnonzero(used)[trained])
    return row_hashes(values), trained
