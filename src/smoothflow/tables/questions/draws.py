"""Random completions of rows: samples, conditional samples and imputed draws."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from smoothflow.messages import Message, Option, listed
from smoothflow.tables.models.confined import Confined
from smoothflow.tables.models.interface import Drawing, TableModel
from smoothflow.tables.parts import Array
from smoothflow.tables.questions.posterior import (
    FEW_DRAWS,
    Gaussian,
    Particles,
    accuracy,
    complete,
    distinct_rows,
    weigh,
)
from smoothflow.tables.schema.conditions import Condition, read_condition

_MOVES = 16
_MOST_TRIES = 6
_NUMBERS_PER_CHUNK = 4_000_000
# A lone question gets about this many cells' worth of particles a round, to find a rare condition.
_LEAST_CELLS = 100_000


def draw_cells(
    model: Drawing,
    values: Array,
    unknown: Array,
    random: np.random.Generator,
    *,
    gaps: bool,
    even: bool = False,
) -> tuple[Array, Array]:
    """The rows with their unknown cells drawn, and the effective particles behind each.

    `even` draws come from a Latin hypercube: each row is as random as any, but together the rows
    stray less from the model's distribution (McKay et al., 1979).
    """
    noise = _hypercube(values.shape, random) if even else random.standard_normal(values.shape)
    effective = np.full(len(values), np.inf)
    values, coupled = np.where(unknown, np.nan, values), model.coupled(unknown)
    if len(hard := np.flatnonzero(coupled.any(axis=1))):
        first, question = distinct_rows(values[hard], unknown[hard])
        asked = values[hard[first]], unknown[hard[first]]
        effort = _effort(len(hard), len(first), values.shape[1])
        for found in weigh(model, *asked, gaps=gaps, trailing=False, effort=effort, random=random):
            owner = pd.Index(found.rows).get_indexer(question)
            rows, owner = hard[owner >= 0], owner[owner >= 0]
            effective[rows] = found.effective[owner]
            picked = _pick(found, owner, random)
            chosen = found.noise.reshape(-1, found.noise.shape[2])[picked]
            # A lone draw from enough particles is as good as it would be after moves.
            needs_moves = (np.bincount(owner) > 1) | (found.effective < FEW_DRAWS)
            moving = np.flatnonzero(needs_moves[owner])
            step = _NUMBERS_PER_CHUNK // (values.shape[1] + found.noise.shape[2] ** 2) + 1
            for start in range(0, len(moving), step):
                part = moving[start : start + step]
                own = values[rows[part]], unknown[rows[part]]
                chosen[part] = _moved(model, found, picked[part], *own, random, gaps)
            noise[rows[:, None], np.nonzero(coupled[rows])[1].reshape(chosen.shape)] = chosen
    return model.draw(values, unknown, noise, gaps=gaps), effective


def _hypercube(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    rows, columns = shape
    strata = random.permuted(np.tile(np.arange(rows), (columns, 1)), axis=1)
    return ndtri((strata + random.uniform(1e-9, 1 - 1e-9, strata.shape)) / max(rows, 1)).T


def _effort(draws: int, questions: int, columns: int) -> int:
    cells = np.clip(draws * columns, _LEAST_CELLS, 4 * _LEAST_CELLS) / questions
    return int(2 ** max(0, int(np.log2(cells / columns / 16))))


def _pick(found: Particles, owners: Array, random: np.random.Generator) -> Array:
    """A particle of each of the `owners`, by its weight, as a position among all the particles."""
    ladder = (np.cumsum(found.weights, axis=1) + 2 * np.arange(len(found.rows))[:, None]).ravel()
    return np.searchsorted(ladder, 2 * owners + random.uniform(1e-9, 1 - 1e-9, len(owners)))


def _moved(
    model: Drawing,
    found: Particles,
    picked: Array,
    values: Array,
    unknown: Array,
    random: np.random.Generator,
    gaps: bool,
) -> Array:
    """The noise of the `picked` particles, parted from its twins by Metropolis moves.

    The moves are Crank-Nicolson steps of random length, round the particles' Gaussian and round
    the prior in turn.
    """
    count, size, owners = len(picked), found.noise.shape[2], picked // found.noise.shape[1]
    noise, known = found.noise.reshape(-1, 1, size)[picked], found.known.ravel()[picked]
    guides = (
        Gaussian.of(found.noise, found.log_weights).take(owners),
        Gaussian.standard(count, size),
    )
    for move in range(_MOVES):
        guide = guides[move % 4 == 3]
        length = random.choice([1.0, 0.5, 0.2, 0.03], (count, 1, 1))
        white = np.sqrt(1 - length**2) * guide.whiten(noise)
        tried = guide.colour(white + length * random.standard_normal(noise.shape))
        tried_known = complete(model, values, unknown, tried, gaps=gaps, trailing=False).known[:, 0]
        before, after = (
            (0.5 * np.sum(each**2, axis=2) + guide.log_density(each))[:, 0]
            for each in (noise, tried)
        )
        accepted = -random.exponential(size=count) < tried_known - after - known + before
        noise[accepted], known[accepted] = tried[accepted], tried_known[accepted]
    return noise[:, 0]


def sample(
    model: TableModel,
    count: int,
    where: Mapping[str, Any],
    given: pd.DataFrame | None,
    random: np.random.Generator,
) -> pd.DataFrame:
    """`count` rows, or that many for each row of `given`, that meet the conditions in `where`."""
    schema = model.schema
    fixed = dict(zip(schema.positions(where), where.values(), strict=True))
    table = pd.DataFrame(index=range(1)) if given is None else given
    for index in fixed:
        if schema.names[index] in table:
            raise ValueError(
                Message(
                    f"Column {schema.names[index]!r} is both in ",
                    Option("where"),
                    " and in ",
                    Option("given"),
                )
            )
    if absent := [
        i for i in range(schema.given) if i not in fixed and schema.names[i] not in table
    ]:
        names = ", ".join(map(repr, schema.in_table_order(absent)))
        raise ValueError(
            Message(
                f"This model needs values of {names}: pass them in ",
                Option("given"),
                " or ",
                Option("where"),
            )
        )
    if given is not None and not any(name in given for name in schema.names):
        raise ValueError(
            Message(
                "The table in ",
                Option("given"),
                f" has none of the model's columns: {listed(schema.names, 12)}",
            )
        )
    values = schema.read(table, optional=range(len(schema.columns)))
    unknown = np.isnan(values) & (np.arange(values.shape[1]) >= schema.given)
    within: dict[int, Condition] = {}
    for index, asked in fixed.items():
        condition = read_condition(schema.columns[index], asked)
        if not isinstance(condition, Condition):
            values[:, index], unknown[:, index] = condition, False
        elif index >= schema.given:
            within[index] = condition
        else:
            raise ValueError(
                Message(
                    f"Column {schema.names[index]!r} is given, so the model does not know how its "
                    "values are spread: pass one value, or several rows in ",
                    Option("given"),
                )
            )
    if schema.is_impossible(values).any():
        raise ValueError("The values to sample for break a declared range or rule")

    values, unknown = (np.repeat(each, count, axis=0) for each in (values, unknown))
    confined = Confined(model, within)
    effective, rows = np.empty(len(values)), np.arange(len(values))
    # A row is drawn again only if its earlier cells left a later one no value, which is rare.
    for _ in range(_MOST_TRIES):
        found, effective[rows] = draw_cells(
            confined, values[rows], unknown[rows], random, gaps=True, even=True
        )
        values[rows] = found
        rows = rows[~(schema.is_consistent(found, unknown[rows]) & confined.holds(found))]
        if not len(rows):
            break
    # What the user fixed may force an exception to a relation, but never to a formula or a rule.
    is_met = confined.holds(values) & ~schema.is_impossible(values)
    for formula in schema.formulas if where or given is not None else ():
        if formula is not None and not formula.broken:
            is_met &= ~formula.is_broken(schema.columns, values)
    if (where or given is not None) and not is_met.all():
        raise ValueError(
            "The model found no row with these values: they contradict a rule or a determined "
            "column, or are too rare together. Give fewer of them"
        )
    drawn = schema.write(values)
    for offsets in schema.offsets:
        drawn[offsets.name] = offsets.write(schema.columns, values)
    if given is not None:
        drawn.index = given.index.repeat(count)
        for name in given:
            drawn[name] = given[name].array.repeat(count)
    drawn.attrs |= accuracy(effective)
    return drawn
