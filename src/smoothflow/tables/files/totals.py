"""Rows of totals, known by being the sum or the mean of other rows and not by their label."""

import re

import numpy as np
import pandas as pd

from smoothflow.messages import Message, Option
from smoothflow.tables.parts import Array

_LABEL = re.compile(r"(grand |sub-?)?(totals?|sum)\b:?", re.IGNORECASE)
_LEAST_TERMS = 2
_COLUMNS_COMPARED, _LABELS_COMPARED = 20, 4
# Chance alone makes about one small count in a hundred the sum of a few others.
_CONVINCING_TERMS, _CONVINCING_DIGITS = 8, 4


class Sums:
    """The running sums of some columns, with what is needed to judge a row against them."""

    def __init__(self, width: int) -> None:
        self.total, self.largest = np.zeros(width), np.zeros(width)
        self.terms, self.known = np.zeros(width, dtype=int), np.zeros(width, dtype=int)

    def plus(self, rows: Array) -> "Sums":
        result, is_known = Sums(len(self.total)), np.isfinite(rows)
        known = rows if is_known.all() else np.where(is_known, rows, 0.0)
        with np.errstate(over="ignore", invalid="ignore"):
            result.total = self.total + known.sum(axis=0)
        ends = known.max(axis=0, initial=0.0), -known.min(axis=0, initial=0.0)
        result.largest = np.maximum.reduce([self.largest, *ends])
        # Counting along an axis would turn every mark into an integer first.
        result.terms = self.terms + [np.count_nonzero(own) for own in (known != 0).T]
        result.known = self.known + [np.count_nonzero(own) for own in is_known.T]
        return result

    def have_means(self, row: Array) -> bool:
        """Whether a row holds these columns' means, to more digits than chance would match."""
        filled = np.isfinite(row) & (row != 0) & (self.known > _CONVINCING_TERMS)
        units = np.array([_last_digit(x) for x in row[filled].tolist()])
        miss = np.abs(row[filled] - self.total[filled] / self.known[filled])
        digits = np.log10(np.abs(row[filled]) / units).sum()
        return bool(np.all(miss <= 0.501 * units) and digits >= _CONVINCING_DIGITS)

    def are_matched_by(self, row: Array, *, is_set_apart: bool) -> bool:
        """Whether a row holds these sums. One `is_set_apart` by a label of its own, or by none."""
        filled = np.isfinite(row)
        units = np.array([_last_digit(x) for x in np.where(filled, row, 0.0).tolist()])
        # Rounded terms miss their rounded sum by a little; integers do not.
        slack = np.where(units < 1, units * (0.5 + np.sqrt(self.terms)), 0.0)
        with np.errstate(over="ignore", invalid="ignore"):
            miss = np.abs(row - self.total)
            is_sum = filled & (miss <= np.minimum(slack, 2e-3 * np.abs(row)) + 1e-9 * np.abs(row))
            is_rounded = (units == 1) & (self.total % 1 != 0) & (miss <= 0.5) & (np.abs(row) > 500)
            is_sum |= filled & is_rounded
            is_plain = np.abs(row) <= self.largest
        is_sum &= (self.terms >= _LEAST_TERMS) & (row != 0)
        # Beside the sums there may be means and rates, which look like any other cell.
        if np.any(filled & ~is_sum & ~is_plain) and 2 * is_sum.sum() <= filled.sum():
            return False
        telling = is_sum & ~is_plain
        weight = self.terms[telling].sum() + (_CONVINCING_TERMS // 2) * is_set_apart
        is_most = 2 * is_sum.sum() >= filled.sum()
        exact_signed = (
            is_sum.sum() == filled.sum() and is_set_apart and self.terms[is_sum].sum() > 20
        )
        return bool((weight >= _CONVINCING_TERMS and (is_most or is_set_apart)) or exact_signed)


def _last_digit(x: float) -> float:
    return 10.0 ** -next((places for places in range(12) if round(x, places) == x), 12)


def is_set_apart(labels: dict[str, list[object]], position: int) -> bool:
    """Whether a row lacks a label that all others have, or has one unlike theirs."""
    for cells in labels.values():
        others = cells.copy()
        cell, seen = others.pop(position), set(others)
        is_new = cell not in seen and (cell is None or 2 * len(seen) < len(others))
        if is_new or is_labelled(str(cell)):
            return True
    return False


def is_labelled(cell: str) -> bool:
    """Whether a cell says that its row holds totals."""
    return _LABEL.fullmatch(cell.strip()) is not None


def find_subtotals(rows: Array) -> list[int]:
    """The rows that each sum the run above them, if such runs make up the whole table."""
    found: list[int] = []
    start = 0
    while len(rows) - start > _LEAST_TERMS:
        run = np.nan_to_num(rows[start : start + 2000], posinf=0.0, neginf=0.0)
        with np.errstate(over="ignore", invalid="ignore"):
            before = np.cumsum(run, axis=0) - run
            agrees = (np.abs(run - before) <= 2e-3 * np.abs(run)) & (run != 0)
        # Small counts add up by chance, and a lone term is merely repeated.
        agrees &= ((np.abs(run) >= 20) | (run % 1 != 0)) & (np.cumsum(run != 0, axis=0) > 2)
        filled = np.sum(run != 0, axis=1)
        places = np.flatnonzero(agrees.any(axis=1) & (2 * agrees.sum(axis=1) > filled))
        places = places[places >= _LEAST_TERMS]
        if not len(places):
            break
        found.append(start + int(places[0]))
        start = found[-1] + 1
    is_whole = len(found) >= 2 and len(rows) - start <= 1
    return found if is_whole and len(found) * rows.shape[1] >= 3 else []


class TotalFinder:
    """Finds the rows of totals in a file's batches: first, last, or below each run of rows."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._names: list[str] | None = None
        self._sums = Sums(0)
        self._first: tuple[int, Array, bool] | None = None

    def find(self, values: pd.DataFrame, *, is_last: bool) -> list[int]:
        """The numbers of this batch's rows of totals."""
        is_number = np.array([dtype.kind in "if" for dtype in values.dtypes], dtype=bool)
        is_first = self._names is None
        if self._names is None:
            self._names = list(values.columns[is_number][:_COLUMNS_COMPARED])
            self._sums = Sums(len(self._names))
        if len(values) < 2:
            return []
        rows, words = np.full((len(values), len(self._names)), np.nan, order="F"), ~is_number
        for place, name in enumerate(self._names):
            if (column := values[name]).dtype.kind in "if":
                rows[:, place] = column.to_numpy(np.float64, na_value=np.nan)
        ends = np.unique(np.r_[: min(100, len(values)), len(values) - 1])
        labels = {
            name: values[name].array.take(ends).to_numpy(object, na_value=None).tolist()
            for name in values.columns[words][:_LABELS_COMPARED]
        }
        if is_first and is_last and (found := find_subtotals(rows)):
            parts = self._sums.plus(rows[found])
            is_grand = found[-1] < len(rows) - 1 and np.allclose(
                np.nan_to_num(rows[-1]), parts.total, rtol=2e-3
            )
            if is_grand or found[-1] == len(rows) - 1:
                return values.index[found + [-1] * is_grand].tolist()
        if is_first:
            self._first = int(values.index[0]), rows[0], is_set_apart(labels, 0)
        self._sums = self._sums.plus(rows[is_first : max(len(rows) - 3 * is_last, is_first)])
        if not is_last:
            return []

        assert self._first is not None
        number, first, is_apart = self._first
        tail = rows[max(len(rows) - 3, is_first) :]
        # Means and counts may follow the totals.
        is_labelled_apart = is_set_apart(labels, -1)
        for kept in range(len(tail) - 1, -1, -1):
            others = self._sums.plus(first[None]).plus(tail[:kept])
            is_possible = is_labelled_apart or kept == len(tail) - 1
            if is_possible and others.are_matched_by(tail[kept], is_set_apart=is_labelled_apart):
                return values.index[kept - len(tail) :].tolist()
        others = self._sums.plus(first[None]).plus(tail[:-1])
        if is_labelled_apart and others.have_means(tail[-1]):
            return values.index[-1:].tolist()
        if self._sums.plus(tail).are_matched_by(first, is_set_apart=is_apart):
            if is_first:
                return [number]
            self._refuse(number, "holds the totals of the rows below it")
        for name, cells in labels.items():
            label = str(cells[-1])
            if is_labelled(label) and (values[name] == label).sum() == 1:
                self._refuse(int(values.index[-1]), f"is labelled {label!r}, but is not the sum")
        return []

    def _refuse(self, row: int, problem: str) -> None:
        remedy = "; delete it if it holds totals, or pass ", Option("keep_totals", True)
        raise ValueError(Message(f"row {row} {problem}", *remedy, file=self._file, row=row))
