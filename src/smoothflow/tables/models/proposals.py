"""Drawing a column's unknown cells so that they suit what is known of the later ones.

Later cells never change the model. They only narrow where a draw is looked for, and the draw's
weight makes up for that.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from smoothflow.tables.models.conditional import Conditional
from smoothflow.tables.models.walk import Walk
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.columns import Numeric
from smoothflow.tables.schema.conditions import Condition
from smoothflow.tables.schema.relations import Allowed, as_numeric
from smoothflow.tables.schema.states import FIRST_VALUE, GAP

# A cell that a known one is often tied to is tried at that very value in this share of the draws.
_SHARE_OF_TIES = 0.3


class Proposal(NamedTuple):
    """How the cells of some `rows` were drawn.

    A share of each row's draws went to one value; `log_hit` is that share per unit of the column
    where the cell has that value. The others came from the model's distribution, multiplied by the
    exponential of `log_boost`. `log_present` is the model's chance of no gap, if gaps were barred.
    """

    rows: Array
    log_hit: Array
    log_boost: Array
    log_present: Array

    def log_weight(self, score: Array) -> Array:
        """The draws' log importance weights, from their log densities under the model."""
        score = score - self.log_present
        return score - np.logaddexp(self.log_hit, score + self.log_boost)


def propose(
    walk: Walk, unknown: Array, level: Array, exempt: Array, gaps: bool, condition: Condition | None
) -> Proposal:
    """Fill the open column's `unknown` cells from uniform levels. `exempt` rows may run far."""
    schema, index, column = walk.schema, walk.index, walk.column
    rows = np.flatnonzero(unknown[:, index])
    is_all = len(rows) == len(level)
    conditional, level = walk.conditional(None if is_all else rows), level[rows]
    log_present, mass = np.zeros(len(rows)), np.ones(len(rows))
    if not gaps:
        conditional, log_present = _for_filling(conditional)
    aim, share = np.full(len(rows), np.nan), np.zeros(len(rows))
    if index in schema.parents and not (is_unknown := unknown[rows])[:, index:].all():
        values = walk.values[rows]
        demanded = schema.demanded(values, index, ~is_unknown)
        if demanded.states is not None or demanded.range is not None:
            conditional, mass = conditional.narrowed(demanded)
        for tie in [tie for tie in schema.ties if index in tie.columns[:-1]]:
            aim = np.where(
                np.isnan(aim), tie.evaluate(schema.columns, values, index, ~is_unknown), aim
            )
        share = np.where(np.isnan(aim), 0.0, _SHARE_OF_TIES)
        if demanded.value is not None:
            is_solved = ~np.isnan(demanded.value)
            aim, share = np.where(is_solved, demanded.value, aim), np.where(is_solved, 1.0, share)
    is_aimed, level = level < share, (level - share) / np.maximum(1 - share, 1e-300)
    level = np.where(is_aimed, 0.5, level)
    if condition is not None and getattr(column, "period", None) is None:
        conditional, level, inside = _confined(conditional, condition, level)
        mass = mass * inside
    drawn = conditional.tamed(
        conditional.draw(level), level, exempt[rows] | (condition is not None)
    )

    with np.errstate(divide="ignore"):
        # Where nothing was left, the draw is the model's own, and the later cell will score it.
        log_boost = np.log(1 - share) - np.log(np.where(mass > 0, mass, 1.0))
        log_hit = np.full(len(rows), -np.inf)
        if share.any():
            numeric = as_numeric(column)
            aim = numeric.snap(aim)
            drawn = np.where(is_aimed, aim, drawn)
            log_hit = np.where(drawn == aim, np.log(share / (numeric.step or 1.0)), log_hit)
            log_boost[(drawn == aim) & numeric.has_unit(drawn) & (numeric.step == 0)] = -np.inf
    walk.values[rows, index] = drawn
    return Proposal(rows, log_hit, log_boost, log_present)


def _for_filling(conditional: Conditional) -> tuple[Conditional, Array]:
    """The distribution without gaps and rare words. Where nothing else is possible, a gap stays."""
    gap = conditional.gap
    log_present = np.log1p(-np.where(gap < 1, gap, 0.0))
    conditional = replace(conditional, gap=1.0 * (gap >= 1))
    if (rare := getattr(conditional.column, "rare", None)) is not None:
        is_common = np.arange(len(conditional.shares))[:, None] != FIRST_VALUE + rare
        conditional, mass = conditional.narrowed(Allowed(states=is_common))
        log_present += np.log(np.where(mass > 0, mass, 1.0))
        conditional.gap = np.where(mass > 0, conditional.gap, 1.0)
    return conditional, log_present


def _confined(
    conditional: Conditional, condition: Condition, level: Array
) -> tuple[Conditional, Array, Array]:
    """The distribution within one part of the condition, the level there, and the whole mass."""
    is_gap = np.arange(len(conditional.shares))[:, None] == GAP
    if not isinstance(conditional.column, Numeric):
        states = condition.holds(np.r_[-1, np.nan, conditional.points[:, 0]])[:, None]
        conditional, mass = conditional.narrowed(Allowed(states=states))
        return conditional, level, mass

    def part(chosen: Array) -> Allowed:
        """The last part is the gap."""
        allowed = Allowed(states=is_gap == (chosen == len(condition.lows)))
        allowed.within(
            np.append(condition.lows, np.nan)[chosen], np.append(condition.highs, np.nan)[chosen]
        )
        return allowed

    numbers = range(len(condition.lows) + condition.gap)
    masses = np.array([conditional.narrowed(part(np.full(len(level), k)))[1] for k in numbers])
    totals, rows = np.cumsum(masses, axis=0), np.arange(len(level))
    chosen = np.sum(totals[:-1] <= level * totals[-1], axis=0)
    own = np.maximum(masses[chosen, rows], 1e-300)
    level = np.clip((level * totals[-1] - totals[chosen, rows] + own) / own, 0, 1 - 1e-12)
    return conditional.narrowed(part(chosen))[0], level, totals[-1]
