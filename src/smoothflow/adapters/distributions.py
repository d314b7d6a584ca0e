"""Flows and families in the terms of `torch.distributions`, which are zuko's too."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.distributions import Distribution, Transform, constraints

from smoothflow.arrays import as_tensor
from smoothflow.families import Family, resolve_family
from smoothflow.flows.column_names import in_order
from smoothflow.flows.flow import Flow


class FlowDistribution(Distribution):
    """A flow, given its `context`, as a distribution with `rsample`. It shares the weights.

    Args:
        flow: the flow, whose bounds become the distribution's `support`.
        context: for a conditional flow, its context. Its batch axes are the distribution's.

    Example:
        >>> flow = sf.coupling_flow(2, context=3, layers=2)
        >>> sf.adapters.FlowDistribution(flow, torch.zeros(4, 3)).rsample((5,)).shape
        torch.Size([5, 4, 2])
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    has_rsample = True

    def __init__(self, flow: Flow, context: Tensor | None = None) -> None:
        context = in_order(context, flow.context_names)
        self.flow, self.context = flow, None if context is None else as_tensor(context)
        batch = torch.Size() if context is None else flow.context_batch(self.context)
        super().__init__(batch, torch.Size(flow.event_shape), validate_args=False)

    def __getstate__(self) -> dict[str, Any]:
        # A context that a network made belongs to a graph, which cannot be copied.
        context = self.context
        if context is not None and not context.is_leaf:
            context = context.detach()
        return vars(self) | {"context": context}

    @property
    def support(self) -> constraints.Constraint:
        """The flow's bounds, or else the whole space."""
        if self.flow.bounds is None:
            return constraints.independent(constraints.real, len(self.event_shape))
        sides = [_interval(low, high) for low, high in self.flow.bounds]
        return constraints.independent(constraints.cat(sides, -1, [1] * len(sides)), 1)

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


def _interval(low: float, high: float) -> constraints.Constraint:
    if math.isinf(low):
        return constraints.real if math.isinf(high) else constraints.less_than(high)
    return constraints.greater_than(low) if math.isinf(high) else constraints.interval(low, high)


class FamilyTransform(Transform):
    """One map of a family, as a transform of `torch.distributions`.

    Args:
        family: the family.
        raw: its parameters, of shape `(..., n_params)`.
        cache_size: 1 remembers the last value and its image, as other transforms can.

    Example:
        >>> shift = sf.adapters.FamilyTransform(sf.Affine(), torch.tensor([2.0, 0.0]))
        >>> shift(torch.tensor([1.0]))
        tensor([3.])
    """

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
    """The keywords that put a family in the place of a zuko flow's own scalar map.

    Args:
        family: the family, or its name.

    Returns:
        `univariate` and `shapes`, for `zuko.flows.MAF` or `zuko.flows.NICE`.

    Example:
        >>> import zuko
        >>> flow = zuko.flows.MAF(3, **sf.adapters.zuko_options("cubic-rational"))
        >>> flow().log_prob(torch.zeros(4, 3)).shape
        torch.Size([4])
    """
    chosen = resolve_family(family)
    return {"univariate": partial(FamilyTransform, chosen), "shapes": [(chosen.n_params,)]}
