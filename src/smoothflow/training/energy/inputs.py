"""Take in what a user gives beside an energy, and try the energy itself."""

import warnings
from typing import Any

import torch
from torch import Tensor

from smoothflow.arrays import as_tensor
from smoothflow.flows.flow import Flow
from smoothflow.layers.bounded import Bounds, bounded_layer
from smoothflow.sampling.target import FlowAndEnergy


def add_bounds(flow: Flow, bounds: Bounds) -> None:
    """Put a `Bounded` layer in front of the flow, unless the same one is there."""
    if len(flow.event_shape) != 1:
        raise ValueError("bounds need a flow on vectors")
    layer = bounded_layer(bounds, flow.event_shape[0])
    if flow.bounds is None:
        flow.layers.insert(0, layer)
    elif flow.bounds != layer.bounds:
        raise ValueError(f"the flow already has other bounds, {flow.bounds}: build a new flow")


def free_points(target: FlowAndEnergy, name: str, points: Any) -> Tensor:
    """A user's point or rows of points, checked, as free points."""
    x = as_tensor(points).detach()
    if target.shape == (1,) and x.ndim <= 1:
        x = x.reshape(-1, 1)
    if x.shape != target.shape and (x.shape[1:] != target.shape or len(x) == 0):
        sides = ", ".join(map(str, target.shape))
        raise ValueError(f"{name} must have shape (rows, {sides}), not {tuple(x.shape)}")
    u, inside = target.from_data(x)
    if not (x.isfinite().all() and inside.all()):
        raise ValueError(f"{name} must be finite and strictly inside the bounds")
    return u


def check_gradient(target: FlowAndEnergy, u: Tensor, generator: torch.Generator) -> None:
    """Warn if the gradient misses a part of the energy, as it does when one term uses NumPy."""
    direction = torch.empty_like(u).normal_(generator=generator)
    claimed = (target.values_and_gradients(u, lenient=True)[1] * direction).sum(1)

    def difference(step: float) -> Tensor:
        ahead, behind = (target.values(u + s * direction, lenient=True) for s in (step, -step))
        return (ahead - behind) / (2 * step)

    # Differences that disagree have met rounding or a sharp feature, and prove nothing.
    coarse, fine = difference(3e-3), difference(1e-3)
    is_sound = (coarse - fine).abs() < 0.005 * fine.abs()
    if (is_sound & ((claimed - fine).abs() > 0.05 * fine.abs())).sum() > len(u) / 2:
        warnings.warn(
            "the energy's gradient disagrees with its values, so the fit will be poor: a part of "
            "it may go through .detach(), .item(), NumPy or torch.tensor(...)",
            RuntimeWarning,
            stacklevel=4,
        )
