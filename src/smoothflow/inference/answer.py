"""Draw the answer from a finished proposal, with points that it was not fitted to."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from smoothflow.inference.run import Batch, Run
from smoothflow.sampling.clustering import effective_size

# Without a budget, a poor proposal gets this many calls for each draw that is wanted.
_MOST_CALLS_PER_DRAW = 60
_MOST_NUMBERS = 5 * 10**7


@dataclass(frozen=True)
class Goal:
    """The effective `draws` and the `log_z_error` at which a run has done enough."""

    draws: int
    log_z_error: float

    def calls_at(self, efficiency: float) -> float:
        """About how many draws the answer needs from a proposal with this ESS per draw."""
        efficiency = max(efficiency, 1e-4)
        # Making the weights equal costs up to a third of the ESS.
        return max(1.4 * self.draws / efficiency, (1 / efficiency - 1) / self.log_z_error**2)

    def is_met_by(self, log_weights: Tensor) -> bool:
        precise = evidence(log_weights)[1] <= self.log_z_error
        return precise and distinct_size(equal_weights(log_weights)) >= self.draws


def efficiency(log_weights: Tensor) -> float:
    """The effective sample size as a share of the draws."""
    return float(effective_size(log_weights.softmax(0))) / max(1, len(log_weights))


def evidence(log_weights: Tensor) -> tuple[float, float]:
    """log Z and its standard error, from independent draws."""
    count, share = len(log_weights), efficiency(log_weights)
    if count < 2 or share == 0:
        return math.nan, math.inf
    log_z = float(log_weights.logsumexp(0)) - math.log(count)
    return log_z, math.sqrt(max(0.0, 1 / share - 1) / (count - 1))


def equal_weights(log_weights: Tensor) -> Tensor:
    """The rows of an equally weighted sample, as many as the weighted one is worth.

    Systematic resampling repeats as few rows as can be. Copies stay side by side, where an
    estimate of autocorrelation sees them for what they are.
    """
    weights = log_weights.softmax(0)
    count = max(1, int(effective_size(weights)))
    totals = weights.cumsum(0)
    marks = (torch.arange(count, dtype=torch.float64) + 0.5) / count * totals[-1]
    return torch.searchsorted(totals, marks)


def distinct_size(rows: Tensor) -> float:
    """The independent draws that resampled `rows` are worth, once copies are allowed for."""
    return float(effective_size(rows.unique(return_counts=True)[1].double()))


def draw_answer(
    run: Run, goal: Goal, least: int = 0, share: float = 1.0, patience: float = math.inf
) -> Batch | None:
    """At least `least` draws and enough for the goal, within a `share` of the budget left.

    It stops early once it looks like needing more than `patience` draws.
    """
    state = run.state
    run.stage = "drawing the answer"
    most = min(_MOST_CALLS_PER_DRAW * goal.draws, _MOST_NUMBERS // run.problem.features)
    most = max(most, 2 * goal.draws, least, round(10 / goal.log_z_error**2))
    reserve = (1 - share) * min(run.calls.affordable(), 1e18) if share < 1 else 0.0
    while True:
        answer = None if state.answer is None else Batch(*state.answer)
        count = 0 if answer is None else len(answer.points)
        wanted = float(max(least, goal.draws))
        if answer is not None and count >= wanted:
            log_weights = answer.log_weights.nan_to_num(-math.inf, -math.inf, -math.inf)
            if goal.is_met_by(log_weights) or goal.calls_at(efficiency(log_weights)) > patience:
                return answer
            wanted = min(max(0.9 * goal.calls_at(efficiency(log_weights)), 1.1 * count), 2 * count)
        size = int(min(min(wanted, most) - count, run.calls.affordable() - reserve))
        if size < 1 or len((batch := run.draw(size)).points) == 0:
            return answer
        state.answer = tuple(batch if answer is None else answer.joined(batch))  # type: ignore[assignment]
        run.release()
