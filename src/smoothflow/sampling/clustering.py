"""Fit a mixture of Gaussians to weighted points, with as many components as they support.

The points are split in two for as long as that pays for its parameters, and
expectation-maximisation (EM) then refines all components together. All of it is in float64.
"""

import itertools
import math
from dataclasses import dataclass, field

import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from smoothflow.flows.mixture import GaussianMixture

_MOST_COMPONENTS = 96
# Akaike's criterion charges one nat. A split is the best of many, and so is charged more.
_NATS_PER_PARAMETER = 2.0
_SPLITTING_STEPS, _REFINING_STEPS = 4, 3
_MOST_SEARCHED_ROWS = 1024
# Components that claim less than this share of each other's points are separate modes.
_LEAST_OVERLAP = 0.02


@dataclass
class _Cluster:
    rows: Tensor
    mean: Tensor
    factor: Tensor
    halves: list["_Cluster"] = field(default_factory=list)
    profit: float = 0.0
    """The gain in log-likelihood from splitting it, less the price."""

    def leaves(self, depth: int) -> list["_Cluster"]:
        halves = self.halves if depth else []
        return [leaf for half in halves for leaf in half.leaves(depth - 1)] or [self]


def effective_size(weights: Tensor) -> Tensor:
    """Kish's (Σw)²/Σw² along the first axis: the equally weighted points that these are worth."""
    return (weights.sum(0).square() / weights.square().sum(0)).nan_to_num(0.0)


def fit_mixture(
    x: Tensor,
    weights: Tensor,
    *,
    thorough: bool = False,
    caution: float = 1.0,
    most: int = _MOST_COMPONENTS,
) -> GaussianMixture:
    """A mixture of at most `most` Gaussians for rows `x` with positive `weights`.

    A grid of modes gains nothing from its first split, so a `thorough` fit tries further ones
    before it judges. `caution` multiplies the price of a parameter.
    """
    weights = weights / weights.sum()
    size, features = float(effective_size(weights)), x.shape[1]
    parameters = (features + 1) * (features + 2) / 2
    price = caution * _NATS_PER_PARAMETER * parameters / size
    whole = fit_gaussian(x, weights)
    clusters = [_Cluster(torch.arange(len(x)), whole.means[0], whole.factors[0])]
    # The list grows as it is read, so that large clusters are split first.
    for cluster in clusters:
        if len(clusters) < 2 * most - 1:
            halves, cluster.profit = _split(x, weights, cluster)
            cluster.profit -= price
            is_large = size * weights[cluster.rows].sum() > max(8 * parameters, 80)
            if cluster.profit > 0 or (thorough and is_large):
                cluster.halves = halves
                clusters += halves
    for cluster in reversed(clusters):
        cluster.profit += sum(half.profit for half in cluster.halves)
        if not (cluster.halves and cluster.profit > 0):
            cluster.halves, cluster.profit = [], 0.0
    # A part that was cut off gains from further splits even where the whole does not, so each
    # depth of the tree is judged by the likelihood of its whole mixture.
    best, best_score, count = whole, weights @ whole.log_prob(x) - price, 1
    for depth in itertools.count(1):
        if len(leaves := clusters[0].leaves(depth)) == count:
            break
        count = len(leaves)
        start = GaussianMixture.of(
            torch.stack([weights[leaf.rows].sum().log() for leaf in leaves]),
            torch.stack([leaf.mean for leaf in leaves]),
            torch.stack([leaf.factor for leaf in leaves]),
        )
        mixture = refined(start, x, weights, 1)
        if (score := weights @ mixture.log_prob(x) - price * count) > best_score:
            best, best_score = mixture, score
    return best if best is whole else refined(best, x, weights, _REFINING_STEPS)


def fit_gaussian(x: Tensor, weights: Tensor) -> GaussianMixture:
    """The mixture of one component."""
    weights = weights / weights.sum()
    spread = (weights @ (x - weights @ x).square()).sqrt()
    spread = spread.where(spread > 0, x.abs().amax(0).clamp(min=1.0))
    return _maximized(x, weights[:, None], spread.diag_embed()[None])


def refined(mixture: GaussianMixture, x: Tensor, weights: Tensor, steps: int) -> GaussianMixture:
    """The mixture after some steps of EM."""
    for _ in range(steps):
        claims = mixture.joint_log_prob(x).softmax(1) * weights[:, None]
        alive = claims.sum(0) > 1e-12 * weights.sum()
        mixture = _maximized(x, claims[:, alive], mixture.factors[alive])
    return mixture


