"""From a column of any dtype to numbers, seconds or words, refusing what would be misread."""

import datetime
import re
from collections import Counter
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types as dtypes

from smoothflow.tables.errors import cell_error
from smoothflow.tables.parts import Array

Label = str | int | float | bool

_GAPS = {"", "na", "n/a", "nan", "nat", "null", "none", "#n/a", "<na>", "?", "-", "."}
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|[+-]?inf(?:inity)?", re.I | re.A)
_DIGITS = r"[+−-]?(?:\d[\d.,]*|[.,]\d+)(?:[ '\u00a0\u202f]\d{3}[\d.,]*)*(?:[eE][+-]?\d+)?"
_DECORATED = re.compile(rf"([<>~]?-?[$€£¥₹]?)\s*{_DIGITS}\s*([^\d\s.,:+-][^\d]{{0,11}}[23]?)?")
_YEAR_FIRST = re.compile(r"\d{4}([-/])\d{1,2}\1\d{1,2}(?:[T ]\d.*)?")
_YEAR_LAST = re.compile(r"(\d{1,2})([-/.])(\d{1,2})\2(?:\d{4}|\d{2})(?: \d.*)?")
_ZONE = re.compile(r":\d\d(?:\.\d+)?\s*(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$")
_EPOCH = pd.Timestamp(0, unit="s", tz="UTC")
_FEW_WORDS = 8


def distinct_labels(cells: pd.Series) -> tuple[Array, list[Label]]:
    """Each cell's position among the distinct labels (-1 at a gap), and those labels."""
    try:
        codes, distinct = pd.factorize(cells)
    except TypeError as error:
        raise TypeError(
            f"Column {cells.name!r} holds lists or other objects; every cell of this argument "
            "must be a string, a number or a date"
        ) from error
    positions: dict[Label, int] = {}
    recoded = [
        -1 if label == "" else positions.setdefault(label, len(positions))
        for label in map(_label, distinct)
    ]
    return np.array([*recoded, -1])[codes], list(positions)


def _label(cell: Any) -> Label:
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    if isinstance(cell, int | np.integer):
        return int(cell)
    if isinstance(cell, Real) and np.isfinite(float(cell)):
        return float(cell)
    return str(cell).strip()


def canonical(label: Label) -> str:
    """One spelling for labels that readers of a file may type differently: 1, 1.0 and "1"."""
    text = str(label)
    if text.lower() in ("true", "false"):
        return "1" if text.lower() == "true" else "0"
    if _NUMBER.fullmatch(text):
        number = float(text)
        return str(int(number)) if number.is_integer() else f"{number:.7g}"
    return text


def nature_of(cells: pd.Series) -> str:
    """Whether a column holds "numbers", "times" or "words", judging by most of its cells."""
    if dtypes.is_complex_dtype(cells):
        raise ValueError(f"Complex data not supported: split column {cells.name!r} in two")
    if dtypes.is_bool_dtype(cells) or isinstance(cells.dtype, pd.CategoricalDtype):
        return "words"
    if dtypes.is_datetime64_any_dtype(cells):
        return "times"
    if dtypes.is_numeric_dtype(cells) or dtypes.is_timedelta64_dtype(cells):
        return "numbers"
    codes, labels = distinct_labels(cells)
    counts = np.bincount(codes[codes >= 0], minlength=len(labels))
    tally = {str(label): int(count) for label, count in zip(labels, counts, strict=True)}
    tally = {text: count for text, count in tally.items() if text.lower() not in _GAPS}

    def are_most(texts: Iterable[str]) -> bool:
        return 2 * sum(tally[text] for text in texts) > sum(tally.values())

    if all(text.isdigit() for text in tally) and any(re.match(r"0\d\d", text) for text in tally):
        return "words"  # Leading zeros mark codes, such as postcodes.
    if are_most(text for text in tally if _YEAR_FIRST.fullmatch(text)):
        return "times"
    if are_most(text for text in tally if _YEAR_LAST.fullmatch(text) and len(text) >= 8):
        return "times"
    matches = {text: match for text in tally if (match := _DECORATED.fullmatch(text))}
    bare = [text for text, match in matches.items() if not match[1] and not match[2]]
    if are_most({*bare, *filter(_NUMBER.fullmatch, tally)}):
        return "numbers"
    # "36 months" and "60 months" are categories; many numbers with one unit are measurements.
    units = Counter(match[2] for match in matches.values())
    if len(matches) > _FEW_WORDS and are_most(matches):
        unit, count = units.most_common(1)[0]
        if 2 * count > len(matches) and unit != "th":
            return "numbers"
    return "words"


