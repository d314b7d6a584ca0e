"""Find where an energy's mass lies: with Markov chains from dispersed starts, and by tempering."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from smoothflow.sampling.energy import EnergyError
from smoothflow.sampling.search import (
    MOST_TEMPERED_FEATURES,
    Deadline,
    Survey,
    beyond_ridges,
    dispersed_starts,
    forgiving_potential,
    record,
    scattered,
    survey,
    tempered_starts,
)
from smoothflow.sampling.target import FlowAndEnergy
from smoothflow.sampling.walkers import Walkers
from smoothflow.training.energy.units import find_units, has_odd_units

_FIRST_CHAINS, _DISPERSED_CHAINS = 32, 64
_MOST_STEPS = 100


class NoIntegralError(EnergyError):
    """The chains ran off to infinity."""


class NowhereAllowedError(EnergyError):
    """No point with a finite energy was found."""


def explore_energy(
    target: FlowAndEnergy,
    start: Tensor | None,
    generator: torch.Generator,
    used: Callable[[], float],
    *,
    disperse: bool = True,
) -> Survey:
    """Chains in every region of weight that some waves of them find.

    The first wave learns the target's place and scales, from which the others take their starts.
    `used` gives the spent share of the time or the calls that exploring may take. A caller that
    will check the result with dispersed chains need not `disperse` any here.
    """

    def is_late() -> bool:
        return used() > 1

    potential = forgiving_potential(target)
    starts, scale = _first_starts(target, start, generator, lambda: used() > 0.25)
    starts = starts if disperse else starts[:: 2 if target.size <= MOST_TEMPERED_FEATURES else 1]
    found = survey(Walkers.at(starts, scale, potential), potential, generator, lambda: used() > 0.5)
    waves: list[Callable[[Tensor], Tensor]] = [
        lambda known: _unvisited(
            found, tempered_starts(target, known, generator, lambda: used() > 0.8)
        )
    ]
    if disperse:
        count = _DISPERSED_CHAINS if found.walkers.is_dense else _DISPERSED_CHAINS // 4
        waves.append(lambda known: dispersed_starts(potential, known, count, generator))
        waves.append(lambda known: beyond_ridges(potential, known, count // 2, generator))
    for find_starts in waves:
        if found.runs_away() or is_late():
            break
        found = extended(found, target, find_starts(rows_of(found)), generator, is_late)
    if found.runs_away():
        raise NoIntegralError(
            "exp(−energy) seems to have no finite integral, since Markov chains run off to "
            "infinity: return −log p, not log p, and give every parameter a prior or bounds"
        )
    return weighty_chains(found, target, generator, is_late)


def weighty_chains(
    found: Survey, target: FlowAndEnergy, generator: torch.Generator, is_late: Deadline
) -> Survey:
    """The chains that matter, run on if their points are too few for a covariance."""
    found = found.take(found.weighty())
    steps = min(max(256, 3 * target.size) // found.states.shape[1], _MOST_STEPS)
    if steps <= len(found.states) or is_late():
        return found
    return record(found.walkers, forgiving_potential(target), generator, is_late, steps=steps)


def extended(
    found: Survey,
    target: FlowAndEnergy,
    starts: Tensor,
    generator: torch.Generator,
    is_late: Deadline,
) -> Survey:
    """The survey with further chains, from these starts."""
    if len(starts) == 0:
        return found
    potential, spread = forgiving_potential(target), rows_of(found).std(0)
    walkers = Walkers.at(starts, spread.where(spread > 0, 1e-12), potential)
    return found.joined(survey(walkers, potential, generator, is_late))


def _unvisited(found: Survey, points: Tensor) -> Tensor:
    """The points that lie far from every chain that matters, by that chain's own metric."""
    if len(points) == 0:
        return points
    some = found.take(found.weighty())
    offsets = points.T - some.states.mean(0)[:, :, None]
    squares = torch.linalg.solve_ex(some.walkers.factor, offsets).result.square().sum(1)
    return points[~(squares < 2 * points.shape[1] + 8).any(0)]


def rows_of(found: Survey) -> Tensor:
    """The recorded points of the chains that matter, chain by chain."""
    return found.states[:, found.weighty()].transpose(0, 1).flatten(0, 1)


def _first_starts(
    target: FlowAndEnergy, start: Tensor | None, generator: torch.Generator, is_late: Deadline
) -> tuple[Tensor, Tensor]:
    """Allowed points about the user's start or the origin, and a guess at the scales.

    Wider nets are cast if allowed points are scarce.
    """
    centres = torch.zeros(1, target.size, dtype=torch.float64) if start is None else start
    scale = torch.ones_like(centres[0])
    points = centres[torch.randperm(len(centres), generator=generator)[: _FIRST_CHAINS // 2]]
    # The origin itself is often a singular point.
    allowed = points[:0] if start is None else points[target.values(points) < math.inf]
    trials = scattered(points[torch.arange(16) % len(points)], 1.0, (0.3, 1.0), generator)
    values, gradients = forgiving_potential(target)(trials)
    if has_odd_units(values, gradients):
        centre, scale = find_units(target, trials[values.argmin()], is_late)
        centres = centre[None] if start is None else torch.cat([start, centre[None]])
    for count, reach in ((2 * _FIRST_CHAINS, (0.3, 10.0)), (2048, (1e-4, 1e4))):
        homes = centres[torch.randint(len(centres), (count,), generator=generator)]
        points = scattered(homes, scale, reach, generator)
        if count > 2 * _FIRST_CHAINS:
            points[::3] = points[::3].abs()
        allowed = torch.cat([allowed, points[target.values(points, lenient=True).isfinite()]])
        if len(allowed) >= _FIRST_CHAINS // 2:
            break
    if len(allowed) == 0:
        # If the cause is NaN or an exception, this reports it.
        target.values(points[:_FIRST_CHAINS])
        raise NowhereAllowedError(
            "the energy is +inf wherever it was tried: give bounds, or a start"
        )
    return allowed[torch.arange(_FIRST_CHAINS) % len(allowed)], scale
