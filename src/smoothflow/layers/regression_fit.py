"""The fits from which a `Regression` layer starts. Rows are float64, and shares total one."""

import numpy as np
import torch
from torch import Tensor

from smoothflow.layers.truncation import truncated
from smoothflow.randomness import make_generator

# With fewer rows for each input, residuals would look smaller than new rows' are.
ROWS_PER_INPUT = 10
# A normal this many times as wide as an interval is flat on it.
FLAT = 100.0
# Keeps the weights of collinear inputs, such as one-hot labels, within float32's precision.
_RIDGE = 1e-6
_MOST_TRIALS = 30
_MOST_CURVES, _MOST_LEFT_TO_CURVES = 100, 0.25

Fit = tuple[Tensor, Tensor, Tensor]


def least_squares(rows: Tensor, inputs: Tensor, shares: Tensor) -> Fit:
    """Weights, biases and residual scales, shrunk to no regression where chance explains it."""
    middle, centre = shares @ inputs, shares @ rows
    inputs, rows = inputs - middle, rows - centre
    weighted = inputs.T * shares
    gram = weighted @ inputs
    gram.diagonal().add_(_RIDGE)
    weight = torch.linalg.solve(gram, weighted @ rows)
    explained, total = shares @ (inputs @ weight).square(), shares @ rows.square()
    by_chance = len(gram) * shares.square().sum() * (total - explained)
    weight *= (1 - by_chance / explained).nan_to_num(0.0).clamp(0, 1)
    scale = (shares @ (rows - inputs @ weight).square()).sqrt().maximum(1e-5 * total.sqrt())
    # A constant feature has no scale, and its computed one would be rounding noise.
    return weight.T, centre - middle @ weight, scale.where((rows != rows[0]).any(0), 1.0)


def is_straight(residuals: Tensor, inputs: Tensor, shares: Tensor) -> Tensor:
    """Marks the features whose residuals random curves of the inputs explain little of.

    Elsewhere a straight line is a poor forecast, whose errors the networks would have to undo.
    """
    count = min(_MOST_CURVES, int(1 / shares.square().sum() / ROWS_PER_INPUT))
    directions = torch.randn(inputs.shape[1] + 1, count, generator=make_generator(0)).to(inputs)
    curves = (2 * inputs @ directions[1:] / inputs.shape[1] ** 0.5 + directions[0]).tanh()
    left = least_squares(residuals, curves, shares)[2].square()
    return left > (1 - _MOST_LEFT_TO_CURVES) * (shares @ residuals.square())


@torch.enable_grad()
def cut_normal(rows: Tensor, inputs: Tensor, shares: Tensor, start: Fit, edges: Tensor) -> Fit:
    """The likeliest normals that are cut off at `edges`. Least squares would ignore the cut."""
    # Only flows with a context and two bounds should pay for this import.
    from scipy.optimize import minimize

    weight, bias, scale = start
    middle, width = edges.mean(0), edges[1] - edges[0]

    def changed(changes: Tensor) -> Fit:
        """`start`, moved in units of its scale: a row for each input, the bias, the log scale."""
        wider = (scale * changes[-1].exp()).minimum(FLAT * width)
        # A wider normal needs a steeper slope to lean as much within the interval.
        lean = (wider / scale).square()
        moved_bias = middle + lean * (bias - middle) + scale * changes[-2]
        return lean[:, None] * weight + (scale * changes[:-2]).T, moved_bias, wider

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        changes = torch.tensor(flat.reshape(-1, len(scale)), requires_grad=True)
        slopes, intercepts, scales = changed(changes)
        z, log_slope = truncated(rows, inputs @ slopes.T + intercepts, scales, *edges)
        total = shares @ (z.square() / 2 - log_slope).sum(1) / shares.sum()
        return total.item(), torch.autograd.grad(total, changes)[0].numpy().ravel()

    unchanged = np.zeros((inputs.shape[1] + 2) * len(scale))
    found = minimize(loss, unchanged, method="L-BFGS-B", jac=True, options={"maxfun": _MOST_TRIALS})
    is_better = found.fun <= loss(unchanged)[0]
    return changed(torch.tensor(found.x).view(-1, len(scale))) if is_better else start
