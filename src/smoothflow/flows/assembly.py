"""What every builder of vectors does around its own layers."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torch import nn

from smoothflow.flows.bases import Base, Normal
from smoothflow.flows.flow import Flow
from smoothflow.flows.summary import Summary
from smoothflow.layers import Layer, Regression
from smoothflow.layers.bounded import Bounds, bounded_layer
from smoothflow.memory import allocation_limit, machine_bytes, require_event_size
from smoothflow.randomness import seeded
from smoothflow.validation import require_count

ContextSize = int | Sequence[int]
MOST_LAYERS = 10_000
# Training keeps the weights, their gradient, two moments, their average and the best of them.
_COPIES_IN_TRAINING = 6


@contextmanager
def building(features: int, seed: int | None) -> Iterator[None]:
    """Make layers from `seed`, and refuse weights that this computer could not train."""
    require_event_size((require_count("features", features),))
    most = machine_bytes() / _COPIES_IN_TRAINING
    refusal = ValueError(
        f"this flow would have over {most / 1e9:.0f} GB of weights, too many to train in this "
        "computer's memory: use fewer features, or fewer or narrower layers"
    )
    with seeded(seed), allocation_limit(most, refusal):
        yield


def context_size(context: ContextSize) -> int:
    """The length of the vector that the layers see."""
    if isinstance(context, Sequence):
        return math.prod(require_count("each side of the context", side) for side in context)
    return require_count("context", context, least=0)


def assemble(
    features: int,
    layers: list[Layer],
    context: ContextSize,
    bounds: Bounds | None,
    base: Base | None,
    embedding: nn.Module | None,
    scale_context: bool | None,
    summary: Summary | None = None,
) -> Flow:
    """A flow of `layers` behind its bounds, by default on a normal base.

    With a `summary`, a regression on the context comes first, and keeps the bounds.
    """
    if base is not None and base.shape != (features,):
        raise ValueError(f"the base has shape {base.shape}, but the flow has {features} features")
    if embedding is not None and (isinstance(context, Sequence) or context == 0):
        raise ValueError("with an embedding, set context= to the size of its output")
    if summary is not None:
        pairs = bounded_layer({} if bounds is None else bounds, features).bounds
        layers = [Regression(pairs, context=summary.outputs, reads=summary.inputs), *layers]
    elif bounds is not None:
        layers = [bounded_layer(bounds, features, tails="normal"), *layers]
    return Flow(
        Normal(features) if base is None else base,
        layers,
        embedding=embedding,
        summary=summary,
        context_axes=len(context) if isinstance(context, Sequence) else None,
        scale_context=scale_context,
    )
