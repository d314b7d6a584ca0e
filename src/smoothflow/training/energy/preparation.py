"""Get a flow ready for an energy, from what the chains found: its scaling, funnels and modes.

The findings become a *plan* of plain tensors, so that a checkpoint can hold it and every process
of a group can apply the same.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from smoothflow.flows.bases import is_plain_normal
from smoothflow.flows.flow import Flow
from smoothflow.flows.mixture import GaussianMixture
from smoothflow.layers import Standardize, Whiten
from smoothflow.layers.shrinkage import Shrinkage
from smoothflow.sampling.clustering import fit_gaussian
from smoothflow.sampling.coordinates import Coordinates, backwards, forwards
from smoothflow.sampling.search import Deadline, Survey, forgiving_potential, record, seen_through
from smoothflow.sampling.target import FlowAndEnergy
from smoothflow.sampling.walkers import Potential, Walkers
from smoothflow.storage import with_prefix
from smoothflow.training.energy.gaussians import fisher_gaussian, is_nearly_gaussian
from smoothflow.training.energy.modes import fit_hubs, fit_modes
from smoothflow.training.energy.noncentring import learn_noncentring
from smoothflow.training.energy.objective import inner_potential

Plan = dict[str, Tensor]

# Couplings learn milder correlations quickly, and a needless rotation blurs a funnel's axes.
_LEAST_EIGENVALUE = 0.1
_MOST_WHITENINGS = 2


def make_plan(
    target: FlowAndEnergy, found: Survey, generator: torch.Generator, is_late: Deadline
) -> Plan:
    """Free `rows` of the target, a fresh flow's fixed `layers`, and any `mixture` beyond them."""
    stack = _Stack(target, found)
    plan: Plan = {}
    is_fresh = _is_fresh(target)
    if is_fresh:
        stack.standardize()
        learned = learn_noncentring(stack.found, stack.potential(), generator, is_late)
        if learned is not None:
            plan["hubs"] = torch.tensor(learned[0].hubs)
            stack.layers.append(learned[0].to(target.inner.dtype).double())
            stack.found = learned[1]
    else:
        stack.follow(target.scaling)
    modes = None if is_late() else fit_modes(stack.found, stack.energies, generator)
    if modes is not None:
        plan |= modes.state_dict(prefix="mixture.")
    elif is_fresh:
        stack.whiten(hubs := len(plan.get("hubs", ())))
        if hubs and not is_late():
            necks = fit_hubs(stack.rows(), hubs, stack.energies, stack.potential(), generator)
            plan |= necks.state_dict(prefix="mixture.") if len(necks.means) > 1 else {}
    for index, layer in enumerate(stack.layers if is_fresh else []):
        plan |= layer.state_dict(prefix=f"layers.{index}.")
    return plan | {"rows": backwards(stack.layers, stack.rows())[0]}


def apply_plan(flow: Flow, plan: Plan) -> None:
    """Add the plan's layers and modes, and show its rows to the layers that wait for data.

    The layers take the dtype of the flow's first scaling, which may be finer than the rest.
    """
    layers: Any = flow.layers
    place, features, index = len(Coordinates(flow).bounds), plan["rows"].shape[1], 0
    while state := with_prefix(plan, f"layers.{index}."):
        if index:
            kind: Any = Whiten if "factor" in state else Standardize
            if "coefficients" in state:
                kind = partial(Shrinkage, hubs=plan["hubs"].tolist())
            layers.insert(place + index, kind(features).to(layers[place].mean))
        layers[place + index].load_state_dict(state)
        index += 1
    for index in range(len(Coordinates(flow).scaling)):
        if layers[place + index].needs_data():
            earlier = Coordinates(flow).scaling[:index]
            layers[place + index].initialize(forwards(earlier, plan["rows"])[0])
    parts = Coordinates(flow)
    parts.inner.initialize(parts.to_inner(plan["rows"])[0])
    modes = planned_mixture(plan)
    if modes is not None and "layers.0.mean" in plan and is_plain_normal(flow.base):
        flow.base = _in_latent_space(parts, modes) or flow.base


def planned_mixture(plan: Plan) -> GaussianMixture | None:
    """The mixture for the modes or for the hubs, in inner coordinates."""
    if not (state := with_prefix(plan, "mixture.")):
        return None
    mixture = GaussianMixture(*reversed(state["means"].shape)).double()
    mixture.load_state_dict(state)
    return mixture


