"""A flow as a density estimator of sbi, or as its posterior."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from smoothflow.extras import require_extra
from smoothflow.flows import Flow, coupling_flow
from smoothflow.flows.context_form import embedded_size
from smoothflow.flows.screening import Screen

require_extra("sbi")

from sbi.inference.posteriors import DirectPosterior  # noqa: E402
from sbi.neural_nets.estimators import ConditionalDensityEstimator  # noqa: E402
from sbi.utils.user_input_checks import process_prior  # noqa: E402

_DEFAULTS = {"layers": 5, "hidden": (64, 64)}


def sbi_builder(
    target: str = "posterior",
    *,
    build: Callable[..., Flow] = coupling_flow,
    embedding: nn.Module | None = None,
    **options: Any,
) -> Callable[[Tensor, Tensor], Any]:
    """What sbi's `NPE` or `NLE` takes as `density_estimator`, to train a flow in sbi's own loop.

    Args:
        target: "posterior" for `NPE`, or "likelihood" for `NLE`.
        build: a builder of flows.
        embedding: a module that turns a batch of conditions into vectors. Each build copies it.
        **options: the builder's keywords, such as the prior's `bounds`.

    Returns:
        A function of `(theta, x)` that builds the estimator, whose `net` is the flow.

    Example:
        >>> build = sf.adapters.sbi_builder(bounds=[(0, 1)] * 2)
        >>> build(torch.rand(100, 2), torch.randn(100, 3)).net.bounds
        [(0.0, 1.0), (0.0, 1.0)]
    """
    if target not in ("posterior", "likelihood"):
        raise ValueError(f"target must be posterior or likelihood, not {target!r}")
    options = _DEFAULTS | options if build is coupling_flow else options
    return partial(_build, target, partial(build, **options), embedding)


def _build(
    target: str, build: Callable[..., Flow], embedding: nn.Module | None, theta: Tensor, x: Tensor
) -> "FlowEstimator":
    values, conditions = (theta, x) if target == "posterior" else (x, theta)
    rows, embedding = values.flatten(1), copy.deepcopy(embedding)
    size = conditions[0].numel() if embedding is None else embedded_size(embedding, conditions)
    flow = build(rows.shape[1], context=size, embedding=embedding)
    screen = Screen(list(flow.layers), rows)
    if screen.is_beyond_bounds(rows).any():
        raise ValueError("some simulations lie outside bounds=: give the bounds of the prior")
    flow.initialize(rows, conditions)
    return FlowEstimator(flow.train(), values.shape[1:], conditions.shape[1:], screen)


def sbi_posterior(flow: Flow, prior: Any) -> DirectPosterior:
    """A fitted flow of parameters given an observation, as a posterior of sbi.

    sbi's diagnostics and plots take it as they take the result of `build_posterior`.

    Args:
        flow: a conditional flow from `fit`, whose context is the observation. Its weights are
            shared, not copied.
        prior: the distribution that the parameters were drawn from, in any form that sbi takes.

    Returns:
        A `DirectPosterior` of sbi.

    Example:
        >>> prior = torch.distributions.MultivariateNormal(torch.zeros(2), torch.eye(2))
        >>> theta, flow = prior.sample((200,)), sf.coupling_flow(2, context=2, layers=2)
        >>> result = sf.fit(flow, theta, theta + torch.randn(200, 2), max_steps=5)
        >>> posterior = sf.adapters.sbi_posterior(flow, prior)
        >>> posterior.sample((10,), x=torch.zeros(2), show_progress_bars=False).shape
        torch.Size([10, 2])
    """
    if not isinstance(flow, Flow) or not flow.is_conditional or len(flow.event_shape) != 1:
        raise ValueError("a posterior needs a flow of vectors that has the observation as context")
    if flow.reader.form is None and flow.embedding is not None:
        raise ValueError("the flow has seen no observation yet: fit it first")
    prior, count, _ = process_prior(prior)
    if (count,) != flow.event_shape:
        raise ValueError(f"the prior has {count} parameters, but the flow {flow.event_shape[0]}")
    shape = (flow.reader.size,) if flow.reader.form is None else flow.reader.form.shape
    # sbi gives even a single label an axis.
    estimator = FlowEstimator(flow.eval(), flow.event_shape, shape or (1,), None)
    return DirectPosterior(estimator, prior, device=str(flow.device))


class FlowEstimator(ConditionalDensityEstimator):
    """`net` is the flow, of flattened inputs. `screen` moves an input off the flow's bounds."""

    net: Flow

    def __init__(
        self,
        flow: Flow,
        input_shape: Sequence[int],
        condition_shape: Sequence[int],
        screen: Screen | None,
    ) -> None:
        super().__init__(flow, torch.Size(input_shape), torch.Size(condition_shape))
        self.screen = screen

    @property
    def embedding_net(self) -> nn.Module | None:
        return self.net.embedding

    def _context(self, condition: Tensor) -> Tensor:
        self._check_condition_shape(condition)
        form = self.net.reader.form
        return condition.squeeze(-1) if form is not None and not form.shape else condition

    def log_prob(self, input: Tensor, condition: Tensor, **_: Any) -> Tensor:
        """Of shape `(sample, batch)`; `input` may leave out its sample axis."""
        self._check_input_shape(input)
        rows = input.flatten(-len(self.input_shape))
        if self.screen is not None:
            rows = self.screen.moved_inside(rows, self.net.dtype)
        scores = self.net.log_prob(rows, self._context(condition))
        return torch.atleast_2d(scores).to(input.dtype)

    def loss(self, input: Tensor, condition: Tensor, **_: Any) -> Tensor:
        return -self.log_prob(input, condition)[0]

    def sample(self, sample_shape: Sequence[int], condition: Tensor, **_: Any) -> Tensor:
        drawn = self.net.sample(math.prod(sample_shape), self._context(condition))
        return drawn.reshape(*sample_shape, *drawn.shape[1:-1], *self.input_shape).to(condition)
