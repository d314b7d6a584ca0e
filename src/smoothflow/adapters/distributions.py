"""Flows and families in the terms of `torch.distributions`, which are zuko's too."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.distributions import Distribution, Transform, constraints

from smoothflow.families import Family, resolve_family
from smoothflow.flows.flow import Flow, as_tensor


class FlowDistribution(Distribution):
    """A flow, given its `context`, as a distribution with `rsample`. It shares the weights."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    has_rsample = True

    def __init__(self, flow: Flow, context: Tensor | None = None) -> None:
        self.flow, self.context = flow, None if context is None else as_tensor(context)
        shape = torch.Size() if self.context is None else self.context.shape
        batch = shape[: len(shape) - flow.context_axes]
        super().__init__(batch, torch.Size(flow.event_shape), validate_args=False)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.real, len(self.event_shape))

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        expanded = type(self)(self.flow, self.context)
        expanded._batch_shape = torch.broadcast_shapes(self.batch_shape, tuple(batch_shape))
        return expanded

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = self.flow.base.sample((*sample_shape, *self.batch_shape))
        return self.flow.to_data(noise, self.context)[0]

    def log_prob(self, value: Tensor) -> Tensor:
        scores = self.flow.log_prob(value, self.context)
        return scores.expand(torch.broadcast_shapes(scores.shape, self.batch_shape))


class FamilyTransform(Transform):
    """A family with its `raw` parameters, of shape `(..., n_params)`, as a transform."""

    domain = codomain = constraints.real
    bijective = True

    def __init__(self, family: Family, raw: Tensor, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.family, self.raw = family, raw

    @property
    def sign(self) -> int:
        return 1

    def with_cache(self, cache_size: int = 1) -> "FamilyTransform":
        return FamilyTransform(self.family, self.raw, cache_size)

    def _call(self, x: Tensor) -> Tensor:
        return self.family.forward(x, self.raw)[0]

    def _inverse(self, y: Tensor) -> Tensor:
        return self.family.inverse(y, self.raw)[0]

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.family.forward(x, self.raw)[1]

    def call_and_ladj(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The value and the log slope from one pass, under the name that zuko calls."""
        return self.family.forward(x, self.raw)

    def forward_shape(self, shape: Sequence[int]) -> torch.Size:
        return torch.broadcast_shapes(tuple(shape), self.raw.shape[:-1])

    inverse_shape = forward_shape


def zuko_options(family: Family | str | None = None) -> dict[str, Any]:
    """The keywords `univariate` and `shapes`, as in `zuko.flows.MAF(3, **zuko_options())`."""
    chosen = resolve_family(family)
    return {"univariate": partial(FamilyTransform, chosen), "shapes": [(chosen.n_params,)]}
