"""A vector flow as plain modules that ONNX can hold."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from smoothflow.adapters.onnx_arithmetic import log_hypot
from smoothflow.flows import Flow, GaussianMixture, StudentT
from smoothflow.layers import LU, Layer, LinearCoupling, Rotation, Whiten


class _FixedLinear(Layer):
    """A linear layer with both matrices worked out, since ONNX solves no equations."""

    centre: Tensor
    there: Tensor
    back: Tensor
    log_det: Tensor

    def __init__(self, layer: Any, features: int) -> None:
        super().__init__()
        origin = torch.zeros(1, features, dtype=torch.float64)
        centre, log_det = layer.double().inverse(origin)
        back = layer.inverse(torch.eye(features, dtype=torch.float64))[0] - centre
        fixed = {"centre": centre, "there": back.inverse(), "back": back, "log_det": -log_det}
        for name, tensor in fixed.items():
            self.register_buffer(name, tensor.detach().contiguous())

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return (x - self.centre) @ self.there, self.log_det

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return z @ self.back + self.centre, -self.log_det


class PlainMixture(nn.Module):
    """A `GaussianMixture` with its inverses worked out, which draws from standard normal noise."""

    means: Tensor
    factors: Tensor
    inverses: Tensor
    constants: Tensor
    edges: Tensor

    def __init__(self, base: GaussianMixture) -> None:
        super().__init__()
        log_shares, means, factors = (each.cpu().double() for each in base.components())
        log_volumes = factors.slogdet()[1] + base.shape[0] * math.log(math.tau) / 2
        edges = torch.special.ndtri(log_shares.exp().cumsum(0)[:-1].clamp(max=1))
        fixed = {"means": means, "factors": factors, "inverses": factors.inverse(), "edges": edges}
        for name, tensor in {**fixed, "constants": log_shares - log_volumes}.items():
            self.register_buffer(name, tensor.float().contiguous())

    def log_prob(self, z: Tensor) -> Tensor:
        white = (z - self.means[:, None]) @ self.inverses.mT
        return (self.constants[:, None] - white.square().sum(2) / 2).logsumexp(0)

    def forward(self, noise: Tensor) -> Tensor:
        """Draws from noise with one column more than they have, which picks the component."""
        owners = (noise[:, -1:] > self.edges).long().sum(1)
        return self.means[owners] + (self.factors[owners] * noise[:, None, :-1]).sum(2)


class FlowGraph(nn.Module):
    """A float32 copy of a flow on one batch axis, which scores or, as a `sampler`, draws."""

    def __init__(self, flow: Flow, *, sampler: bool) -> None:
        super().__init__()
        if len(flow.event_shape) != 1:
            raise ValueError(
                f"a {type(flow).__name__} cannot be exported: only flows on vectors can"
            )
        self.flow: Any = copy.deepcopy(flow).cpu().requires_grad_(False)
        self.sampler = sampler
        for index, layer in enumerate(self.flow.layers):
            if type(layer) in (LU, LinearCoupling, Rotation, Whiten):
                self.flow.layers[index] = _FixedLinear(layer, flow.event_shape[0])
        self.float().eval()
        base, self.degrees = self.flow.base, None
        self.mixture = PlainMixture(base) if isinstance(base, GaussianMixture) else None
        if type(base) is StudentT:
            self.degrees = base.degrees * base.log_ratio.double().exp()
            self.peak = base.log_prob(torch.zeros(base.shape)).item()

    def forward(self, value: Tensor, context: Tensor | None = None) -> Tensor:
        context = None if context is None else self.flow.embed(context)
        if self.sampler:
            z = value if self.mixture is None else self.mixture(value)
            return self.flow._decode(z, context)[0]
        z, log_det = self.flow._encode(value, context)
        if self.degrees is None:
            return (self.mixture or self.flow.base).log_prob(z) + log_det
        # ONNX has no gamma function, so the density's peak is worked out beforehand.
        decay = (self.degrees + 1) * log_hypot(z.double() / self.degrees.sqrt())
        return (self.peak - decay.sum(1)).float() + log_det
