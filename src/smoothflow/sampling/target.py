"""A flow together with an energy."""

import math

import torch
from torch import Tensor

from smoothflow.flows.flow import Flow
from smoothflow.sampling.coordinates import Coordinates, backwards
from smoothflow.sampling.energy import Energy, EnergyFunction, require_gradient

# An energy may hold a large table, which it broadcasts against every point of a batch.
_ENERGY_ROWS = 1024


class FlowAndEnergy(Coordinates):
    """Evaluates `energy`, and not only `flow`, on free points."""

    def __init__(self, flow: Flow, energy: EnergyFunction) -> None:
        if not isinstance(flow, Flow):
            raise ValueError(f"the first argument must be a Flow, not a {type(flow).__name__}")
        if flow.is_conditional:
            raise ValueError(
                "an energy has no context, so it takes no conditional flow: build one without "
                "context=, or fit this one to samples with fit"
            )
        # Fields are large and near zero, so on a GPU they keep the flow's faster dtype.
        dtype = torch.float64 if len(flow.event_shape) == 1 else flow.dtype
        self.energy = Energy(energy, dtype, flow.device)
        super().__init__(flow)

    @torch.no_grad()
    def values(self, u: Tensor, *, lenient: bool = False) -> Tensor:
        """The energy of free points, which includes the Jacobian of the bounds."""
        return torch.cat([self._free_energy(part, lenient) for part in u.split(_ENERGY_ROWS)])

    def values_and_gradients(
        self, points: Tensor, *, inner: bool = False, lenient: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The energy of free or of `inner` points and its gradient, zero where forbidden."""
        with torch.inference_mode(False), torch.enable_grad():
            points = points.detach().clone().requires_grad_()
            u, scaling = self.from_inner(points) if inner else (points, 0.0)
            x, log_det = backwards(self.bounds, u)
            log_det = log_det + scaling
            energies = self.energy(x.reshape(-1, *self.shape), lenient=lenient)
            along_x = None
            if energies.requires_grad:
                (along_x,) = torch.autograd.grad(energies.sum(), x, allow_unused=True)
            require_gradient(energies, along_x)
            gradient = torch.zeros_like(x) if along_x is None else along_x
            if x is not points:
                total = (x * gradient).sum() - log_det.sum()
                (gradient,) = torch.autograd.grad(total, points)
        values = (energies - log_det).detach()
        forbidden = ~(values < math.inf)
        rows = forbidden.to(gradient.device).view(-1, *[1] * (gradient.ndim - 1))
        return values.masked_fill(forbidden, math.inf), gradient.masked_fill(rows, 0.0)

    def _free_energy(self, u: Tensor, lenient: bool) -> Tensor:
        x, log_det = backwards(self.bounds, u)
        return self.energy(x.reshape(-1, *self.shape), lenient=lenient) - log_det
