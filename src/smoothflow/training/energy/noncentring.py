"""Learn the `Shrinkage` layer that straightens the funnels of a hierarchical model.

Couplings learn a funnel slowly and leave out its neck, which the weights do not show. But given
the hubs a feature of mean m and scale s has the gradient (x − m)/s², so gradients teach both
without the noise of sampling, however unevenly the points cover the funnel. Chains then run in the
new coordinates, get further into the neck, and teach the next fit.
"""

from functools import partial

import torch
from torch import Tensor

from smoothflow.layers.shrinkage import Shrinkage, pulls
from smoothflow.sampling.search import Deadline, Survey, record, seen_through
from smoothflow.sampling.walkers import Potential, Walkers
from smoothflow.training.energy.gaussians import fisher_gaussian

_MOST_FEATURES, _MOST_HUBS = 2000, 16
# The change of a log scale over one standard deviation of a hub, below which couplings suffice.
_LEAST_SLOPE = 0.35
# A target this close to a Gaussian needs no help, and the layer must leave at most this share.
_LEAST_MISFIT, _WORTHWHILE_SHARE = 0.5, 0.7
_RELATIVE_SHARE = 0.9
_CHAINS, _MOST_ROWS = 64, 1300
# After each run of the chains but the last, fits go this many nats further into the necks.
_DEPTHS = ((1.0, 2.0), (2.5, 4.0, 6.0))
_MOST_DEVIATIONS_PER_NAT = 3.0


