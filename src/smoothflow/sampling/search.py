"""Look for a target's mass with short Markov chains from dispersed starts."""

import math
import time
from dataclasses import dataclass

import torch
from torch import Tensor

from smoothflow.sampling.energy import EnergyError
from smoothflow.sampling.target import Target
from smoothflow.sampling.walkers import Potential, Walkers

_ROUNDS_PER_WINDOW = 4
_FEWEST_WINDOWS, _MOST_WINDOWS = 3, 40
_TUNING_HMC_STEPS, _RECORDED_HMC_STEPS = 6, 16
_LEAPFROG_STEPS = 5
_RUNAWAY = 1e13
_GRADIENT_ROWS = 512
_MOST_SCREENED = 16384


@dataclass
class Survey:
    """Chains that have settled, and what they then recorded, `(draws, chains, ...)`."""

    walkers: Walkers
    states: Tensor
    values: Tensor
    gradients: Tensor

    def log_masses(self) -> Tensor:
        """The Laplace estimate of log ∫ exp(−energy) over each chain's own neighbourhood."""
        entropy = self.walkers.log_volume() + self.states.shape[2] * math.log(math.tau * math.e) / 2
        return (entropy - self.values.mean(0)).nan_to_num(-math.inf, math.inf, -math.inf)

    def weighty(self) -> Tensor:
        """The chains whose neighbourhood may hold a share of the mass that matters."""
        masses = self.log_masses()
        return masses >= masses.max() - 8 - math.sqrt(self.states.shape[2]) / 2

    def runs_away(self) -> bool:
        """Whether the mass lies at infinity, as it does when exp(−energy) has no integral."""
        return bool(_has_run_away(self.walkers)[self.weighty()].any())

    def joined(self, other: "Survey") -> "Survey":
        # A deadline may have cut either record short.
        draws = min(len(self.states), len(other.states))
        records = (
            torch.cat([getattr(self, name)[-draws:], getattr(other, name)[-draws:]], 1)
            for name in ("states", "values", "gradients")
        )
        return Survey(self.walkers.joined(other.walkers), *records)


def forgiving_potential(target: Target, *, need_gradient: bool = True) -> Potential:
    """The energy and its gradient for chains, to which any failure is a forbidden point.

    Without a gradient, a Hamiltonian trajectory is a random-walk proposal, and still exact.
    """
    has_gradient = True

    def potential(u: Tensor) -> tuple[Tensor, Tensor]:
        nonlocal has_gradient
        if len(u) > _GRADIENT_ROWS:
            values, gradients = zip(*map(potential, u.split(_GRADIENT_ROWS)), strict=True)
            return torch.cat(values), torch.cat(gradients)
        lost = ~u.isfinite().all(1)
        u = u.nan_to_num(0.0, 0.0, 0.0)
        if has_gradient:
            try:
                value, gradient = target.values_and_gradients(u, lenient=True)
            except EnergyError:
                if need_gradient:
                    raise
                has_gradient = False
        if not has_gradient:
            value, gradient = target.values(u, lenient=True), torch.zeros_like(u)
        lost |= ~value.isfinite()
        return value.masked_fill(lost, math.inf), gradient.nan_to_num(0.0, 0.0, 0.0)

    return potential


def scattered(
    centres: Tensor, scale: Tensor | float, reach: tuple[float, float], generator: torch.Generator
) -> Tensor:
    """A point about each centre, at a distance that is log-uniform over `reach` times `scale`.

    Every third point moves mainly along the diagonal, which independent coordinates almost never
    do, and where the ordered states of fields and exchangeable models lie.
    """
    noise = torch.empty_like(centres).normal_(generator=generator)
    noise[::3] = noise[::3, :1] + 0.3 * noise[::3].roll(1, 0)
    radius = centres.new_empty(len(centres), 1).uniform_(*map(math.log, reach), generator=generator)
    return centres + scale * radius.exp() * noise


