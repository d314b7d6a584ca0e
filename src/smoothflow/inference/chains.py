"""The answer for a posterior that no flow fitted closely: chains in the flow's latent space.

Their evidence is by bridge sampling (Meng and Wong, 1996), which needs the flow only to overlap
the posterior, and not to cover it.
"""

import math

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from smoothflow.inference.answer import Goal
from smoothflow.inference.problem import columns
from smoothflow.inference.run import Run
from smoothflow.inference.solution import Solution
from smoothflow.sampling.estimates import autocorrelation_times
from smoothflow.sampling.latent import LatentChains
from smoothflow.sampling.search import forgiving_potential
from smoothflow.sampling.target import FlowAndEnergy

_CHAINS, _TUNING_STEPS, _FIRST_STEPS, _MOST_STEPS = 96, 30, 50, 1600
_MOST_LEAPFROG_STEPS, _TRAJECTORY_LENGTH = 32, 2.0
# Shorter than this many autocorrelation times, chains cannot show that they agree.
_FEWEST_TIMES = 20
_BRIDGE_DRAWS, _MOST_NUMBERS = 20_000, 2 * 10**7
_WORST_LOG_Z_ERROR = 0.3


def chain_solution(run: Run, target: FlowAndEnergy, goal: Goal) -> Solution | None:
    """Draws of chains that run until they are worth the goal; None if the budget allows none."""
    calls, generator, starts = run.calls, run.generator, run.state.explored
    assert starts is not None
    if (
        calls.used() > 0.8
        or calls.affordable() < 5 * _CHAINS * (_TUNING_STEPS + _FIRST_STEPS) + 4000
    ):
        return None

    def is_late() -> bool:
        return calls.used() > 0.92 or calls.affordable() < 2000 + _CHAINS * _MOST_LEAPFROG_STEPS

    run.stage = "running chains"
    chosen = starts[torch.arange(_CHAINS) * len(starts) // _CHAINS]
    chains = LatentChains(target, forgiving_potential(target), chosen)
    chains.run(1, _TUNING_STEPS // 2, 5, generator, is_late)
    leapfrog_steps = math.ceil(_TRAJECTORY_LENGTH / (0.7 * float(chains.walkers.step.median())))
    leapfrog_steps = min(leapfrog_steps, _MOST_LEAPFROG_STEPS)
    chains.run(1, _TUNING_STEPS // 2, leapfrog_steps, generator, is_late)
    # A chain that tuned its step in a wide place would be stuck in a narrow one.
    chains.walkers.step[:] = chains.walkers.step.quantile(0.25)
    points, log_weights = chains.run(_FIRST_STEPS, 0, leapfrog_steps, generator, is_late)
    most = min(max(_MOST_STEPS, goal.draws // 4), _MOST_NUMBERS // points[0].numel())
    while True:
        time = float(_times(points).max())
        wanted = min(time * max(goal.draws / _CHAINS, _FEWEST_TIMES), most)
        if len(points) >= wanted or is_late():
            break
        steps = int(min(1.1 * wanted - len(points) + 1, len(points)))
        more = chains.run(steps, 0, leapfrog_steps, generator, is_late)
        points, log_weights = torch.cat([points, more[0]]), torch.cat([log_weights, more[1]])

    run.stage = "bridging to the evidence"
    proposed = run.draw(int(min(_BRIDGE_DRAWS, calls.affordable() / 2))).log_weights
    run.release()
    log_z, error = bridge(proposed.nan_to_num(-math.inf, -math.inf, -math.inf), log_weights)
    # Thinned by less than the autocorrelation time, and chain after chain, as ArviZ expects.
    kept = points[:: max(1, int(time / 2))].transpose(0, 1).flatten(0, 1)
    solution = Solution(kept, len(points) * _CHAINS / time, log_z, error, None)
    if len(points) < _FEWEST_TIMES * time:
        named = columns(run.problem.parameters(kept.numpy()))
        values = torch.from_numpy(np.stack(list(named.values()), 1).astype(float))
        slowest = _times(values.view(_CHAINS, -1, len(named)).transpose(0, 1)).argmax()
        solution.warnings.append(
            f"No flow fitted the posterior, and Markov chains disagree about "
            f"{list(named)[slowest]}, so the results are unreliable. Allow a larger budget if you "
            "set one; else give that parameter"
            " a tighter prior, or an order if it labels a component."
        )
    if run.problem.is_proper and not error < _WORST_LOG_Z_ERROR:
        solution.warnings.append(
            "The draws come from Markov chains, but the flow overlaps them too little for log Z "
            "or its error to be reliable."
        )
    return solution


def _times(points: Tensor) -> Tensor:
    """Each feature's autocorrelation time, by ranks and spread, of `(steps, chains, features)`."""
    times = []
    for part in points.split(64, 2):
        ranks = part.flatten(0, 1).argsort(0).argsort(0).view(part.shape).transpose(0, 1).double()
        distances = (ranks - ranks.mean()).abs()
        times.append(autocorrelation_times(ranks).maximum(autocorrelation_times(distances)))
    return torch.cat(times)


def bridge(proposed: Tensor, visited: Tensor) -> tuple[float, float]:
    """log Z and its error, from the log weights of a flow's draws and of chains' `(steps, chains)`.

    The error is Frühwirth-Schnatter's (2004), with the spread between chains for their part.
    """
    if not proposed.isfinite().any():
        return math.nan, math.inf

    def terms(log_z: float) -> tuple[Tensor, Tensor]:
        return (proposed - log_z).sigmoid(), (log_z - visited).sigmoid()

    def imbalance(log_z: float) -> float:
        first, second = terms(log_z)
        return float(first.mean() - second.mean())

    low = min(float(proposed[proposed.isfinite()].median()), float(visited.min())) - 50
    log_z = brentq(
        imbalance, low, max(float(proposed.max()), float(visited.max())) + 50, maxiter=500
    )
    first, second = terms(log_z)
    means = (first, second.mean(0))
    variance = sum(float(each.var() / each.mean().square()) / len(each) for each in means)
    return log_z, math.sqrt(variance) if math.isfinite(variance) else math.inf