def learn_noncentring(
    found: Survey, potential: Potential, generator: torch.Generator, is_late: Deadline
) -> tuple[Shrinkage, Survey] | None:
    """A layer for chains in standardised coordinates, and chains beyond it; None if it is idle."""
    x, gradient = found.states.flatten(0, 1), found.gradients.flatten(0, 1)
    if not 2 <= x.shape[1] <= _MOST_FEATURES or len(x) < 64 or is_late():
        return None
    whole = fisher_gaussian(x, gradient)
    if whole is not None and whole.misfit < _LEAST_MISFIT:
        return None
    if not (hubs := _choose_hubs(x, gradient, potential)):
        return None
    layer = Shrinkage(x.shape[1], hubs=hubs).double()
    _fit(layer, x, gradient, is_first=True)
    if not _misfit(*_beyond(layer, x, gradient)) < _WORTHWHILE_SHARE * _misfit(x, gradient):
        return None
    position = x[torch.arange(_CHAINS) * len(x) // _CHAINS]
    for number in range(len(_DEPTHS) + 1):
        straightened = seen_through(potential, layer.inverse)
        scale = _scales(*_beyond(layer, x, gradient))
        walkers = Walkers.at(layer(position)[0], scale, straightened)
        is_last = number == len(_DEPTHS)
        steps = max(16, 4 * x.shape[1] // _CHAINS) if is_last else 10
        found = record(walkers, straightened, generator, is_late, steps=steps, leapfrog_steps=6)
        if is_last or is_late():
            break
        position = layer.inverse(walkers.position)[0]
        x = layer.inverse(found.states.flatten(0, 1))[0]
        gradient = potential(x)[1]
        for depth in _DEPTHS[number]:
            deeper = _further_into_necks(layer, x, depth, generator)
            values, own = potential(deeper)
            kept = values.isfinite()
            taught = torch.cat([x, deeper[kept]]), torch.cat([gradient, own[kept]])
            loss = _fit(layer, *taught, is_first=False)
        if number == 0:
            _try_relative(layer, *taught, loss)
    return layer, found


def _further_into_necks(
    layer: Shrinkage, x: Tensor, depth: float, generator: torch.Generator
) -> Tensor:
    """The points, each with one hub moved so that the scales that it sets shrink by up to `depth`.

    Chains stop where the layer is wrong, so only such points can teach it what lies beyond.
    """
    z, count = layer(x)[0], len(layer.hubs)
    middle, spread = z[:, :count].mean(0), z[:, :count].std(0)
    ahead, behind = (
        pulls(layer.coefficients, layer.is_relative, middle + s * spread.diag())[1] for s in (1, -1)
    )
    changes = (ahead - behind) / 2
    slopes = changes.gather(1, changes.abs().argmax(1, keepdim=True))[:, 0]
    chosen = torch.multinomial(slopes.square() + 1e-12, len(z), True, generator=generator)
    steps = -spread * (1 / slopes).clamp(-_MOST_DEVIATIONS_PER_NAT, _MOST_DEVIATIONS_PER_NAT)
    reach = depth * torch.rand(len(z), generator=generator, dtype=z.dtype)
    z[torch.arange(len(z)), chosen] += reach * steps[chosen]
    return layer.inverse(z)[0]


def _beyond(layer: Shrinkage, x: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """Points and gradients in the layer's coordinates."""
    z = layer(x)[0]
    return z, seen_through(lambda _: (x[:, 0], gradient), layer.inverse)(z)[1]


def _scales(x: Tensor, gradient: Tensor) -> Tensor:
    return (x.std(0) / gradient.std(0)).sqrt().nan_to_num(1.0, 1.0).clamp(min=1e-12)


def _misfit(x: Tensor, gradient: Tensor) -> float:
    """The Fisher divergence from the best Gaussian, or from a diagonal one if the rows are few."""
    if (fit := fisher_gaussian(x, gradient)) is not None:
        return fit.misfit
    scale = _scales(x, gradient)
    return float((x / scale - gradient * scale).var(0).sum())


def _choose_hubs(x: Tensor, gradient: Tensor, potential: Potential) -> list[int]:
    """Greedily, the features that many others depend on, above all for their scale."""
    sizes = gradient.abs().clamp(min=1e-100).log()
    sizes = sizes.clamp(sizes.quantile(0.01, 0), sizes.quantile(0.99, 0))
    sets_scale = ((x - x.mean(0)).T @ sizes / len(x)).abs() > _LEAST_SLOPE
    links = _partial_correlations(x, gradient, potential).fill_diagonal_(0.0)
    links *= 1 + sets_scale
    hubs: list[int] = []
    # It ends once the diagonal dominates what is left of the precision matrix.
    while len(hubs) < min(_MOST_HUBS, x.shape[1] - 1) and links.sum(1).max() > 1.2:
        hubs.append(int(links.sum(1).argmax()))
        links[hubs[-1]], links[:, hubs[-1]] = 0.0, 0.0
    return hubs


def _partial_correlations(x: Tensor, gradient: Tensor, potential: Potential) -> Tensor:
    """The mean size of the Hessian's entries at a few of the points, scaled to a unit diagonal."""
    steps = 1e-3 / gradient.abs().median(0).values.clamp(min=1.0)
    total = x.new_zeros(x.shape[1], x.shape[1])
    chosen = range(0, len(x), len(x) // 4 + 1)
    for row in chosen:
        hessian = ((potential(x[row] + steps.diag())[1] - gradient[row]) / steps[:, None]).abs()
        scale = hessian.diagonal().sqrt()
        total += (hessian / scale / scale[:, None]).nan_to_num(0.0).clamp(max=1.0)
    return total / len(chosen)


def _try_relative(layer: Shrinkage, x: Tensor, gradient: Tensor, plain_loss: Tensor) -> None:
    """Make those features relative that fit clearly better so. It shows only far from the bulk."""
    plain = layer.coefficients.clone()
    layer.is_relative.fill_(True)
    is_better = _fit(layer, x, gradient, is_first=True) < _RELATIVE_SHARE * plain_loss
    layer.is_relative.copy_(is_better)
    layer.coefficients[~is_better] = plain[~is_better]


def _fit(layer: Shrinkage, x: Tensor, gradient: Tensor, *, is_first: bool) -> Tensor:
    """Minimise Σ ((x − m)/s − s·gradient)² for each feature, by Levenberg and Marquardt's steps.

    Returns each feature's loss.
    """
    step, count = -(-len(x) // _MOST_ROWS), len(layer.hubs)
    x, gradient = x[::step, layer.order], gradient[::step, layer.order[count:]]
    hubs, x = x[:, :count], x[:, count:]
    design = torch.cat([torch.ones_like(hubs[:, :1]), hubs], 1)
    pairs = (design[:, :, None] * design[:, None]).flatten(1)
    coefficients = _first_guess(design, x, gradient) if is_first else layer.coefficients
    judge = partial(_errors, is_relative=layer.is_relative, hubs=hubs, x=x, gradient=gradient)
    damping = torch.full_like(x[0], 1e-2)
    loss, errors, slopes = judge(coefficients)
    for _ in range(20 if is_first else 8):
        products = (slopes[:, :, :, None] * slopes[:, :, None]).flatten(1)
        normal = (products.T @ pairs).view(-1, 4, 4, count + 1, count + 1)
        normal = normal.transpose(2, 3).reshape(-1, 4 * (count + 1), 4 * (count + 1))
        pull = ((slopes * errors[:, :, None]).flatten(1).T @ design).view(len(normal), -1)
        diagonal = normal.diagonal(dim1=1, dim2=2)
        # The constant keeps a pull that the points say nothing about from drifting.
        diagonal += damping[:, None] * diagonal + 0.1
        trial = coefficients - torch.linalg.solve_ex(normal, pull).result.view_as(coefficients)
        new_loss, new_errors, new_slopes = judge(trial)
        better = new_loss < loss
        coefficients = torch.where(better[:, None, None], trial, coefficients)
        loss, errors = new_loss.where(better, loss), new_errors.where(better, errors)
        slopes = new_slopes.where(better[:, None], slopes)
        damping = torch.where(better, damping / 5, damping * 10)
    layer.coefficients.copy_(coefficients)
    return loss


def _errors(
    coefficients: Tensor, is_relative: Tensor, hubs: Tensor, x: Tensor, gradient: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Each feature's loss, and each point's error and its slopes in p₁, p₂, c₁ and c₂.

    The loss is a Student-t's, so that a wild point cannot decide the fit.
    """
    mean, log_scale, share, gap, lever = pulls(coefficients, is_relative, hubs)
    scale = log_scale.exp()
    residual, force = (x - mean) / scale, gradient * scale
    error = residual - force
    pulled, stretch = lever * gap / scale, (residual + force) / 2
    slopes = [
        share * stretch - pulled * (1 - share - is_relative / 2),
        (1 - share) * (stretch + pulled),
        -lever / scale,
        (lever - 1) / scale,
    ]
    spread = 1 + error.square() / 4
    weight = spread.rsqrt()
    return spread.log().sum(0), error * weight, torch.stack(slopes, 2) * weight[:, :, None]


def _first_guess(design: Tensor, x: Tensor, gradient: Tensor) -> Tensor:
    """Two pulls about the one that regressions give: a steeper and a flatter."""
    # The mean of the log of a squared standard normal is −1.27.
    sizes = 2 * gradient.abs().clamp(min=1e-100).log() + 1.27
    ridge = 1e-6 * torch.eye(design.shape[1], dtype=x.dtype)
    precision = torch.linalg.solve(design.T @ design + ridge, design.T @ sizes).T
    weights = (design @ precision.T).clamp(-40, 40).softmax(0).T
    weighted = weights[:, None] * design.T
    centre = torch.linalg.solve(weighted @ design + ridge, (weighted @ x.T[:, :, None])[..., 0])
    steeper, flatter = precision.clone(), precision.clone()
    steeper[:, 1:] *= 1.3
    flatter[:, 1:] *= 0.5
    steeper[:, 0] -= 0.4
    flatter[:, 0] -= 1.2
    return torch.stack([steeper, flatter, centre, centre], 1)
