"""Dates and times as people write them, in the years 1 to 9999."""

import datetime
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from smoothflow.messages import Option
from smoothflow.tables.errors import SpellingError, UnreadableTextError
from smoothflow.tables.parts import Array
from smoothflow.tables.schema import zones
from smoothflow.tables.schema.notation import MONTHS, Conventions, Spelling
from smoothflow.tables.schema.texts import bytes_of, distinct, groups, matches

_NAME = rf"(?P<name>{'|'.join(MONTHS)}|sept|{'|'.join(month[:3] for month in MONTHS)})\.?"
_DAY = r"(?P<day>\d\d?)(?P<ordinal>st|nd|rd|th)?"
_WEEKDAY = r"(?:(?P<weekday>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6})\.?,? +)?"
_SPACE = "[ \u00a0\u202f]"
_CLOCK = (
    r"(?P<hour>\d{1,3}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    rf"(?:{_SPACE}?(?P<half>[ap]\.?m\.?))?"
)
_ZONE = r"(?: ?(?P<zone>(?:utc|gmt)?[+-]\d\d?(?::?\d\d)?|[a-z]{1,5}))?"
_TIME = rf"(?:(?:T|:|,? +| at ){_CLOCK}{_ZONE})?"
_DATES = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<one>\d\d?)[-/.](?P<two>\d\d?)[-/.](?P<year>\d{4}|\d\d)",
    rf"{_DAY}\.?[-/ ]?{_NAME},?[-/ ]?(?P<year>\d{{4}}|\d\d)",
    rf"{_NAME}[-/ ]+{_DAY}(?:, *|[-/ ])(?P<year>\d{{4}}|\d\d)",
    rf"(?P<year>\d{{4}})[-/ ]{_NAME}[-/ ]{_DAY}",
)
_SHORT_MONTH = rf"{_NAME}-(?P<year>\d\d)"
_COMPACT = r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)"
_FORMS = tuple(
    f"(?i:{form})"
    for form in (
        *(_WEEKDAY + date + _TIME for date in _DATES),
        r"(?P<year>[12]\d{3})[-/](?P<month>\d\d)",
        r"(?P<month>\d\d?)/(?P<year>[12]\d{3})",
        rf"{_NAME},?[-/ ](?P<year>\d{{4}})",
        _SHORT_MONTH,
        rf"(?P<year>\d{{4}})[-/ ]{_NAME}",
        rf"{_COMPACT}(?:T(?P<hour>\d\d):?(?P<minute>\d\d):?(?P<second>\d\d)?{_ZONE})?",
        rf"{_WEEKDAY}{_NAME} +{_DAY} {_CLOCK}{_ZONE} (?P<year>\d{{4}})",
        r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)[T ](?P<hour>\d\d)(?P<minute>\d\d)?",
    )
)
_NUMERIC = ("year", "month", "day", "one", "two", "hour", "minute", "second")
_USUAL_FIRST_YEAR = 1969
_YEARS_AHEAD = 19
_FEW = 8
ISO = r"\d{4}-[01]\d-[0-3]\d(?:[T ]\d\d:\d\d[\d:.]*)?"
HOLDS_DATES = "holds dates"


