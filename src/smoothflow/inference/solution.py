"""An answer in free points, and the warnings on it, which name the user's parameters."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from smoothflow.inference.answer import distinct_size, equal_weights, evidence
from smoothflow.inference.problem import Problem, columns
from smoothflow.sampling.clustering import effective_size
from smoothflow.sampling.coverage import LEAST_MISSED_TAIL, as_percent
from smoothflow.sampling.tails import (
    FEWEST_EFFECTIVE_DRAWS,
    has_heavy_tail,
    outlying_column,
    tail_index,
)

_COMPARED_DRAWS = 500


@dataclass
class Solution:
    """Equally weighted `points`, and any `log_weights` of the draws behind them."""

    points: Tensor
    effective_draws: float
    log_z: float
    log_z_error: float
    log_weights: Tensor | None
    warnings: list[str] = field(default_factory=list)


def weighed(problem: Problem, points: Tensor, log_weights: Tensor) -> Solution:
    """The solution from independent draws, with a warning if a few of their weights dominate."""
    rows, weights = equal_weights(log_weights), log_weights.softmax(0)
    solution = Solution(points[rows], distinct_size(rows), *evidence(log_weights), log_weights)
    effective, index = float(effective_size(weights)), tail_index(weights)
    if effective < FEWEST_EFFECTIVE_DRAWS:
        solution.warnings.append(
            f"The {len(weights):,} draws are worth only {effective:.0f} independent ones, so the "
            f"results and their errors are unreliable. {_advice(problem)}"
        )
    elif has_heavy_tail(weights, index):
        where = place_of(problem, points[weights.topk(5).indices], solution.points)
        solution.warnings.append(
            f"A few draws {where} carry very large weights (Pareto k = {index:.2f}), so that tail "
            f"and the error of log Z are unreliable. {_advice(problem)}"
        )
    return solution


def note_missed(solution: Solution, problem: Problem, share: float, points: Tensor) -> None:
    """Allow for a `share` of the posterior, at these points, that the draws do not reach."""
    solution.log_z_error = math.hypot(solution.log_z_error, math.log1p(-min(share, 1 - 1e-9)))
    if share > LEAST_MISSED_TAIL:
        where = place_of(problem, points, solution.points) if len(points) else "in its tails"
        solution.warnings.append(
            f"The draws miss roughly {as_percent(share)} of the posterior, {where}. "
            + _advice(problem)
        )


def place_of(problem: Problem, odd: Tensor, usual: Tensor) -> str:
    """Words such as "where tau is low (near 0.01)"."""
    odd, usual = (each[:: 1 + len(each) // _COMPARED_DRAWS] for each in (odd, usual))
    named = columns(problem.parameters(torch.cat([odd, usual]).numpy()))
    values = torch.from_numpy(np.stack(list(named.values()), 1).astype(float))
    # A scale stands out by its logarithm.
    compared = torch.where((values > 0).all(0), values.log(), values)
    column, side = outlying_column(compared[: len(odd)], compared[len(odd) :])
    return f"where {list(named)[column]} is {side} (near {values[: len(odd), column].median():.3g})"


def _advice(problem: Problem) -> str:
    if problem.has_gradient:
        return (
            "Allow a larger budget if you set one; else give that parameter a tighter prior, or "
            "write the model so that the data determine it more directly."
        )
    return (
        "Raise max_calls or max_seconds if you set them; else narrow the priors, or give a model "
        "with gradients."
    )
