"""Read a table file twice over: as values for a model, and as cells to write out unchanged."""

import contextlib
import json
import os
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from smoothflow.messages import Message, Option, TableNotice, counted, notify
from smoothflow.tables.errors import SpellingError
from smoothflow.tables.files.sources import UNNAMED_LABELS, Source
from smoothflow.tables.files.totals import TotalFinder
from smoothflow.tables.files.values import Attempt, Expectation, ValueReader
from smoothflow.tables.schema.notation import Conventions, Spelling, remember_spellings
from smoothflow.tables.schema.spelling import SpelledNumbers
from smoothflow.tables.schema.texts import marks, trimmed

if TYPE_CHECKING:
    from smoothflow.tables import FlowDensity, FlowDetector


@dataclass(frozen=True, kw_only=True)
class TableFile:
    """Rows as they were read. Both frames are indexed by the row's number in the file.

    Args:
        cells: every row to write back: the file's own text, or its own types where it has them.
        values: numbers, times and trimmed words, without empty rows and unnamed row labels.
        spellings: how each column of `values` that was read from text was written.
        typed: whether the format stores types, as Parquet and .npy do.
        decimal, separator: the file's marks. Only text has a separator.
        schema: Parquet's own.
    """

    name: str
    cells: pd.DataFrame
    values: pd.DataFrame
    spellings: Mapping[str, Spelling]
    typed: bool
    decimal: str
    separator: str | None
    schema: pa.Schema | None

    @property
    def own_names(self) -> dict[str, str]:
        """For each column of `values`, its name in `cells`, which may differ in letter case."""
        own = [
            name
            for name in self.cells
            if name in self.values or not name.startswith(UNNAMED_LABELS)
        ]
        return dict(zip(self.values.columns, own, strict=True))


