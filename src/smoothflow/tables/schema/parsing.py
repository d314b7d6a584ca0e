"""The one place where a cell gets its meaning, be it from a file, a data frame or an option."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types as dtypes

from smoothflow.tables.errors import UnreadableTextError, cell_error
from smoothflow.tables.parts import Array
from smoothflow.tables.schema import numbers, times, zones
from smoothflow.tables.schema.labels import distinct_labels
from smoothflow.tables.schema.notation import Conventions, Spelling
from smoothflow.tables.schema.texts import (
    are_among,
    bytes_of,
    distinct,
    have_digits,
    marks,
    matches,
    other_bytes,
    trimmed,
    without,
)

Nature = Literal["numbers", "times", "durations", "words"]

GAP_WORDS = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "NaT", "?", "\\N")
# Among words these may be categories: "None" of three grades, "-" beside "+", "Na" for sodium.
_GAPS_AMONG_NUMBERS = r"(?i:n/?a|n\.a\.?|nan|nat|null|none|missing|#n/a|<na>|\\n|[-–—.?:*…/_]+)"
# The digits and signs of East Asian keyboards.
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("_"))}
_CELLS_JUDGED = 1000
# Where numbers must be times: their range, 1970 and their unit in a spreadsheet's days, and in
# Unix's seconds and milliseconds. None of these ranges holds 2023, 202306 or 20230623.
_COUNTED_TIMES = ((1e4, 1e5, 25569, 86400), (1e8, 1e10, 0, 1), (1e12, 1e13, 0, 1e-3))
_NOTHING_KNOWN = Conventions()


@dataclass(frozen=True)
class Parsed:
    """A column as numbers, times or durations in pandas' own types, or as the words that it was.

    `reason` says why cells that look like numbers are words, and `gaps` lists the words that were
    read as gaps. Times from several zones are in UTC, and `offsets` then holds each one's own, as
    a word such as "+01:00" or "EST".
    """

    nature: Nature
    values: pd.Series
    spelling: Spelling = field(default_factory=Spelling)
    reason: str = ""
    gaps: Collection[str] = ()
    offsets: Array | None = None


def parse(
    cells: pd.Series,
    conventions: Conventions = _NOTHING_KNOWN,
    *,
    nature: Nature | None = None,
    zone: str | None = None,
) -> Parsed:
    """Read a column of any type, refusing what would be misread.

    Args:
        cells: its name, index and `attrs["file"]` serve for messages.
        conventions: what is known beyond the cells.
        nature: what the cells must be. By default most of them decide.
        zone: where the times with no offset are, if they stand beside times with one.
    """
    typed = _in_plain_type(cells, nature)
    kind = typed.dtype.kind
    if kind == "c":
        raise ValueError(f"Complex data not supported: split column {cells.name!r} in two")
    if nature is None and (kind == "b" or isinstance(typed.dtype, pd.CategoricalDtype)):
        return Parsed("words", cells)
    if kind in "biuf" and nature == "times":
        return _dates_in_digits(typed)
    if kind in "biufmM" and (nature is None or (kind == "M") == (nature == "times")):
        return Parsed("times" if kind == "M" else "durations" if kind == "m" else "numbers", typed)
    if nature in (None, "times") and have_several_zones(typed):
        return _from_several_zones(typed)
    return parse_text(cells, *_text_of(typed, conventions), nature=nature, zone=zone)


def parse_text(
    cells: pd.Series,
    text: pa.Array,
    conventions: Conventions,
    *,
    nature: Nature | None = None,
    zone: str | None = None,
) -> Parsed:
    """As `parse`, for cells whose `trimmed` text is at hand."""
    reason = ""
    if nature in (None, "numbers"):
        # A short way for the commonest columns, which gives what the long one would.
        filled, gaps = text, list[str]()
        if not (plain := numbers.plain_numbers(text, conventions)):
            filled, gaps = _without_gap_words(text, conventions, b"+-.,eE")
            plain = numbers.plain_numbers(filled, conventions) if gaps else None
        if plain and (nature or plain[1].decimal or not _has_leading_zeros(filled)):
            values = like(cells, plain[0].to_numpy(zero_copy_only=False, writable=True))
            is_exact = plain[1].decimal or not filled.null_count
            if is_exact or not np.nanmax(np.abs(values.to_numpy())) >= 2**53:
                return Parsed("numbers", values, plain[1], gaps=gaps)
    data = bytes_of(text)[0]
    if nature != "words" and data.max(initial=0) >= 0xEF and b"\xef\xbc" in data.tobytes():
        narrow = [each and each.translate(_FULL_WIDTH) for each in text.to_pylist()]
        text = pa.array(narrow, text.type)
    if nature is None:
        nature, reason = _nature_of(text, conventions.not_missing)
    elif nature == "times" and _are_bare_numbers(text):
        return _dates_in_digits(_read(cells, text, "numbers", conventions, None).values)
    elif nature == "durations" and not marks(pc.match_substring(text, ":")).any():
        nature = "numbers"
    if nature == "words":
        return Parsed("words", cells, reason=reason)
    return _read(cells, text, nature, conventions, zone)


def _in_plain_type(cells: pd.Series, nature: Nature | None) -> pd.Series:
    """Numbers, times and durations in NumPy's types, from whatever holds them."""
    dtype = cells.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        is_wanted = nature is not None or dtype.categories.dtype.kind == "M"
        return _in_plain_type(cells.astype(object), nature) if is_wanted else cells
    if isinstance(dtype, pd.PeriodDtype):
        return cells.dt.to_timestamp()
    if isinstance(dtype, pd.SparseDtype):
        return cells.sparse.to_dense()
    if isinstance(dtype, pd.ArrowDtype):
        kind = dtype.pyarrow_dtype
        if pa.types.is_decimal(kind):
            return _in_plain_type(cells.astype(object), nature)
        if pa.types.is_time(kind):
            return like(cells, pd.to_timedelta(cells.astype("string[pyarrow]").to_numpy()))
        if pa.types.is_temporal(kind):
            return like(cells, pa.array(cells).to_pandas(date_as_object=False).array)
    if not dtypes.is_object_dtype(dtype):
        return cells
    held = dtypes.infer_dtype(present := cells.dropna())
    if held in ("integer", "decimal") and all(abs(x) < 2**63 and x % 1 == 0 for x in present):
        whole = [None if pd.isna(x) else int(x) for x in cells]
        return like(cells, pd.array(whole, dtype="Int64"))
    if held in ("floating", "mixed-integer-float", "decimal") or (held == "boolean" and nature):
        return like(cells, cells.to_numpy(np.float64, na_value=np.nan))
    if held in ("time", "timedelta", "timedelta64"):
        return like(cells, pd.to_timedelta(cells.map(str, na_action="ignore")).array)
    if held == "datetime" and len({getattr(x, "tzinfo", None) for x in present}) == 1:
        return like(cells, pa.array(cells, from_pandas=True).to_pandas().array)
    return cells


