"""Tempering: from a broad reference density r to a target p, through r^(1−β) p^β.

Each round draws from a proposal that was fitted to the points so far. Every point is kept, and
weighted against the mixture of all proposals (Veach and Guibas, 1995; Cornuet et al., 2012), so
that a region which later proposals neglect gains weight until they return to it. Only values of
the target are needed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from smoothflow.flows.flow import Flow
from smoothflow.flows.mixture import GaussianMixture
from smoothflow.sampling.clustering import effective_size, fit_mixture
from smoothflow.sampling.coordinates import Coordinates
from smoothflow.storage import stored

# A point this many nats below the heaviest is forgotten, unless its weight is still rising.
_NEGLIGIBLE = 20.0
# The share of a proposal that is spread evenly over its components, so that light modes get draws.
_EVEN_SHARE = 0.1
_THINNEST_TAIL = 1e-5
# Below this ESS per draw, a proposal is worth more effort.
GOOD_EFFICIENCY = 0.6
# For a quick search of modes, by `temper`.
_BATCH, _EFFECTIVE, _REFERENCE_ROUNDS, _MOST_ROUNDS = 1000, 400, 4, 32


@stored("tempering")
@dataclass(eq=False)
class Tempering:
    """The points of all rounds, with their log densities under p, r and the proposals."""

    proposals: list[Flow]
    """The first is the reference."""
    counts: list[int]
    points: Tensor
    log_target: Tensor
    log_reference: Tensor
    log_proposed: Tensor
    """log Σ countₖ qₖ, over the proposals."""
    beta: float = 0.0

    def __post_init__(self) -> None:
        self._scorers = [Coordinates(each) for each in self.proposals]

    @classmethod
    def starting_from(cls, reference: Flow) -> "Tempering":
        nothing = torch.empty(0, dtype=torch.float64)
        points = nothing.view(0, *reference.event_shape)
        return cls([reference], [0], points, nothing, nothing, nothing)

    @property
    def size(self) -> int:
        """The length of a point."""
        return self.points.shape[1]

    def arguments(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_scorers"}

    def add(self, proposal: Flow, points: Tensor, log_target: Tensor) -> None:
        """Take in the draws of a proposal, which must not change afterwards."""
        if len(points) == 0:
            return
        scorers, counts = [*self._scorers, Coordinates(proposal)], [*self.counts, len(points)]
        proposed = self.log_proposed
        if len(self.points):
            proposed = proposed.logaddexp(scorers[-1].log_prob(self.points) + math.log(len(points)))
        allowed = log_target > -math.inf
        scores = torch.stack([each.log_prob(points) for each in scorers], 1)[allowed]
        # Nothing has changed so far, so an interruption leaves a state that can be saved.
        self.log_proposed = torch.cat(
            [proposed, (scores + scores.new_tensor(counts).log()).logsumexp(1)]
        )
        self.points = torch.cat([self.points, points[allowed]])
        self.log_target = torch.cat([self.log_target, log_target[allowed]])
        self.log_reference = torch.cat([self.log_reference, scores[:, 0]])
        self.proposals, self._scorers, self.counts = [*self.proposals, proposal], scorers, counts

    def log_weights(self, beta: float | None = None) -> Tensor:
        """The points' log weights at `beta`, by default the present one. They sum to its Z."""
        beta = self.beta if beta is None else beta
        return beta * self.log_target + (1 - beta) * self.log_reference - self.log_proposed

    def effective(self, beta: float | None = None) -> float:
        """The number of equally weighted points that the kept ones are worth."""
        return float(effective_size(self.log_weights(beta).softmax(0)))

    def tempered(self, points: Tensor, log_target: Tensor) -> Tensor:
        """The log density of other points at the present β."""
        log_reference = self._scorers[0].log_prob(points)
        tempered = self.beta * (log_target - log_reference) + log_reference
        return tempered.nan_to_num(-math.inf, neginf=-math.inf)

    def efficiency(self, points: Tensor, log_target: Tensor, log_proposal: Tensor) -> float:
        """The ESS per draw of a proposal's fresh points, at the β that it was fitted for."""
        log_weights = self.tempered(points, log_target) - log_proposal
        return float(effective_size(log_weights.softmax(0))) / max(1, len(points))

    def advance(self, effective: float) -> None:
        """Raise β as far as leaves this many effective points."""
        if self.effective(1.0) >= effective:
            self.beta = 1.0
        elif self.effective() > effective:
            # By its logarithm, since under a vague prior the first step may be 1e-30 or less.
            low, high = -250.0, math.log(1 - self.beta)
            for _ in range(16):
                middle = (low + high) / 2
                holds = self.effective(self.beta + math.exp(middle)) >= effective
                low, high = (middle, high) if holds else (low, middle)
            self.beta += math.exp(low)
        if len(self.points):
            self._forget()

    def _forget(self) -> None:
        now, finally_ = self.log_weights(), self.log_weights(1.0)
        kept = (now > now.max() - _NEGLIGIBLE) | (finally_ > finally_.max() - _NEGLIGIBLE)
        for name in ("points", "log_target", "log_reference", "log_proposed"):
            setattr(self, name, getattr(self, name)[kept])

    def training_points(
        self, most: int, generator: torch.Generator, tail_share: float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """At most about `most` points and their weights, to fit the next proposal to.

        No point holds more than a small share, so that a stray one draws the proposal towards it
        without emptying the rest. Points that the last proposal neglected count for more, since
        they make the variance of its weights. Light points are thinned at random. The
        `tail_share` of the weight is spread along the coordinates' tails.
        """
        log_weights = self.log_weights()
        rank = min(len(log_weights), 4 + self.points.shape[1] + len(log_weights) // 1000)
        ceiling = log_weights.topk(rank).values[-1] + 1
        weights = log_weights.clamp(max=ceiling).softmax(0)
        if tail_share:
            weights = weights.lerp(_along_tails(self.points, weights), tail_share)
        kept = torch.rand(len(weights), generator=generator, dtype=torch.float64) < weights * most
        points, weights = self.points[kept], weights[kept].clamp(min=1 / most)
        log_density = (log_weights + self.log_proposed)[kept] - log_weights.logsumexp(0)
        neglect = log_density - self._scorers[-1].log_prob(points)
        excess = neglect - weights @ neglect.clamp(max=20) / weights.sum() - 1
        return points, weights * (excess / 2).clamp(0, 1.2).exp()


def _along_tails(points: Tensor, weights: Tensor) -> Tensor:
    """Weights that are as large beyond a coordinate's 99.9% quantile as from its 90% to its 99%.

    A long, thin arm may hold next to nothing at one β and a tenth of the mass at 1. A proposal
    that has lost it grows back only as fast as its rarest draws reach out.
    """
    emphasis = torch.zeros_like(weights)
    for coordinate in points.T:
        order = coordinate.argsort()
        below = weights[order].cumsum(0) - weights[order] / 2
        emphasis[order] += 1 / (below * (1 - below) + _THINNEST_TAIL)
    return weights * emphasis / (weights @ emphasis)


def as_proposal(mixture: GaussianMixture) -> GaussianMixture:
    """A fitted mixture with wider tails, and with draws for its light components too."""
    shares = (1 - _EVEN_SHARE) * mixture.log_shares.exp() + _EVEN_SHARE / len(mixture.means)
    proposal = GaussianMixture.of(shares.log(), mixture.means, mixture.factors)
    proposal.defensive.fill_(True)
    proposal.widened.copy_(mixture.widened)
    return proposal


def temper(
    log_target: Callable[[Tensor], Tensor],
    reference: GaussianMixture,
    generator: torch.Generator,
    is_late: Callable[[], bool],
) -> Tempering:
    """Temper with mixtures of Gaussians as proposals, until β is 1 or the rounds are used up."""
    proposal = Flow(reference, [])
    tempering = Tempering.starting_from(proposal)
    for number in range(_MOST_ROUNDS):
        points = proposal.sample(_BATCH, generator=generator)
        values = log_target(points)
        is_poor = tempering.efficiency(points, values, proposal.log_prob(points)) < GOOD_EFFICIENCY
        tempering.add(proposal, points, values)
        # A mode that the reference's own draws miss is seldom found later.
        if number + 1 < _REFERENCE_ROUNDS and not is_late():
            continue
        tempering.advance(_EFFECTIVE)
        if tempering.beta == 1 or len(tempering.points) < 2 or is_late():
            break
        x, weights = tempering.training_points(3 * _EFFECTIVE, generator)
        proposal = Flow(as_proposal(fit_mixture(x, weights, thorough=is_poor)), [])
    return tempering
