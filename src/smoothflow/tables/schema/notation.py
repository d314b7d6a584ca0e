"""How a column of numbers or times is written as text, and what is known beyond its cells."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from smoothflow.messages import Message, Option

MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July", "August"),
    *("September", "October", "November", "December"),
)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_SIGNS = r"[\s+−–()-]"


@dataclass(frozen=True, kw_only=True)
class Spelling:
    """What a column's cells showed of their form. None stands for no evidence.

    Args:
        decimal, thousands: the marks within a number.
        lakhs: whether digits above the thousands go in twos, as in 12,34,567.
        places: how many decimals every number has.
        positive, negative: a number's surroundings, with # for its digits, as in "($#)".
        layout: a time's form in the codes of strftime, as in "%d-%b-%Y". Beside those, %-d has no
            leading zero, %^b is in capitals, %3f has three digits, %:z has a colon, %o is a day's
            "st" or "th", and %H counts on past 23 where there is no date.
        day_first: whether 01/02/2024 is in February.
        first_year: the earliest year that two digits can mean.
    """

    decimal: str | None = None
    thousands: str | None = None
    lakhs: bool = False
    places: int | None = None
    positive: str = "#"
    negative: str = "-#"
    layout: str | None = None
    day_first: bool | None = None
    first_year: int | None = None

    @property
    def unit(self) -> str:
        """The currency, percent sign or unit, if any."""
        return unit_of(self.positive).replace("#", "")

    def facts(self) -> dict[str, Any]:
        """The fields that differ from a plain column's, as a model file holds them."""
        return {
            name: value for name, value in vars(self).items() if value != getattr(Spelling, name)
        }

    def write(self, values: pd.Series) -> pd.Series:
        """Numbers, times or durations as text in this form. Gaps stay gaps."""
        present = values.dropna()
        if self.layout is not None and present.dtype.kind in "mM":
            text = _times_as_text(present, self.layout)
        elif self.layout is not None and pd.api.types.infer_dtype(present) == "datetime":
            text = _times_of_any_zones_as_text(present, self.layout)
        elif present.dtype.kind in "iuf":
            # Through its digits, so that a float32 does not gain any.
            numbers = present.astype(str).map(float) if present.dtype == "float32" else present
            text = [self._number_as_text(number) for number in numbers.tolist()]
        else:
            text = [str(value) for value in present.tolist()]
        cells = np.full(len(values), None, dtype=object)
        cells[values.notna().to_numpy()] = text
        return pd.Series(cells, index=values.index, name=values.name, dtype="string[pyarrow]")

    def _number_as_text(self, number: float) -> str:
        grouping = "," if self.thousands else ""
        if self.places is not None and isinstance(number, float) and abs(number) < 1e15:
            digits = f"{abs(number):{grouping}.{self.places}f}"
        else:
            digits = f"{abs(number):{grouping}}".removesuffix(".0")
        if self.lakhs and "," in digits:
            high, _, low = digits.rpartition(",")
            digits = re.sub(r"\B(?=(?:\d\d)+$)", ",", high.replace(",", "")) + "," + low
        decimal = self.decimal or ("," if self.thousands == "." else ".")
        digits = digits.translate({ord(","): self.thousands, ord("."): decimal})
        return (self.negative if number < 0 else self.positive).replace("#", digits, 1)


def unit_of(surroundings: str) -> str:
    """A number's surroundings without its sign."""
    return re.sub(_SIGNS, "", surroundings)


@dataclass(frozen=True, kw_only=True)
class Conventions:
    """What is known of a column beyond its own cells.

    Args:
        decimal, thousands, day_first, first_year: stated, so that a cell which differs is refused.
        not_missing: usual spellings of a gap that are values here.
        usual: a model's spelling of the column, for cells that give no evidence of their own.
        wary: whether 1.234 may be a thousand, as in a file with semicolons.
    """

    decimal: str | None = None
    thousands: str | None = None
    day_first: bool | None = None
    first_year: int | None = None
    not_missing: Collection[str] = ()
    usual: Spelling = field(default_factory=Spelling)
    wary: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(Message(Option("decimal"), f" takes '.' or ',', not {self.decimal!r}"))
        if self.thousands is not None and (
            len(self.thousands) != 1 or self.thousands.isalnum() or self.thousands == self.decimal
        ):
            raise ValueError(
                Message(Option("thousands"), " takes one character, other than the decimal mark")
            )
        if self.first_year is not None and not 1 <= self.first_year <= 9900:
            raise ValueError(Message(Option("first_year"), " takes a year such as 1930"))


