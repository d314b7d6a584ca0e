"""A column of labels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from smoothflow.messages import shortened
from smoothflow.storage import stored
from smoothflow.tables.parts import Array, Part
from smoothflow.tables.schema.labels import Label, canonical, distinct_labels
from smoothflow.tables.schema.limits import MOST_CATEGORIES
from smoothflow.tables.schema.rounding import FEWEST_ROWS
from smoothflow.tables.schema.states import BODY, FIRST_VALUE, GAP, LOG_RESERVE, Cells, Place

RARE = "(rare)"


@stored("table_categorical")
@dataclass(kw_only=True, eq=False)
class Categorical(Part):
    """A column of labels.

    If it `pools` rare words, its last label is "(rare)", which stands for any word that it lacks.
    """

    name: str
    kind: str
    dtype: str
    gaps: float
    labels: list[Label]
    reason: str = ""
    pools: bool = False

    @property
    def rare(self) -> int | None:
        """The code of the state that rare words share, if there is one."""
        return len(self.labels) - 1 if self.pools else None

    @property
    def possible_states(self) -> Array:
        return np.array([False, self.gaps > 0] + [True] * len(self.labels))

    def with_common_words(self, cells: pd.Series, *, keep_rare: bool) -> Self:
        """The column with the rare words of its `cells` as one state.

        With `keep_rare`, only the words beyond the limit on categories are pooled.
        """
        codes, found = distinct_labels(cells)
        places, labels = self._codes(found)[codes[codes >= 0]], self.labels
        counts = pd.Series(np.bincount(places, minlength=len(labels)))
        # True and False, or 0 and 1, are no words.
        if not keep_rare and (len(labels) > 2 or any(isinstance(each, str) for each in labels)):
            counts = counts[(counts >= FEWEST_ROWS) & np.array([each != RARE for each in labels])]
        if len(counts) > MOST_CATEGORIES - (len(counts) < len(labels)):
            counts = counts.nlargest(MOST_CATEGORIES - 1)
        pools = len(counts) < len(labels)
        kept = [labels[code] for code in counts.index.sort_values()] + [RARE] * pools
        kind = self.kind if kept == self.labels else "categorical" if len(kept) > 1 else "constant"
        # Whole numbers and truth values cannot hold a word.
        dtype = "object" if pools and self.dtype in ("boolean", "Int64") else self.dtype
        return replace(self, labels=kept, pools=pools, kind=kind, dtype=dtype)

    def is_unknown(self, cells: pd.Series) -> Array:
        """Marks the cells that are neither a gap nor one of the labels."""
        codes, found = distinct_labels(cells)
        return np.append(self._codes(found) < 0, False)[codes]

    def read(self, cells: pd.Series) -> Array:
        codes, found = distinct_labels(cells)
        known = self._codes(found)
        if self.rare is not None:
            known[known < 0] = self.rare
        return np.append(known, np.nan)[codes]

    def _codes(self, found: list[Label]) -> Array:
        exact = {str(label): code for code, label in enumerate(self.labels)}
        loose = {canonical(label): code for code, label in enumerate(self.labels)}
        codes = (exact[str(x)] if str(x) in exact else loose.get(canonical(x), -1) for x in found)
        return np.fromiter(codes, dtype=np.int64)

    def write(self, values: Array) -> pd.Series:
        codes = np.where(np.isnan(values), -1, values).astype(np.int64)
        labels = np.array([*self.labels, np.nan], dtype=object)
        if len(codes) > 1000:
            # Converting each cell's text by itself would take longer than drawing it.
            places, found = pd.factorize(codes)
            return self._typed(labels[found]).take(places).reset_index(drop=True)
        return self._typed(labels[codes])

    def _typed(self, labels: Array) -> pd.Series:
        cells = pd.Series(labels)
        if self.dtype in ("category", "ordered"):
            return cells.astype(pd.CategoricalDtype(self.labels, ordered=self.dtype == "ordered"))
        if self.dtype in ("boolean", "Int64", "string"):
            return cells.astype(self.dtype)
        return cells.infer_objects()

    def encode(self, values: Array) -> Cells:
        state = np.where(np.isnan(values), GAP, np.where(values < 0, BODY, values + FIRST_VALUE))
        zeros = np.zeros(len(values))
        place = Place(zeros, zeros, zeros, zeros)
        return Cells(state.astype(np.int64), place, zeros + LOG_RESERVE - np.log(len(self.labels)))

    def describe(self) -> str:
        common = self.labels[: self.rare]
        words = [shortened(str(label), 24) for label in common[:5]]
        shown = ", ".join(f'"{word}"' if "," in word else word for word in words)
        shown = shown if len(common) <= 5 else f"{len(common)} categories: {shown}, ..."
        return "; ".join(filter(None, [shown, f"others as {RARE}" * self.pools]))
