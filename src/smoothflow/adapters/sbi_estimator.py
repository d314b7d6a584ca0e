"""A flow as a density estimator of sbi."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from smoothflow.extras import require_extra
from smoothflow.flows import Flow, coupling_flow
from smoothflow.flows.flow import ContextScaling

require_extra("sbi")

from sbi.neural_nets.estimators import ConditionalDensityEstimator  # noqa: E402

_DEFAULTS = {"layers": 5, "hidden": (64, 64)}


def sbi_builder(
    target: str = "posterior",
    *,
    build: Callable[..., Flow] = coupling_flow,
    embedding: nn.Module | None = None,
    **options: Any,
) -> Callable[[Tensor, Tensor], Any]:
    """What sbi's `NPE` takes as `density_estimator`; with `target="likelihood"`, its `NLE`.

    `build` is a flow builder, and `options` are its keywords. `embedding` is a module that turns a
    batch of standardised conditions into vectors.
    """
    if target not in ("posterior", "likelihood"):
        raise ValueError(f"target must be posterior or likelihood, not {target!r}")
    options = _DEFAULTS | options if build is coupling_flow else options
    return partial(_build, target, partial(build, **options), embedding)


def _build(
    target: str, build: Callable[..., Flow], embedding: nn.Module | None, theta: Tensor, x: Tensor
) -> "FlowEstimator":
    values, conditions = (theta, x) if target == "posterior" else (x, theta)
    rows, flat = values.flatten(1), conditions.flatten(1)
    scaling = ContextScaling(flat.shape[1])
    scaling.scaling.initialize(flat)
    inner, size = nn.Sequential(scaling), flat.shape[1]
    if embedding is not None:
        inner.extend([nn.Unflatten(-1, conditions.shape[1:]), copy.deepcopy(embedding)])
        size = inner.eval()(flat[:2]).shape[-1]
    flow = build(rows.shape[1], context=size, embedding=inner)
    flow.initialize(rows, flat)
    return FlowEstimator(flow.train(), values.shape[1:], conditions.shape[1:])


class FlowEstimator(ConditionalDensityEstimator):
    """`net` is the flow, of flattened inputs given flattened conditions."""

    net: Flow

    @property
    def embedding_net(self) -> nn.Module | None:
        return self.net.embedding

    def _flat(self, condition: Tensor) -> Tensor:
        self._check_condition_shape(condition)
        return condition.flatten(-len(self.condition_shape))

    def log_prob(self, input: Tensor, condition: Tensor, **_: Any) -> Tensor:
        """Of shape `(sample, batch)`; `input` may leave out its sample axis."""
        self._check_input_shape(input)
        rows = input.flatten(-len(self.input_shape))
        return torch.atleast_2d(self.net.log_prob(rows, self._flat(condition)))

    def loss(self, input: Tensor, condition: Tensor, **_: Any) -> Tensor:
        return -self.log_prob(input, condition)[0]

    def sample(self, sample_shape: Sequence[int], condition: Tensor, **_: Any) -> Tensor:
        drawn = self.net.sample(math.prod(sample_shape), self._flat(condition))
        return drawn.reshape(*sample_shape, *drawn.shape[1:-1], *self.input_shape)