def remember_spellings(table: pd.DataFrame, spellings: Mapping[str, Spelling]) -> None:
    """Note on a table how its file wrote it, so that a model can write the same form."""
    # pandas copies `attrs` in every operation, which costs nothing for one string.
    table.attrs["spellings"] = json.dumps({name: each.facts() for name, each in spellings.items()})


def remembered_spelling(cells: pd.Series) -> Spelling:
    """How the file from which a column was read wrote it."""
    return Spelling(**json.loads(cells.attrs.get("spellings", "{}")).get(str(cells.name), {}))


def _times_as_text(times: pd.Series, layout: str) -> list[str]:
    if times.dtype.kind == "m":
        unit = "us" if "f" in layout else "s" if "%S" in layout else "min"
        durations = times.astype("timedelta64[us]").dt.round(unit)
        moments, days = pd.Timestamp(0).as_unit("us") + durations, durations.dt.days
    else:
        is_arrow = isinstance(times.dtype, pd.ArrowDtype)
        moments, days = pd.Series(times.tolist()) if is_arrow else times, 0
        moments = moments if moments.dtype.kind == "M" else moments.astype("datetime64[us]")
    text = np.full(len(times), "", dtype=object)
    for piece in re.split(r"(%[-^:1-9]?[A-Za-z])", layout):
        is_code = piece.startswith("%") and len(piece) > 1
        text += np.asarray(_field(moments, days, piece), dtype=object) if is_code else piece
    return list(text)


def _times_of_any_zones_as_text(times: pd.Series, layout: str) -> list[str]:
    text, which = np.empty(len(times), dtype=object), pd.factorize(times.map(_zone_of))[0]
    for zone in range(which.max() + 1):
        text[which == zone] = _times_as_text(pd.Series(times[which == zone].tolist()), layout)
    return list(text)


def _zone_of(time: pd.Timestamp) -> str:
    return repr(time.tzinfo)


def _field(moments: pd.Series, days: Any, code: str) -> list[str]:
    flag, letter, parts = code[1:-1], code[-1], moments.dt
    if letter in "bBaA":
        names, numbers = (
            (MONTHS, parts.month - 1) if letter in "bB" else (_WEEKDAYS, parts.day_of_week)
        )
        words = [name[:3] if letter.islower() else name for name in names]
        return [words[number].upper() if flag == "^" else words[number] for number in numbers]
    if letter in "zZ":
        return [_zone_as_text(moment, code) for moment in moments]
    if letter == "p":
        return ["AM" if hour < 12 else "PM" for hour in parts.hour]
    if letter == "o":
        endings = {1: "st", 2: "nd", 3: "rd", 21: "st", 22: "nd", 23: "rd", 31: "st"}
        return [endings.get(day, "th") for day in parts.day]
    if letter == "f":
        return [f"{micro:06}".ljust(9, "0")[: int(flag or 6)] for micro in parts.microsecond]
    numbers = {
        "Y": lambda: parts.year,
        "y": lambda: parts.year % 100,
        "m": lambda: parts.month,
        "d": lambda: parts.day,
        "H": lambda: parts.hour + 24 * days,
        "I": lambda: (parts.hour + 11) % 12 + 1,
        "M": lambda: parts.minute,
        "S": lambda: parts.second,
    }[letter]()
    width = 4 if letter == "Y" else 1 if flag == "-" else 2
    return [f"{number:0{width}}" for number in numbers.tolist()]


def _zone_as_text(moment: pd.Timestamp, code: str) -> str:
    minutes = round((moment.utcoffset() or pd.Timedelta(0)).total_seconds() / 60)
    if code == "%Z" and (name := moment.tzname() or "").isalpha():
        return name
    hours, rest = divmod(abs(minutes), 60)
    return f"{'-' if minutes < 0 else '+'}{hours:02}{'' if code == '%z' else ':'}{rest:02}"
