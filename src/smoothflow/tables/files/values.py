"""From a file's cells to values. Each column speaks for itself, then the file, then the model."""

import contextlib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from smoothflow.messages import Option, listed, notify
from smoothflow.tables.errors import CellError, SpellingError
from smoothflow.tables.schema.notation import Conventions, Spelling
from smoothflow.tables.schema.offsets import with_offsets
from smoothflow.tables.schema.parsing import (
    GAP_WORDS,
    Nature,
    Parsed,
    as_pandas,
    like,
    parse,
    parse_text,
)
from smoothflow.tables.schema.texts import are_among, bytes_of, distinct, trimmed, without
from smoothflow.tables.schema.unreadable import read_the_readable

_MOST_CATEGORIES_COMPARED = 1000


@dataclass(frozen=True)
class Expectation:
    """What a model, or a declaration, says of a column. Its `labels` are never gaps."""

    nature: Nature | None
    spelling: Spelling = field(default_factory=Spelling)
    zone: str | None = None
    labels: Collection[str] = ()
    has_gaps: bool = False


_NOTHING_EXPECTED = Expectation(None)


@dataclass
class Attempt:
    """Some rows' columns as far as they could be read. Those with `errors` are text."""

    columns: dict[str, Parsed] = field(default_factory=dict)
    errors: dict[str, CellError] = field(default_factory=dict)
    words: dict[str, list[str]] = field(default_factory=dict)
    """For each column that was text, its first distinct words; none if it holds no words."""
    is_na_a_word: bool | None = None
    unreadable: dict[str, pd.Series] = field(default_factory=dict)
    """The cells that a lenient reader left as gaps, where it could not read them."""

    @cached_property
    def values(self) -> pd.DataFrame:
        arrays = {name: _array_of(parsed) for name, parsed in self.columns.items()}
        index = next(iter(self.columns.values())).values.index
        return pd.DataFrame(arrays, index=index, copy=False)


