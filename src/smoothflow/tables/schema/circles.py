"""Whether a column is an angle: its range only proposes a circle, and held-out rows decide.

A count of days can fill 0 to 360 as evenly as a wind direction does. What tells them apart is the
rest of the row, which is alike on both sides of an angle's seam and unlike at a count's two ends.
"""

import math

import numpy as np
import pandas as pd
from scipy import stats

from smoothflow.tables.parts import Array

_PERIODS = (2 * math.pi, 360.0)
_HARMONICS = (1, 2, 3)
_NEAR = 0.125
_FOLDS = 5
_LEAST_ROWS, _MOST_ROWS = 100, 5000
_MOST_WITNESSES = 60
_COMMON_WORDS = 6
# In standard errors. Each of up to sixty witnesses gets its chance, so the bar is high.
_CONVINCING = 4.0


def declared_period(values: Array) -> float:
    """The period of a column that is declared an angle without one: radians if they fit."""
    return next((period for period in _PERIODS if _turns(values, period) is not None), 360.0)


def find_period(values: Array, table: pd.DataFrame, name: str) -> float | None:
    """The period of the column `name`, or None unless held-out rows close its circle."""
    rows = np.flatnonzero(~np.isnan(values))
    for period in _PERIODS if len(rows) >= _LEAST_ROWS else ():
        turns = _turns(values[rows], period)
        if turns is None or turns.min() > 0.05 or turns.max() < 0.95:
            continue
        # A value on the seam itself may be a code, such as 0 for calm.
        ordinary = np.flatnonzero((turns > 0) & (turns < 1))
        chosen = np.random.default_rng(0).permutation(ordinary)[:_MOST_ROWS]
        if len(np.unique(turns)) >= 8 and len(chosen) >= _LEAST_ROWS:
            others = table.iloc[rows[chosen]].drop(columns=name)
            return period if _closes(turns[chosen], _witnesses(others)) else None
    return None


def _turns(values: Array, period: float) -> Array | None:
    """The values as shares of a turn from its usual start, or None if they exceed one turn."""
    turns = values / period + (0.5 if values.min() < 0 else 0.0)
    return turns if turns.min() > -1e-4 and turns.max() < 1 + 1e-4 else None


def _witnesses(others: pd.DataFrame) -> Array:
    """Standardised ranks of the numbers, and indicators of the commonest words."""
    found = []
    for _, cells in others.iloc[:, :_MOST_WITNESSES].items():
        if cells.dtype.kind in "iufmM":
            found.append(cells.rank(pct=True).to_numpy(np.float64, na_value=0.5))
        else:
            codes = pd.factorize(cells.astype(str))[0] + 1
            found.extend(codes == code for code in np.argsort(-np.bincount(codes))[:_COMMON_WORDS])
    varied = [(x - x.mean()) / x.std() for x in found if x.std() > 0.05]
    return np.stack(varied, axis=1) if varied else np.zeros((len(others), 0))


def _closes(turns: Array, witnesses: Array) -> bool:
    # Only rows near both ends can show that they meet.
    if min(np.sum(turns < 0.07), np.sum(turns > 0.93)) < max(5, 0.005 * len(turns)):
        return False
    angles, powers = 2 * np.pi * np.outer(turns, _HARMONICS), np.vander(turns, 4, increasing=True)
    closed, straight, cubic = (
        _held_out_errors(basis, witnesses)
        for basis in (np.c_[powers[:, 0], np.sin(angles), np.cos(angles)], powers[:, :2], powers)
    )
    # A sharp bend can pass for a small jump, but then the open curve predicts no better.
    jumps = _jumps_at_seam(turns, witnesses)
    if np.any((jumps > 5) | ((jumps > 2) & (_significance(closed - cubic) > 0.5))):
        return False
    is_round = np.any(_significance(straight - closed) > _CONVINCING)
    return bool(is_round or _is_one_hill_over_seam(turns))


def _jumps_at_seam(turns: Array, witnesses: Array) -> Array:
    """By how many standard errors each witness's lines from the two sides fail to meet."""
    offsets = np.where(turns > 0.5, turns - 1, turns)
    near = np.abs(offsets) < _NEAR
    after = (turns[near] <= 0.5).astype(np.float64)
    basis = np.stack([after, after**0, offsets[near], after * offsets[near]], axis=1)
    influence = np.linalg.pinv(basis)[0]
    return np.abs(influence @ witnesses[near]) / np.linalg.norm(influence)


def _is_one_hill_over_seam(turns: Array) -> bool:
    """Whether one von Mises hill across the seam predicts held-out rows better than a beta does."""
    seen, held = np.array_split(np.clip(turns, 1e-3, 1 - 1e-3), 2)
    resultant = np.exp(2j * np.pi * seen).mean()
    length = min(abs(resultant), 0.999)
    concentration = length * (2 - length**2) / (1 - length**2)  # Banerjee et al., 2005
    hill = stats.vonmises.logpdf(2 * np.pi * held - np.angle(resultant), concentration)
    total = seen.mean() * (1 - seen.mean()) / seen.var() - 1
    ends = stats.beta.logpdf(held, seen.mean() * total, (1 - seen.mean()) * total)
    gain = _significance(hill + math.log(2 * np.pi) - ends)
    return bool(resultant.real > 0 and gain > _CONVINCING)


def _held_out_errors(basis: Array, targets: Array) -> Array:
    errors = np.empty_like(targets)
    for fold in range(_FOLDS):
        held = np.arange(len(basis)) % _FOLDS == fold
        weights = np.linalg.lstsq(basis[~held], targets[~held], rcond=None)[0]
        errors[held] = (targets[held] - basis[held] @ weights) ** 2
    return errors


def _significance(gains: Array) -> Array:
    return gains.mean(axis=0) * math.sqrt(len(gains)) / (gains.std(axis=0) + 1e-12)