@dataclass(kw_only=True)
class TableReader:
    """Reads a file in batches, with the options of `read_table` and these.

    Args:
        model: its columns are found in any letter case, must be what they were in its own table,
            and have its spelling where the file shows none.
        like: a reader that has begun another part of the same table, and serves as a model does.
        used: the columns that matter, by default the model's or all. Others stay text if their
            spelling is in doubt.
        most_columns: a wider table is refused before its rows are read.
        lenient: a cell that cannot be read stays as text among its column's values. It always
            does for a detector, whose job is to find such cells.
    """

    path: str | os.PathLike[str]
    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    skip: int | None = None
    header: bool | None = None
    sheet: str | None = None
    missing: Collection[str] | None = None
    not_missing: Collection[str] | None = None
    day_first: bool | None = None
    first_year: int | None = None
    keep_totals: bool | None = None
    text: Collection[str] | None = None
    model: "FlowDensity | FlowDetector | None" = None
    like: "TableReader | None" = None
    used: Collection[str] | None = None
    most_columns: int | None = None
    lenient: bool = False

    def __post_init__(self) -> None:
        self._source = Source(
            path=Path(self.path),
            sep=self.sep,
            decimal=self.decimal,
            encoding=self.encoding,
            skip=self.skip,
            header=self.header,
            sheet=self.sheet,
            most_columns=self.most_columns,
        )
        self.name = self._source.name
        self._expected = {} if self.model is None else _expectations(self.model)
        self._expected |= {} if self.like is None else self.like._values.expectations()
        self._expected |= dict.fromkeys(_words(self.text), Expectation("words"))
        self._stated = Conventions(
            decimal=self.decimal,
            thousands=self.thousands,
            day_first=self.day_first,
            first_year=self.first_year,
            not_missing=_words(self.not_missing),
        )
        self._values: ValueReader = self._value_reader(self._source)
        self.doubts: list[Message] = []
        """What is wrong with the columns that stayed text, although most of their cells are not."""

    def _value_reader(self, source: Source) -> ValueReader:
        return ValueReader(
            file=self.name,
            stated=self._stated,
            missing=_words(self.missing),
            expected=self._expected,
            separator=source.separator,
            is_typed=source.is_typed,
            is_lenient=self.lenient or hasattr(self.model, "_detection"),
        )

    def batches(self, cells: float) -> Iterator[TableFile]:
        """The file's rows in order, in tables of about this many cells."""
        totals = None if self.keep_totals or self._source.is_typed else TotalFinder(self.name)
        held: list[pd.DataFrame] = []
        for chunk in self._source.chunks():
            self._values.separator = self._source.separator
            if sum(frame.size for frame in held) >= cells:
                batch, held = pd.concat(held), []
                yield self._first_reading(batch, totals, is_last=False)
            held.append(chunk)
        yield self._first_reading(pd.concat(held) if held[1:] else held[0], totals, is_last=True)

    def table_of(self, cells: pd.DataFrame) -> TableFile:
        """The table of any rows that `batches` gave, read as they were then."""
        attempt = self._values.attempt(self._to_parse(cells), is_settled=True)
        self._refuse_errors(attempt)
        return self._table(cells, attempt)

    def _first_reading(
        self, cells: pd.DataFrame, totals: TotalFinder | None, *, is_last: bool
    ) -> TableFile:
        cells = self._retyped(cells)
        attempt = self._values.attempt(named := self._to_parse(cells))
        if totals is not None and (rows := totals.find(attempt.values, is_last=is_last)):
            what = f"Skipped row {rows[0]}, which holds the totals of other rows"
            if len(rows) > 1:
                what = f"Skipped {counted(len(rows), 'row')} of totals, from row {rows[0]} on"
            notify(what, "; ", Option("keep_totals", True), " keeps such rows.", file=self.name)
            cells = cells.drop(index=rows)
            filled = self._to_parse(cells).index
            cells = self._retyped(cells.loc[: filled[-1]] if is_last else cells)
            attempt = self._values.attempt(named := self._to_parse(cells))
        if not is_last and self._looks_ahead(attempt):
            attempt = self._values.attempt(named)
        self._refuse_errors(attempt)
        self._values.settle(attempt)
        self.doubts += [error.args[0] for error in attempt.errors.values()]
        return self._table(cells, attempt)

    def _retyped(self, cells: pd.DataFrame) -> pd.DataFrame:
        sheet = self._source.worksheet
        return cells if sheet is None else sheet.in_stored_types(cells, _words(self.text))

    def _to_parse(self, cells: pd.DataFrame) -> pd.DataFrame:
        """The rows that are not empty, under the model's names, and without row labels."""
        labels = [name for name in cells.columns if name.startswith(UNNAMED_LABELS)]
        cells = cells.drop(columns=labels) if 0 < len(labels) < cells.shape[1] else cells
        # In a table of one column, an empty row is the only way to write a gap.
        if cells.shape[1] > 1 and len(empty := _empty_rows(cells)):
            cells = cells.iloc[np.delete(np.arange(len(cells)), empty)]
        named = cells.set_axis(_matched_names(list(cells.columns), self._expected), axis=1)
        named.attrs = {"file": self.name}
        return named

    def _matters(self, name: str) -> bool:
        if self.used is None:
            return self.model is None or name in self._expected
        return name in self.used

    def _refuse_errors(self, attempt: Attempt) -> None:
        """A stray cell is left for a fit to refuse, since it may leave that column out."""
        for name, error in attempt.errors.items():
            is_fatal = isinstance(error, SpellingError) or name in self._expected
            if is_fatal and self._matters(name):
                raise error

    def _looks_ahead(self, attempt: Attempt) -> bool:
        """Seek the spelling of doubtful columns in later rows; say whether any was found.

        A long log can fill its first batch before it reaches the thirteenth of a month.
        """
        doubtful = {
            name
            for name, error in attempt.errors.items()
            if isinstance(error, SpellingError) and self._matters(name)
        } - self._values.spellings.keys()
        if not doubtful or not Path(self.path).is_file():
            return False
        source, found = replace(self._source), False
        quiet = warnings.catch_warnings(action="ignore", category=TableNotice)
        with quiet, contextlib.closing(source.chunks()) as chunks:
            for chunk in chunks:
                later = self._value_reader(source).attempt(self._to_parse(chunk)[sorted(doubtful)])
                for name in doubtful - later.errors.keys():
                    spelling = later.columns[name].spelling
                    if spelling.day_first is not None or spelling.decimal or spelling.thousands:
                        self._values.spellings[name], found = spelling, True
                        doubtful = doubtful - {name}
                if not doubtful:
                    break
        return found

    def _table(self, cells: pd.DataFrame, attempt: Attempt) -> TableFile:
        values, spellings = attempt.values, dict(self._values.spellings)
        for name, texts in attempt.unreadable.items():
            values[name] = values[name].astype(object).mask(values.index.isin(texts.index), texts)
        values.attrs["file"] = self.name
        remember_spellings(values, spellings)
        if (schema := self._source.schema) is not None:
            values.attrs["stored_types"] = json.dumps(
                {each.name: str(each.type) for each in schema}
            )
        return TableFile(
            name=self.name,
            cells=cells,
            values=values,
            spellings=spellings,
            typed=self._source.is_typed,
            decimal=self._values.decimal,
            separator=self._source.separator,
            schema=self._source.schema,
        )


