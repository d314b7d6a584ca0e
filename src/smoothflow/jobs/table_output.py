"""Where a job's rows go, batch by batch, and what is said about them."""

import itertools
import math
import sys
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from smoothflow.atomic import PathLike, is_stream
from smoothflow.devices import Device
from smoothflow.jobs import source
from smoothflow.jobs.models import file_of, table_model
from smoothflow.jobs.source import Reading
from smoothflow.messages import announce, counted, listed, notify
from smoothflow.outputs import check_output
from smoothflow.tables import FlowDensity, FlowDetector
from smoothflow.tables.files.carrying import carried_cells, fill, spread
from smoothflow.tables.files.forms import common_spelling, in_type, named_type, spelled
from smoothflow.tables.files.reading import TableFile, TableReader
from smoothflow.tables.files.sources import UNNAMED_LABELS
from smoothflow.tables.files.values import decimal_of
from smoothflow.tables.files.writing import output_format, write_table


class TableOutput:
    """One table of a model's answers, written as its input is or else as the model's table was."""

    def __init__(
        self,
        path: PathLike | None,
        model: FlowDensity | FlowDetector,
        *,
        decimal: str | None,
        raw_text: bool,
    ) -> None:
        self.path = None if str(path) == "-" else path
        self.is_typed = output_format(path) == "parquet"
        self.decimal = decimal or decimal_of(model.spellings_.values()) or "."
        self._model, self._raw_text = model, raw_text
        self._like: pa.Schema | None = None
        self._renamed: dict[str, str] = {}
        self._accuracies: list[str] = []
        self._marks_convergence: bool | None = None

    def batches(self, reader: TableReader, *, whole: bool = False) -> Iterator[TableFile]:
        """The input's batches, or the `whole` of it as one. The first settles the output's form."""
        for number, batch in enumerate(reader.batches(math.inf if whole else source.BATCH_CELLS)):
            if number == 0:
                self._like = batch.schema
                if batch.separator != ";" or decimal_of(batch.spellings.values()):
                    self.decimal = batch.decimal
            yield batch

    def keep_accuracy(self, answer: pd.DataFrame) -> None:
        """Keep what an approximate answer says of itself."""
        if "accuracy" in answer.attrs:
            self._accuracies.append(answer.attrs["accuracy"])

    def with_accuracy(self, added: pd.DataFrame, answer: pd.DataFrame) -> pd.DataFrame:
        """The new columns of an answer, with `converged` if the first batch has a row that has not.

        A file's columns cannot change midway, so a notice names the rows that only come later.
        """
        self.keep_accuracy(answer)
        unconverged = list(answer.attrs.get("unconverged", ()))
        if self._marks_convergence is None:
            self._marks_convergence = bool(unconverged)
        if self._marks_convergence:
            return added.assign(converged=~np.isin(np.arange(len(added)), unconverged))
        if unconverged:
            rows = listed(added.index[unconverged].unique(), 20)
            notify(f"The answer has not converged in these rows: {rows}.")
        return added

    def in_form(self, drawn: pd.DataFrame) -> pd.DataFrame:
        """Some of the model's columns, with the spelling or the stored types of its own table."""
        spellings, stored = self._model.spellings_, self._model._fitted.names.stored_types
        kinds, columns = self._model.types_["kind"], {}
        for name, values in drawn.items():
            if not self.is_typed:
                values = spelled(values, spellings.get(name), self.decimal)
            elif (kind := named_type(stored.get(name, ""))) is not None:
                is_text = kind in (pa.string(), pa.large_string())
                values = in_type(
                    spelled(values, spellings.get(name), self.decimal) if is_text else values, kind
                )
            elif kinds[name] == "integer" and values.dtype.kind == "f":
                values = in_type(values, pa.int64())
            columns[name] = values
        return pd.DataFrame(columns, drawn.index)

    def as_cells(self, values: pd.Series, table: TableFile, name: str) -> pd.Series:
        """Values of the column `name` as text, as the table would hold them."""
        spelling = common_spelling(table.spellings.get(name), self._model.spellings_.get(name))
        return spelled(values, spelling, self.decimal)

    def beside(
        self,
        table: TableFile,
        added: pd.DataFrame,
        *,
        rows: pd.Index | None = None,
        filled: pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """The table's own cells, and the new columns under names that are still free.

        Args:
            added: one row for each of `rows` that is not empty. An empty row stays empty.
            rows: the numbers of the rows to write, which may repeat; by default all.
            filled: new values for some cells, in the rows of `added`.
        """
        rows = table.cells.index if rows is None else rows
        cells = carried_cells(table, rows, typed=self.is_typed)
        if filled is not None:
            fill(cells, table, spread(filled, table, rows), self._model.spellings_, self.decimal)
        if not self.is_typed:
            cells = cells.rename(columns=_label_names(table))
        for name in added.columns.intersection(cells.columns).difference(self._renamed):
            self._renamed[name] = free = _free_name(name, {*added.columns, *cells.columns})
            notify(f"{table.name} already has a column {name}, so the new one is {free}.")
        return pd.concat([cells, spread(added.rename(columns=self._renamed), table, rows)], axis=1)

    def write(self, batches: Iterable[pd.DataFrame]) -> int:
        """Write the batches as they come, and return the number of rows."""
        batches = self._counted(batches)
        # The first batch settles the form, and most mistakes show before a file is touched.
        batches = itertools.chain([next(batches)], batches)
        count = write_table(
            batches, self.path, decimal=self.decimal, raw_text=self._raw_text, like=self._like
        )
        if number := len(self._accuracies):
            notify(f"In the first of {number} batches: " * (number > 1), self._accuracies[0])
        if self.path is not None:
            announce(f"Wrote {counted(count, 'row')} to {self.path}.")
        return count

    def _counted(self, batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        # A count would garble rows that go to the same terminal.
        shows_progress = self.path is not None and not is_stream(self.path) and sys.stderr.isatty()
        count = 0
        for batch in batches:
            yield batch
            if shows_progress and count:
                print(f"{count + len(batch):,} rows", end="\r", file=sys.stderr)
            count += len(batch)


def _free_name(name: str, taken: Collection[str]) -> str:
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)


def _label_names(table: TableFile) -> dict[str, str]:
    """Names for people, in place of those under which Parquet holds pandas' row labels."""
    described = (table.schema and table.schema.pandas_metadata) or {}
    given = {each.get("field_name"): each.get("name") for each in described.get("columns", ())}
    names: dict[str, str] = {}
    for stored in [name for name in table.cells if name.startswith(UNNAMED_LABELS)]:
        names[stored] = _free_name(
            str(given.get(stored) or "index"), {*table.cells, *names.values()}
        )
    return names


def open_job(
    model: Any,
    table: PathLike | None,
    output: PathLike | None,
    raw_text: bool,
    device: Device,
    reading: Reading,
) -> tuple[FlowDensity, TableOutput]:
    """The model and the output of a job, once the output's path is known to be safe."""
    check_output(output or "-", inputs=[table, file_of(model)])
    density = table_model(model, device)
    stated = (reading or {}).get("decimal")
    return density, TableOutput(output, density, decimal=stated, raw_text=raw_text)


def strangest_rows(
    reader: TableReader, scored: Iterator[tuple[TableFile, pd.DataFrame]], count: int
) -> tuple[TableFile, pd.DataFrame]:
    """The `count` rows of lowest percentile, with their scores."""
    cells = scores = None
    for batch, new in scored:
        scores = pd.concat([scores, new])
        scores = scores.sort_values("percentile", kind="stable", na_position="first")[:count]
        cells = pd.concat([cells, batch.cells]).loc[scores.index]
    return reader.table_of(cells), scores


def brief(answer: pd.DataFrame) -> pd.DataFrame:
    """Scores and probabilities with the seven digits that the networks compute."""
    rough = answer.filter(regex="^(log_density|percentile|surprise|cdf|p_.*)$")
    return answer.astype(dict.fromkeys(rough.columns, np.float32))