class Fields(NamedTuple):
    """Texts taken apart: each one's form (-1 for none), its numbers (-1 if absent) and words."""

    form: Array
    numbers: dict[str, Array]
    words: dict[str, Array]
    narrow: set[str]
    """The fields that some text writes with a single digit."""
    short_year: Array

    @classmethod
    def of(cls, text: pa.Array, forms: tuple[str, ...]) -> "Fields":
        size = len(text)
        numbers = {name: np.full(size, -1) for name in (*_NUMERIC, "fraction")}
        words = {name: np.full(size, "", dtype=object) for name in ("name", "half", "zone")}
        fields = cls(np.full(size, -1), numbers, words, set(), np.zeros(size, dtype=bool))
        for number, form in enumerate(forms):
            rows = np.flatnonzero(fields.form < 0)
            rows = rows[matches(text.take(rows), form)] if len(rows) else rows
            if len(rows):
                fields.form[rows] = number
                for name, part in groups(text.take(rows), form)[1].items():
                    fields._record(name, rows, part)
        named = words["name"] != ""
        starts = [month[:3].lower() for month in MONTHS]
        numbers["month"][named] = [starts.index(x[:3].lower()) + 1 for x in words["name"][named]]
        return fields

    def _record(self, name: str, rows: Array, part: pa.Array) -> None:
        which, found = distinct(part)
        listed = found.to_pylist()
        if name in self.words:
            self.words[name][rows] = np.array(listed, dtype=object)[which]
        elif name in self.numbers:
            if name == "fraction":
                listed = [each[:6].ljust(6, "0") for each in listed]
            self.numbers[name][rows] = np.array([int(each or -1) for each in listed])[which]
            if any(len(each) == 1 for each in listed):
                self.narrow.add(name)
            if name == "year":
                self.short_year[rows] = np.array([len(each) == 2 for each in listed])[which]

    def microseconds(self) -> tuple[Array, Array]:
        """The time since midnight, and marks of the clocks that can show it."""
        hour, minute, second, fraction = (
            np.maximum(self.numbers[name], 0) for name in ("hour", "minute", "second", "fraction")
        )
        half = pd.Series(self.words["half"]).str[:1].str.lower().to_numpy()
        is_valid = (minute < 60) & (second <= 60) & ((half == "") | (hour <= 12))
        hour = np.where(half == "", hour, hour % 12 + 12 * (half == "p"))
        return ((hour * 60 + minute) * 60 + second) * 10**6 + fraction, is_valid


def days_of(year: Array, month: Array, day: Array) -> Array:
    """The dates, with NaT for those that do not exist."""
    first = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    dates = first.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    exists = (year >= 1) & (year <= 9999) & (month >= 1) & (month <= 12)
    exists &= dates.astype("datetime64[M]") == first
    return np.where(exists, dates, np.datetime64("NaT", "D"))


def look_like_times(text: pa.Array) -> Array:
    """Marks the texts that have the form of a date or a clock time."""
    return matches(text, "|".join([*_FORMS, f"(?i:{_CLOCK})"]))


def are_dates(sample: pa.Array) -> bool:
    """Whether most of these cells, which hold no gaps, are dates that exist."""
    # Bare digits are numbers first, and 1.2.10 is a version.
    lookalikes = matches(sample, r"\d+|\d\.\d\d?\.\d\d|\d\d\.\d\.\d\d")
    if 2 * np.sum(matches(sample, "|".join(_FORMS)) & ~lookalikes) <= len(sample):
        return False
    fields = Fields.of(sample, _FORMS)
    year, month, day = (fields.numbers[name] for name in ("year", "month", "day"))
    if np.all((day < 0) & (month == (year + 1) % 100)):
        return False  # Seasons, such as 2011-12.
    is_short = matches(sample, f"(?i:{_SHORT_MONTH})")
    if is_short.any() and not _are_years(year[is_short], month[is_short]):
        return False
    orders = ("dmy", "mdy", "ymd")
    exist = max(np.sum(~np.isnat(_dates(fields, order, 2000))) for order in orders)
    return bool(exist > 0.9 * np.sum(fields.form >= 0) or exist == len(sample) - 1 > 1)


def _are_years(numbers: Array, months: Array) -> bool:
    """Whether the numbers in such texts as Oct-22 cannot well be days of the month."""
    if np.any((numbers == 0) | (numbers > 31)):
        return True
    # Days would be spread over their month. Years lie close together, with many months in each.
    return bool(np.ptp(numbers) < 20 and len({*zip(numbers, months, strict=True)}) >= 12)


def are_clock_times(sample: pa.Array) -> bool:
    """Whether nearly all cells are times of day or durations. A few, as 1:10, may be labels."""
    is_clock = matches(sample, f"(?i:{_CLOCK})") & ~matches(sample, r".*:[6-9]\d.*")
    return bool(is_clock.mean() > 0.9 and len(sample.unique()) > _FEW)


def plain_times(text: pa.Array) -> tuple[Array, Spelling] | None:
    """The times if all are in ISO's form, with no offset: the fast way."""
    head = text.drop_null()[:200]
    if not len(head) or not matches(head, ISO).all():
        return None
    try:
        times = pc.cast(text, pa.timestamp("us")).to_numpy(zero_copy_only=False, writable=True)
    except pa.ArrowInvalid:
        return None
    if np.any(times < zones.EARLIEST):
        return None
    longest = text[int(np.diff(bytes_of(text)[1]).argmax())].as_py()
    clock = {10: "", 13: "%H", 16: "%H:%M", 19: "%H:%M:%S"}.get(len(longest))
    clock = f"%H:%M:%S.%{len(longest) - 20}f" if clock is None else clock
    return times, Spelling(layout="%Y-%m-%d" + longest[10:11] + clock)


