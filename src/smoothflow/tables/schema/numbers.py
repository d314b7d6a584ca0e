"""Numbers as people write them: with either decimal mark, thousands marks, signs and one unit."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from smoothflow.messages import Option, shortened
from smoothflow.tables.errors import SpellingError, UnreadableTextError
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.notation import Conventions, Spelling, unit_of
from smoothflow.tables.schema.texts import bytes_of, distinct, groups, holds, matches, other_bytes

_SPACERS = " '’\u00a0\u202f\u2009_"
_AMOUNT = (
    r"(?P<before>[^0-9]*[A-Za-zА-я]\.|[^0-9]*?)"
    rf"(?P<digits>[0-9](?:[0-9.,{_SPACERS}]*[0-9])?\.?|[.,][0-9]+)"
    r"(?P<power>[eE][+-]?[0-9]+)?(?P<after>[^0-9]*m[23]|[^0-9]*)"
)
_INFINITY = r"(?i:[+-]?inf(?:inity)?)"
# Three capitals before a number are as often a label (SKU 39) as a currency (USD 39).
_CURRENCIES = re.compile(
    "AED|ARS|AUD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KES|KRW|MXN"
    r"|MYR|NGN|NOK|NZD|PHP|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR|(?i:rs|rp|kr)\.?"
)
_CODE = r"[A-Za-z0-9][A-Za-z0-9./_-]*[A-Za-z0-9]|[A-Za-z]"
_FEW = 8
_HEAD = 200
MOSTLY_NUMBERS = "is mostly numbers"


class Amounts(NamedTuple):
    """Texts taken apart. `forms` are the distinct surroundings, and `form` each text's own."""

    found: Array
    digits: pa.Array
    power: pa.Array
    form: Array
    forms: list[str]

    @classmethod
    def of(cls, text: pa.Array) -> "Amounts":
        # Accountants' formats show zero as a dash behind the currency.
        text = pc.replace_substring_regex(text, r"^(\p{Sc}\s*)-$|^-(\s*\p{Sc})$", r"\10\2")
        found, parts = groups(text, _AMOUNT)
        found &= matches(parts["digits"], f"{_digits('.')}|{_digits(',')}")
        joint = pa.scalar("#", parts["before"].type)
        form, forms = distinct(pc.binary_join_element_wise(parts["before"], parts["after"], joint))
        listed = forms.to_pylist()
        found &= np.array([_sign(each) != 0 for each in listed], dtype=bool)[form]
        return cls(found, parts["digits"], parts["power"], form, listed)

    def commonest_unit(self) -> tuple[str, Array]:
        """The commonest surroundings but for the sign, and marks of the texts that have them."""
        which, units = pd.factorize(np.array([unit_of(form) for form in self.forms], dtype=object))
        best = np.bincount(which[self.form], self.found).argmax()
        return units[best], self.found & (which[self.form] == best)


def _digits(decimal: str) -> str:
    """Digits with this decimal mark, in groups of three (or two, as in India) or in none."""
    others = _SPACERS + ("," if decimal == "." else ".")
    grouped = (
        rf"[1-9][0-9]{{0,2}}(?:(?:[{others}][0-9]{{3}})*|(?:,[0-9]{{2}})+)[{others}][0-9]{{3}}"
    )
    return rf"(?:[0-9]+|{grouped})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+"


def _sign(form: str) -> int:
    """1 or -1 as a number's surroundings say, or 0 if they are no number's."""
    if re.search(r"#[-–]\w", form):
        return 0  # A hyphen, as in 5-year.
    signs = re.sub(r"[^#+()-]", "", re.sub("[−–]", "-", form))
    return {"#": 1, "+#": 1, "-#": -1, "#-": -1, "(#)": -1}.get(signs, 0)


def _is_money(unit: str) -> bool:
    unit = unit.replace("#", "")
    return any(unicodedata.category(c) == "Sc" for c in unit) or bool(_CURRENCIES.fullmatch(unit))


def is_number(cells: pd.Series) -> Array:
    """Marks the cells that are a number, bare or with a currency or percent sign."""
    text = pc.utf8_trim_whitespace(pa.array(cells.to_numpy(object, na_value=""), pa.string()))
    return are_amounts(text)


def are_amounts(text: pa.Array) -> Array:
    """As `is_number`, for trimmed texts."""
    if not len(text):
        return np.zeros(0, dtype=bool)
    amounts = Amounts.of(text)
    known = rf"(?:[A-Z]{{0,2}}\p{{Sc}}|{_CURRENCIES.pattern}|[%‰])?"
    units = pa.array([unit_of(form) for form in amounts.forms], pa.string())
    is_plain = matches(units, f"{known}#|#{known}")
    return (amounts.found & is_plain[amounts.form]) | matches(text, _INFINITY)