def start_walkers(
    target: FlowAndEnergy, plan: Plan, count: int, generator: torch.Generator
) -> Walkers:
    """Chains in the inner coordinates of a prepared flow, to keep running while it trains."""
    y = forwards(target.scaling, plan["rows"])[0]
    position = y[torch.arange(count) * len(y) // count]
    potential, modes = inner_potential(target), planned_mixture(plan)
    if modes is None and y.shape[1] > len(y) / 4:
        walkers = Walkers.at(position, y.std(0), potential)
    else:
        walkers = Walkers.within(
            modes or fit_gaussian(y, torch.ones_like(y[:, 0])), position, potential
        )
    return record(walkers, potential, generator, steps=1, tuning=10, leapfrog_steps=3).walkers


def _is_fresh(flow: Coordinates) -> bool:
    return (
        len(flow.scaling) == 1
        and type(flow.scaling[0]) is Standardize
        and flow.scaling[0].needs_data()
    )


def _in_latent_space(flow: Coordinates, modes: GaussianMixture) -> GaussianMixture | None:
    """The modes beyond the trainable layers, which start as a linear map. Else None."""
    features = modes.shape[0]
    points = torch.cat([modes.means.new_zeros(1, features), torch.eye(features), modes.means])
    with torch.no_grad():
        z = flow.inner.to_latent(flow.for_flow(points))[0].cpu().double()
    origin, matrix, means = z[0], z[1 : features + 1] - z[0], z[features + 1 :]
    if not torch.allclose(origin + modes.means @ matrix, means, atol=1e-3):
        return None
    factors = torch.linalg.qr(modes.factors.mT @ matrix, mode="r").R.mT
    factors = factors * factors.diagonal(dim1=1, dim2=2).sign()[:, None]
    base = GaussianMixture.of(modes.log_shares, means, factors)
    base.widened.copy_(matrix[modes.widened].abs().amax(0) > 1e-3)
    return base.to(flow.inner.device, flow.inner.dtype)


class _Stack:
    """Fixed layers as they are chosen, and the chains as the last of them sees them.

    Each layer is rounded to the flow's dtype, and then used in float64, so that the next makes up
    for its rounding.
    """

    def __init__(self, target: FlowAndEnergy, found: Survey) -> None:
        self.target, self.found = target, found
        self.layers: list[Any] = []

    def rows(self) -> Tensor:
        return self.found.states.transpose(0, 1).flatten(0, 1)

    def potential(self) -> Potential:
        return seen_through(forgiving_potential(self.target), partial(backwards, self.layers[:]))

    def energies(self, y: Tensor) -> Tensor:
        u, log_det = backwards(self.layers, y)
        return self.target.values(u, lenient=True) - log_det

    def standardize(self) -> None:
        # A mean of 1e6 in float32 can be off by many standard deviations.
        for _ in range(2):
            if not self.layers or (self.rows().mean(0).abs() > 0.1).any():
                self.follow([Standardize(self.target.size).to(self.target.inner.dtype)])

    def whiten(self, hubs: int) -> None:
        """Remove the correlations of a nearly Gaussian target, and else only strong ones."""
        for _ in range(_MOST_WHITENINGS):
            x, gradient = (
                self.found.states.flatten(0, 1),
                self.found.gradients.flatten(0, 1).clone(),
            )
            if hubs:
                # The hubs are far from Gaussian, so their spread says more than their gradients.
                own = x[:, :hubs] - x[:, :hubs].mean(0)
                gradient[:, :hubs] = own @ torch.linalg.pinv(own.T @ own / len(x), hermitian=True)
            fit = fisher_gaussian(x, gradient)
            if fit is not None and is_nearly_gaussian(fit):
                mean, factor = fit.mean, fit.factor
            elif _is_strongly_correlated(x):
                plain = fit_gaussian(x, torch.ones_like(x[:, 0]))
                mean, factor = plain.means[0], plain.factors[0]
            else:
                break
            layer = Whiten(len(mean)).to(self.target.inner.dtype)
            layer.mean.copy_(mean)
            layer.factor.copy_(factor)
            layer.initialized.fill_(True)
            self.follow([layer])
            # Only beyond this does the layer's rounding leave a correlation for a second one.
            if factor.diagonal().min() > 1e-4:
                break
        if hubs and type(self.layers[-1]) is Shrinkage:
            self.follow([Standardize(self.target.size).to(self.target.inner.dtype)])

    def follow(self, layers: list[Any]) -> None:
        """Add these layers, and carry the chains through them."""
        for layer in layers:
            if layer.needs_data():
                layer.initialize(self.rows())
            self.layers.append(layer.double())
            self.found = _carried(self.found, layer)


def _carried(found: Survey, layer: Any) -> Survey:
    """The chains' record and metrics, but not their positions, in a layer's coordinates."""
    z = layer(found.states.flatten(0, 1))[0].contiguous()
    known = found.values.flatten(), found.gradients.flatten(0, 1)
    values, gradients = seen_through(lambda _: known, layer.inverse)(z)
    walkers = found.walkers
    if type(layer) is Standardize:
        scale = layer.scale[:, None] if walkers.is_dense else layer.scale
        walkers = replace(walkers, factor=walkers.factor / scale)
    else:
        spread = z.view_as(found.states).std(0).clamp(min=1e-12)
        walkers = replace(walkers, factor=spread.diag_embed() if walkers.is_dense else spread)
    shape = found.states.shape
    return Survey(walkers, z.view(shape), values.view(shape[:2]), gradients.reshape(shape))


def _is_strongly_correlated(u: Tensor) -> bool:
    rows, features = u.shape
    if rows < 4 * features or (u.std(0) == 0).any():
        return False
    # Clipped, because a few wild rows of a heavy tail can fake any correlation.
    clipped = u.clamp(u.quantile(0.01, 0), u.quantile(0.99, 0))
    correlation = clipped.T.corrcoef().reshape(features, features).nan_to_num(1.0)
    return bool(torch.linalg.eigvalsh(correlation)[0] < _LEAST_EIGENVALUE)