@dataclass(kw_only=True)
class ValueReader:
    """Reads one file's columns, and keeps to what its earlier rows have settled."""

    file: str
    stated: Conventions
    missing: Collection[str]
    expected: Mapping[str, Expectation]
    separator: str | None
    is_typed: bool
    is_lenient: bool = False

    def __post_init__(self) -> None:
        self.spellings: dict[str, Spelling] = {}
        self._natures: dict[str, Nature] = {}
        self._is_na_a_word: bool | None = None
        self._noticed: set[str] = set()
        words = [word.replace(",", ".").replace("−", "-") for word in self.missing]
        codes = pd.to_numeric(np.array(words, dtype=object), errors="coerce")
        self._codes = codes[pd.notna(codes)].tolist()

    @property
    def decimal(self) -> str:
        """The mark that is stated, or else that most columns have."""
        return self.stated.decimal or decimal_of(self.spellings.values()) or "."

    def expectations(self) -> dict[str, Expectation]:
        """What these rows lead one to expect of another file of the same table."""
        return {
            name: Expectation(self._natures.get(name), each)
            for name, each in self.spellings.items()
        }

    def attempt(self, cells: pd.DataFrame, *, is_settled: bool = False) -> Attempt:
        """Read the cells. Rows that were read before are read `is_settled`, in the same way."""
        result, texts = Attempt(), {}
        columns = dict(cells.items())
        for name, column in columns.items():
            if self._is_text(column):
                texts[name], result.words[name] = self._text(column), []
                self._try(
                    result, column, texts[name], self._conventions(name, is_settled), is_settled
                )
            else:
                result.columns[name] = self._typed(column)
        shown = [parsed.spelling for parsed in result.columns.values()]
        for name, error in list(result.errors.items()):
            if isinstance(error, SpellingError):
                conventions = self._with_other_evidence(name, shown, is_settled)
                self._try(result, columns[name], texts[name], conventions, is_settled)
        for name in list(result.errors) if self.is_lenient else ():
            self._try_leniently(result, columns[name], shown, is_settled)

        result.is_na_a_word = self._is_na_a_word
        if result.is_na_a_word is None and not is_settled:
            if any("NA" in parsed.gaps for parsed in result.columns.values()):
                result.is_na_a_word = False
            elif any(0 < text.null_count < len(text) for text in texts.values()):
                result.is_na_a_word = None if self.missing else True
        for name, text in texts.items():
            if (parsed := result.columns[name]).nature == "words":
                self._read_words(result, columns[name], text, parsed)
        return result

    def settle(self, attempt: Attempt) -> None:
        """Keep to this reading from now on, and point out what its author may not have meant."""
        self._is_na_a_word = attempt.is_na_a_word
        for name, parsed in attempt.columns.items():
            if name not in attempt.errors and _has_values(parsed.values):
                self._natures[name] = parsed.nature
            if parsed.nature == "words":
                self.spellings.pop(name, None)
                if (
                    name in attempt.words
                    and name not in self._noticed
                    and name not in attempt.errors
                ):
                    self._notice_words(name, parsed, attempt.words[name])
            elif name in attempt.words:
                spelling, earlier = parsed.spelling, self.spellings.get(name)
                self.spellings[name] = replace(spelling, **earlier.facts()) if earlier else spelling

    def _is_text(self, cells: pd.Series) -> bool:
        return not self.is_typed and isinstance(cells.dtype, pd.StringDtype)

    def _text(self, cells: pd.Series) -> pa.Array:
        text = trimmed(cells)
        if not self.missing:
            return text
        return without(text, are_among(text, self.missing))

    def _conventions(self, name: str, is_settled: bool) -> Conventions:
        earlier, stated = self.spellings.get(name), self.stated
        if earlier is None and name not in self.expected:
            return replace(stated, wary=self.separator != ",")
        earlier = earlier or Spelling()
        return replace(
            stated,
            decimal=stated.decimal or decimal_of([earlier]),
            day_first=earlier.day_first if stated.day_first is None else stated.day_first,
            first_year=stated.first_year or (earlier.first_year if is_settled else None),
            wary=self.separator != ",",
            usual=self._usual(name, only_unit=True),
        )

    def _usual(self, name: str, *, only_unit: bool) -> Spelling:
        usual = self.expected[name].spelling if name in self.expected else Spelling()
        return (
            Spelling(positive=usual.positive, first_year=usual.first_year) if only_unit else usual
        )

    def _with_other_evidence(
        self, name: str, shown: list[Spelling], is_settled: bool
    ) -> Conventions:
        """For a column that does not show its own spelling: the file's, or else the model's."""
        own, shown = self._conventions(name, is_settled), [*shown, *self.spellings.values()]
        orders = {spelling.day_first for spelling in shown} - {None}
        # Commas between the cells go with decimal points, wherever spreadsheets write them.
        decimal = decimal_of(shown) or ("." if self.separator == "," else None)
        return replace(
            own,
            decimal=own.decimal or (None if own.thousands else decimal),
            day_first=orders.pop() if own.day_first is None and len(orders) == 1 else own.day_first,
            usual=self._usual(name, only_unit=False),
            wary=self.separator == ";",
        )

    def _try(
        self,
        result: Attempt,
        cells: pd.Series,
        text: pa.Array,
        conventions: Conventions,
        is_settled: bool,
    ) -> None:
        name = str(cells.name)
        expected = self.expected.get(name, _NOTHING_EXPECTED)
        earlier = self._natures.get(name)
        nature = expected.nature or (earlier if is_settled or earlier != "numbers" else None)
        result.errors.pop(name, None)
        try:
            parsed = parse_text(cells, text, conventions, nature=nature, zone=expected.zone)
            if earlier == "numbers" and parsed.nature == "words" and not parsed.values.count():
                parsed = parse_text(cells, text, conventions, nature=earlier)
            result.columns[name] = self._without_codes(parsed)
        except CellError as error:
            result.columns[name], result.errors[name] = Parsed("words", cells), error

    def _try_leniently(
        self, result: Attempt, cells: pd.Series, shown: list[Spelling], is_settled: bool
    ) -> None:
        """Read a column again without the cells that stand in the way, if there are only such."""
        name = str(cells.name)

        def read(some: pd.Series) -> Parsed:
            trial, text = Attempt(), self._text(some)
            self._try(trial, some, text, self._conventions(name, is_settled), is_settled)
            if isinstance(trial.errors.get(name), SpellingError):
                conventions = self._with_other_evidence(name, shown, is_settled)
                self._try(trial, some, text, conventions, is_settled)
            if trial.errors:
                raise trial.errors[name]
            return trial.columns[name]

        with contextlib.suppress(CellError):
            result.columns[name], marks = read_the_readable(cells, read)
            result.unreadable[name] = cells[marks]
            del result.errors[name]

    def _without_codes(self, parsed: Parsed) -> Parsed:
        """Numbers with gaps in place of codes such as -999, however those were written."""
        if not self._codes or parsed.values.dtype.kind not in "iuf":
            return parsed
        codes = np.array(self._codes)
        if parsed.values.dtype == "float32":
            codes = np.clip(codes, -3.4028235e38, 3.4028235e38).astype(np.float32)
        return replace(parsed, values=parsed.values.mask(parsed.values.isin(codes)))

    def _typed(self, cells: pd.Series) -> Parsed:
        """A column that has a type of its own, in pandas' usual types where they have it."""
        values = cells
        if isinstance(cells.dtype, pd.ArrowDtype):
            array = pa.array(cells)
            if pa.types.is_decimal(array.type):
                values = parse(cells).values
            elif pa.types.is_nested(array.type):
                texts = [None if value is None else str(value) for value in array.to_pylist()]
                values = like(cells, as_pandas(pa.array(texts, pa.string())).array)
            elif not (pa.types.is_date(array.type) or pa.types.is_time(array.type)):
                values = like(cells, as_pandas(array).array)
        if values.dtype.kind in "iuf":
            return self._without_codes(Parsed("numbers", values))
        if self.missing:
            values = values.mask(values.astype(str).isin(self.missing))
        stated = self.stated
        if values.dtype.kind == "O" and (
            stated.decimal or stated.thousands or stated.first_year or stated.day_first is not None
        ):
            return parse(values, stated)
        return Parsed("times" if values.dtype.kind == "M" else "words", values)

    def _read_words(
        self, result: Attempt, cells: pd.Series, text: pa.Array, parsed: Parsed
    ) -> None:
        name, found = str(cells.name), text.unique().drop_null()
        expected = self.expected.get(name, _NOTHING_EXPECTED)
        gaps = set(GAP_WORDS) - {*self.stated.not_missing, *expected.labels}
        is_gap = are_among(found, gaps)
        words = found.filter(~is_gap)[: _MOST_CATEGORIES_COMPARED + 1].to_pylist()
        taken = found.filter(is_gap).to_pylist()
        if not words:
            result.columns[name] = Parsed("numbers", like(cells, np.full(len(cells), np.nan)))
            return
        if "NA" in taken:
            are_countries = all(re.fullmatch("[A-Z]{2}", word) for word in words)  # Namibia
            if are_countries or (result.is_na_a_word and not expected.has_gaps):
                taken.remove("NA")
        text = without(text, are_among(text, taken)) if taken else text
        if bytes_of(found)[0].max() > 127 and _differ_when_composed(found, expected.labels):
            codes, found = distinct(text)
            composed = [_composed(word, expected.labels) for word in found.to_pylist()]
            text = pa.array(composed, text.type).take(pa.array(codes, mask=codes < 0))
        result.columns[name] = replace(
            parsed, values=like(cells, as_pandas(text).array), gaps=taken
        )
        result.words[name] = words

    def _notice_words(self, name: str, parsed: Parsed, labels: list[str]) -> None:
        if parsed.gaps:
            self._noticed.add(name)
            words = sorted(parsed.gaps)
            notify(
                f"Read {listed(map(repr, words))} in {name} as a gap; ",
                Option("not_missing", words[:1]),
                " keeps it.",
                column=name,
            )
        if len(labels) > _MOST_CATEGORIES_COMPARED or len(set(map(_bare, labels))) == len(labels):
            return
        first: dict[str, str] = {}
        for word in parsed.values.value_counts().index.tolist():
            bare = _bare(word)
            # Short codes differ in case on purpose: genotypes, elements, units.
            if len(bare) > 2 and first.setdefault(bare, word) != word:
                self._noticed.add(name)
                row = int(parsed.values.index[parsed.values == word][0])
                notify(
                    f"Row {row} spells {name} {word!r} and others {first[bare]!r}; these count as "
                    "two categories.",
                    row=row,
                    column=name,
                )
                break


