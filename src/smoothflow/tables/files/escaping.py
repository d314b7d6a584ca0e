"""Text that a spreadsheet would run as a formula gets an apostrophe in front, and loses it again.

Text that already starts with such an apostrophe gets one more, so reading undoes writing exactly.
"""

import pandas as pd

from smoothflow.tables.schema.numbers import is_number

# Some spreadsheets pass over white space before the sign.
_FORMULA = r"'*\s*[=+\-@]"
_LONE_SIGN = r"\s*[=+\-@]\s*"


def escaped(text: pd.Series) -> pd.Series:
    """The cells, safe for a spreadsheet. A number and a lone sign stay as they are."""
    needs = _needs_apostrophe(text)
    return text.mask(needs, "'" + text) if needs.any() else text


def unescaped(text: pd.Series) -> pd.Series:
    """The cells as they were before `escaped`. Other apostrophes are the user's own, and stay."""
    marked = text.str.startswith("'").to_numpy(bool, na_value=False, copy=True)
    if not marked.any():
        return text
    marked[marked] = _needs_apostrophe(text[marked].str.slice(1)).to_numpy()
    return text.mask(marked, text.str.slice(1))


def _needs_apostrophe(text: pd.Series) -> pd.Series:
    needs = text.str.match(_FORMULA).to_numpy(bool, na_value=False, copy=True)
    if needs.any():
        suspects = text[needs].str.lstrip("'")
        is_lone = suspects.str.fullmatch(_LONE_SIGN).to_numpy(bool)
        is_signed = suspects.str.match(r"\s*[+-]").to_numpy(bool)
        needs[needs] = ~(is_lone | (is_signed & is_number(suspects)))
    return pd.Series(needs, index=text.index)
