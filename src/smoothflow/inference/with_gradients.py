"""Solve a problem that has gradients, with the parts of `fit_energy` and as little as it needs.

Chains and tempering find the modes and funnels, which fixed layers and a mixture of Gaussians then
hold. That is often a good proposal already. If not, a flow is trained; and if its weights are still
poor, Markov chains in its latent space give the draws.
"""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from smoothflow.flows import Flow, GaussianMixture, Normal
from smoothflow.inference.answer import Goal, draw_answer, efficiency, equal_weights
from smoothflow.inference.calls import BudgetSpent, Evaluations
from smoothflow.inference.chains import chain_solution
from smoothflow.inference.refitting import small_coupling_flow
from smoothflow.inference.run import Batch, Run
from smoothflow.inference.solution import Solution, note_missed, place_of, weighed
from smoothflow.layers import Standardize
from smoothflow.sampling.clustering import effective_size, fit_mixture
from smoothflow.sampling.coverage import LEAST_MISSED_TAIL, Coverage, measure_coverage
from smoothflow.sampling.energy import EnergyError
from smoothflow.sampling.proposals import Proposals
from smoothflow.sampling.search import Survey
from smoothflow.sampling.tails import has_heavy_tail, tail_index
from smoothflow.sampling.target import FlowAndEnergy
from smoothflow.sampling.tempering import as_proposal
from smoothflow.training.energy.exploration import (
    NoIntegralError,
    NowhereAllowedError,
    explore_energy,
    extended,
    weighty_chains,
)
from smoothflow.training.energy.fitting import MOST_WALKERS, set_defensive
from smoothflow.training.energy.inputs import check_gradient
from smoothflow.training.energy.objective import EnergyObjective
from smoothflow.training.energy.phases import Phases
from smoothflow.training.energy.preparation import Plan, apply_plan, make_plan, start_walkers
from smoothflow.training.loop import Settings, train

_TRIAL_DRAWS = 2048
# The steps of each spell of training, and the ESS per draw that is good enough before it.
_SPELLS = ((150, 0.3), (300, 0.2), (600, 0.1))
_LEAST_EFFICIENCY = 0.03
_BATCH = 128
_MOST_SEARCHES = 4
_MOST_REFITTED_FEATURES = 20


def solve(run: Run, goal: Goal) -> Solution:
    """The answer from importance weights if they pass the checks, and else from chains."""
    state = run.state
    try:
        if not state.is_answering:
            _search(run, goal)
            state.is_answering = True
    except BudgetSpent:
        raise EnergyError(
            f"the budget ended after {run.calls.count:,} calls, while chains still explored the "
            "posterior: allow more, or give SciPy priors, whose method needs fewer calls"
        ) from None
    except NoIntegralError:
        raise EnergyError(
            "the posterior seems to be improper, since Markov chains run off to infinity: give "
            "every parameter a proper prior, and check the sign of the log-likelihood"
        ) from None
    except NowhereAllowedError:
        raise EnergyError(
            "the model's log density is -inf or NaN wherever it was tried, as at "
            f"{run.problem.describe(np.zeros(run.problem.features))}: check that the data hold no "
            "NaN, and lie within the support of their distribution"
        ) from None
    assert state.proposal is not None and state.explored is not None
    target = FlowAndEnergy(state.proposal, _energy(run))
    if state.needs_chains and (solution := chain_solution(run, target, goal)) is not None:
        solution.warnings += state.doubts
        return solution
    answer = draw_answer(run, goal)
    if answer is None:
        raise EnergyError("the budget ended before any draw of the answer: allow more")
    solution = weighed(run.problem, answer.points, _log_weights(answer))
    if solution.warnings and not state.needs_chains:
        solution = chain_solution(run, target, goal) or solution
    if solution.log_weights is not None:
        note_missed(solution, run.problem, *state.missed)
    solution.warnings += state.doubts + ([] if state.needs_chains else _nan_warnings(run, answer))
    return solution


