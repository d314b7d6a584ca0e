"""A table too large for memory, shuffled on disk so that any share of it is a random sample.

Files are often sorted, by time or by subject, so their first rows say little about the rest.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import feather

from smoothflow.tables.files.reading import TableFile, TableReader
from smoothflow.tables.schema.limits import MOST_CATEGORIES


class ShuffledTable:
    """Each batch is shuffled into a file of its own; a share of the table is that share of each."""

    def __init__(
        self,
        reader: TableReader,
        batches: Iterable[TableFile],
        folder: Path,
        random: np.random.Generator,
    ) -> None:
        self.rows = 0
        self._files: list[Path] = []
        telling = None
        for batch in batches:
            cells = pd.concat([telling, batch.cells.loc[_telling_rows(batch.values)]])
            telling = cells.loc[_telling_rows(reader.table_of(cells).values)]
            self._types, self.columns = batch.cells.dtypes, batch.cells.shape[1]
            self.rows += len(batch.values)
            # Positions stand for the names, since one of those could be "row".
            cells = batch.cells.loc[batch.values.index].set_axis(
                [str(n) for n in range(self.columns)], axis=1
            )
            table = pa.Table.from_pandas(cells.reset_index(), preserve_index=False, nthreads=1)
            self._files.append(folder / str(len(self._files)))
            shuffled = table.take(random.permutation(len(table)))
            feather.write_feather(shuffled, self._files[-1], compression="uncompressed")
        self._telling: pd.DataFrame = telling
        self.reader = reader

    def share(self, start: float, end: float) -> TableFile:
        """The rows between two points of the shuffled table, which runs from 0 to 1."""
        return self.reader.table_of(self._cells(start, end))

    def batches(self, cells: int) -> Iterator[TableFile]:
        """All rows, in shares of about so many cells."""
        count = -(-self.rows // max(cells // self.columns, 1))
        return (self.share(part / count, (part + 1) / count) for part in range(count))

    def covering_sample(self, share: float) -> TableFile:
        """The first `share` of the rows, and the few others that hold what those rows lack.

        Inferred ranges, categories and gaps then hold for the whole table.
        """
        cells = pd.concat([self._cells(0, share), self._telling])
        chosen = np.arange(len(cells)) < len(cells) - len(self._telling)
        chosen, cells = chosen[~cells.index.duplicated()], cells[~cells.index.duplicated()]
        chosen |= cells.index.isin(_telling_rows(self.reader.table_of(cells).values))
        return self.reader.table_of(cells[chosen].sort_index())

    def _cells(self, start: float, end: float) -> pd.DataFrame:
        pieces = []
        for file in self._files:
            table = feather.read_table(file, memory_map=True)
            # `take` copies, so that the file's pages leave memory with the map.
            pieces.append(table.take(np.arange(round(start * len(table)), round(end * len(table)))))
        joined = pa.concat_tables(pieces)
        cells = joined.drop_columns("row").to_pandas(
            ignore_metadata=True, types_mapper=pd.ArrowDtype
        )
        cells = cells.set_axis(self._types.index, axis=1).astype(self._types)
        return cells.set_axis(pd.Index(joined["row"].to_numpy(), name="row"))


@dataclass(frozen=True)
class Stream:
    """The rows that `keep` marks, about so many `cells` at a time; it can be read again."""

    table: ShuffledTable
    cells: int
    keep: Callable[[pd.DataFrame], np.ndarray]

    def __iter__(self) -> Iterator[pd.DataFrame]:
        for batch in self.table.batches(self.cells):
            values = batch.values
            yield values[self.keep(values)]


def _telling_rows(values: pd.DataFrame) -> pd.Index:
    """For each column, the first rows with its extremes, a gap, each category and a stray word."""
    rows = []
    for _, column in values.items():
        gaps = column.isna()
        rows.extend(column.index[gaps][:1])
        column = column[~gaps]
        if column.dtype.kind not in "iufmM":
            column = column.drop_duplicates().astype(str)
            if len(column) <= MOST_CATEGORIES:
                rows.extend(column.index)
                continue
            rows.extend(column.index[pd.to_numeric(column, errors="coerce").isna()][:1])
        if len(column):
            rows.extend(column.index[[column.argmin(), column.argmax()]])
    return pd.Index(np.unique(np.array(rows, dtype=np.int64)), name="row")


def sampled_rows(
    reader: TableReader,
    batches: Iterable[TableFile],
    size: int,
    random: np.random.Generator,
    *,
    strata: Callable[[pd.DataFrame], np.ndarray],
) -> tuple[TableFile, int]:
    """A reservoir sample of a table, in the file's order, and the number of rows that it saw.

    `strata` labels the rows of a batch, and the sample holds up to `size` rows of each label.
    """
    cells = lots = None
    count = 0
    for batch in batches:
        values = batch.values
        drawn = pd.DataFrame({"stratum": strata(values), "lot": random.random(len(values))})
        lots = pd.concat([lots, drawn.set_axis(values.index)])
        lots = lots.sort_values("lot").groupby("stratum").head(size)
        cells = pd.concat([cells, batch.cells]).loc[lots.index.sort_values()]
        count += len(values)
    return reader.table_of(cells), count