def read_numbers(cells: pd.Series) -> Array:
    """The cells as float64, with NaN at gaps."""
    if dtypes.is_timedelta64_dtype(cells):
        cells = cells.dt.total_seconds()
    if dtypes.is_numeric_dtype(cells) and not dtypes.is_complex_dtype(cells):
        values = cells.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
    else:
        codes, labels = distinct_labels(cells)
        numbers = np.full(len(labels) + 1, np.nan)
        for code, label in enumerate(labels):
            if not isinstance(label, str) or _NUMBER.fullmatch(label):
                numbers[code] = float(label)
            elif label.lower() not in _GAPS:
                position = int(np.argmax(codes == code))
                raise cell_error(cells, position, "is mostly numbers", _remedy(cells, label))
        values = numbers[codes]
    if np.isinf(values).any():
        position = int(np.argmax(np.isinf(values)))
        raise cell_error(cells, position, "must be finite", "Empty the cell to make it a gap")
    return values


def _remedy(cells: pd.Series, cell: str) -> str:
    as_text = f"to model the column as words, pass types={{{cells.name!r}: 'categorical'}}"
    if "," in cell and re.fullmatch(_DIGITS, cell):
        return f"Read the file with decimal=',' or thousands=','; {as_text}"
    return f"Remove the text, or read it as a gap with na_values=; {as_text}"


def time_convention(cells: pd.Series) -> tuple[str | None, bool | None]:
    """A column's time zone, if it has one, and whether its dates begin with the day."""
    if dtypes.is_datetime64_any_dtype(cells):
        zone = cells.dt.tz
        return (None if zone is None else getattr(zone, "key", "UTC")), None
    codes, labels = distinct_labels(cells)
    texts = [str(label) for label in labels]
    zone = "UTC" if any(_ZONE.search(text) for text in texts) else None
    dates = {code: m for code, text in enumerate(texts) if (m := _YEAR_LAST.fullmatch(text))}
    if not dates:
        return zone, None
    day_first = any(int(match[1]) > 12 for match in dates.values())
    if day_first == any(int(match[3]) > 12 for match in dates.values()):
        raise cell_error(
            cells,
            int(np.argmax(codes == next(iter(dates)))),
            "holds dates",
            "It is unclear whether the day or the month comes first: write dates as 2024-01-31",
        )
    return zone, day_first


def read_seconds(cells: pd.Series, zone: str | None, day_first: bool | None) -> Array:
    """Seconds since 1970, with NaN at gaps. Times with no zone are read in `zone`, or as UTC."""
    if not dtypes.is_datetime64_any_dtype(cells):
        cells = _parse_times(cells, zone, day_first)
    if cells.dt.tz is None:
        summer = np.ones(len(cells), dtype=bool)
        cells = cells.dt.tz_localize(zone or "UTC", ambiguous=summer, nonexistent="shift_forward")
    seconds = (cells.dt.tz_convert("UTC") - _EPOCH) / datetime.timedelta(seconds=1)
    return seconds.to_numpy(dtype=np.float64, na_value=np.nan)


def _parse_times(cells: pd.Series, zone: str | None, day_first: bool | None) -> pd.Series:
    codes, labels = distinct_labels(cells)
    texts = pd.Series([*map(str, labels), ""], dtype=object)
    year_last = np.array([_YEAR_LAST.fullmatch(text) is not None for text in texts])
    times = pd.to_datetime(texts.mask(year_last), format="ISO8601", utc=True, errors="coerce")
    if year_last.any():
        if day_first is None:
            day_first = time_convention(cells)[1]
        others = pd.to_datetime(
            texts.where(year_last), format="mixed", dayfirst=day_first, utc=True, errors="coerce"
        )
        times = others.where(year_last, times)
    stray = (times.isna() & ~texts.str.lower().isin(_GAPS)).to_numpy()[codes]
    if stray.any():
        remedy = "Write it as 2024-01-31 or 2024-01-31 13:45:00, or empty the cell"
        raise cell_error(cells, int(np.argmax(stray)), "holds dates", remedy)
    if zone not in (None, "UTC") and not any(_ZONE.search(text) for text in texts):
        times = times.dt.tz_localize(None)
    return times.iloc[codes]


def write_times(seconds: Array, zone: str | None) -> pd.Series:
    """The inverse of `read_seconds`."""
    microseconds = np.round(np.clip(np.nan_to_num(seconds), -6e10, 2.5e11) * 1e6).astype(np.int64)
    times = pd.Series(microseconds.astype("datetime64[us]")).mask(np.isnan(seconds))
    return times if zone is None else times.dt.tz_localize("UTC").dt.tz_convert(zone)