def _search(run: Run, goal: Goal) -> None:
    """Explore, fit and check, and explore again wherever the check finds a missed mode."""
    state, calls, problem, generator = run.state, run.calls, run.problem, run.generator
    energy = _energy(run)
    blank = FlowAndEnergy(_blank_flow(problem.features), energy)
    run.stage, state.pending, state.answer, state.doubts = "exploring", None, None, []
    start = state.explored
    if start is None and (points := problem.starts(64, _seed(run))) is not None:
        start = torch.from_numpy(points)
    found = explore_energy(blank, start, generator, lambda: calls.used() / 0.3, disperse=False)
    check_gradient(blank, found.states[-1, :5], generator)
    blank.energy.require_separate_rows(found.states[-2:].flatten(0, 1)[:5])
    for attempt in range(_MOST_SEARCHES):
        state.explored = found.walkers.position
        run.note_landmark(state.explored.numpy(), -found.walkers.value.numpy())
        run.save()
        plan = make_plan(blank, found, generator, lambda: calls.used() > 0.45)
        state.proposal = _blank_flow(problem.features)
        apply_plan(state.proposal, plan)
        trial = _refit_mixture(run, plan)
        spells = list(_SPELLS)
        while spells and not _is_good(trial, spells[0][1]) and calls.used() < 0.6:
            trial = _train(run, plan, spells.pop(0)[0], trial)
        coverage = _check(run, goal, trial)
        # A poor proposal misses much that is no mode of its own.
        misses_mode = coverage.missed_chains > 0 and _is_good(trial, _LEAST_EFFICIENCY)
        if not (misses_mode and attempt + 1 < _MOST_SEARCHES and calls.used() < 0.5):
            break
        found = _with_missed(run, blank, found, coverage)
    if (
        not coverage.missed_chains
        and coverage.missed_mass > LEAST_MISSED_TAIL
        and spells
        and calls.used() < 0.6
    ):
        trial = _train(run, plan, spells[0][0], trial)
        coverage = _check(run, goal, trial)
    state.missed = coverage.missed_mass, coverage.missed_points[:500].double()
    misses_tail = not coverage.missed_chains and coverage.missed_mass > LEAST_MISSED_TAIL
    state.needs_chains = misses_tail or not _is_good(trial, _LEAST_EFFICIENCY)
    state.explored = plan["rows"][:: 1 + len(plan["rows"]) // 256]
    if state.needs_chains:
        state.doubts += _nan_warnings(run, trial)
    if state.needs_chains and coverage.missed_chains:
        # If these do lie in another mode, the chains will disagree.
        state.explored = torch.cat([state.explored, coverage.missed_points[:16].double()])
    if misses_mode and coverage.missed_mass > LEAST_MISSED_TAIL:
        where = place_of(problem, coverage.missed_points.double(), state.explored)
        state.doubts += [
            f"Every search found further modes, the last of them {where}, so more may be missing. "
            "If the modes swap the labels of components, give those an order in the prior."
        ]


def _with_missed(run: Run, blank: FlowAndEnergy, found: Survey, coverage: Coverage) -> Survey:
    run.stage = "exploring"

    def is_late() -> bool:
        return run.calls.used() > 0.55

    points = coverage.missed_points.double()
    starts = points[torch.randperm(len(points), generator=run.generator)[:32]]
    more = extended(found, blank, starts, run.generator, is_late)
    return weighty_chains(more, blank, run.generator, is_late)


def _blank_flow(features: int) -> Flow:
    return Flow(Normal(features), [Standardize(features)]).double()


def _refit_mixture(run: Run, plan: Plan) -> Batch:
    """Give the flow of fixed layers a base with wide tails, and fit that to its own draws."""
    flow, features = run.state.proposal, run.problem.features
    assert flow is not None
    if not isinstance(flow.base, GaussianMixture):
        flow.base = GaussianMixture(features).double()
    set_defensive(flow, True)
    trial = _trial(run)
    for _ in range(2 * (features <= _MOST_REFITTED_FEATURES and "mixture.means" not in plan)):
        weights = _log_weights(trial).softmax(0)
        if _is_good(trial, 0.7) or effective_size(weights) < 20 * features:
            break
        before, z = flow.base, flow.to_latent(trial.points[weights > 1e-9])[0]
        flow.base = as_proposal(fit_mixture(z, weights[weights > 1e-9], thorough=True))
        again = _trial(run)
        if efficiency(_log_weights(again)) < efficiency(_log_weights(trial)):
            flow.base = before
            break
        trial = again
    return trial


def _train(run: Run, plan: Plan, steps: int, trial: Batch) -> Batch:
    """Train the proposal for a spell, adding layers to it the first time. Returns its trial."""
    state, calls, energy = run.state, run.calls, _energy(run)
    run.stage = "training"
    earlier = copy.deepcopy(state.proposal)
    assert state.proposal is not None
    if not any(True for _ in state.proposal.parameters()):
        flow = small_coupling_flow(run.problem.features, _seed(run))
        flow.layers[0].double()
        apply_plan(flow, plan)
        if not isinstance(flow.base, GaussianMixture):
            flow.base = GaussianMixture(run.problem.features)
        state.proposal = flow
    flow = state.proposal
    set_defensive(flow, False)
    target = FlowAndEnergy(flow, energy)
    objective = EnergyObjective(
        target=target,
        phases=Phases(flow, (), 0.0, has_budget=True),
        generator=run.generator,
        batch_size=_BATCH,
        path_gradients=True,
        walkers=start_walkers(target, plan, MOST_WALKERS // 2, run.generator),
        reference=None,
        reference_weight=1.0,
        validation_noise=flow.base.sample((1024,), run.generator),
        steps_per_check=50,
    )
    seconds = calls.seconds_left() / 3
    settings = Settings(
        max_steps=int(min(steps, (calls.max_calls - calls.count) / (8 * _BATCH))),
        max_seconds=max(seconds, 1e-3) if seconds < math.inf else None,
        learning_rate=5e-3,
        optimizer="soap",
        memory=0.95,
        patience=None,
        progress=False,
    )
    if train(target.inner, objective, settings).reason == "interrupted":
        raise KeyboardInterrupt
    set_defensive(flow, True)
    again = _trial(run)
    # Training spends its first steps undoing their own noise, which a good start may not repay.
    if efficiency(_log_weights(again)) < efficiency(_log_weights(trial)) and _is_good(
        trial, _LEAST_EFFICIENCY
    ):
        state.proposal = earlier
        return trial
    return again


def _trial(run: Run) -> Batch:
    batch = run.draw(int(max(1, min(_TRIAL_DRAWS, run.calls.affordable() / 4))))
    run.release()
    if not _log_weights(batch).isfinite().any():
        raise BudgetSpent
    return batch


def _is_good(trial: Batch, least_efficiency: float) -> bool:
    log_weights = _log_weights(trial)
    weights = log_weights.softmax(0)
    # Among few draws any large weight stands out, so the tail counts only beside a modest ESS.
    is_heavy = has_heavy_tail(weights, tail_index(weights)) and efficiency(log_weights) < 0.5
    return efficiency(log_weights) > least_efficiency and not is_heavy


def _check(run: Run, goal: Goal, trial: Batch) -> Coverage:
    """Draw the answer, if the proposal is fit to give one, and look for what it misses."""
    run.state.answer = None
    if _is_good(trial, _LEAST_EFFICIENCY):
        trial = draw_answer(run, goal, share=0.4) or trial
    run.stage = "checking"
    assert run.state.proposal is not None
    target = FlowAndEnergy(run.state.proposal, _energy(run))
    drawn = Proposals(trial.points, _log_weights(trial), [])
    try:
        return measure_coverage(
            target,
            drawn,
            (),
            run.generator,
            is_explored=True,
            is_late=lambda: run.calls.used() > 0.85,
        )
    except BudgetSpent:
        run.state.doubts = ["The budget ended before the check for missed regions did: allow more."]
        return Coverage(0, 0.0, 0.0, (), trial.points[:0], [])


def _log_weights(batch: Batch) -> Tensor:
    return batch.log_weights.nan_to_num(-math.inf, -math.inf, -math.inf)


def _nan_warnings(run: Run, answer: Batch) -> list[str]:
    """NaN far out is overflow, and forbids a point. Among the typical draws it is a fault."""
    edge = answer.log_proposal[equal_weights(_log_weights(answer))].quantile(0.002)
    bad = ~(answer.log_target < math.inf) & (answer.log_proposal > edge)
    if not bad.any():
        return []
    worst = answer.log_proposal.masked_fill(~bad, -math.inf).argmax()
    point, value = answer.points[worst].numpy(), float(answer.log_target[worst])
    if not run.problem.forgives_nan:
        raise run.nan_error(point, value)
    return [
        f"The model's log density is {value} at {int(bad.sum()):,} draws, such as "
        f"{run.problem.describe(point)}. They count as impossible, as they do in NUTS. If they are "
        "possible, mend the model; if not, give the parameters priors that exclude them."
    ]


def _seed(run: Run) -> int:
    return int(torch.randint(2**31, (), generator=run.generator))


class _Energy(torch.autograd.Function):
    """A problem's density as a differentiable energy, in which NaN is a forbidden point."""

    @staticmethod
    def forward(context: Any, x: Tensor, run: Run) -> Tensor:
        batch = Evaluations.of(x.detach().numpy(), gradient=context.needs_input_grad[0])
        run.calls.complete(batch)
        if not batch.done.all():
            raise BudgetSpent
        context.gradients = batch.gradients
        return torch.from_numpy(np.where(batch.values < math.inf, -batch.values, math.inf))

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor, None]:
        return -outer[0][:, None] * torch.from_numpy(context.gradients), None


def _energy(run: Run) -> Any:
    return lambda x: _Energy.apply(x, run)
