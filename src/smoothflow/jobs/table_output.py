"""Where a job's rows go, batch by batch, and what is said about them."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from smoothflow.atomic import PathLike, is_stream
from smoothflow.messages import announce, counted, notify
from smoothflow.outputs import check_output
from smoothflow.tables.files.carrying import beside
from smoothflow.tables.files.reading import TableFile
from smoothflow.tables.files.writing import output_format, write_table


class TableOutput:
    """One output table, which is none of the `inputs`. It takes the form of the table beside it."""

    def __init__(
        self, path: PathLike | None, *, inputs: Sequence[PathLike | None], raw_text: bool
    ) -> None:
        self.path = None if str(path) == "-" else path
        check_output(self.path or "-", inputs=inputs)
        self.is_typed = output_format(path) == "parquet"
        self.raw_text, self.decimal = raw_text, "."
        self._renamed: dict[str, str] = {}
        self._accuracies: list[str] = []

    def keep_accuracy(self, answer: pd.DataFrame) -> None:
        """Keep what an approximate answer says of itself."""
        if "accuracy" in answer.attrs:
            self._accuracies.append(answer.attrs["accuracy"])

    def beside(
        self,
        table: TableFile,
        added: pd.DataFrame,
        *,
        rows: pd.Index | None = None,
        filled: pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """The table's own cells and the new columns, under names that are still free."""
        self.decimal = table.decimal
        for name in added.columns.intersection(table.cells.columns).difference(self._renamed):
            taken = {*added.columns, *table.cells.columns}
            names = (f"{name}_{number}" for number in itertools.count(2))
            self._renamed[name] = free = next(each for each in names if each not in taken)
            notify(f"{table.name} already has a column {name}, so the new one is {free}.")
        added = added.rename(columns=self._renamed)
        return beside(table, added, typed=self.is_typed, rows=rows, filled=filled)

    def write(self, batches: Iterable[pd.DataFrame]) -> int:
        """Write the batches as they come, and return the number of rows."""
        batches = self._counted(batches)
        # The first batch settles the form, and most mistakes show before a file is touched.
        batches = itertools.chain([next(batches)], batches)
        count = write_table(batches, self.path, decimal=self.decimal, raw_text=self.raw_text)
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
