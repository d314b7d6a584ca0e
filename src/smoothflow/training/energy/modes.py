"""Mixtures of Gaussians for what a flow learns slowly: separate modes, and the necks of funnels."""

import math
from collections.abc import Callable

import torch
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from torch import Tensor

from smoothflow.flows.mixture import GaussianMixture
from smoothflow.sampling.clustering import effective_size, fit_mixture
from smoothflow.sampling.search import Survey
from smoothflow.sampling.tempering import as_proposal
from smoothflow.sampling.walkers import Potential
from smoothflow.training.energy.gaussians import best_gaussian, fisher_gaussian, is_nearly_gaussian

Energies = Callable[[Tensor], Tensor]

_NEIGHBOURS, _POINTS_PER_PATH = 4, 7
# A rise of the energy by this many nats keeps two chains apart.
_BARRIER = 3.0
_TRIAL_DRAWS = 4096
_LEAST_SHARE = 1e-4
# The independent draws that a point of a chain counts as.
_HUB_ROUNDS, _ROW_WORTH = 2, 0.5
# Each holds a whole covariance, and many narrow ones would have thin tails.
_MOST_HUB_COMPONENTS = 4


def fit_modes(
    found: Survey, energies: Energies, generator: torch.Generator
) -> GaussianMixture | None:
    """A Gaussian for each mode, with the share that importance sampling gives it; None for one."""
    groups = _groups(found, energies)
    if groups.max() == 0:
        return None
    means, factors = zip(
        *(_gaussian(found.take(groups == each)) for each in groups.unique()), strict=True
    )
    even = torch.zeros(len(means), dtype=torch.float64)
    by_group = GaussianMixture.of(even, torch.stack(means), torch.stack(factors))
    # Straight paths also cut a ring or a curved ridge into pieces, which the points show as one.
    rows = _distinct(found.states.flatten(0, 1))
    by_points = fit_mixture(rows, torch.ones_like(rows[:, 0]), caution=2.0)
    trials = [_weighed(each, energies, generator) for each in (by_group, by_points)]
    best = max(trials, key=lambda trial: trial[0])[1]
    return best if len(best.means) > 1 else None


def fit_hubs(
    rows: Tensor, hubs: int, energies: Energies, potential: Potential, generator: torch.Generator
) -> GaussianMixture:
    """A mixture in the leading `hubs` features, each part with its own Gaussian in the others.

    Once its funnel is straight, the logarithm of a scale still has a long tail towards the neck.
    """

    def fitted(points: Tensor, weights: Tensor) -> GaussianMixture:
        own = fit_mixture(points[:, :hubs], weights, most=_MOST_HUB_COMPONENTS)
        whole = GaussianMixture(rows.shape[1], len(own.means)).double()
        whole.log_shares.copy_(own.log_shares)
        whole.means[:, :hubs], whole.factors[:, :hubs, :hubs] = own.means, own.factors
        whole.widened[hubs:] = False
        for mean, factor in zip(whole.means, whole.factors, strict=True):
            _fit_others(mean, factor, hubs, potential, generator)
        return whole

    points = _distinct(rows)
    weights = torch.full_like(points[:, 0], _ROW_WORTH)
    for _ in range(_HUB_ROUNDS):
        proposal = as_proposal(fitted(points, weights))
        x = proposal.sample((_TRIAL_DRAWS,), generator)
        log_weights = (-energies(x) - proposal.log_prob(x)).nan_to_num(
            -math.inf, -math.inf, -math.inf
        )
        shares = log_weights.clamp(max=log_weights.topk(10).values[-1]).softmax(0).nan_to_num(0.0)
        useful = shares > 1e-7
        points = torch.cat([points, x[useful]])
        weights = torch.cat([weights, shares[useful] * effective_size(shares)])
    return fitted(points, weights)


def _distinct(rows: Tensor) -> Tensor:
    """A chain that is stuck repeats one point, round which a component would shrink to nothing."""
    return rows.unique(dim=0)


def _fit_others(
    mean: Tensor, factor: Tensor, hubs: int, potential: Potential, generator: torch.Generator
) -> None:
    """Fit a component's other features in place: in a neck they are less correlated."""
    noise = mean.new_empty(max(256, 3 * len(mean)), len(mean)).normal_(generator=generator)
    noise[:, :hubs] *= 0.6
    x = mean + noise @ factor.T
    values, gradient = potential(x)
    fit = fisher_gaussian(x[values.isfinite(), hubs:], gradient[values.isfinite(), hubs:])
    if fit is not None and is_nearly_gaussian(fit):
        mean[hubs:], factor[hubs:, hubs:] = fit.mean, fit.factor


def _groups(found: Survey, energies: Energies) -> Tensor:
    """A label for each chain. Neighbours share one if no barrier lies between their centres."""
    centres, count = found.states.mean(0), found.states.shape[1]
    if count == 1:
        return torch.zeros(1, dtype=torch.long)
    distances = torch.cdist(centres, centres) + 1e-300
    tried = torch.from_numpy(minimum_spanning_tree(distances.numpy()).toarray() > 0)
    tried.scatter_(1, distances.topk(min(count, _NEIGHBOURS + 1), largest=False).indices, True)
    first, second = (tried | tried.T).triu(1).nonzero().T
    marks = torch.linspace(0, 1, _POINTS_PER_PATH + 2, dtype=torch.float64)[1:-1, None, None]
    paths = centres[first].lerp(centres[second], marks)
    highest = energies(paths.flatten(0, 1)).view(_POINTS_PER_PATH, -1).amax(0)
    ends = energies(centres).minimum(found.values.amax(0))
    linked = highest < ends[first].maximum(ends[second]) + _BARRIER
    graph = coo_matrix((linked[linked].numpy(), (first[linked], second[linked])), (count, count))
    return torch.from_numpy(connected_components(graph, directed=False)[1]).long()


def _gaussian(group: Survey) -> tuple[Tensor, Tensor]:
    x, gradient = group.states.flatten(0, 1), group.gradients.flatten(0, 1)
    if len(x) >= 4 * x.shape[1] + 8:
        return best_gaussian(x, gradient)
    # Too few points for a covariance, but each chain has measured the curvature around it.
    root = group.walkers.factor[0] if group.walkers.is_dense else group.walkers.factor[0].diag()
    factor = torch.linalg.qr(root.T, mode="r").R.T
    mean = x.mean(0) - root @ (root.T @ gradient.mean(0)).clamp(-1, 1)
    return mean, factor * factor.diagonal().sign()


def _weighed(
    mixture: GaussianMixture, energies: Energies, generator: torch.Generator
) -> tuple[float, GaussianMixture]:
    """A score for the mass that a mixture finds and how evenly, and the mixture with new shares."""
    proposal = as_proposal(mixture)
    x = proposal.sample((_TRIAL_DRAWS,), generator)
    joint = proposal.joint_log_prob(x)
    log_weights = (-energies(x) - joint.logsumexp(1)).nan_to_num(-math.inf, -math.inf, -math.inf)
    if log_weights.max() == -math.inf:
        return -math.inf, mixture
    size = float(effective_size(log_weights.softmax(0)))
    # A few heavy draws say little, and then the shares stay near what they were.
    trust = size / (size + 3)
    claims = joint.softmax(1)
    shares = trust * (log_weights.softmax(0) @ claims) + (1 - trust) * mixture.log_shares.exp()
    kept = shares > _LEAST_SHARE
    weighed = GaussianMixture.of(shares[kept].log(), mixture.means[kept], mixture.factors[kept])
    return float(log_weights.logsumexp(0)) + math.log(size) / 4, weighed
