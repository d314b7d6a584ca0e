"""Look for a target's mass with short Markov chains from dispersed starts."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from smoothflow.flows.mixture import GaussianMixture
from smoothflow.sampling.clustering import fit_mixture
from smoothflow.sampling.energy import EnergyError
from smoothflow.sampling.target import FlowAndEnergy
from smoothflow.sampling.tempering import temper
from smoothflow.sampling.walkers import Potential, Walkers

_ROUNDS_PER_WINDOW = 4
_FEWEST_WINDOWS, _MOST_WINDOWS = 2, 40
_TUNING_HMC_STEPS, _RECORDED_HMC_STEPS = 6, 16
_LEAPFROG_STEPS = 5
# The windows that a chain may need, at its last pace, to come down to the lowest one.
_PATIENCE = 20
# Beyond any unit that a parameter may have, and any energy that a sound model reaches.
_RUNAWAY_SCALE, _RUNAWAY_ENERGY = 1e42, -1e26
_GRADIENT_ROWS = 512
MOST_SCREENED = 16384
# Importance weights need about as many more points as a covariance has entries.
MOST_TEMPERED_FEATURES = 16

Deadline = Callable[[], bool]


def never() -> bool:
    """The deadline of a search without a budget."""
    return False


@dataclass
class Survey:
    """Chains that have settled, and what they then recorded, `(draws, chains, ...)`."""

    walkers: Walkers
    states: Tensor
    values: Tensor
    gradients: Tensor

    def log_masses(self) -> Tensor:
        """The Laplace estimate of log ∫ exp(−energy) over each chain's own neighbourhood."""
        log_volume = self.walkers.log_volume()
        if not self.walkers.is_dense:
            # A diagonal metric comes from a few random probes, and the gradients are less noisy.
            scales = self.gradients.square().mean(0).rsqrt()
            log_volume = scales.minimum(10 * self.walkers.factor).log().sum(1)
        entropy = log_volume + self.states.shape[2] * math.log(math.tau * math.e) / 2
        return (entropy - self.values.mean(0)).nan_to_num(-math.inf, math.inf, -math.inf)

    def weighty(self) -> Tensor:
        """The chains whose neighbourhood may hold a share of the mass that matters."""
        masses = self.log_masses()
        features = self.states.shape[2]
        # Without correlations, the estimate is off by some share of a nat for each feature.
        doubt = math.sqrt(features) if self.walkers.is_dense else features / 4
        return masses >= masses.max() - 8 - doubt

    def runs_away(self) -> bool:
        """Whether the mass lies at infinity, as it does when exp(−energy) has no integral."""
        return bool(_has_run_away(self.walkers)[self.weighty()].any())

    def take(self, chains: Tensor) -> "Survey":
        records = (each[:, chains] for each in (self.states, self.values, self.gradients))
        return Survey(self.walkers.take(chains), *records)

    def joined(self, other: "Survey") -> "Survey":
        # A deadline may have cut either record short.
        draws = min(len(self.states), len(other.states))
        records = (
            torch.cat([getattr(self, name)[-draws:], getattr(other, name)[-draws:]], 1)
            for name in ("states", "values", "gradients")
        )
        return Survey(self.walkers.joined(other.walkers), *records)


def forgiving_potential(target: FlowAndEnergy, *, need_gradient: bool = True) -> Potential:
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


