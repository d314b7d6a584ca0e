"""The recipe for radial flows."""

from collections.abc import Sequence

import torch
from torch import nn

from smoothflow.families import Affine, Family
from smoothflow.flows.assembly import MOST_LAYERS, ContextSize, assemble, building, context_size
from smoothflow.flows.bases import Base
from smoothflow.flows.flow import Flow
from smoothflow.layers import Elementwise, Layer, Radial, Standardize, Whiten
from smoothflow.layers.bounded import Bounds
from smoothflow.layers.networks import NetworkFactory
from smoothflow.layers.radial import HIDDEN
from smoothflow.validation import require_count


def radial_flow(
    features: int,
    *,
    layers: int = 1,
    harmonics: int = 0,
    context: ContextSize = 0,
    bounds: Bounds | None = None,
    family: Family | str | None = None,
    smooth_centre: bool = False,
    marginals: bool = False,
    whiten: bool = True,
    hidden: Sequence[int] = HIDDEN,
    base: Base | None = None,
    network: NetworkFactory | None = None,
    embedding: nn.Module | None = None,
    scale_context: bool | None = None,
    seed: int | None = None,
) -> Flow:
    """A flow of `layers` radial layers, which scores and samples in one pass each.

    The data are standardised, mapped feature by feature (`marginals`) and decorrelated (`whiten`),
    so their location and scale do not matter. The first centre starts at their mean and the others
    are scattered among them. `harmonics` and `smooth_centre` are those of `layers.Radial`, and the
    other options are those of `coupling_flow`.
    """
    require_count("layers", layers, most=MOST_LAYERS)
    size = context_size(context)
    with building(features, seed):
        body: list[Layer] = []
        if marginals:
            body += [Standardize(features), Elementwise(features, family=family)]
        body.append(Whiten(features) if whiten else Standardize(features))
        if size:
            # A radial layer cannot move its own centre, so it would be slow to follow a trend.
            body.append(
                Elementwise(features, family=Affine(), context=size, hidden=hidden, network=network)
            )
        for index in range(layers):
            body.append(
                Radial(
                    features,
                    family=family,
                    harmonics=harmonics,
                    context=size,
                    smooth_centre=smooth_centre,
                    centre=torch.randn(features) * min(1.0, (2 / features) ** 0.5) * (index > 0),
                    hidden=hidden,
                    network=network,
                )
            )
        # Frees the centres from the base's own.
        body.append(Elementwise(features, family=Affine()))
    return assemble(features, body, context, bounds, base, embedding, scale_context)