def read_table(
    path: str | os.PathLike[str],
    sep: str | None = None,
    *,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
    skip: int | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    missing: Collection[str] | None = None,
    not_missing: Collection[str] | None = None,
    day_first: bool | None = None,
    first_year: int | None = None,
    keep_totals: bool = False,
    text: Collection[str] | None = None,
    model: "FlowDensity | FlowDetector | None" = None,
) -> pd.DataFrame:
    r"""A table file as a data frame, read as the commands read it.

    What can mean only one thing needs no option, and a `TableNotice` says what was skipped. What is
    ambiguous is a `ValueError` that names the row and the option.

    Args:
        path: CSV or TSV (also gzipped), Parquet, .xlsx or .npy; "-" is standard input.
        sep: the character between cells, "tab", or "space" for aligned columns.
        decimal, thousands: the marks within numbers.
        encoding: that of a text file which is not UTF-8, such as "cp1252".
        skip: how many lines to pass over before looking for the header.
        header: whether the first row names the columns. Without one they are x0, x1 and so on.
        sheet: a worksheet's name.
        missing: further spellings of a gap, such as "-999".
        not_missing: usual spellings of a gap, such as "NA", that are values here.
        day_first: whether 01/02/2024 is in February.
        first_year: the earliest year that two digits can mean, such as 1930.
        keep_totals: keep a row that is the sum of the others.
        text: columns that stay text, whatever they hold.
        model: a fitted model, whose own table's spelling applies where this file shows none.

    Returns:
        Numbers, times and words. The index holds Parquet's unnamed row labels, or else counts rows
        from 0. An empty row is left out, but keeps its number. Times from several zones are
        objects, each with its own offset.

    Raises:
        ValueError: the file is damaged, or can be read in two ways.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("sales.csv").write_text("day;price\n31.01.2024;1.250,50\n01.02.2024;80,00\n")
        >>> sf.read_table("sales.csv")
                 day   price
        0 2024-01-31  1250.5
        1 2024-02-01    80.0
    """
    reader = TableReader(**locals())
    (table,) = reader.batches(np.inf)
    for doubt in reader.doubts:
        notify(doubt, " The column stays text.")
    values, cells = table.values, table.cells
    positions = cells.index.get_indexer(values.index)
    labels = [name for name in cells if name.startswith(UNNAMED_LABELS) and name not in values]
    if labels:
        levels = [pa.array(cells[name]).take(positions).to_pandas().array for name in labels]
        values.index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else pd.Index(levels[0])
    else:
        values.index = pd.RangeIndex(len(values)) if len(values) == len(cells) else positions
    # The frame counts its rows in its own way, so later messages must not point into the file.
    del values.attrs["file"]
    if not any(spelling.facts() for spelling in table.spellings.values()):
        values.attrs.clear()
    return values


def _words(option: Collection[object] | None) -> list[str]:
    if isinstance(option, str | int | float):
        return [str(option)]
    return [str(word) for word in option or ()]


def _expectations(model: "FlowDensity | FlowDetector") -> dict[str, Expectation]:
    found = {}
    for column in (model.density_ if hasattr(model, "density_") else model)._table_columns():
        if isinstance(column, SpelledNumbers):
            found[column.name] = Expectation(column.nature, column.spelling, column.zone)
        else:
            words = [label for label in column.labels if isinstance(label, str)]
            found[column.name] = Expectation(
                "words" if words else None, labels=words, has_gaps=column.gaps > 0
            )
    return found


def _empty_rows(cells: pd.DataFrame) -> np.ndarray:
    rows = np.arange(len(cells))
    for place in range(cells.shape[1]):
        column = cells.iloc[:, place] if place == 0 else cells.iloc[:, place].iloc[rows]
        is_text = isinstance(column.dtype, pd.StringDtype)
        rows = rows[marks(trimmed(column).is_null()) if is_text else column.isna().to_numpy()]
        if not len(rows):
            break
    return rows


def _matched_names(found: list[str], wanted: Collection[str]) -> list[str]:
    def folded(name: str) -> str:
        return unicodedata.normalize("NFC", name).strip().casefold()

    absent = {folded(name): name for name in wanted if name not in found}
    alike = Counter(map(folded, found))
    return [
        absent.get(folded(name), name) if name not in wanted and alike[folded(name)] == 1 else name
        for name in found
    ]