def seen_through(
    potential: Potential, inverse: Callable[[Tensor], tuple[Tensor, Tensor]]
) -> Potential:
    """The potential in new coordinates, from which `inverse` leads back with a log determinant."""

    def transformed(z: Tensor) -> tuple[Tensor, Tensor]:
        with torch.inference_mode(False), torch.enable_grad():
            z = z.detach().clone().requires_grad_()
            u, log_det = inverse(z)
            value, gradient = potential(u.detach())
            (gradient,) = torch.autograd.grad((u * gradient).sum() - log_det.sum(), z)
        value = (value - log_det.detach()).nan_to_num(math.inf, math.inf, math.inf)
        return value, gradient.nan_to_num(0.0, 0.0, 0.0)

    return transformed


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
    potential: Potential,
    known: Tensor,
    count: int,
    generator: torch.Generator,
    screened: int = MOST_SCREENED,
) -> Tensor:
    """Allowed points far from the `known` ones; up to half are picked for lying beyond a ridge."""
    starts, homes = _candidates(known, count, generator)
    for _ in range(12):
        forbidden = potential(starts)[0].isinf()
        if not forbidden.any():
            break
        starts[forbidden] = (starts + homes)[forbidden] / 2
    starts = torch.where(forbidden[:, None], homes, starts)
    promising = beyond_ridges(potential, known, count // 2, generator, screened)
    others = starts[torch.randperm(count, generator=generator)[len(promising) :]]
    return torch.cat([promising, others])


def beyond_ridges(
    potential: Potential,
    known: Tensor,
    most: int,
    generator: torch.Generator,
    screened: int = MOST_SCREENED,
) -> Tensor:
    """Of many dispersed points, some at which the energy falls away from the nearest known point.

    A narrow mode has a small basin, which few chains would start in. Screening a start costs one
    gradient, where running its chain costs hundreds.
    """
    points = _candidates(known, min(screened, 2**18 // known.shape[1]), generator)[0]
    known = known[:: max(1, len(known) // 256)]
    centre, spread = known.mean(0), known.std(0).clamp(min=1e-300)
    nearest = torch.cdist((points - centre) / spread, (known - centre) / spread).argmin(1)
    falling = (potential(points)[1] * (points - known[nearest])).sum(1) < -1
    chosen = falling.nonzero()[:, 0]
    return points[chosen[torch.randperm(len(chosen), generator=generator)[:most]]]


def tempered_starts(
    target: FlowAndEnergy, known: Tensor, generator: torch.Generator, is_late: Deadline = never
) -> Tensor:
    """Points in each mode that tempering finds, from a density far wider than the `known` points.

    Chains fall into the nearest basin, however little it holds. Tempering follows the mass, and so
    finds the few deep modes of a rugged energy.
    """
    if target.size > MOST_TEMPERED_FEATURES or is_late():
        return known[:0]
    mean, spread = known.mean(0), 3 * known.std(0).clamp(min=1e-300)
    edges = target.bounds[0].bounds if target.bounds else [(-math.inf, math.inf)] * target.size
    sides = torch.tensor(edges).isfinite().sum(1)
    # Modes are often as far apart as they are from the origin. The logit of a uniform number has
    # a deviation of 1.8, and a positive number may be some times larger or smaller.
    scale = torch.where(sides == 1, spread.clamp(min=1.5), 1.5 * mean.hypot(spread))
    scale = torch.where(sides == 2, mean.abs().clamp(min=1.8), scale)
    reference = GaussianMixture.of(
        mean.new_zeros(1), (mean * (sides == 1))[None], scale.diag_embed()[None]
    )
    tempering = temper(lambda u: -target.values(u, lenient=True), reference, generator, is_late)
    if len(tempering.points) < 2:
        return known[:0]
    points, weights = tempering.training_points(2000, generator)
    claims = fit_mixture(points, weights).joint_log_prob(points).softmax(1)
    return points[
        torch.multinomial(claims.T * weights + 1e-300, 2, True, generator=generator)
    ].flatten(0, 1)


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
    walkers: Walkers, potential: Potential, generator: torch.Generator, is_late: Deadline = never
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
            if is_late():
                break
        walkers.put(active, some)
        if is_late():
            break
        if window + 1 >= _FEWEST_WINDOWS:
            falling = value - some.value > 3 + 2 * math.sqrt(features)
            widening = some.log_volume() - volume > 2 + math.sqrt(features) / 2
            # At this pace it would never catch up with the others.
            falling &= some.value - walkers.value.min() < _PATIENCE * (value - some.value)
            widening &= some.value - walkers.value.min() < _PATIENCE * (some.log_volume() - volume)
            active = active[(falling | widening) & ~_has_run_away(some)]
            if len(active) == 0:
                break
    return record(walkers, potential, generator, is_late)


def record(
    walkers: Walkers,
    potential: Potential,
    generator: torch.Generator,
    is_late: Deadline = never,
    *,
    steps: int = _RECORDED_HMC_STEPS,
    tuning: int = _TUNING_HMC_STEPS,
    leapfrog_steps: int = _LEAPFROG_STEPS,
) -> Survey:
    """Tune the chains' step sizes, and then record their `steps` HMC steps."""
    records = []
    for step in range(tuning + steps):
        walkers.hmc_step(potential, leapfrog_steps, generator, adapt=step < tuning)
        records.append((walkers.position, walkers.value, walkers.gradient))
        if step >= 3 and is_late():
            break
    return Survey(walkers, *map(torch.stack, zip(*records[-steps:], strict=True)))


def _has_run_away(walkers: Walkers) -> Tensor:
    reach = walkers.factor.flatten(1).abs().amax(1)
    return (reach > _RUNAWAY_SCALE) | (walkers.value < _RUNAWAY_ENERGY)