def have_several_zones(cells: pd.Series) -> bool:
    """Whether the cells are time objects that all have a zone, and not all the same."""
    if cells.dtype != object or dtypes.infer_dtype(cells) != "datetime":
        return False
    found = {getattr(cell, "tzinfo", None) for cell in cells.dropna()}
    return len(found) > 1 and None not in found


def _from_several_zones(cells: pd.Series) -> Parsed:
    is_present = cells.notna().to_numpy()
    words = np.full(len(cells), None, dtype=object)
    words[is_present] = [zones.word_of_offset(cell) for cell in cells[is_present]]
    which, found = pd.factorize(words[is_present])
    minutes = np.array([zones.minutes_east(word) for word in found])[which]
    present = pa.array(cells[is_present], pa.timestamp("us", "UTC"), safe=False)
    instants = np.full(len(cells), np.datetime64("NaT", "us"))
    instants[is_present] = present.to_numpy()
    zone = zones.zone_of_offsets(instants[is_present], minutes)
    values = like(cells, zones.in_zone(instants, zone or "UTC").array)
    return Parsed("times", values, offsets=None if zone else words)


def like(cells: pd.Series, values: Any) -> pd.Series:
    """The values under the name, index and attributes of the cells."""
    result = pd.Series(values, index=cells.index, name=cells.name, copy=False)
    result.attrs = cells.attrs
    return result


def _text_of(cells: pd.Series, conventions: Conventions) -> tuple[pa.Array, Conventions]:
    """The cells as trimmed text, with null for the empty ones."""
    if dtypes.is_string_dtype(cells.dtype) and cells.dtype != object:
        return trimmed(cells), conventions
    codes, labels = distinct_labels(cells)
    if any(isinstance(label, float) and label % 1 for label in labels):
        conventions = replace(conventions, decimal=".")
    text = pa.array([str(label) for label in labels], pa.large_string())
    return text.take(pa.array(codes, mask=codes < 0)), conventions


