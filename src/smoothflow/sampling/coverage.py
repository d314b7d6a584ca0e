"""Look for mass that a flow misses, which its own draws and their ESS cannot show."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from smoothflow.flows.flow import Flow
from smoothflow.randomness import make_generator
from smoothflow.sampling.energy import EnergyFunction, show_point
from smoothflow.sampling.latent import unreached_mass
from smoothflow.sampling.proposals import Proposals, propose
from smoothflow.sampling.search import (
    MOST_SCREENED,
    MOST_TEMPERED_FEATURES,
    Deadline,
    Survey,
    dispersed_starts,
    forgiving_potential,
    never,
    survey,
    tempered_starts,
)
from smoothflow.sampling.tails import where_in_x
from smoothflow.sampling.target import FlowAndEnergy
from smoothflow.sampling.walkers import Walkers

Symmetry = Callable[[Tensor], Tensor]

_OWN_DRAWS = 4096
_KNOWN_DRAWS = 512
_CONTROL_CHAINS = 8
_LOCAL_DRAWS = 64
_LEAST_MISSED_MASS = 0.002
# A tail next to the draws moves a mean far less than a mode of the same mass does.
LEAST_MISSED_TAIL = 0.01
_LEAST_MISSED_IMAGES = 0.02


@dataclass(frozen=True, eq=False)
class Coverage:
    """What a search for missed regions found. Finding nothing does not prove that none exists.

    A point is *missed* when its importance weight is far above that of every draw of the flow.

    Attributes:
        chains: the number of chains from dispersed or tempered starts.
        missed_chains: the share of them that ended in missed regions that matter.
        missed_mass: a rough estimate of the target's probability in the missed regions found.
        missed_by_symmetry: for each declared symmetry, the share of draws whose image is missed.
        missed_points: draws of the chains in those regions; `fit_energy` takes them as `start`.
        warnings: one for each finding.

    Example:
        >>> flow, energy = sf.Flow(sf.Normal(2), []), lambda x: x.square().sum(1)
        >>> sf.sampling.check_coverage(flow, energy, seed=0).warnings
        []
    """

    chains: int
    missed_chains: float
    missed_mass: float
    missed_by_symmetry: tuple[float, ...]
    missed_points: Tensor = field(repr=False)
    warnings: list[str]

    @property
    def collapsed(self) -> bool:
        """Whether the search found anything to warn of."""
        return bool(self.warnings)


def check_coverage(
    flow: Flow,
    energy: EnergyFunction,
    *,
    symmetries: Sequence[Symmetry] | None = None,
    seed: int | None = None,
) -> Coverage:
    """Search for regions of exp(−energy) that `flow` misses. Both samplers do this by default.

    Short Markov chains run from dispersed starts, from the modes that tempering finds, and from the
    flow's own draws. Their points are then scored under the flow.

    Args:
        flow: a flow that was fitted to the energy.
        energy: maps points `(batch, *event)` to −log p + constant, `(batch,)`; +inf forbids one.
        symmetries: maps of a batch of points that keep the energy and volumes, such as
            `torch.neg`. The flow must cover the images of its own draws. They default to the
            energy's `symmetries` attribute.
        seed: makes the result repeatable.

    Returns:
        What the search found.

    Example:
        >>> flow, energy = sf.Flow(sf.Normal(2), []), lambda x: x.square().sum(1)
        >>> sf.sampling.check_coverage(flow, energy, seed=0).collapsed
        False
    """
    target, generator = FlowAndEnergy(flow, energy), make_generator(seed)
    return measure_coverage(target, propose(target, _OWN_DRAWS, generator), symmetries, generator)


def measure_coverage(
    target: FlowAndEnergy,
    drawn: Proposals,
    symmetries: Sequence[Symmetry] | None,
    generator: torch.Generator,
    *,
    is_explored: bool = False,
    is_late: Deadline = never,
) -> Coverage:
    """The check, given draws of the flow. It is shorter for a target that `is_explored` already."""
    if len(drawn.samples) < _KNOWN_DRAWS:
        drawn = propose(target, _KNOWN_DRAWS, generator)
    limit = max(drawn.log_z + math.log(100), float(drawn.log_weights.max()) + 1)
    known = target.from_data(drawn.samples[drawn.log_weights.isfinite()][:_KNOWN_DRAWS])[0]
    if symmetries is None:
        symmetries = getattr(target.energy.function, "symmetries", ())
    maps = [symmetries] if callable(symmetries) else list(symmetries)
    images = tuple(_missed_images(target, known, each, limit) for each in maps)

    chains = 64 if target.size <= 128 and not is_explored else 24
    if is_explored and target.size <= MOST_TEMPERED_FEATURES:
        chains = 8
    # The spread of the flow's draws, which is defined even if just one of them is allowed.
    spread = target.from_data(drawn.samples[:_KNOWN_DRAWS])[0].std(0)
    if len(known) < _CONTROL_CHAINS:
        known = torch.cat([known.repeat(_CONTROL_CHAINS, 1), known + spread])
    potential = forgiving_potential(target, need_gradient=False)
    screened = MOST_SCREENED // 8 if is_explored else MOST_SCREENED
    starts = [
        known[:_CONTROL_CHAINS],
        dispersed_starts(potential, known, chains, generator, screened),
    ]
    if not is_explored:
        starts.append(tempered_starts(target, known, generator, is_late))
    found = survey(Walkers.at(torch.cat(starts), spread, potential), potential, generator, is_late)
    stranded, mass = _judge(target, found, drawn.log_z, limit, generator)
    points = target.to_data(found.states[:, stranded].flatten(0, 1))

    messages = [
        f"Mode collapse: the flow misses {share:.0%} of the images of its own draws under symmetry "
        f"{place + 1}. The ESS and the error bars do not show this."
        for place, share in enumerate(images)
        if share > _LEAST_MISSED_IMAGES
    ]
    if found.runs_away():
        messages.append("Markov chains ran off to infinity: exp(−energy) may have no integral.")
    elif mass > _LEAST_MISSED_MASS and len(points):
        messages.append(
            f"Mode collapse: the flow misses roughly {as_percent(mass)} of the probability, near "
            f"x = {show_point(points[-1])}. The ESS and the error bars do not show this."
        )
    elif len(target.shape) == 1 and not is_late():
        beyond, unreached = unreached_mass(target, drawn, potential, generator, is_late)
        if beyond > mass:
            mass, points = beyond, target.to_data(unreached)
    if not messages and mass > LEAST_MISSED_TAIL:
        where = where_in_x(target.from_data(points)[0], known) if len(points) else "in the tails"
        messages.append(
            f"The flow misses roughly {as_percent(mass)} of the probability, {where}. The ESS and "
            "the error bars do not show this. Train longer."
        )
    share = float(stranded[_CONTROL_CHAINS:].double().mean())
    return Coverage(len(stranded) - _CONTROL_CHAINS, share, mass, images, points, messages)


def as_percent(share: float) -> str:
    return f"{share:.0%}" if share > 0.095 else f"{share:.1%}"


def _log_weights(target: FlowAndEnergy, u: Tensor, values: Tensor) -> Tensor:
    return torch.where(values.isfinite(), -values - target.log_prob(u), -math.inf)


def _missed_images(target: FlowAndEnergy, known: Tensor, symmetry: Symmetry, limit: float) -> float:
    x = target.to_data(known).to(target.inner.device)
    with torch.no_grad():
        try:
            image = symmetry(x.clone())
        except RuntimeError:
            # It may hold a matrix in the flow's own precision.
            image = symmetry(x.to(target.inner.dtype))
        if image.shape != x.shape:
            raise ValueError(f"a symmetry must keep the shape {(*x.shape,)}, not {(*image.shape,)}")
        before, after = target.energy(x.cpu()), target.energy(image.cpu().double(), lenient=True)
    u, inside = target.from_data(image)
    if not inside.all() or ((after - before).abs() > 0.01 + 1e-4 * before.abs()).any():
        name = getattr(symmetry, "__name__", type(symmetry).__name__)
        raise ValueError(f"the declared symmetry {name} changes the energy or leaves the bounds")
    return float((_log_weights(target, u, target.values(u)) > limit).double().mean())


def _judge(
    target: FlowAndEnergy, found: Survey, log_z: float, limit: float, generator: torch.Generator
) -> tuple[Tensor, float]:
    """Which chains sit in missed regions that matter, and those regions' share of the mass.

    A chain can be trapped in a local minimum of no importance, which a flow is right to ignore.
    So the missed mass is estimated, by importance sampling from Gaussians about the chains.
    """
    recent = found.states[-5:]
    scores = _log_weights(target, recent.flatten(0, 1), found.values[-5:].flatten())
    stranded = scores.view(len(recent), -1).median(0).values > limit
    masses = found.log_masses()
    controls = masses[:_CONTROL_CHAINS]
    missed = torch.tensor(-math.inf, dtype=torch.float64)
    if found.walkers.is_dense:
        u, log_mixture = _local_draws(found, generator)
        values = target.values(u, lenient=True)
        terms = (-values - log_mixture).nan_to_num(-math.inf, neginf=-math.inf)
        terms = terms.masked_fill(~(_log_weights(target, u, values) > limit), -math.inf)
        missed = terms.logsumexp(0) - math.log(len(terms)) - log_z
    # Gaussians can miss most of a curved or high-dimensional region. Its Laplace estimate is then
    # biased too, but by about as much as that of the chains that started from the flow's draws.
    alike = stranded & (masses >= controls.median() - 1 - controls.std())
    if alike.sum() >= 3 and missed < math.log(_LEAST_MISSED_MASS):
        missed = masses[alike].median() - controls.median()
    matters = stranded & (masses >= masses.masked_fill(~stranded, -math.inf).max() - 8)
    mass = float(missed.sigmoid())
    return (matters | alike) & (mass > _LEAST_MISSED_MASS), mass


def _local_draws(found: Survey, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Draws from a Gaussian about each chain, and their log density under the mixture of all."""
    walkers = found.walkers
    chains, features = walkers.position.shape
    # A Newton step from the chain's mean cancels its sampling noise, exactly so for a Gaussian.
    shift = walkers.pull(found.gradients.mean(0)).clamp(-1, 1)
    centres = found.states.mean(0) - walkers.push(shift)
    noise = centres.new_empty(_LOCAL_DRAWS, chains, features).normal_(generator=generator)
    u = (centres + walkers.push(noise)).flatten(0, 1)
    inverses = torch.linalg.inv_ex(walkers.factor).inverse
    distances = torch.stack(
        [((u - at) @ each.T).square().sum(1) for at, each in zip(centres, inverses, strict=True)], 1
    )
    parts = (-distances / 2 - walkers.log_volume()).nan_to_num(-math.inf, -math.inf)
    return u, parts.logsumexp(1) - math.log(chains) - features * math.log(math.tau) / 2
