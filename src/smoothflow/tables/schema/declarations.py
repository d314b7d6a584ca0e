"""What users declare about columns: kinds such as "bounded:0:1" and rules such as "a<=b"."""

import math
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from smoothflow.tables.schema.limits import MOST_SPIKES
from smoothflow.tables.schema.zones import is_zone

_KINDS = (
    "real, heavy-tailed, positive, bounded:LOW:HIGH, integer, rounded:STEP, categorical, "
    "boolean, angle[:PERIOD], timestamp[:ZONE], spike:VALUE or ignore"
)
_ARGUMENT_COUNTS: dict[str, Collection[int]] = {
    "bounded": (0, 2),
    "rounded": (0, 1),
    "angle": (0, 1),
    "spike": range(MOST_SPIKES + 1),
} | dict.fromkeys(
    (
        "real",
        "heavy-tailed",
        "positive",
        "integer",
        "categorical",
        "boolean",
        "timestamp",
        "ignore",
    ),
    (0,),
)
_ALONE = {"categorical", "boolean", "timestamp", "ignore"}


@dataclass(kw_only=True)
class Declaration:
    """What is fixed about one column. Everything else is inferred."""

    kinds: tuple[str, ...] = ()
    low: float | None = None
    high: float | None = None
    step: float | None = None
    period: float | None = None
    spikes: tuple[float, ...] = ()
    zone: str | None = None
    role: str = "joint"
    """Or "given" for a column that is conditioned on, and "target" for one that is modelled so."""


def parse_kind(name: str, text: str) -> Declaration:
    """Read a kind such as "integer+bounded:0:10"."""
    declared = Declaration()
    if zoned := re.fullmatch(r"(?i:timestamp)\s*:\s*(.+)", str(text).strip()):
        if not is_zone(zoned[1]):
            raise ValueError(
                f"Column {name!r}: {zoned[1]!r} is no time zone, such as Europe/Berlin or +01:00"
            )
        return Declaration(kinds=("timestamp",), zone=zoned[1])
    for piece in re.split(r"\+(?=\s*[a-z]{3})", str(text).strip().lower()):
        kind, *words = (word.strip() for word in piece.split(":"))
        kind = kind.replace("_", "-")
        numbers = [_number(word) for word in words]
        finite = kind == "bounded" or all(map(math.isfinite, numbers))
        if len(words) not in _ARGUMENT_COUNTS.get(kind, ()) or not finite:
            raise ValueError(f"Column {name!r} cannot be {text!r}: choose from {_KINDS}")
        declared.kinds += (kind,)
        if kind == "positive":
            declared.low = 0.0
        elif kind == "integer":
            declared.step = 1.0
        elif kind == "spike":
            declared.spikes = tuple(numbers)
        elif kind == "bounded" and numbers:
            if not numbers[0] < numbers[1]:
                raise ValueError(f"Column {name!r}: in bounded:LOW:HIGH, LOW must be below HIGH")
            declared.low, declared.high = (x if math.isfinite(x) else None for x in numbers)
        elif numbers and numbers[0] <= 0:
            raise ValueError(f"Column {name!r}: the number in {piece!r} must be positive")
        elif numbers:
            setattr(declared, "step" if kind == "rounded" else "period", numbers[0])
    if len(declared.kinds) > 1 and (alone := _ALONE.intersection(declared.kinds)):
        raise ValueError(f"Column {name!r}: {alone.pop()} cannot be combined with another kind")
    return declared


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return math.nan


@dataclass(frozen=True)
class Rule:
    """`lesser` <= `greater`, or < if strict. Each side is a column's name or a number."""

    lesser: str | float
    greater: str | float
    strict: bool
    text: str


def parse_rule(text: str, names: Collection[str]) -> Rule:
    """Read a rule such as "dewp<=temp". Names may themselves hold < and >."""
    problem = f"The rule {text!r} must compare two columns with <=, <, >= or >, as in 'dewp<=temp'"
    for sign in re.finditer("<=|>=|<|>", text):
        sides = [text[: sign.start()].strip(), text[sign.end() :].strip()]
        unknown = [s for s in sides if s not in names and not math.isfinite(_number(s))]
        if unknown:
            problem = f"In the rule {text!r}: {unknown_column(unknown[0], names)}"
        elif sides[0] != sides[1] and any(side in names for side in sides):
            left, right = (side if side in names else float(side) for side in sides)
            lesser, greater = (left, right) if "<" in sign[0] else (right, left)
            return Rule(lesser, greater, "=" not in sign[0], text)
    raise ValueError(problem)


def unknown_column(name: str, names: Collection[str]) -> str:
    """A sentence on a name that matches no column."""
    if close := get_close_matches(name, list(names), n=1):
        return f"There is no column {name!r}; did you mean {close[0]!r}?"
    shown = ", ".join(map(repr, list(names)[:12])) + (", ..." if len(names) > 12 else "")
    return f"There is no column {name!r}; the columns are {shown}"


def known_names(chosen: str | Iterable[object] | None, names: Collection[str]) -> list[str]:
    """The chosen names as a list without repeats, after checking that each is a column."""
    if chosen is None:
        return []
    listed = [chosen] if isinstance(chosen, str) else list(dict.fromkeys(map(str, chosen)))
    for name in listed:
        if name not in names:
            raise ValueError(unknown_column(name, names))
    return listed
