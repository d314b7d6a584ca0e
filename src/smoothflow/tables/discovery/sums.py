"""Columns that are sums of others: copies, changes of units, and totals."""

import numpy as np

from smoothflow.tables.discovery.evidence import MOST_EXCEPTIONS, supported, thinned
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.columns import Column, Numeric
from smoothflow.tables.schema.relations import Linear, as_numeric
from smoothflow.tables.schema.scales import spread_of

_MOST_TERMS = 24
# A sum that holds in this share of the rows, but not in nearly all, is a tie.
_LEAST_TIED = 0.6


def sparse_sum(x: Array, y: Array, unexplained: float) -> tuple[list[int], Array, float] | None:
    """The terms, weights and offset of y's least-squares fit by a few of the columns of `x`.

    It is None if they leave over more than the share `unexplained` of y's variance. `x` may have
    gaps. Rows far from the fit are left out.
    """
    usable, rows = np.flatnonzero(np.isnan(x).mean(axis=0) < 0.5), ~np.isnan(y)
    if not len(usable) or rows.sum() < 15:
        return None
    x, y = x[rows][:, usable], y[rows]
    terms = _strong_terms(x, y, unexplained)
    if terms is None:
        return None
    complete = ~np.isnan(x[:, terms]).any(axis=1)
    if complete.sum() < 10 + 2 * len(terms):
        return None
    x, y = x[complete][:, terms], y[complete]
    near, sizes = np.ones(len(y), dtype=bool), np.maximum(x.std(axis=0), 1e-300)
    for _ in range(4):
        centre = x[near].mean(axis=0)
        scaled = (x[near] - centre) / sizes
        weights = np.linalg.lstsq(scaled, y[near] - y[near].mean(), rcond=None)[0] / sizes
        offset = float(y[near].mean() - centre @ weights)
        residuals = y - x @ weights - offset
        distances = np.abs(residuals - np.median(residuals))
        near = distances <= 6 * np.quantile(distances, 0.6) + 1e-12 * y.std()
    if not residuals[near].var() < unexplained * y.var():
        return None
    return usable[terms].tolist(), weights, offset


