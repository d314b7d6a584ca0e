"""Columns that say who a row is about, in a table with several rows for each.

As a category, such a column would make every sample a real person. It takes evidence of identity
as well as many values of few rows each, since shops and cities have those too.
"""

import re
from collections.abc import Collection
from enum import IntEnum

import numpy as np
import pandas as pd

from smoothflow.tables.schema.parsing import parse

_LEAST_SUBJECTS, _LEAST_ADDRESSES, _MOST_ROWS_EACH = 20, 10, 50
_VALUES_EXAMINED = 200
_ADDRESS = re.compile(
    r"""
    (?! [+-]? \d+ \. \d+ $ ) (?:                                          # no plain number, but:
      (?:.*<)? [^@\s]+ @ [^@\s]+ \. [a-z]{2,} >?                          # e-mail
    | \+ \d [\d\ ().-]{7,} | \(? \d{3} \)? [\ .-]? \d{3} [\ .-] \d{4}     # telephone
    | \d{3} - \d{2} - \d{4}                                               # social security
    | \d{1,3} (?: \. \d{1,3} ){3}                                         # IP
    | (?=.*[a-f]) (?: [0-9a-f]{2} [:-]? ){6,}                             # UUID, hash, MAC
    | [a-z]{2} \d{2} (?: \ ? [a-z0-9] ){11,30}                            # IBAN
    )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_KEYS = {"id", "uuid", "guid", "identifier"}
_LABELS = _KEYS | {"no", "nr", "num", "number", "code", "key", "ref", "hash", "name"}
# These name a subject even over numbers. A number of employees or of clients is a count.
_SUBJECTS = {"subject", "subj", "patient", "participant", "respondent", "person"}
_SUBJECTS |= {"pid", "uid", "mrn", "ssn", "iban", "passport", "phone", "telephone"}
_PEOPLE = _SUBJECTS | {"customer", "client", "user", "member", "employee", "student", "pupil"}
_PEOPLE |= {"child", "player", "donor", "author", "owner", "driver", "household", "account"}
_PEOPLE |= {"email", "mail", "address", "login", "username", "surname"}
_NAME_PARTS = {"", "first", "last", "full", "family", "given"}
# A key to one of these is a category like any other.
_PLACES_AND_KINDS = {"shop", "store", "branch", "site", "station", "city", "county", "state"}
_PLACES_AND_KINDS |= {"region", "country", "location", "product", "item", "category", "type"}


class Evidence(IntEnum):
    """How sure it is that a column names people."""

    NONE = 0
    KEY = 1
    PERSON = 2
    ADDRESS = 3


def find_subjects(table: pd.DataFrame, exempt: Collection[str]) -> list[str]:
    """The columns, but the `exempt` ones, that identify repeated subjects; the surest first."""
    found = {}
    for name, cells in table.items():
        if name not in exempt and cells.dtype.kind in "iufO" and (evidence := _evidence(cells)):
            found[name] = evidence, cells.nunique()
    subjects = sorted(found, key=found.__getitem__, reverse=True)
    if not subjects:
        return []
    others = [name for name in table if name not in exempt and name not in found]
    return subjects + [name for name in others if _is_alias(table[name], table[subjects[0]])]


def subject_groups(cells: pd.Series) -> np.ndarray:
    """A number for each row's subject. A row without one is a subject of its own."""
    codes = pd.factorize(cells)[0]
    return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)


def _holds_words(cells: pd.Series) -> bool:
    return cells.dtype.kind == "O" and isinstance(next(iter(cells.dropna()), None), str)


def _evidence(cells: pd.Series) -> Evidence:
    has_words = _holds_words(cells)
    by_name = _evidence_of_name(str(cells.name), has_words)
    if not has_words and not by_name:
        return Evidence.NONE
    counts = cells.value_counts()
    counts = counts[counts > 0]
    # Where no value repeats, there are no groups, and the column is a plain identifier.
    if len(counts) < _LEAST_ADDRESSES or len(counts) > 0.98 * counts.sum():
        return Evidence.NONE
    some = counts.index[:: len(counts) // _VALUES_EXAMINED + 1]
    if has_words and np.mean([bool(_ADDRESS.fullmatch(str(v).strip())) for v in some]) > 0.5:
        return Evidence.ADDRESS
    is_measured = cells.dtype.kind == "f" and np.any(some.to_numpy(float) % 1)
    is_fine = len(counts) >= _LEAST_SUBJECTS and counts.median() <= _MOST_ROWS_EACH
    return by_name if is_fine and not is_measured else Evidence.NONE


def _evidence_of_name(name: str, has_words: bool) -> Evidence:
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    if not words:
        return Evidence.NONE
    if len(words) == 1:
        # As in patientid and lastname.
        stems = ((words[0].removesuffix(label), label) for label in sorted(_LABELS))
        known = _PEOPLE | _NAME_PARTS - {""}
        words = next(
            ([stem, end] for stem, end in stems if stem != words[0] and stem in known), words
        )
    if words[0] in _KEYS:
        words = [*words[1:], words[0]]
    before, last = ["", *words][-2:]
    if last in _LABELS and before in _PEOPLE:
        return Evidence.PERSON
    if has_words and (last in _PEOPLE or (last == "name" and before in _NAME_PARTS)):
        return Evidence.PERSON
    if last in _SUBJECTS and not before:
        return Evidence.PERSON
    return Evidence.KEY if last in _KEYS and before not in _PLACES_AND_KINDS else Evidence.NONE


def _is_alias(cells: pd.Series, subjects: pd.Series) -> bool:
    """Whether nearly every subject has a word of its own, as it has a street or a nickname."""
    if not _holds_words(cells):
        return False
    pairs = pd.DataFrame({"word": cells.to_numpy(), "subject": subjects.to_numpy()})
    pairs = pairs.dropna().drop_duplicates()
    own = (~pairs["word"].duplicated(keep=False) & ~pairs["subject"].duplicated(keep=False)).sum()
    return bool(own >= max(_LEAST_ADDRESSES, 0.8 * len(pairs))) and parse(cells).nature == "words"