def read_clock_times(text: pa.Array) -> tuple[pd.Series, Spelling]:
    """Distinct texts such as 22:28, none a gap, as the time since midnight."""
    forms = (f"(?i:{_CLOCK})",)
    fields = Fields.of(text, forms)
    microseconds, is_valid = fields.microseconds()
    _refuse_strays(text, is_valid & (fields.form >= 0), "holds clock times", "13:45")
    durations = pd.Series(microseconds.astype("timedelta64[us]"))
    return durations, Spelling(layout=_layout(text, fields, forms, "dmy"))


def read_dates(
    text: pa.Array, conventions: Conventions, zone: str | None
) -> tuple[pd.Series, Spelling, Array | None]:
    """Distinct texts, none a gap, as times. Beside times with offsets, others are in `zone`.

    Times from several zones come in UTC, and with each one's offset as it was written.
    """
    fields = Fields.of(text, _FORMS)
    example = "2024-01-31 or 2024-01-31 13:45:00+01:00"
    _refuse_strays(text, fields.form >= 0, HOLDS_DATES, example)
    order = _order(fields, conventions)
    first_year = _first_year(fields, order, conventions) if fields.short_year.any() else None
    microseconds, is_valid = fields.microseconds()
    clock = _dates(fields, order, first_year or 0) + microseconds.astype("timedelta64[us]")
    is_valid &= ~np.isnat(clock) & (microseconds <= 86400 * 10**6)
    which, words = pd.factorize(fields.words["zone"])
    minutes = np.array([zones.minutes_east(word) for word in words])[which]
    has_offset = fields.words["zone"] != ""
    _refuse_strays(text, is_valid & (np.isnan(minutes) != has_offset), HOLDS_DATES, example)

    found = offsets = None
    if has_offset.any():
        instants = clock - np.nan_to_num(minutes).astype("timedelta64[m]")
        found = zones.zone_of_offsets(instants[has_offset], minutes[has_offset])
        if found is None:
            found, offsets = "UTC", np.where(has_offset, fields.words["zone"], np.array(None))
        clock = np.where(has_offset, instants, zones.instants_of(clock, zone or found))
    has_order = (fields.numbers["one"] != fields.numbers["two"]).any() and order != "ymd"
    layout = _layout(text, fields, _FORMS, order)
    if layout.endswith("%Z") and len(words) == 1:
        layout = layout.removesuffix("%Z") + words[0]
    spelling = Spelling(
        layout=layout, day_first=order == "dmy" if has_order else None, first_year=first_year
    )
    return zones.in_zone(clock, found), spelling, offsets


def _refuse_strays(text: pa.Array, is_fine: Array, nature: str, example: str) -> None:
    if not is_fine.all():
        stray = int(np.argmin(is_fine))
        gap = Option("missing", [text[stray].as_py()[:200]], of="read_table")
        raise UnreadableTextError(
            stray, nature, f"Write it as {example}, or pass ", gap, " if it marks a gap"
        )


def _calendar(fields: Fields, order: str) -> tuple[Array, Array, Array]:
    """Year, month and day, where dates such as 01/02/03 have them in this order."""
    year, month, day, one, two = (fields.numbers[name] for name in _NUMERIC[:5])
    placed = {"dmy": (year, two, one), "mdy": (year, one, two), "ymd": (one, two, year)}[order]
    own = (year, month, np.where(day < 0, 1, day))
    year, month, day = (np.where(one >= 0, *pair) for pair in zip(placed, own, strict=True))
    return year, month, day


def _dates(fields: Fields, order: str, first_year: int) -> Array:
    year, month, day = _calendar(fields, order)
    year = np.where(fields.short_year, first_year + (year - first_year) % 100, year)
    return days_of(year, month, day)