def _strong_terms(x: Array, y: Array, unexplained: float) -> list[int] | None:
    """Forward selection, keeping the terms up to the last one that at least halves the variance."""
    gaps = np.isnan(x)
    if gaps.any() and (complete := ~gaps.any(axis=1)).sum() >= 30 + 2 * x.shape[1]:
        x, y = x[complete], y[complete]
    if np.isnan(x).all(axis=0).any():
        return None
    x = np.nan_to_num(x - np.nanmean(x, axis=0))
    x = x / np.maximum(np.linalg.norm(x, axis=0), 1e-300)
    # Terms are chosen on the rows that a fit by all of them suits, since exceptions drown the rest.
    near, left = np.ones(len(y), dtype=bool), y
    for _ in range(3 if len(y) > 4 * x.shape[1] else 1):
        x, y = x - x[near].mean(axis=0), y - y[near].mean()
        own = x[near]
        left = y - x @ np.linalg.solve(own.T @ own + 1e-10 * np.eye(x.shape[1]), own.T @ y[near])
        near = np.abs(left) <= 5 * np.quantile(np.abs(left), 0.6) + 1e-6 * y.std()
        if not left[near].var() < 10 * unexplained * y[near].var():
            return None
    x, left = x[near] - x[near].mean(axis=0), y[near] - y[near].mean()
    total = float(left @ left)
    terms: list[int] = []
    kept, before = 0, total
    for _ in range(min(_MOST_TERMS, x.shape[1], len(y) // 4)):
        norms = np.einsum("ij,ij->j", x, x)
        best = int(np.argmax(np.where(norms > 1e-12, (left @ x) ** 2 / (norms + 1e-300), -1.0)))
        if norms[best] <= 1e-12 or before < 1e-22 * total:
            break
        direction = x[:, best] / np.sqrt(norms[best])
        left = left - direction * (direction @ left)
        x = x - np.outer(direction, direction @ x)
        terms.append(best)
        kept = len(terms) if left @ left < before / 2 else kept
        before = float(left @ left)
    return terms[:kept] or None if before < unexplained * total else None


def explained_by_earlier(x: Array) -> Array:
    """The share of each column's variance that those before it explain, with gaps passed over."""
    x = x - np.nanmedian(x, axis=0)
    present = ~np.isnan(x)
    if (complete := present.all(axis=1)).sum() >= 30 + 2 * x.shape[1]:
        x, present = x[complete], present[complete]
    x = np.where(present, x - np.nanmean(x, axis=0), 0.0)
    x = x / np.maximum(np.linalg.norm(x, axis=0), 1e-300)
    left = np.diag(np.linalg.cholesky(x.T @ x + 1e-9 * np.eye(x.shape[1]))) ** 2
    # Few rows let any column seem explained; a gap, counted as the mean, spoils a true sum.
    left = left / np.maximum(1 - np.arange(len(left)) / len(x), 1e-9)
    return 1 - left + min(3 * float(np.mean(~present)), 0.5)


def find_sums(columns: list[Column], values: Array, free: list[int]) -> list[Linear]:
    """Sums whose children are among the `free` columns, and ties where a sum only mostly holds."""
    sample = thinned(values, max(1000, 3 * len(columns)))
    numbers = [
        index
        for index, column in enumerate(columns)
        if isinstance(column, Numeric)
        and column.kind != "constant"
        and np.mean(np.isnan(sample[:, index])) < 0.9
    ]
    found: list[Linear] = []
    if len(numbers) < 2:
        return found
    # A fill value such as 1e36 would make its column look like nothing else.
    sample = np.column_stack(
        [_without_far_values(as_numeric(columns[i]), sample[:, i]) for i in numbers]
    )
    for place in np.flatnonzero(explained_by_earlier(sample) > 0.9).tolist():
        children = {relation.child for relation in found}
        earlier = [k for k in range(place) if numbers[k] not in children]
        fitted = sparse_sum(sample[:, earlier], sample[:, place], 0.01)
        if fitted is None:
            continue
        used = [numbers[earlier[term]] for term in fitted[0]] + [numbers[place]]
        taken = {index for relation in found for index in relation.columns}
        options = [index for index in used if index in free and index not in taken]
        if not options or not (relation := _tested(columns, values, used, fitted[1], options)):
            continue
        spare = [index for index in numbers if index not in children | set(used)]
        if (term := _missing_term(relation, values, spare)) is not None:
            weights = np.append(term[1], relation.weights)
            slopes = -weights[:-1]
            relation = (
                _tested(columns, values, [term[0], *relation.columns], slopes, options) or relation
            )
        # Ties with a single column are found more surely by comparing the two.
        if relation.kind == "sum" or len(relation.columns) > 2:
            found.append(relation)
    return found


def _missing_term(relation: Linear, values: Array, spare: list[int]) -> tuple[int, float] | None:
    """A column that makes up for most of a sum's exceptions, and its weight."""
    total, slack = relation.total(values), relation.slack or 0.0
    broken = np.abs(total) > slack
    for weight in (1.0, -1.0) if broken.any() and spare else ():
        mended = np.abs(total[broken, None] + weight * values[broken][:, spare]) <= 2 * slack
        if mended.mean(axis=0).max() > 0.5:
            return spare[int(mended.sum(axis=0).argmax())], weight
    return None


def _without_far_values(column: Numeric, cells: Array) -> Array:
    return np.where(np.abs(cells - column.median) > 1e6 * column.spread, column.median, cells)


def _tested(
    columns: list[Column], values: Array, used: list[int], slopes: Array, options: list[int]
) -> Linear | None:
    """The sum with the roundest weights that holds, exactly or up to its columns' rounding."""
    x = values[:, used]
    x = x[~np.isnan(x).any(axis=1)]
    steps = np.array([as_numeric(columns[index]).step for index in used])
    size = spread_of(x[:, -1])
    # Allows for values that were stored as float32, but never for a real part of their spread.
    tolerance = min(1e-6 * float(np.quantile(np.abs(x[:, -1]), 0.99)), 1e-4 * size)
    slopes = np.where(np.abs(slopes) * x[:, :-1].std(axis=0) > tolerance, slopes, 0.0)
    best: tuple[float, Linear] | None = None
    for digits in (2, 3, 4, 6, 12):
        weights = np.array([*(-float(f"{slope:.{digits}g}") for slope in slopes), 1.0])
        totals, rounding = x @ weights, float(np.abs(weights) @ steps / 2)
        exact = 2 * min(tolerance, steps[-1] / 8 or np.inf)
        for slack in (exact, *[rounding + exact] * bool(0 < rounding < 0.03 * size)):
            offset = _offset(totals, slack, exact=slack == exact)
            broken = float(np.mean(np.abs(totals + offset) > slack))
            # A rounder or tighter sum is preferred unless this one is clearly better.
            if best is None or broken < 0.8 * best[0]:
                relation = Linear(
                    kind="sum" if broken <= MOST_EXCEPTIONS else "tie",
                    text="",
                    columns=[index for index, weight in zip(used, weights, strict=True) if weight],
                    weights=weights[weights != 0],
                    offset=offset,
                    slack=slack,
                    exact=slack == exact,
                )
                if relation.exact or relation.kind == "sum":
                    best = broken, relation
    if best is None or best[0] > 1 - _LEAST_TIED or len(best[1].columns) < 2:
        return None
    broken, relation = best
    # Columns that are nearly always zero add up in nearly every row, and prove nothing.
    shuffled = x @ _weights_of(relation, used) - x[:, -1] + np.roll(x[:, -1], len(x) // 3)
    by_chance = np.mean(np.abs(shuffled + relation.offset) <= relation.slack)
    if broken > (1 - by_chance) * (1 - _LEAST_TIED if relation.kind == "tie" else 0.05):
        return None
    if not (options := [index for index in options if index in relation.columns]):
        return None
    relation = _solved_for(relation, _finest(relation, values, options))
    relation.text = _written(relation, columns)
    cells = values[~np.isnan(values[:, relation.columns[:-1]]).any(axis=1), relation.child]
    relation.gaps = None if np.isnan(cells).any() else 0.0
    return supported(relation, len(x), round(broken * len(x)))


def _weights_of(relation: Linear, used: list[int]) -> Array:
    weights = dict(zip(relation.columns, relation.weights, strict=True))
    return np.array([weights.get(index, 0.0) for index in used])


def _offset(totals: Array, slack: float, *, exact: bool) -> float:
    """The roundest offset that centres the totals."""
    if np.mean(np.abs(totals) <= slack) > 1 - MOST_EXCEPTIONS or np.median(totals) == 0:
        return 0.0
    middle = -float(np.median(totals) if exact else np.quantile(totals, [0.02, 0.98]).mean())
    options = (0.0, *(float(f"{middle:.{digits}g}") for digits in range(1, 16)))
    return next((x for x in options if abs(x - middle) <= slack / 20), middle)


def _finest(relation: Linear, values: Array, options: list[int]) -> int:
    """The column to work out from the others, which then keep their own heaps and spikes."""
    sizes = {index: len(np.unique(thinned(values[:, index], 5000))) for index in options}
    finest = [index for index in options if sizes[index] >= 0.8 * max(sizes.values())]
    signs = dict(zip(relation.columns, np.sign(relation.weights), strict=True))
    totals = [index for index in finest if list(signs.values()).count(signs[index]) == 1]
    return (totals or finest)[-1]


def _solved_for(relation: Linear, child: int) -> Linear:
    order = sorted(range(len(relation.columns)), key=lambda k: relation.columns[k] == child)
    unit = float(relation.weights[order[-1]])
    relation.columns, relation.weights = (
        [relation.columns[k] for k in order],
        relation.weights[order] / unit,
    )
    relation.offset, relation.slack = relation.offset / unit, (relation.slack or 0.0) / abs(unit)
    return relation


def _written(relation: Linear, columns: list[Column]) -> str:
    terms = [
        (-weight, columns[index].name)
        for index, weight in zip(relation.columns[:-1], relation.weights, strict=False)
    ]
    terms.sort(key=lambda term: term[0] < 0)
    words = [
        f"{'-' if weight < 0 else '+'} {'' if abs(weight) == 1 else f'{abs(weight):.6g} * '}{name}"
        for weight, name in terms
    ]
    if relation.offset:
        words.append(f"{'-' if relation.offset > 0 else '+'} {abs(relation.offset):.10g}")
    text = f"{columns[relation.child].name} = {' '.join(words).removeprefix('+ ')}"
    return text if relation.exact else f"{text}, up to rounding"


def room_for(relation: Linear, columns: list[Column]) -> list[Linear]:
    """What keeps a sum's child in its range, such as the last share of a whole."""
    found, parents = [], relation.columns[:-1]
    for sign, end in zip((1.0, -1.0), as_numeric(columns[relation.child]).support, strict=True):
        weights, offset = -sign * relation.weights[:-1], -sign * (relation.offset + end)
        least = sum(
            min(weight * reach for reach in as_numeric(columns[parent]).support)
            for parent, weight in zip(parents, weights, strict=True)
        )
        if np.isfinite(end) and least + offset < -(relation.slack or 0.0):
            room = Linear(kind="room", text="", columns=parents, weights=weights, offset=offset)
            room.offset += 0.0 if not relation.exact else (relation.slack or 0.0) / 4
            room.exceptions = relation.exceptions
            found.append(room)
    return found
