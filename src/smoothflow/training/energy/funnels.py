"""Find the parameters that set the scale of others, from points and the energy's gradients there.

Couplings learn a funnel slowly and leave its neck too thin, which gives the weights a heavy tail.
For a Gaussian of mean m and scale s the gradient is (x − m)/s², so gradients give both without the
noise of sampling, however unevenly the points cover the funnel.
"""

import torch
from torch import Tensor

from smoothflow.layers.decenter import Decenter

_MOST_FEATURES, _MOST_HUBS = 256, 8
# The change of a log scale over one standard deviation of a hub, below which couplings suffice.
_LEAST_SLOPE = 0.35
# The correlation of a residual with its gradient, which is 1 if it is Gaussian given the hubs.
_LEAST_AGREEMENT, _GAUSSIAN_AGREEMENT = 0.8, 0.9
_LEAST_COEFFICIENT = 0.1
_ROUNDS = 8
_RIDGE = 1e-13


def find_funnels(x: Tensor, gradient: Tensor) -> Decenter | None:
    """A layer that straightens the funnels of standardised float64 rows, if they have any.

    A correlated target that is close to Gaussian gets a layer without hubs, which whitens it far
    more exactly than the rows' own covariance would. Other targets get None.
    """
    rows, features = x.shape
    if not 2 <= features <= min(_MOST_FEATURES, rows // 4) or not gradient.isfinite().all():
        return None
    hubs = _choose_hubs(x, gradient)
    if hubs:
        layer = _fit_layer(x, gradient, hubs)
        if layer is not None and layer.slopes.abs().max() > _LEAST_SLOPE:
            return layer
    layer = _fit_layer(x, gradient, [])
    is_needed = layer is not None and layer.lower.tril(-1).abs().max() > _LEAST_COEFFICIENT
    return layer if is_needed else None


def _fit_layer(x: Tensor, gradient: Tensor, hubs: list[int]) -> Decenter | None:
    """Regress each feature on those before it, last first. Without hubs all must be Gaussian."""
    features = x.shape[1]
    layer = Decenter(features, hubs=hubs).double()
    x, gradient, count = x[:, layer.order], gradient[:, layer.order], len(hubs)
    ones = torch.ones_like(x[:, :1])
    drivers = torch.cat([ones, x[:, :count]], 1)
    for place in reversed(range(count, features)):
        earlier = torch.cat([ones, x[:, :place]], 1)
        mean, scale, agreement = _conditional(x[:, place], gradient[:, place], earlier, drivers)
        if not (hubs or agreement > _GAUSSIAN_AGREEMENT):
            return None
        if not agreement > _LEAST_AGREEMENT:
            continue
        row = place - count
        layer.shift[row], layer.lower[row, :place] = mean[0], -mean[1:]
        layer.slopes[row] = scale[1:]
        # From here on, a gradient is taken at a fixed residual of this feature.
        gradient[:, :place] += gradient[:, place, None] * mean[1:]
    return layer


def _choose_hubs(x: Tensor, gradient: Tensor) -> list[int]:
    """Greedily, the features along which the size of other features' gradients changes most."""
    sizes = gradient.abs().clamp(min=1e-100).log()
    sizes = sizes.clamp(sizes.quantile(0.01, 0), sizes.quantile(0.99, 0))
    sizes, x = sizes - sizes.mean(0), x - x.mean(0)
    hubs: list[int] = []
    while len(hubs) < min(_MOST_HUBS, x.shape[1] - 1):
        slopes = (x.T @ sizes / len(x)).fill_diagonal_(0.0)
        slopes[:, hubs] = 0.0
        scores = (slopes.abs() - _LEAST_SLOPE).clamp(min=0).sum(1)
        if scores.max() == 0:
            break
        hubs.append(int(scores.argmax()))
        chosen = x[:, hubs[-1], None]
        x = x - chosen * (chosen.T @ x) / chosen.square().sum()
    return hubs


def _conditional(
    x: Tensor, gradient: Tensor, earlier: Tensor, drivers: Tensor
) -> tuple[Tensor, Tensor, float]:
    """A mean linear in `earlier` and a log scale linear in `drivers`, and how well they agree."""
    sizes = gradient.abs().clamp(min=1e-100).log()
    scale = _least_squares(drivers, -sizes, torch.ones_like(x))
    for round_number in range(_ROUNDS):
        variance = (2 * drivers @ scale).clamp(-60, 60).exp()
        # The gradient's term is zero on average (Stein's identity), and cancels the noise in x.
        centres = x - variance * gradient * (round_number > 1)
        mean = _least_squares(earlier, centres, 1 / variance)
        residual, force = (x - earlier @ mean) / variance.sqrt(), gradient * variance.sqrt()
        # A Newton step on Σ (residual − force)², which is convex in the log scale.
        curvature = (residual.square() + force.square()).clamp(min=1e-100)
        step = (residual.square() - force.square()) / curvature / 2
        scale = scale + _least_squares(drivers, step, curvature)
    return mean, scale, float(torch.cosine_similarity(residual, force, dim=0))


def _least_squares(design: Tensor, values: Tensor, weights: Tensor) -> Tensor:
    weighted = design.T * weights
    normal = weighted @ design
    normal.diagonal().mul_(1 + _RIDGE)
    return torch.linalg.solve_ex(normal, weighted @ values).result
