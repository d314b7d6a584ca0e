"""Find a proposal from values alone, by tempering from the prior."""

import math

import torch

from smoothflow.flows import Flow, GaussianMixture
from smoothflow.inference.answer import Goal, draw_answer, efficiency
from smoothflow.inference.refitting import flow_proposal, mixture_proposal
from smoothflow.inference.run import Batch, Run, State
from smoothflow.inference.solution import Solution, note_missed, weighed
from smoothflow.sampling.clustering import count_modes
from smoothflow.sampling.coordinates import Coordinates
from smoothflow.sampling.energy import EnergyError
from smoothflow.sampling.tempering import GOOD_EFFICIENCY, Tempering

_FEWEST_PER_ROUND = 40
# Each round raises β until the kept points are worth this many times its own draws.
_EFFECTIVE_PER_DRAW = 1.2
_TEMPERING_STEPS, _REFINING_STEPS = 80, 200
# Under a limit of time, this many calls first show how many the run can afford.
_TIMING_CALLS = 32
_MOST_ROUNDS, _MOST_BARREN_CALLS = 300, 1_000_000
# Below this ESS per draw, Gaussians need the help of a flow.
_GOOD_MIXTURE = 0.5
# The shares of a budget at which the search ends: with β at 1, and whatever β is.
_USUAL_END, _LATEST_END = 0.65, 0.85
_MOST_RETRIES = 3
_TAIL_SHARE = 0.4
# A proposal that is not yet for the posterior is not worth many calls.
_MODEST_GOAL = Goal(200, math.inf)

_NO_ANSWER = (
    "The budget ended during the search, so the draws are its own points, and log Z is biased. "
    "Raise max_calls or max_seconds; with a checkpoint the run goes on where it stopped."
)
_UNFINISHED = (
    "Tempering got only as far as β = {beta:.2g}, where the posterior has 1. Raise max_calls or "
    "max_seconds if you set them, narrow the priors, or give a model with gradients."
)


