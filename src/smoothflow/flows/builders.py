"""Recipes for flows on vectors."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import nn

from smoothflow.families import Family, resolve_family
from smoothflow.flows.assembly import MOST_LAYERS, ContextSize, assemble, building, context_size
from smoothflow.flows.bases import Base
from smoothflow.flows.flow import Flow
from smoothflow.flows.summary import Summary
from smoothflow.layers import (
    LU,
    Autoregressive,
    Coupling,
    Elementwise,
    Layer,
    Permutation,
    Rotation,
    Standardize,
    Whiten,
)
from smoothflow.layers.bounded import Bounds
from smoothflow.layers.networks import HIDDEN, NetworkFactory
from smoothflow.validation import require_count

MIXINGS = ("permutation", "rotation", "lu")
_FEWEST_STATISTICS, _MOST_STATISTICS = 8, 64


def coupling_flow(
    features: int,
    *,
    context: ContextSize = 0,
    bounds: Bounds | None = None,
    layers: int = 8,
    hidden: Sequence[int] | None = None,
    dropout: float = 0.0,
    mixing: str = "permutation",
    family: Family | str | None = None,
    marginals: bool = True,
    whiten: bool = False,
    base: Base | None = None,
    network: NetworkFactory | None = None,
    embedding: nn.Module | None = None,
    scale_context: bool | None = None,
    summarize: bool = True,
    seed: int | None = None,
) -> Flow:
    """A flow of `layers` couplings, which scores and samples in one pass each.

    Args:
        features: the length of a data point.
        context: for a conditional flow, the count of numbers in one context, or its shape; the
            number of classes, for labels; or the size of the `embedding`'s output.
        bounds: `(low, high)` for each feature, or `{index: (low, high)}`; None leaves a side open.
            Every draw lies inside, and the density outside is zero.
        layers: the number of couplings.
        hidden: the widths of each coupling's perceptron; by default two of 128, and down to 64 for
            a conditional flow of few features and a short context.
        dropout: the share of that perceptron's hidden units that a row loses in training mode.
        mixing: what stands between couplings: "permutation", "rotation" or "lu".
        family: the scalar map, or its name.
        marginals: map each standardised feature on its own, before the couplings.
        whiten: remove correlations before the couplings.
        base: the latent distribution; by default a standard normal.
        network: a factory `(inputs, outputs) -> Module`, to use in place of the perceptron.
        embedding: a module that turns a batch of contexts into vectors, and trains with the flow.
        scale_context: False gives the embedding its input unscaled; see `Flow`.
        summarize: start from a linear regression on the context, and let the couplings share
            learned statistics of it. Neither is done with an `embedding` or a `network`.
        seed: fixes the starting weights and the mixing.

    Returns:
        An untrained `Flow`, for `fit` or `fit_energy`.

    Example:
        >>> flow = sf.coupling_flow(2, context=3, bounds=[(0, 1), (0, None)], seed=0)
        >>> flow.sample(5, torch.zeros(7, 3)).shape
        torch.Size([5, 7, 2])
    """
    chosen, size = resolve_family(family), context_size(context)

    def coupling() -> Layer:
        return Coupling(
            features,
            family=chosen,
            context=size if summary is None else summary.outputs,
            hidden=_default_hidden(features, size) if hidden is None else hidden,
            dropout=dropout,
            network=network,
        )

    with building(features, seed):
        summary = _summary(features, size, summarize and embedding is None and network is None)
        body = _entry(features, chosen, marginals, whiten)
        body += _mixed(coupling, features, layers, mixing)
    return assemble(features, body, context, bounds, base, embedding, scale_context, summary)


def autoregressive_flow(
    features: int,
    *,
    context: ContextSize = 0,
    bounds: Bounds | None = None,
    layers: int = 3,
    hidden: Sequence[int] | None = None,
    dropout: float = 0.0,
    mixing: str = "permutation",
    family: Family | str | None = None,
    marginals: bool = True,
    whiten: bool = False,
    base: Base | None = None,
    network: NetworkFactory | None = None,
    embedding: nn.Module | None = None,
    scale_context: bool | None = None,
    summarize: bool = True,
    seed: int | None = None,
) -> Flow:
    """A flow of masked autoregressive layers: one pass to score, one per feature to sample.

    Args:
        features: the length of a data point.
        layers: the number of autoregressive layers.
        context, bounds, hidden, dropout, mixing, family, marginals, whiten: as in `coupling_flow`.
        base, network, embedding, scale_context, summarize, seed: as in `coupling_flow`.

    Returns:
        An untrained `Flow`.

    Example:
        >>> flow = sf.autoregressive_flow(4, layers=2, seed=0)
        >>> flow.log_prob(torch.zeros(3, 4)).shape
        torch.Size([3])
    """
    chosen, size = resolve_family(family), context_size(context)

    def autoregressive() -> Layer:
        return Autoregressive(
            features,
            family=chosen,
            context=size if summary is None else summary.outputs,
            hidden=_default_hidden(features, size) if hidden is None else hidden,
            dropout=dropout,
            network=network,
        )

    with building(features, seed):
        summary = _summary(features, size, summarize and embedding is None and network is None)
        body = _entry(features, chosen, marginals, whiten)
        body += _mixed(autoregressive, features, layers, mixing)
    return assemble(features, body, context, bounds, base, embedding, scale_context, summary)


def _summary(features: int, context: int, is_wanted: bool) -> Summary | None:
    """With room for a location and a scale of each feature."""
    statistics = min(max(2 * features, _FEWEST_STATISTICS), _MOST_STATISTICS)
    return Summary(context, statistics) if context and is_wanted else None


def _default_hidden(features: int, context: int) -> Sequence[int]:
    """A small conditional flow learns faster with narrow networks, by the step and the second."""
    if not context:
        return HIDDEN
    width = 16 * round(math.sqrt(features + context))
    return [min(max(width, most // 2), most) for most in HIDDEN]


def _entry(features: int, family: Family, marginals: bool, whiten: bool) -> list[Layer]:
    layers: list[Layer] = [Standardize(features)]
    if marginals:
        layers.append(Elementwise(features, family=family))
    if whiten:
        layers.append(Whiten(features))
    return layers


def _mixed(make: Callable[[], Layer], features: int, count: int, mixing: str) -> list[Layer]:
    if mixing not in MIXINGS:
        raise ValueError(f"mixing must be one of {', '.join(MIXINGS)}, not {mixing!r}")
    layers: list[Layer] = []
    for index in range(require_count("layers", count, most=MOST_LAYERS)):
        if mixing == "rotation":
            layers.append(Rotation(features))
        elif index > 0 and features > 1:
            # Each random order is followed by its reverse, so every feature takes both roles.
            reverse = index % 2 == 1 or features == 2
            order = torch.arange(features).flip(0) if reverse else torch.randperm(features)
            layers.append(Permutation(features, order=order.tolist()))
        if mixing == "lu":
            layers.append(LU(features))
        layers.append(make())
    return layers