def _order(fields: Fields, conventions: Conventions) -> str:
    """The order that is stated, else the only one in which the dates exist, else the usual one."""
    one, two, last = (fields.numbers[name] for name in ("one", "two", "year"))
    rows = one >= 0
    exist = {order: ~np.isnat(_dates(fields, order, 2000)) for order in ("dmy", "mdy", "ymd")}
    best = max(exist, key=lambda order: exist[order].sum())
    if conventions.day_first is not None:
        best = "dmy" if conventions.day_first else "mdy"
    if best != "ymd":
        other = "mdy" if best == "dmy" else "dmy"
        if (against := exist[other] & ~exist[best]).any():
            nature = f"has the {'day' if best == 'dmy' else 'month'} first"
            option = Option("day_first", best != "dmy", of="read_table")
            remedy = "Write all its dates in one way, or pass "
            raise UnreadableTextError(
                int(against.argmax()), nature, remedy, option, kind=SpellingError
            )
    if conventions.day_first is not None or best == "ymd" or not rows.any():
        return best
    # Read day first, 24-01-31 and its neighbours would be a few days in each of thirty years.
    is_like_days = last[rows].max() >= 28 and len(set(one[rows])) < len(set(last[rows]))
    if is_like_days and exist["ymd"].all() and conventions.usual.day_first is None:
        remedy = "The year may come first or last: write it with four digits, or pass "
        option = Option("day_first", best == "dmy", of="read_table")
        raise UnreadableTextError(
            int(rows.argmax()), HOLDS_DATES, remedy, option, kind=SpellingError
        )
    doubtful = (one != two) & exist[best]
    if exist["dmy"].sum() != exist["mdy"].sum() or not doubtful.any():
        return best
    if conventions.usual.day_first is not None:
        return "dmy" if conventions.usual.day_first else "mdy"
    raise UnreadableTextError(
        int(doubtful.argmax()),
        HOLDS_DATES,
        "Nothing shows whether the day or the month comes first: pass ",
        Option("day_first", True, of="read_table"),
        " or ",
        Option("day_first", False, of="read_table"),
        kind=SpellingError,
    )


def _first_year(fields: Fields, order: str, conventions: Conventions) -> int:
    """The start of the century that holds the two-digit years.

    That is 1969, as in POSIX, unless it cuts through the years or puts them decades ahead.
    """
    if conventions.first_year is not None:
        return conventions.first_year
    first = conventions.usual.first_year or _USUAL_FIRST_YEAR
    years = first + (_calendar(fields, order)[0] - first) % 100
    seen, today = np.unique(years[fields.short_year]), datetime.date.today().year
    is_split = np.diff(seen).max(initial=0) > seen[0] + 100 - seen[-1]
    if conventions.usual.first_year or not (is_split or seen[-1] > today + _YEARS_AHEAD):
        return first
    raise UnreadableTextError(
        int(np.argmax(fields.short_year & (years == seen[-1]))),
        HOLDS_DATES,
        f"That may be in {seen[-1] - 100} or {seen[-1]}: name the earliest year that two digits ",
        "can mean, as in ",
        Option("first_year", today - 99, of="read_table"),
        kind=SpellingError,
    )


def _layout(text: pa.Array, fields: Fields, forms: tuple[str, ...], order: str) -> str:
    """The form of the longest text among those of the commonest form."""
    form = np.bincount(fields.form).argmax()
    example = text[int(np.argmax(pc.utf8_length(text).to_numpy() * (fields.form == form)))].as_py()
    found = re.fullmatch(forms[form], example)
    assert found is not None
    part = {name: value for name, value in found.groupdict().items() if value}
    name, zone = part.get("name", ""), part.get("zone", "")
    is_long = any(len(word) > 3 and word.lower() != "sept" for word in set(fields.words["name"]))
    letters = {"month": "m", "day": "d", "hour": "I" if "half" in part else "H"}
    letters |= {"year": "y" if len(part.get("year", "")) == 2 else "Y"}
    if "one" in part:
        letters |= {"one": order[0], "two": order[1]} | ({"year": "d"} if order == "ymd" else {})
    codes = {key: "-" * (key in fields.narrow) + letter for key, letter in letters.items()} | {
        "name": "^" * name.isupper() + ("B" if is_long else "b"),
        "weekday": "A" if len(part.get("weekday", "")) > 4 else "a",
        "fraction": f"{min(len(part.get('fraction', '')), 9)}f",
        "zone": "Z" if zone.isalpha() else ":z" if ":" in zone else "z",
        "ordinal": "o",
        "minute": "M",
        "second": "S",
        "half": "p",
    }
    for key in sorted(part, key=found.start, reverse=True):
        example = f"{example[: found.start(key)]}%{codes[key]}{example[found.end(key) :]}"
    return example