def _array_of(parsed: Parsed) -> Any:
    if parsed.offsets is not None:
        # A time with no offset, beside those with one, was read as UTC.
        return with_offsets(parsed.values, np.where(pd.isna(parsed.offsets), "Z", parsed.offsets))
    return parsed.values.values if parsed.nature == "numbers" else parsed.values.array


def _has_values(column: pd.Series) -> bool:
    return bool(len(column) and (pd.notna(column.array[0]) or column.count()))


def _composed(word: str, known: Collection[str]) -> str:
    """macOS stores an accent as a separate character, and web pages have spaces of their own."""
    word = unicodedata.normalize("NFC", word)
    return word.replace("\u00a0", " ") if "\u00a0" in word and word not in known else word


def _differ_when_composed(words: pa.Array, known: Collection[str]) -> bool:
    return any(_composed(word, known) != word for word in words.to_pylist())


def _bare(word: str) -> str:
    return unicodedata.normalize("NFKC", word).casefold().rstrip(".")


def decimal_of(spellings: Collection[Spelling]) -> str | None:
    """The decimal mark that most columns show, by itself or by their thousands mark."""
    implied = {".": ",", ",": "."}
    marks = Counter(each.decimal or implied.get(each.thousands or "") for each in spellings)
    return max(".,", key=marks.__getitem__) if marks["."] != marks[","] else None
