"""fit for a table."""

import contextlib
import itertools
import math
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from smoothflow.cli import tables
from smoothflow.cli.console import end_if_follower, notice
from smoothflow.cli.options import Reading
from smoothflow.cli.results import print_fit, report_on
from smoothflow.cli.tables import (
    assignments,
    batches_of,
    column_name,
    column_names,
    in_command_terms,
    open_table,
    table_reader,
)
from smoothflow.messages import counted
from smoothflow.storage import save
from smoothflow.tables import FlowDensity
from smoothflow.tables.files.streaming import ShuffledTable, Stream
from smoothflow.tables.reading import TableFile
from smoothflow.tables.splitting import choose_held_out
from smoothflow.training.team import current_team

# More would not change the inferred columns, and would slow their inference.
_MOST_ROWS_SAMPLED = 500_000


@dataclass(frozen=True)
class Roles:
    """What the options say about the columns, as it was typed."""

    columns: Sequence[str] | None
    given: Sequence[str] | None
    target: str | None
    types: Sequence[str] | None
    rules: Sequence[str] | None
    weights: str | None
    groups: str | None

    def categories(self) -> list[str]:
        """The columns declared categorical, whose cells keep their spelling."""
        declared = (option.rpartition("=") for option in self.types or ())
        return [name.strip() for name, _, kind in declared if kind.strip() == "categorical"]

    def resolved(self, known: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The keywords for `FlowDensity`, and those for its `fit`."""
        modelled = column_names("--columns", self.columns, known)
        given = column_names("--given", self.given, known)
        weights = self.weights and column_name("--weights", self.weights, known)
        groups = self.groups and column_name("--groups", self.groups, known)
        if self.target is not None:
            target = column_name("--target", self.target, known)
            if target in given:
                raise ValueError(f"--target {target} cannot also be in --given")
            offered = given + modelled or [name for name in known if name not in (weights, groups)]
            modelled, given = [target], [name for name in dict.fromkeys(offered) if name != target]
        settings = {
            "columns": modelled or None,
            "given": given or None,
            "types": assignments("--type", self.types, known) or None,
            "rules": self.rules or None,
        }
        return settings, {"sample_weight": weights, "groups": groups}


def fit_table(
    table: Path,
    reading: Reading,
    output: Path,
    roles: Roles,
    training: Mapping[str, Any],
    *,
    seed: int | None,
    validation: Path | None,
    report: Path | None,
    checkpoint: Path | None,
) -> None:
    """Fit, save and describe a model. `training` holds keywords of `FlowDensity`, or None."""
    text, seed = roles.categories(), current_team().common_seed(seed, checkpoint)
    reader = table_reader(table, reading, text=text)
    # Whole-row flows train on rows in memory only.
    in_memory = tables.CELLS_IN_MEMORY if training["model"] == "columns" else math.inf
    batches = batches_of(reader, cells=in_memory)
    start = deque(itertools.islice(batches, 2))
    held_out = None if validation is None else open_table(validation, reading, text=text)
    settings, keywords = roles.resolved(list(start[0].values.columns))
    settings |= {name: value for name, value in training.items() if value is not None}
    keywords["validation"] = None if held_out is None else held_out.values
    model = FlowDensity(**settings, random_state=seed, progress=sys.stderr.isatty())

    with contextlib.ExitStack() as stack:
        if len(start) == 1:
            source = start.pop()
            rows, count = source.values, len(source.values)
        else:
            # The system's temporary folder often lies in memory.
            folder = TemporaryDirectory(prefix=".smoothflow-", dir=output.parent)
            path = Path(stack.enter_context(folder))
            notice(f"{reader.name} is large, so its rows are shuffled on disk, in {path}.")
            random = np.random.default_rng(seed)
            every = itertools.chain((start.popleft() for _ in range(2)), batches)
            shuffled = ShuffledTable(reader, every, path, random)
            source, rows, keywords = _streamed(shuffled, model, keywords, random)
            count = shuffled.rows
        notice(f"Fitting {counted(count, 'row')} of {source.name}.")
        with in_command_terms(source, held_out, fitting=True):
            model.fit(rows, checkpoint=checkpoint, **keywords)
    end_if_follower()
    save(model, output)
    print_fit(model)
    notice(f"Saved the model to {output}.")
    if report is not None:
        report_on(model, source, report, rows_in_file=count, validation=held_out, seed=seed)


def _streamed(
    table: ShuffledTable, model: FlowDensity, keywords: dict[str, Any], random: np.random.Generator
) -> tuple[TableFile, pd.DataFrame, dict[str, Any]]:
    """A sample of the table, and the arguments that fit `model` to it and to all other rows."""
    size = min(max(tables.CELLS_IN_MEMORY // table.columns, 2), _MOST_ROWS_SAMPLED)
    sample = table.covering_sample(min(size / table.rows, 1))
    rows, groups = sample.values, keywords["groups"]
    held_groups = None
    if groups is not None and keywords["validation"] is None:
        # The groups are held out here, since the stream must leave them out too.
        with in_command_terms():
            held = choose_held_out(rows, rows[groups], model.validation_fraction, random)
        keywords = keywords | {"groups": None, "validation": rows[held]}
        rows, held_groups = rows[~held], rows[groups][held].unique()
        if groups not in [*(model.columns or ()), *(model.given or ())]:
            model.set_params(types={**(model.types or {}), groups: "ignore"})

    def is_further(values: pd.DataFrame) -> np.ndarray:
        is_new = ~values.index.isin(sample.values.index)
        return is_new if held_groups is None else is_new & ~values[groups].isin(held_groups)

    batch = max(tables.BATCH_CELLS // table.columns, 1)
    return sample, rows, keywords | {"stream": Stream(table, batch, is_further)}