def why_not_numbers(sample: pa.Array) -> str | None:
    """None if most of these cells, which hold no gaps, are numbers; else what shows they are not.

    That is "" for plain words.
    """
    amounts = Amounts.of(sample)
    unit, fits = amounts.commonest_unit()
    fits |= matches(sample, _INFINITY)
    numbers, others = sample.filter(fits), sample.filter(~fits)
    different = len(numbers.unique())
    # One word, such as "refused", may outnumber the amounts beside it.
    is_most = 2 * fits.sum() > len(sample) or (different >= 20 and len(others.unique()) <= 3)
    if not is_most:
        # Amounts in several currencies are numbers too, so that reading them is refused.
        is_money = np.array([_is_money(unit_of(form)) for form in amounts.forms])[amounts.form]
        is_mixed = 2 * np.sum(is_money & amounts.found) > len(sample)
        return None if is_mixed and len(sample.unique()) > _FEW else ""
    if matches(numbers, "[0-9]+[-–]").mean() > 0.8 and different <= 2 * _FEW:
        return ""  # Bands such as 50- and 55-, and no accountant's debits.
    if unit != "#" and not _is_money(unit) and unit not in ("#%", "%#", "#‰"):
        has_fractions = matches(amounts.digits.filter(fits), r".*[.,][0-9]+").any()
        # "Store 12" and "36 months" are labels; many numbers before one unit are measurements.
        is_measured = unit.startswith("#") and unit != "#th" and (different > _FEW or has_fractions)
        is_censored = unit in ("<#", ">#") and different > _FEW
        is_lettered = re.fullmatch("#[A-Z]", unit) and len(others) > 0.05 * len(sample)
        if (not is_measured or is_lettered) and not is_censored:
            return ""
    if len(others) >= max(3, 0.05 * len(sample)):
        if different <= _FEW * (1.5 if matches(numbers, "-?[0-9]+").all() else 1):
            return "a few numbers stand beside common words"
        codes = others.filter(matches(others, _CODE) & matches(others, ".*[0-9].*"))
        if unit == "#" and 2 * len(codes) > len(others):
            their_unit, share_it = Amounts.of(codes).commonest_unit()
            if not (share_it.all() and re.fullmatch("#[a-z]+", their_unit)):
                return f"codes such as {shortened(codes[0].as_py(), 20)} are common in it"
    return None


def plain_numbers(text: pa.Array, conventions: Conventions) -> tuple[pa.Array, Spelling] | None:
    """The numbers if all have only digits, a sign and a sure decimal mark: the fast way."""
    if other_bytes(text[:_HEAD], b"+-.,eE") or not len(bytes_of(text)[0]):
        return None
    others = other_bytes(text, b"-")
    decimal = conventions.decimal or ("," if b"," in others else ".")
    try:
        if not others:
            return pc.cast(text, pa.int64()), Spelling()
        if others.translate(None, b"+eE" + decimal.encode()) or decimal.encode() not in others:
            return None
        is_assumed = decimal == "." and not conventions.wary and conventions.usual.thousands != "."
        is_sure = conventions.decimal is not None or is_assumed
        if conventions.thousands == decimal or not (is_sure or _shows_decimal(text, decimal)):
            return None
        text = pc.replace_substring(text, ",", ".") if decimal == "," else text
        return pc.cast(text, pa.float64()), Spelling(decimal=decimal)
    except pa.ArrowInvalid:
        return None


def _shows_decimal(text: pa.Array, decimal: str) -> bool:
    text = text.drop_null()[:_HEAD]
    could_group = matches(text, rf"[+-]?[1-9][0-9]{{0,2}}[{decimal}][0-9]{{3}}")
    return bool(np.any(holds(text, decimal) & ~could_group))