def count_modes(mixture: GaussianMixture, x: Tensor, weights: Tensor) -> int:
    """The number of groups of components that share next to none of the points."""
    claims = mixture.joint_log_prob(x).softmax(1)
    shared = claims.T @ (claims * weights[:, None])
    linked = shared > _LEAST_OVERLAP * shared.sum(1, keepdim=True)
    return int(connected_components(linked.numpy(), directed=False)[0])


def _maximized(x: Tensor, claims: Tensor, fallback: Tensor) -> GaussianMixture:
    """The Gaussians of the columns of `claims`. One with few points leans on its `fallback`."""
    features = x.shape[1]
    shares, sizes = claims.sum(0), effective_size(claims).clamp(min=1.0)[:, None, None]
    claims = (claims / shares).T
    means = claims @ x
    covariances = []
    for mean, own in zip(means, claims, strict=True):
        offsets = x - mean
        covariances.append(offsets.T @ (offsets * own[:, None]))
    # A fixed share of the fallback would never let a far, narrow mode have its own width.
    doubt = (-sizes / (features + 1)).exp()
    covariance = torch.stack(covariances) * (1 + (features + 2) / sizes).clamp(max=2.0)
    covariance = covariance + doubt * (fallback @ fallback.mT)
    covariance.diagonal(dim1=1, dim2=2).mul_(1 + 1e-12)
    factors, failed = torch.linalg.cholesky_ex(covariance)
    factors = torch.where(failed[:, None, None] > 0, fallback, factors)
    return GaussianMixture.of(shares.log(), means, factors)


def _split(x: Tensor, weights: Tensor, cluster: _Cluster) -> tuple[list[_Cluster], float]:
    """The two parts of a cluster, and what they gain in log-likelihood."""
    x, weights = x[cluster.rows], weights[cluster.rows]
    if len(x) < 8:
        return [], 0.0
    side = _best_cut(x - cluster.mean, weights, cluster.factor)
    if side.all() or not side.any():
        return [], 0.0
    claims = torch.stack([side, ~side], 1) * weights[:, None]
    pair = _maximized(x, claims, cluster.factor.expand(2, -1, -1))
    pair = refined(pair, x, weights, _SPLITTING_STEPS)
    joint = pair.joint_log_prob(x)
    single = _maximized(x, weights[:, None], cluster.factor[None])
    owners = joint.argmax(1)
    if len(owners.unique()) < 2:
        return [], 0.0
    halves = [_Cluster(cluster.rows[owners == k], pair.means[k], pair.factors[k]) for k in range(2)]
    return halves, float(weights @ (joint.logsumexp(1) - single.log_prob(x)))


def _best_cut(offsets: Tensor, weights: Tensor, factor: Tensor) -> Tensor:
    """Which points lie below the plane whose two sides look least like parts of one Gaussian.

    Whitened points have no longest axis, so the planes tried are normal to the coordinates, to
    the axes of the correlations, and to the directions of extreme kurtosis and of skewness.
    """
    step = -(-len(offsets) // _MOST_SEARCHED_ROWS)
    white = torch.linalg.solve_triangular(factor, offsets.T, upper=False).T
    some, shares = white[::step], weights[::step] / weights[::step].sum()
    emphasis = shares * some.square().sum(1)
    coordinates = factor / factor.norm(dim=1, keepdim=True)
    kurtosis = torch.linalg.eigh(some.T @ (some * emphasis[:, None]))[1]
    longest = torch.linalg.eigh(coordinates.T @ coordinates)[1][:, -3:]
    skewness = (emphasis @ some)[:, None]
    directions = torch.cat([coordinates.T, longest, kurtosis[:, :3], kurtosis[:, -1:], skewness], 1)

    places, order = (directions.T @ some.T).sort(1)
    sums = torch.stack([(shares[order] * places**power).cumsum(1) for power in range(3)])
    below, total = sums[..., :-1], sums[..., -1:]
    share = below[0].clamp(1e-12, 1 - 1e-12)
    cut = torch.special.ndtri(share)
    height = (-cut.square() / 2).exp() / math.sqrt(math.tau)
    whole = total[2] - total[1].square()
    gain = torch.zeros_like(share)
    for part, mass, sign in ((below, share, 1), (total - below, 1 - share, -1)):
        variance = (part[2] / mass - (part[1] / mass).square()) / whole
        # The variance of the same part of a standard normal.
        expected = 1 - sign * cut * height / mass - (height / mass).square()
        gain += mass * (expected / (variance.clamp(min=0) + 1e-3)).log()
    direction, place = divmod(int(gain.nan_to_num(-math.inf).argmax()), gain.shape[1])
    return white @ directions[:, direction] <= places[direction, place : place + 2].mean()
