"""From a column of text to numbers, words and gaps."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

GAP_WORDS = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "NaT", "?", "\\N")
# Among words these may be categories: "None" of three grades, "-" beside "+", "Na" for sodium.
_GAPS_AMONG_NUMBERS = frozenset(
    {word.lower() for word in GAP_WORDS} | {"none", "missing", "n.a.", ".", "-", "--", "–", "—"}
)
_NUMBER = r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|[iI]nf(?:inity)?)"
_ANY_NUMBER = re.compile(r"[+−-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?")


def looks_numeric(cell: str) -> bool:
    """Whether a cell is a number, with either decimal mark."""
    return _ANY_NUMBER.fullmatch(cell.strip()) is not None


@dataclass(frozen=True, kw_only=True)
class Spelling:
    """How a file writes numbers and gaps."""

    decimal: str = "."
    thousands: str | None = None
    missing: Collection[str] = ()
    not_missing: Collection[str] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (".", ","):
            raise ValueError(f"--decimal takes '.' or ',', not {self.decimal!r}")
        if self.thousands is not None and (
            len(self.thousands) != 1 or self.thousands in "0123456789" + self.decimal
        ):
            raise ValueError("--thousands takes one character, other than the decimal mark")

    def parse(self, cells: pd.Series, *, words: Collection[str] | None = None) -> pd.Series:
        """Numbers if every cell is a number or a gap, else text; gaps are NaN.

        `words` are known values of the column, never gaps; given any, or none, it stays text.
        """
        text = cells.str.strip()
        if text.str.contains("[\u0300-\u036f\u1160-\u11ff\u3099\u309a]").any():
            text = text.str.normalize("NFC")  # macOS stores an accent as a separate character
        kept = {*self.not_missing, *(words or ())}
        text = text.mask(text.isin({"", *self.missing}))
        if words is None:
            plain = self._plain_numbers(text)
            is_number = plain.str.fullmatch(_NUMBER).fillna(False)
            others = text[~is_number].dropna()
            gaps = others.str.lower().isin(_GAPS_AMONG_NUMBERS) & ~others.isin(kept)
            if gaps.all() and is_number.any() and not _are_codes(plain[is_number]):
                return self._numbers(plain.where(is_number))
            if 2 * plain.str.fullmatch(_ANY_NUMBER.pattern).sum() > text.count() - gaps.sum():
                # Whether the other cells matter is for the model to say: the column may be unused.
                return _as_objects(plain.mask(gaps.reindex(text.index, fill_value=False)))
        is_gap = text.isin(set(GAP_WORDS) - kept)
        values = text[~is_gap].dropna()
        if len(values) and values.str.fullmatch("[A-Z]{2}").all():
            is_gap &= text.ne("NA").fillna(False)  # Namibia, or North America
        return _as_objects(text.mask(is_gap))

    def without_codes(self, numbers: pd.Series) -> pd.Series:
        """Numbers with gaps in place of codes such as -999, however those were written."""
        codes = [
            float(re.sub("−", "-", w).replace(",", ".")) for w in self.missing if looks_numeric(w)
        ]
        return numbers.mask(numbers.isin(codes)) if codes else numbers

    def _plain_numbers(self, text: pd.Series) -> pd.Series:
        """The text with its numbers spelled as Python spells them."""
        plain = text.str.replace("−", "-", regex=False)
        if self.thousands is not None:
            mark = "[ \u00a0\u202f]" if self.thousands.isspace() else re.escape(self.thousands)
            pattern = rf"[+-]?[0-9]{{1,3}}(?:{mark}[0-9]{{3}})+(?:[{self.decimal}][0-9]*)?"
            grouped = plain.str.fullmatch(pattern).fillna(False)
            plain = plain.mask(grouped, plain.str.replace(mark, "", regex=True))
        if self.decimal == ",":
            # Swapping the marks also makes "1.234" unreadable, which here is ambiguous.
            swapped = plain.str.replace(",", "\0").str.replace(".", ",").str.replace("\0", ".")
            plain = swapped.where(plain.str.fullmatch(_ANY_NUMBER.pattern).fillna(False), plain)
        return plain

    def _numbers(self, plain: pd.Series) -> pd.Series:
        plain = plain.str.removeprefix("+")
        if plain.str.fullmatch("-?[0-9]{1,18}").fillna(False).all():
            return self.without_codes(plain.astype("int64[pyarrow]").astype(np.int64))
        numbers = plain.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
        return self.without_codes(pd.Series(numbers, index=plain.index, name=plain.name))


def _are_codes(numbers: pd.Series) -> bool:
    """Whether digits have leading zeros to keep, as postcodes do."""
    return bool(numbers.str.isdigit().all() and numbers.str.fullmatch("0[0-9]{2,}").any())


def _as_objects(text: pd.Series) -> pd.Series:
    values = text.to_numpy(object, na_value=np.nan)
    return pd.Series(values, index=text.index, name=text.name, dtype=object)


def remedy(cell: str, spelling: Spelling, *, first_row: bool = False) -> str:
    """What to change so that a cell in a column of numbers can be read."""
    digits = cell.lstrip("+-−")
    options = []
    for decimal in (spelling.decimal, "," if spelling.decimal == "." else "."):
        fraction = rf"(?:[{decimal}][0-9]+)?"
        grouped = re.fullmatch(
            rf"[1-9][0-9]{{0,2}}(?:([^0-9{decimal}])[0-9]{{3}})+{fraction}", digits
        )
        flags = [f"--decimal '{decimal}'"] * (decimal != spelling.decimal)
        if grouped and not grouped[1].isalpha():
            mark = " " if grouped[1].isspace() else grouped[1]
            quoted = '"\'"' if mark == "'" else f"'{mark}'"
            options.append(" ".join([*flags, f"--thousands {quoted}"]))
        elif flags and re.fullmatch(rf"[0-9]*[{decimal}][0-9]+(?:[eE][+-]?[0-9]+)?", digits):
            options += flags
    if options:
        return "pass " + " or ".join(options) + ", whichever the file means" * (len(options) > 1)
    if re.search("[0-9]", cell) and not cell.startswith("#"):
        return "write the number alone, with no unit or remark"
    if first_row:
        return "delete that row if it holds units, or pass --skip if it is the header"
    return f"correct it, or pass --missing '{cell[:60]}' if it marks a gap"