def are_values(text: pa.Array) -> Array:
    """Marks the texts that are a number, an amount or a time, each judged by itself."""
    found = matches(text, r"-?[0-9]+(?:\.[0-9]+)?")
    if len(rest := np.flatnonzero(~found & matches(text, "(?s).*[0-9].*|.?(?i:inf.*)"))):
        found[rest] = numbers.are_amounts(text.take(rest)) | times.look_like_times(text.take(rest))
    return found


def are_gaps(text: pa.Array, not_missing: Collection[str] = ()) -> Array:
    """Marks the texts that are gaps if they stand among numbers or times."""
    found = matches(text, _GAPS_AMONG_NUMBERS)
    return found & ~are_among(text, not_missing) if not_missing else found


def _nature_of(text: pa.Array, not_missing: Collection[str]) -> tuple[Nature, str]:
    """What most cells are, judging by a fixed random part of those that are no gaps."""
    data = bytes_of(text)[0]
    if not np.any(data - ord("0") < 10):
        return "words", ""
    present = text.drop_null()
    for size in (_CELLS_JUDGED, len(present)):
        rows = np.random.default_rng(0).integers(max(len(present), 1), size=size)
        sample = present.take(rows) if size < len(present) else present
        sample = sample.filter(~are_gaps(sample, not_missing))
        if len(sample) >= min(len(present), _CELLS_JUDGED // 10):
            break
    sample = sample[:: len(sample) // _CELLS_JUDGED + 1] if len(sample) > _CELLS_JUDGED else sample
    has_digits = have_digits(sample)
    if 2 * has_digits.sum() < len(sample) and len(sample.filter(has_digits).unique()) < 20:
        return "words", ""
    if not has_digits.any():
        return "words", ""
    if matches(sample, times.ISO).all():
        return "times", ""
    if matches(sample, r"-?[0-9]*[.,]?[0-9]+").all():
        is_coded = not matches(sample, ".*[.,-].*").any() and _has_leading_zeros(present)
        return ("words", "it has leading zeros") if is_coded else ("numbers", "")
    if times.are_dates(sample):
        return "times", ""
    if times.are_clock_times(sample):
        return "durations", ""
    if (reason := numbers.why_not_numbers(sample)) is not None:
        return "words", reason
    if not matches(sample, "-.*|.*[.,].*").any() and _has_leading_zeros(present):
        return "words", "it has leading zeros"
    return "numbers", ""


def _are_bare_numbers(text: pa.Array) -> bool:
    head = text.drop_null()[:_CELLS_JUDGED]
    head = head.filter(~are_gaps(head))
    return bool(len(head) and matches(head, r"[0-9]+(?:[.,][0-9]+)?").all())


def _without_gap_words(
    text: pa.Array, conventions: Conventions, usual: bytes
) -> tuple[pa.Array, list[str]]:
    """Texts that mostly hold the `usual` bytes without the usual words for a gap, and those."""
    if other_bytes(text[:50], usual + "".join(GAP_WORDS).encode()) or not other_bytes(text, usual):
        return text, []
    is_gap = are_among(text, set(GAP_WORDS) - set(conventions.not_missing))
    return without(text, is_gap), text.filter(is_gap).unique().to_pylist()


def _has_leading_zeros(text: pa.Array) -> bool:
    """Whether digits are padded, as postcodes are, and not merely by a slip."""
    data, offsets = bytes_of(text)
    lengths = np.diff(offsets)
    starts_with_zero = (lengths > 1) & (data.take(offsets[:-1], mode="clip") == ord("0"))
    if not starts_with_zero.any():
        return False
    padded = text.filter(starts_with_zero)
    padded = padded.filter(pc.ascii_is_decimal(padded))
    if not len(padded):
        return False
    is_even = np.mean(lengths[lengths > 0] == len(padded[0].as_py())) > 0.9
    return is_even or len(padded) >= 0.01 * len(text) or len(padded.unique()) >= 3


def _read(
    cells: pd.Series, text: pa.Array, nature: Nature, conventions: Conventions, zone: str | None
) -> Parsed:
    gaps: list[str] = []
    if nature == "times":
        text, gaps = _without_gap_words(text, conventions, b"-T :.")
        if (plain := times.plain_times(text)) is not None:
            return Parsed(nature, like(cells, plain[0]), plain[1], gaps=gaps)

    # The slow ways see each distinct text once.
    codes, found = distinct(text)
    is_kept = ~are_gaps(found, conventions.not_missing)
    gaps += found.filter(~is_kept).to_pylist()
    codes = np.append(np.where(is_kept, np.cumsum(is_kept) - 1, -1), -1)[codes]
    if not is_kept.any():
        empty = {"numbers": "float64", "times": "datetime64[us]"}.get(nature, "timedelta64[us]")
        return Parsed(nature, like(cells, np.full(len(cells), None, dtype=empty)), gaps=gaps)
    readers: dict[str, Callable[[pa.Array], tuple[Any, ...]]] = {
        "numbers": lambda each: numbers.read_amounts(each, conventions),
        "times": lambda each: times.read_dates(each, conventions, zone),
        "durations": times.read_clock_times,
    }
    try:
        values, spelling, *more = readers[nature](found.filter(is_kept))
    except UnreadableTextError as error:
        position = int(np.argmax(codes == error.position))
        raise cell_error(cells, position, error.nature, *error.remedy, kind=error.kind) from None
    if isinstance(values, pd.Series):
        offsets = np.append(more[0], [None])[codes] if more and more[0] is not None else None
        values = like(cells, values.array.take(codes, allow_fill=True))
        return Parsed(nature, values, spelling, gaps=gaps, offsets=offsets)
    values = like(cells, as_pandas(values.take(pa.array(codes, mask=codes < 0))).array)
    if values.dtype.kind not in "if":
        return Parsed("words", values, reason="its integers are too long to be amounts", gaps=gaps)
    return Parsed(nature, values, spelling, gaps=gaps)


def as_pandas(values: pa.Array) -> pd.Series:
    """Arrow's values in pandas' usual types, but with every digit of long integers beside gaps."""
    if pa.types.is_integer(values.type) and 0 < values.null_count < len(values):
        ends = pc.min_max(values).as_py()
        if max(-ends["min"], ends["max"]) > 2**53:
            exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
            return values.to_pandas(types_mapper=exact.get)
    return values.to_pandas(date_as_object=False)


def dates_in_digits(values: Array) -> tuple[Array, str]:
    """Numbers such as 20230623, 202306 or 2023 as dates (NaT for others), and their layout."""
    whole = np.where((values % 1 == 0) & (np.abs(values) < 1e8), values, 0).astype(np.int64)
    typical = np.median(whole[whole > 0]) if np.any(whole > 0) else 1e7
    layout = "%Y" if typical < 1e4 else "%Y%m" if typical < 1e6 else "%Y%m%d"
    whole = {"%Y": whole * 10**4 + 101, "%Y%m": whole * 100 + 1}.get(layout, whole)
    return times.days_of(whole // 10**4, whole // 100 % 100, whole % 100), layout


def _dates_in_digits(cells: pd.Series) -> Parsed:
    values = as_floats(cells)
    typical = np.nanmedian(values) if cells.count() else 0.0
    for least, most, origin, seconds in _COUNTED_TIMES:
        if least <= typical < most:
            instants = np.round((values - origin) * seconds, 3 if seconds <= 1 else 0)
            return Parsed("times", like(cells, zones.write_times(instants, None).array))
    dates, layout = dates_in_digits(values)
    if (stray := np.isnat(dates) & ~np.isnan(values)).any():
        remedy = "Write it as 20240131 or 2024-01-31, or empty the cell"
        raise cell_error(cells, int(stray.argmax()), times.HOLDS_DATES, remedy)
    return Parsed("times", like(cells, dates.astype("datetime64[us]")), Spelling(layout=layout))


def as_floats(values: pd.Series, zone: str | None = None) -> Array:
    """Parsed values as float64, with NaN at gaps. Times and durations are seconds."""
    if values.dtype.kind == "M":
        return zones.seconds_of(values, zone)
    if values.dtype.kind == "m":
        return values.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    if values.dtype.kind not in "biuf":
        values = values.map(float, na_action="ignore")
    floats = values.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
    if np.isinf(floats).any():
        position = int(np.argmax(np.isinf(floats)))
        raise cell_error(values, position, "must be finite", "Empty the cell to make it a gap")
    return floats


def read_numbers(cells: pd.Series) -> Array:
    """Cells that must be numbers as float64, with NaN at gaps."""
    return as_floats(parse(cells, nature="numbers").values)
