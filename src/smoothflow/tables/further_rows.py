"""The rows that a fit takes from a stream, beyond the table that it holds in memory."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

import pandas as pd

from smoothflow.messages import Message, Option, listed
from smoothflow.tables.schema.categorical import Categorical
from smoothflow.tables.schema.layout import Schema
from smoothflow.tables.schema.rounding import FEWEST_ROWS

_MOST_CELLS_PREVIEWED = 2_000_000
# An unknown word that has this many rows, and this share of all, would leave the model wrong.
_COMMON_ROWS, _COMMON_SHARE = 20, 0.005
_MOST_WORDS_COUNTED = 1000
_ANEW = "must give its data frames anew for each epoch, as a list or a class with __iter__ does"


class FurtherRows:
    """A stream of data frames, which may hold words that the table lacks."""

    def __init__(self, stream: Iterable[pd.DataFrame]) -> None:
        if isinstance(stream, Iterator | pd.DataFrame):
            raise TypeError(Message(Option("stream"), f" {_ANEW}, not a {type(stream).__name__}"))
        self._stream, self._taken, self._has_frames = stream, 0, False
        self._first_pass: Iterator[pd.DataFrame] | None = iter(stream)

    def take_start_if_novel(self, table: pd.DataFrame) -> pd.DataFrame | None:
        """The first frames, if they often hold a word that is rare in `table`; else None.

        Such frames leave the stream, to join the rows that the schema and the split come from.
        """
        assert self._first_pass is not None
        frames, cells = [], 0
        while cells < _MOST_CELLS_PREVIEWED and (frame := next(self._first_pass, None)) is not None:
            frames.append(frame)
            cells += max(frame.size, 1)
        self._has_frames = bool(frames)
        start = pd.concat([table[:0], *frames], ignore_index=True)
        for name in table.columns[[dtype.kind in "Ob" for dtype in table.dtypes]]:
            counts, known = start[name].value_counts(), table[name].value_counts()
            common = counts.index[counts >= max(FEWEST_ROWS, _COMMON_SHARE * len(start))]
            if not common.isin(known.index[known >= FEWEST_ROWS]).all():
                self._taken = len(frames)
                return start
        self._first_pass = itertools.chain(frames, self._first_pass)
        return None

    def frames(self, schema: Schema) -> Iterator[pd.DataFrame]:
        """One pass through the stream. The first refuses a common word that `schema` lacks."""
        first_pass, self._first_pass = self._first_pass, None
        if first_pass is None:
            count = 0
            for count, frame in enumerate(self._stream, 1):
                if count > self._taken:
                    yield frame
            if self._has_frames and not count:
                raise ValueError(Message(Option("stream"), f" {_ANEW}, but it is spent"))
            return
        columns = [column for column in schema.columns if isinstance(column, Categorical)]
        unknown: dict[str, Counter[str]] = {column.name: Counter() for column in columns}
        rows = 0
        for frame in first_pass:
            rows += len(frame)
            for column in [column for column in columns if column.name in frame]:
                cells, counts = frame[column.name], unknown[column.name]
                counts.update(cells[column.is_unknown(cells)].astype(str).value_counts().to_dict())
                unknown[column.name] = Counter(dict(counts.most_common(_MOST_WORDS_COUNTED)))
                _refuse_common(column.name, counts, rows)
            yield frame


def _refuse_common(name: str, counts: Counter[str], rows: int) -> None:
    least = max(_COMMON_ROWS, _COMMON_SHARE * rows)
    if common := [repr(word) for word, count in counts.items() if count >= least]:
        raise ValueError(
            Message(
                f"Column {name!r} often holds {listed(common)} late in ",
                Option("stream"),
                ", but not in the table or the stream's start: shuffle the rows, or put some with "
                "each category in the table",
                column=name,
            )
        )
