"""Get a flow ready for an energy: its bounds, where the mass lies, and on what scales."""

import math
import time
import warnings
from typing import Any

import torch
from torch import Tensor

from smoothflow.arrays import as_tensor
from smoothflow.flows.flow import Flow
from smoothflow.layers import Standardize, Whiten
from smoothflow.layers.bounded import Bounds, bounded_layer
from smoothflow.sampling.energy import EnergyError, EnergyFunction
from smoothflow.sampling.search import (
    beyond_ridges,
    dispersed_starts,
    forgiving_potential,
    scattered,
    survey,
)
from smoothflow.sampling.target import Target
from smoothflow.sampling.walkers import Walkers
from smoothflow.training.energy.funnels import find_funnels

_FIRST_CHAINS, _SECOND_CHAINS, _THIRD_CHAINS = 32, 64, 32
# Couplings learn milder correlations quickly, and a needless rotation blurs a funnel's axes.
_LEAST_EIGENVALUE = 0.1
_MOST_FIXED_LAYERS = 4


def add_bounds(flow: Flow, bounds: Bounds) -> None:
    """Put a `Bounded` layer in front of the flow, unless the same one is there."""
    if len(flow.event_shape) != 1:
        raise ValueError("bounds need a flow on vectors")
    layer = bounded_layer(bounds, flow.event_shape[0])
    if flow.bounds is None:
        flow.layers.insert(0, layer)
    elif flow.bounds != layer.bounds:
        raise ValueError(f"the flow already has other bounds, {flow.bounds}: build a new flow")


def free_points(target: Target, name: str, points: Any) -> Tensor:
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


def check_gradient(target: Target, u: Tensor, generator: torch.Generator) -> None:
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


def explore_energy(
    target: Target, start: Tensor | None, generator: torch.Generator, seconds: float
) -> tuple[Walkers, Tensor]:
    """Chains in every region of weight that three waves of them find, and their recent draws.

    The first wave learns the target's place and scales, by which the others are dispersed.
    """
    began = time.perf_counter()
    potential = forgiving_potential(target)
    starts = _first_starts(target, start, generator)
    walkers = Walkers.at(starts, starts.new_ones(()), potential)
    found = survey(walkers, potential, generator, began + seconds / 2)
    for find_starts, count in ((dispersed_starts, _SECOND_CHAINS), (beyond_ridges, _THIRD_CHAINS)):
        if found.runs_away() or time.perf_counter() > began + seconds:
            break
        known = found.states[:, found.weighty()].transpose(0, 1).flatten(0, 1)
        if len(starts := find_starts(potential, known, count, generator)):
            walkers = Walkers.at(starts, known.std(0).clamp(min=1e-12), potential)
            found = found.joined(survey(walkers, potential, generator, began + seconds))
    if found.runs_away():
        raise EnergyError(
            "exp(−energy) seems to have no finite integral, since Markov chains run off to "
            "infinity: return −log p, not log p, and give every parameter a prior or bounds"
        )
    kept = found.weighty()
    return found.walkers.take(kept), found.states[:, kept].flatten(0, 1)


def _first_starts(target: Target, start: Tensor | None, generator: torch.Generator) -> Tensor:
    """Allowed points about the user's start or the origin, from wider nets if they are scarce."""
    centres = torch.zeros(1, target.size, dtype=torch.float64) if start is None else start
    points = centres[torch.randperm(len(centres), generator=generator)[: _FIRST_CHAINS // 2]]
    # The origin itself is often a singular point.
    allowed = points[:0] if start is None else points[target.values(points) < math.inf]
    for count, reach in ((2 * _FIRST_CHAINS, (0.3, 10.0)), (2048, (1e-4, 1e4))):
        homes = centres[torch.randint(len(centres), (count,), generator=generator)]
        points = scattered(homes, 1.0, reach, generator)
        if count > 2 * _FIRST_CHAINS:
            points[::3] = points[::3].abs()
        allowed = torch.cat([allowed, points[target.values(points, lenient=True).isfinite()]])
        if len(allowed) >= _FIRST_CHAINS // 2:
            break
    if len(allowed) == 0:
        # If the cause is NaN or an exception, this reports it.
        target.values(points[:_FIRST_CHAINS])
        raise EnergyError("the energy is +inf wherever it was tried: give bounds, or a start")
    return allowed[torch.arange(_FIRST_CHAINS) % len(allowed)]


def initialize(flow: Flow, energy: EnergyFunction, u: Tensor) -> None:
    """Show free points to the layers that wait for data, and add the fixed layers that they need.

    A flow that opens with a fresh `Standardize` gets `Decenter` for funnels, and `Whiten` for
    strong correlations. Each layer sees float64 rows, and so makes up for the rounding of the last.
    """
    target = Target(flow, energy)
    layers: Any = flow.layers
    place = len(target.bounds)
    if target.scaling and type(layers[place]) is Standardize and layers[place].needs_data():
        layers[place].initialize(u)
        gradient = forgiving_potential(target)(u)[1] * layers[place].scale.cpu()
        for layer in reversed(_fixed_layers(_scaled(Target(flow, energy), u, 1), gradient)):
            layers.insert(place + 1, layer.to(flow.device, flow.dtype))
    for index in range(len(Target(flow, energy).scaling)):
        if layers[place + index].needs_data():
            layers[place + index].initialize(_scaled(Target(flow, energy), u, index))
    target = Target(flow, energy)
    target.inner.initialize(target.to_inner(u)[0])


def _fixed_layers(x: Tensor, gradient: Tensor) -> list[Any]:
    """The layers that standardised rows need next."""
    added: list[Any] = []
    # A mean of 1e6 in float32 can be off by many standard deviations.
    if (x.mean(0).abs() > 0.1).any():
        added.append(Standardize(x.shape[1]))
        x, gradient = (x - x.mean(0)) / x.std(0, correction=0), gradient * x.std(0, correction=0)
    if (funnels := find_funnels(x, gradient)) is not None:
        added += [funnels, Standardize(x.shape[1])]
        x = funnels(x)[0]
    # One layer's ridge leaves correlations closer to 1 than 1e-6 to the next.
    while len(added) < _MOST_FIXED_LAYERS and _needs_whitening(x):
        added.append(Whiten(x.shape[1]))
        trial = Whiten(x.shape[1]).double()
        trial.initialize(x)
        x = trial(x)[0]
    return added


def _scaled(target: Target, u: Tensor, layers: int) -> Tensor:
    for layer in target.scaling[:layers]:
        u = layer(u)[0]
    return u


def _needs_whitening(u: Tensor) -> bool:
    rows, features = u.shape
    if rows < 4 * features or (u.std(0) == 0).any():
        return False
    # Clipped, because a few wild rows of a heavy tail can fake any correlation.
    clipped = u.clamp(u.quantile(0.01, 0), u.quantile(0.99, 0))
    correlation = clipped.T.corrcoef().reshape(features, features).nan_to_num(1.0)
    return bool(torch.linalg.eigvalsh(correlation)[0] < _LEAST_EIGENVALUE)
