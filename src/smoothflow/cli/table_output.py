"""Where a command's rows go, batch by batch, and what is said about them."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from smoothflow.cli.console import notice
from smoothflow.cli.tables import with_flags
from smoothflow.messages import counted
from smoothflow.tables.files.writing import beside, output_format, write_table
from smoothflow.tables.reading import TableFile


class TableOutput:
    """One output table. Remarks on it wait until it is written, so that each is made once."""

    def __init__(self, path: Path | None, *, decimal: str) -> None:
        self.path = None if str(path) == "-" else path
        self.decimal = decimal
        self.is_text = output_format(path) != "parquet"
        self._remarks: dict[str, None] = {}
        self._accuracies: list[str] = []

    def keep_accuracy(self, answer: pd.DataFrame) -> None:
        """Keep what an approximate answer says of itself."""
        if "accuracy" in answer.attrs:
            self._accuracies.append(with_flags(answer.attrs["accuracy"]))

    def beside(
        self,
        table: TableFile,
        added: pd.DataFrame,
        *,
        rows: pd.Index | None = None,
        filled: pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """The table's own cells and the new columns, under names that are still free."""
        for name in added.columns.intersection(table.cells.columns):
            taken = {*added.columns, *table.cells.columns}
            free = next(
                f"{name}_{n}" for n in range(2, len(taken) + 2) if f"{name}_{n}" not in taken
            )
            remark = f"{table.name} already has a column {name}, so the new one is {free}."
            self._remarks[remark] = None
            added = added.rename(columns={name: free})
        return beside(table, added, self.path, rows=rows, filled=filled)

    def write(self, batches: Iterable[pd.DataFrame]) -> None:
        """Write the batches as they come, then make the remarks."""
        count = write_table(self._watched(batches), self.path, decimal=self.decimal)
        if self._accuracies:
            more = len(self._accuracies) > 1
            notice(
                f"In the first of {len(self._accuracies)} batches: " * more + self._accuracies[0]
            )
        for remark in self._remarks:
            notice(remark)
        if self.path is not None:
            notice(f"Wrote {counted(count, 'row')} to {self.path}.")

    def _watched(self, batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        # A count would garble rows that go to the same terminal.
        shows_progress, count = self.path is not None and sys.stderr.isatty(), 0
        for batch in batches:
            if self.is_text:
                self._look_for_formulas(batch)
            yield batch
            if shows_progress and count:
                print(f"{count + len(batch):,} rows", end="\r", file=sys.stderr)
            count += len(batch)

    def _look_for_formulas(self, batch: pd.DataFrame) -> None:
        # Escaping them would change the user's data for every other reader of the file.
        for name, column in batch.items():
            words = column.astype("string[pyarrow]") if column.dtype.kind in "OU" else None
            if str(name).startswith("=") or (words is not None and words.str.startswith("=").any()):
                remark = (
                    f"Column {name!r} has text that starts with =. It is written unchanged; in a "
                    "spreadsheet, import it as text so that it does not run as a formula."
                )
                self._remarks[remark] = None
