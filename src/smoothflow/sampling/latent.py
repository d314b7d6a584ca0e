"""Hamiltonian Monte Carlo in a flow's latent space (Hoffman et al., 2019).

The flow only shapes the chains' steps. They follow the energy's gradient into places that the flow
never draws, such as the neck of a funnel, so they both check it and can stand in for it.
"""

import math

import torch
from torch import Tensor

from smoothflow.flows.mixture import GaussianMixture
from smoothflow.sampling.clustering import effective_size
from smoothflow.sampling.coordinates import Coordinates
from smoothflow.sampling.estimates import resampled
from smoothflow.sampling.proposals import Proposals
from smoothflow.sampling.search import Deadline, Survey, record, seen_through
from smoothflow.sampling.target import FlowAndEnergy
from smoothflow.sampling.walkers import Potential, Walkers

_CHECKING_CHAINS, _CHECKING_STEPS = 64, 24
_EVEN_WEIGHTS = 0.7


class LatentChains:
    """Chains that start at the free points `starts`, and move in the flow's latent space."""

    def __init__(self, flow: Coordinates, potential: Potential, starts: Tensor) -> None:
        self.flow, self.potential = flow, seen_through(potential, self._decode)
        with torch.no_grad():
            z = flow.inner.to_latent(flow.to_inner(starts)[0])[0].cpu().double()
        base = flow.inner.base
        if isinstance(base, GaussianMixture):
            parts = (each.cpu().double() for each in (base.log_shares, base.means, base.factors))
            self.walkers = Walkers.within(GaussianMixture.of(*parts), z, self.potential)
        else:
            self.walkers = Walkers.at(z, z.new_ones(()), self.potential)

    def run(
        self,
        steps: int,
        tuning: int,
        leapfrog_steps: int,
        generator: torch.Generator,
        is_late: Deadline,
    ) -> tuple[Tensor, Tensor]:
        """Go on, and return free points and their log weights, `(steps, chains, ...)`."""
        found: Survey = record(
            self.walkers,
            self.potential,
            generator,
            is_late,
            steps=steps,
            tuning=tuning,
            leapfrog_steps=leapfrog_steps,
        )
        z = found.states.flatten(0, 1)
        with torch.no_grad():
            log_base = self.flow.inner.base.log_prob(self.flow.for_flow(z)).cpu().double()
            points = self._decode(z)[0].view_as(found.states)
        return points, -found.values - log_base.view_as(found.values)

    def _decode(self, z: Tensor) -> tuple[Tensor, Tensor]:
        y, log_det = self.flow.inner.to_data(self.flow.for_flow(z))
        u, scaling = self.flow.from_inner(y)
        return u, log_det.cpu().double() + scaling


def unreached_mass(
    target: FlowAndEnergy,
    drawn: Proposals,
    potential: Potential,
    generator: torch.Generator,
    is_late: Deadline,
) -> tuple[float, Tensor]:
    """The share of their time that chains spend beyond all the draws' weights, and those points."""
    # Chains soon show whether the weights rise anywhere near a flow whose own are nearly equal.
    is_even = effective_size(drawn.log_weights.softmax(0)) > _EVEN_WEIGHTS * len(drawn.log_weights)
    chains, steps = (
        (_CHECKING_CHAINS // 2, _CHECKING_STEPS // 2)
        if is_even
        else (_CHECKING_CHAINS, _CHECKING_STEPS)
    )
    rows = resampled(drawn.log_weights, chains, generator)
    starts = target.from_data(drawn.samples[rows.to(drawn.samples.device)])[0]
    points, log_weights = LatentChains(target, potential, starts).run(
        steps, 4, 4, generator, is_late
    )
    beyond = log_weights > max(float(drawn.log_weights.max()), drawn.log_z + math.log(10))
    # One chain may linger anywhere by chance.
    visits = beyond.sum(0).sort().values
    visits[-1] = visits[-2]
    return float(visits.sum() / beyond.numel()), points[beyond]