def solve(run: Run, goal: Goal) -> Solution:
    """Search for a proposal and draw the answer; and again, if the answer shows a fault in it."""
    state, calls = run.state, run.calls
    if state.is_hurried and calls.used() < _USUAL_END:
        _drop_answer(state)
    while True:
        if not state.is_answering:
            _search(run, goal)
            state.is_answering, state.search_calls = True, calls.count
            state.is_hurried = calls.used() > _USUAL_END
        assert state.tempering is not None
        if state.tempering.beta < 1:
            return _judged(run, draw_answer(run, _MODEST_GOAL))
        # The product of calls and variance is near its least once the answer has a third of them.
        least = min(state.search_calls // 2, 10 * goal.draws)
        # An answer that would cost twice the search has met weights that the search never saw.
        may_retry = state.answers_dropped < _MOST_RETRIES and calls.used() < _USUAL_END
        expected = goal.calls_at(max(state.efficiencies[-3:], default=1.0))
        patience = max(2 * state.search_calls, 4 * expected) if may_retry else math.inf
        answer = draw_answer(run, goal, least, patience=patience)
        solution = _judged(run, answer)
        if answer is None or not may_retry:
            return solution
        if not solution.warnings and goal.calls_at(efficiency(answer.log_weights)) <= patience:
            return solution
        if calls.affordable() < len(answer.points) or calls.used() > _LATEST_END:
            return solution if solution.warnings else _judged(run, draw_answer(run, goal, least))
        _drop_answer(state)
        state.answers_dropped += 1


def _drop_answer(state: State) -> None:
    """Go back to the search, which learns from the answer's points too."""
    assert state.tempering is not None and state.proposal is not None
    if state.answer is not None:
        state.tempering.add(state.proposal, *state.answer[:2])
    state.answer, state.rounds_at_posterior = None, 0
    state.is_answering = state.is_hurried = False


def _judged(run: Run, answer: Batch | None) -> Solution:
    """The answer, checked against the search's own points, which costs no call."""
    tempering, proposal = run.state.tempering, run.state.proposal
    assert tempering is not None and proposal is not None
    log_weights = tempering.log_weights(1.0)
    if answer is None or not answer.log_weights.isfinite().any():
        rough = log_weights + math.log(len(log_weights))
        solution = weighed(run.problem, tempering.points, rough)
        solution.warnings.insert(0, _NO_ANSWER)
        return solution
    solution = weighed(run.problem, answer.points, answer.log_weights)
    if tempering.beta < 1 and (solution.warnings or efficiency(answer.log_weights) < 0.1):
        solution.warnings.insert(0, _UNFINISHED.format(beta=tempering.beta))
    own = tempering.log_target - Coordinates(proposal).log_prob(tempering.points)
    missed = own > max(float(answer.log_weights.max()), solution.log_z + math.log(100))
    share = float((log_weights[missed].logsumexp(0) - solution.log_z).sigmoid())
    heaviest = log_weights[missed].argsort(descending=True)[:5]
    note_missed(solution, run.problem, share, tempering.points[missed][heaviest])
    return solution


def _search(run: Run, goal: Goal) -> None:
    """Temper to the posterior, and refine the proposal for as long as that saves calls."""
    state = run.state
    if state.tempering is None:
        state.proposal = Flow(GaussianMixture(run.problem.features).double(), [])
        state.tempering = Tempering.starting_from(state.proposal)
    tempering = state.tempering
    _sample_prior(run, tempering)
    while True:
        size = _round_size(run)
        if state.pending is None:
            tempering.advance(_EFFECTIVE_PER_DRAW * size)
            is_last = _should_end(run, tempering, goal)
            _refit(run, tempering, size)
            if is_last:
                return
        if tempering.beta == 1:
            size = max(size, run.calls.count // 12)
        run.stage = f"tempering at β = {tempering.beta:.2g}" if tempering.beta < 1 else "refining"
        batch = _take(run, tempering, int(min(size, run.calls.affordable() / 4 + 1)))
        state.efficiencies.append(tempering.efficiency(*batch))
        state.rounds_at_posterior += tempering.beta == 1


def _round_size(run: Run) -> int:
    """Enough points for a covariance in each mode, or what the budget leaves a round."""
    # Overlapping components may be modes that have yet to part. But more points also support
    # more components, so those count only up to a limit.
    components = len(run.state.proposal.base.means)  # type: ignore[union-attr, arg-type]
    modes = max(run.state.modes, min(components, 20))
    wanted = min(max(500, 100 * run.problem.features, 80 * modes), 4000)
    return int(max(_FEWEST_PER_ROUND, min(wanted, (run.calls.count + run.calls.affordable()) / 40)))


def _sample_prior(run: Run, tempering: Tempering) -> None:
    """Draw from the prior until enough points are allowed. Small basins are found now or never."""
    calls = run.calls
    run.stage = "sampling the prior"
    while run.state.proposal is not None and not run.state.proposal.base.defensive:
        drawn, size = sum(tempering.counts), _round_size(run)
        has_enough = drawn >= 4 * size and len(tempering.points) >= min(size, 10 * tempering.size)
        is_late = calls.used() > 0.5 or drawn >= _MOST_BARREN_CALLS
        if has_enough or (is_late and len(tempering.points)):
            return
        if calls.affordable() < 1 or drawn >= _MOST_BARREN_CALLS:
            raise EnergyError(
                f"the log-likelihood is -inf at all {drawn:,} draws from the prior: narrow the "
                "prior to where the parameters are possible, or allow more calls"
                if drawn
                else "the budget ended before any call of the log-likelihood had: allow more time"
            )
        is_untimed = drawn == 0 and calls.max_seconds < math.inf
        count = _TIMING_CALLS if is_untimed else max(4 * size - drawn, drawn // 2)
        _take(run, tempering, int(min(count, calls.affordable() / 3 + 1)))


def _take(run: Run, tempering: Tempering, count: int) -> Batch:
    batch = run.draw(count)
    assert run.state.proposal is not None
    tempering.add(run.state.proposal, batch.points, batch.log_target)
    run.release()
    return batch


def _refit(run: Run, tempering: Tempering, size: int) -> None:
    state = run.state
    assert state.proposal is not None
    effective = tempering.effective()
    has_layers = len(state.proposal.layers) > 0
    most = int(3 * max(size, min(effective, 8000 if has_layers else 2000)))
    # Gaussians would only grow wider for the tails, where layers can follow them.
    x, weights = tempering.training_points(most, run.generator, _TAIL_SHARE * has_layers)
    recent = state.efficiencies[-2:]
    needs_flow = len(recent) == 2 and max(recent) < _GOOD_MIXTURE and effective > 30 * x.shape[1]
    # In a plane, enough Gaussians follow any shape.
    needs_flow = needs_flow and x.shape[1] > 2
    if run.calls.used() > _LATEST_END and len(state.proposal.layers):
        return
    if needs_flow or len(state.proposal.layers):
        steps = _TEMPERING_STEPS if tempering.beta < 1 else _REFINING_STEPS
        state.proposal = flow_proposal(
            state.proposal, x, weights, steps, run.generator, thorough=state.modes > 2
        )
    else:
        state.proposal = mixture_proposal(
            x, weights, thorough=min(recent, default=0) < GOOD_EFFICIENCY
        )
        state.modes = count_modes(state.proposal.base, x, weights)  # type: ignore[arg-type]


def _should_end(run: Run, tempering: Tempering, goal: Goal) -> bool:
    state, used = run.state, run.calls.used()
    if used > _LATEST_END or len(tempering.proposals) > _MOST_ROUNDS:
        return True
    if tempering.beta < 1 or used > _USUAL_END:
        return tempering.beta == 1
    if state.rounds_at_posterior < 2:
        return False
    history = torch.tensor(state.efficiencies[-state.rounds_at_posterior :])
    recent = float(history[-2:].mean())
    has_stalled = len(history) >= 8 and history[-3:].mean() < 1.1 * history[-6:-3].mean()
    # The answer gets half as many calls as the search in any case.
    return recent > 0.75 or goal.calls_at(recent) < run.calls.count / 3 or bool(has_stalled)
