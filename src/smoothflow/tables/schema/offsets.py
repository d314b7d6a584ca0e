"""Which offset from UTC a new time is written with, in a column of times from several zones.

The model learns only the instants, so that a row scores the same however its time is written.
"""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from smoothflow.storage import stored
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.schema import zones
from smoothflow.tables.schema.categorical import Categorical
from smoothflow.tables.schema.columns import Column
from smoothflow.tables.schema.rounding import FEWEST_ROWS

_MONTHS, _PARTS_OF_DAY = 12, 8
# In standard errors of the held-out rows' gain.
_CONVINCING = 3.0


@stored("table_offsets")
@dataclass(kw_only=True, eq=False)
class Offsets(Part):
    """The offsets of the column `name`, as `words` such as "+01:00" or "EST".

    Rows fall into groups by the category of a `witness` column, such as a city; the last group is
    for all other rows. A group that keeps to one of the `zones` follows it. Any other draws its
    words by its `shares`, weighted by how each word goes with the month and the hour.

    Args:
        shares: of shape (group, word).
        by_month, by_hour: of shape (12, word) and (8, word).
    """

    name: str
    words: list[str]
    witness: str | None
    zones: list[str | None]
    shares: Array
    by_month: Array
    by_hour: Array

    @classmethod
    def of(cls, name: str, cells: Array, columns: Sequence[Column], values: Array) -> Self | None:
        """From each row's word, or None if none is common enough to be stored."""
        counts = pd.Series(cells).value_counts()
        words = sorted(counts.index[counts >= FEWEST_ROWS])
        if not words:
            return None
        codes = pd.Index(words).get_indexer(cells)
        names, values, codes = [c.name for c in columns], values[codes >= 0], codes[codes >= 0]
        seconds, witness = values[:, names.index(name)], _best_witness(codes, columns, values)
        groups, count = _groups(witness, columns, values)
        minutes = np.array([zones.minutes_east(word) for word in words])[codes]
        instants, members = seconds.astype("datetime64[s]"), groups == np.arange(count)[:, None]
        # A group too small to be stored behaves as the whole column does.
        members[members.sum(axis=1) < FEWEST_ROWS] = True
        shares = [np.bincount(codes[rows], minlength=len(words)) / rows.sum() for rows in members]
        month, hour = _calendar(seconds)
        return cls(
            name=name,
            words=words,
            witness=witness,
            zones=[zones.zone_of_offsets(instants[rows], minutes[rows]) for rows in members],
            shares=np.round(shares, 3),
            by_month=_shares_by(codes, len(words), month, _MONTHS).T.round(3),
            by_hour=_shares_by(codes, len(words), hour, _PARTS_OF_DAY).T.round(3),
        )

    def write(self, columns: Sequence[Column], values: Array) -> pd.Series:
        """The column's times in these rows, each with an offset of its own."""
        exact = values[:, [column.name for column in columns].index(self.name)]
        times, seconds = zones.write_times(exact, "UTC"), np.nan_to_num(exact)
        groups, (month, hour) = _groups(self.witness, columns, values)[0], _calendar(seconds)
        weights = self.shares[groups] * (self.by_month[month] + 1e-4) * (self.by_hour[hour] + 1e-4)
        minutes = np.array([zones.minutes_east(word) for word in self.words])
        for group in np.unique(groups):
            if (zone := self.zones[group]) is not None:
                rows = groups == group
                fits = zones.minutes_at(seconds[rows], zone)[:, None] == minutes
                weights[rows] = np.where(fits, weights[rows] + 1e-12, 1e-30 * weights[rows])
        totals = np.cumsum(weights, axis=1)
        # The times are random already, so they can be the seed.
        random = np.random.default_rng(seconds[:100].view(np.uint64))
        chosen = np.sum(totals < random.random((len(totals), 1)) * totals[:, -1:], axis=1)
        return with_offsets(times, np.array(self.words, dtype=object)[chosen])


def with_offsets(times: pd.Series, words: Array) -> pd.Series:
    """Times as objects, each with the offset that its word names. No dtype holds several."""
    cells = np.full(len(times), pd.NaT, dtype=object)
    for word in pd.unique(words[pd.notna(words)]):
        offset = datetime.timedelta(minutes=zones.minutes_east(word))
        zone = datetime.timezone(offset, word) if word.isalpha() else datetime.timezone(offset)
        cells[words == word] = times[words == word].dt.tz_convert(zone).to_numpy(object)
    return pd.Series(cells, times.index, dtype=object, name=times.name)


def _calendar(seconds: Array) -> tuple[Array, Array]:
    """The month and the part of the day, in UTC."""
    months = seconds.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
    return months % _MONTHS, (seconds % 86400 * _PARTS_OF_DAY // 86400).astype(np.int64)


def _groups(witness: str | None, columns: Sequence[Column], values: Array) -> tuple[Array, int]:
    for column, cells in zip(columns, values.T, strict=True):
        if column.name == witness and isinstance(column, Categorical):
            last = len(column.labels)
            return np.where(cells >= 0, cells, last).astype(np.int64), last + 1
    return np.zeros(len(values), dtype=np.int64), 1


def _shares_by(groups: Array, count: int, codes: Array, kinds: int) -> Array:
    """The shares of the codes in each group, drawn a little towards those in all groups."""
    counts = np.bincount(groups * kinds + codes, minlength=count * kinds).reshape(count, kinds)
    overall = (counts.sum(axis=0) + 1) / (len(codes) + kinds)
    return np.asarray((counts + overall) / (counts.sum(axis=1, keepdims=True) + 1))


def _best_witness(codes: Array, columns: Sequence[Column], values: Array) -> str | None:
    """The column of categories that best predicts the words of held-out rows, if any does."""
    seen, held = np.array_split(np.random.default_rng(0).permutation(len(codes)), 2)

    def scores(witness: str | None) -> Array:
        groups, count = _groups(witness, columns, values)
        shares = _shares_by(groups[seen], count, codes[seen], codes.max() + 1)
        return np.asarray(np.log(shares[groups[held], codes[held]]))

    best, most, alone = None, 0.0, scores(None)
    for name in (column.name for column in columns if isinstance(column, Categorical)):
        gains = scores(name) - alone
        if gains.mean() > max(most, _CONVINCING * gains.std() / np.sqrt(len(gains))):
            best, most = name, gains.mean()
    return best