def dispersed_starts(
    potential: Potential, known: Tensor, count: int, generator: torch.Generator
) -> Tensor:
    """Allowed points far from the `known` ones; up to half are picked for lying beyond a ridge."""
    starts, homes = _candidates(known, count, generator)
    for _ in range(12):
        forbidden = potential(starts)[0].isinf()
        if not forbidden.any():
            break
        starts[forbidden] = (starts + homes)[forbidden] / 2
    starts = torch.where(forbidden[:, None], homes, starts)
    promising = beyond_ridges(potential, known, count // 2, generator)
    others = starts[torch.randperm(count, generator=generator)[len(promising) :]]
    return torch.cat([promising, others])


def beyond_ridges(
    potential: Potential, known: Tensor, most: int, generator: torch.Generator
) -> Tensor:
    """Of many dispersed points, some at which the energy falls away from the nearest known point.

    A narrow mode has a small basin, which few chains would start in. Screening a start costs one
    gradient, where running its chain costs hundreds.
    """
    points = _candidates(known, min(_MOST_SCREENED, 2**18 // known.shape[1]), generator)[0]
    known = known[:: max(1, len(known) // 256)]
    centre, spread = known.mean(0), known.std(0).clamp(min=1e-300)
    nearest = torch.cdist((points - centre) / spread, (known - centre) / spread).argmin(1)
    falling = (potential(points)[1] * (points - known[nearest])).sum(1) < -1
    chosen = falling.nonzero()[:, 0]
    return points[chosen[torch.randperm(len(chosen), generator=generator)[:most]]]


def _candidates(known: Tensor, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Points about the known ones, their mirror images and the origin; and a home for each."""
    spread = known.std(0)
    homes = known[torch.randint(len(known), (count,), generator=generator)]
    points = scattered(homes, spread, (1.0, 100.0), generator)
    some = count // 8
    # Modes are often as far apart as they are from the origin, however narrow they are.
    sizes = known.abs().mean(0).maximum(spread)
    points[:some] = scattered(homes[:some], sizes, (0.1, 3.0), generator)
    signs = 2 * torch.randint(2, homes[:some].shape, generator=generator) - 1
    signs[::4] = -1
    points[some : 2 * some] = homes[some : 2 * some] * signs
    points[2 * some : 4 * some] = scattered(0 * homes[: 2 * some], 1.0, (1.0, 30.0), generator)
    return points, homes


def survey(
    walkers: Walkers, potential: Potential, generator: torch.Generator, deadline: float = math.inf
) -> Survey:
    """Let each chain fall into a typical region and measure its shape, then record a short run."""
    active = torch.arange(len(walkers.value))
    features = walkers.position.shape[1]
    for window in range(_MOST_WINDOWS):
        some = walkers.take(active)
        value, volume = some.value, some.log_volume()
        for _ in range(_ROUNDS_PER_WINDOW):
            some.measure(potential, generator)
            some.descend(potential)
            some.hmc_step(potential, _LEAPFROG_STEPS, generator, adapt=True)
            if time.perf_counter() > deadline:
                break
        walkers.put(active, some)
        if time.perf_counter() > deadline:
            break
        if window + 1 >= _FEWEST_WINDOWS:
            falling = value - some.value > 3 + 2 * math.sqrt(features)
            widening = some.log_volume() - volume > 2 + math.sqrt(features) / 2
            active = active[(falling | widening) & ~_has_run_away(some)]
            if len(active) == 0:
                break
    records = []
    for step in range(_TUNING_HMC_STEPS + _RECORDED_HMC_STEPS):
        walkers.hmc_step(potential, _LEAPFROG_STEPS, generator, adapt=step < _TUNING_HMC_STEPS)
        records.append((walkers.position, walkers.value, walkers.gradient))
        if step >= 3 and time.perf_counter() > deadline:
            break
    return Survey(walkers, *map(torch.stack, zip(*records[-_RECORDED_HMC_STEPS:], strict=True)))


def _has_run_away(walkers: Walkers) -> Tensor:
    reach = walkers.factor.flatten(1).abs().amax(1)
    return (reach > _RUNAWAY) | (walkers.value < -(_RUNAWAY**2))
