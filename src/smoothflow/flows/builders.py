"""Recipes for flows on vectors."""

from collections.abc import Callable, Sequence

import torch
from torch import nn

from smoothflow.families import Family, resolve_family
from smoothflow.flows.bases import Base, Normal
from smoothflow.flows.flow import ContextScaling, Flow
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
from smoothflow.layers.networks import HIDDEN, NetworkFactory
from smoothflow.randomness import seeded
from smoothflow.validation import require_count

MIXINGS = ("permutation", "rotation", "lu")


def coupling_flow(
    features: int,
    *,
    context: int = 0,
    layers: int = 8,
    hidden: Sequence[int] = HIDDEN,
    dropout: float = 0.0,
    mixing: str = "permutation",
    family: Family | str | None = None,
    marginals: bool = True,
    whiten: bool = False,
    base: Base | None = None,
    network: NetworkFactory | None = None,
    embedding: nn.Module | None = None,
    seed: int | None = None,
) -> Flow:
    """A flow of `layers` couplings, which scores and samples in one pass each.

    The data are standardised, mapped feature by feature (`marginals`) and decorrelated (`whiten`)
    before the couplings. `mixing` is "permutation", "rotation" or "lu". `context` is the size of
    a context vector or, with an `embedding` module, of that module's output. `network` is a
    factory `(inputs, outputs) -> Module` to use in place of a perceptron of widths `hidden`.
    In training mode, each row loses a share `dropout` of that perceptron's hidden units.
    """
    chosen = resolve_family(family)

    def coupling() -> Layer:
        return Coupling(
            features,
            family=chosen,
            context=context,
            hidden=hidden,
            dropout=dropout,
            network=network,
        )

    with seeded(seed):
        body = _entry(features, chosen, marginals, whiten)
        body += _mixed(coupling, features, layers, mixing)
    return assemble(features, body, context=context, base=base, embedding=embedding)


def autoregressive_flow(
    features: int,
    *,
    context: int = 0,
    layers: int = 3,
    hidden: Sequence[int] = HIDDEN,
    dropout: float = 0.0,
    mixing: str = "permutation",
    family: Family | str | None = None,
    marginals: bool = True,
    whiten: bool = False,
    base: Base | None = None,
    network: NetworkFactory | None = None,
    embedding: nn.Module | None = None,
    seed: int | None = None,
) -> Flow:
    """A flow of masked autoregressive layers: one pass to score, one per feature to sample.

    The options are those of `coupling_flow`.
    """
    chosen = resolve_family(family)

    def autoregressive() -> Layer:
        return Autoregressive(
            features,
            family=chosen,
            context=context,
            hidden=hidden,
            dropout=dropout,
            network=network,
        )

    with seeded(seed):
        body = _entry(features, chosen, marginals, whiten)
        body += _mixed(autoregressive, features, layers, mixing)
    return assemble(features, body, context=context, base=base, embedding=embedding)


def assemble(
    features: int,
    layers: list[Layer],
    *,
    context: int,
    base: Base | None,
    embedding: nn.Module | None,
) -> Flow:
    """A flow of `layers` with the builders' defaults: a normal base and a standardised context."""
    if base is not None and base.shape != (features,):
        raise ValueError(f"the base has shape {base.shape}, but the flow has {features} features")
    if embedding is not None and context == 0:
        raise ValueError("with an embedding, set context= to the size of its output")
    if embedding is None and context > 0:
        embedding = ContextScaling(context)
    return Flow(Normal(features) if base is None else base, layers, embedding=embedding)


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
    for index in range(require_count("layers", count)):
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