def read_amounts(text: pa.Array, conventions: Conventions) -> tuple[pa.Array, Spelling]:
    """Distinct texts, none a gap, as numbers, with the form that they share.

    Whole numbers past 64 bits come back as text.
    """
    amounts, infinite = Amounts.of(text), matches(text, _INFINITY)
    unit, fits = amounts.commonest_unit()
    is_bare = np.array([unit_of(form) == "#" for form in amounts.forms])[amounts.form]
    # Only the plainest units are taken on trust: "<5" is no more 5 than "Store 5" is.
    is_label = not unit.startswith("#") and not _is_money(unit) and unit != "%#"
    if is_label or (re.search(r"[<>≤≥~]|^#(?:[kK]|M|bn)$", unit) and unit != "#K"):
        unit, fits = "#", amounts.found & is_bare
    fits |= amounts.found & is_bare & matches(amounts.digits, "[0.,]+")
    if not (fits | infinite).all():
        stray = int(np.argmin(fits | infinite))
        raise UnreadableTextError(stray, MOSTLY_NUMBERS, *_remedy(text[stray].as_py()))
    usual, own = conventions.usual.unit, unit.replace("#", "")
    if usual and own and usual != own:
        raise UnreadableTextError(
            int(np.argmax(~is_bare)), f"is in {usual}", "Convert the column", kind=SpellingError
        )

    digits = pc.if_else(infinite, "0", amounts.digits)
    decimal = _decimal_mark(digits, conventions, _is_money(unit))
    spacers = pc.replace_substring_regex(digits, f"[0-9{decimal}]", "")
    thousands = next((each[0] for each in spacers.unique().to_pylist() if each), None)
    if thousands is not None:
        digits = pc.replace_substring_regex(digits, f"[^0-9{decimal}]", "")
    digits, has_decimal = pc.replace_substring(digits, ",", "."), holds(digits, decimal)
    signs = np.array([_sign(form) for form in amounts.forms])[amounts.form]
    signed = pc.if_else(signs < 0, pc.utf8_replace_slice(digits, 0, 0, "-"), digits)
    plain = pc.binary_join_element_wise(signed, amounts.power, pa.scalar("", signed.type))
    plain = pc.if_else(infinite, text, plain)

    def commonest(rows: Array, default: str) -> str:
        counts = np.bincount(amounts.form[rows & fits & (is_bare == (unit == "#"))], minlength=1)
        return amounts.forms[counts.argmax()] if counts.any() else default

    positive = commonest(signs > 0, unit).replace("+", "")
    places = np.unique(pc.utf8_length(pc.replace_substring_regex(digits, r"^[0-9]*\.?", "")))
    is_fixed = len(places) == 1 and (unit != "#" or thousands) and not holds(plain, "e").any()
    spelling = Spelling(
        decimal=decimal if has_decimal.any() else None,
        thousands=thousands,
        lakhs=bool(thousands and matches(amounts.digits, r".*,[0-9]{2},.*").any()),
        places=int(places[0]) if is_fixed else None,
        positive=positive,
        negative=commonest(signs < 0, "-" + positive),
    )
    return _cast(plain), spelling


def _cast(plain: pa.Array) -> pa.Array:
    if not matches(plain, "-?[0-9]+").all():
        return pc.cast(plain, pa.float64())
    try:
        return pc.cast(plain, pa.int64())
    except pa.ArrowInvalid:
        # One such number among ordinary ones is a fill value, and has no twin to be told from.
        is_single = matches(plain, "-?[0-9]{16,}").sum() == 1 < len(plain)
        return pc.cast(plain, pa.float64()) if is_single else plain


def _decimal_mark(digits: pa.Array, conventions: Conventions, is_money: bool) -> str:
    """The mark that is stated, else shown by the cells, else usual, else the only likely one."""
    fits = {mark: matches(digits, _digits(mark)) for mark in ".,"}
    stated = conventions.decimal or {".": ",", ",": "."}.get(conventions.thousands or "")
    mark = stated or ("," if fits[","].sum() > fits["."].sum() else ".")
    if not fits[mark].all():
        raise UnreadableTextError(
            int(np.argmin(fits[mark])),
            f"has a decimal {'point' if mark == '.' else 'comma'}",
            "Write all its numbers in one way",
            kind=SpellingError,
        )
    marked = holds(digits, ".") | holds(digits, ",")
    if stated or not marked.any() or not (fits["."].all() and fits[","].all()):
        return mark
    doubtful = int(np.argmax(marked))
    seen, other = (".", ",") if "." in digits[doubtful].as_py() else (",", ".")
    if conventions.usual.thousands == seen:
        return other
    if conventions.usual.decimal == seen or (seen == "." and not conventions.wary):
        return seen
    if is_money and seen == "," and not conventions.wary:
        return other
    raise UnreadableTextError(
        doubtful,
        "holds numbers",
        f"Nothing shows whether {seen!r} marks thousands or decimals: pass ",
        Option("thousands", seen, of="read_table"),
        " or ",
        Option("decimal", seen, of="read_table"),
        kind=SpellingError,
    )


def _remedy(cell: str) -> tuple[str | Option, ...]:
    if re.search("[0-9]", cell) and not cell.startswith("#"):
        return ("Write it as the other numbers are written, with no unit or remark of its own",)
    gap = Option("missing", [cell[:200]], of="read_table")
    return ("Correct it, or pass ", gap, " if it marks a gap")
