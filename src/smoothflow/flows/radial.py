"""The recipe for radial flows."""

from collections.abc import Sequence

import torch
from torch import nn

from smoothflow.families import Affine, Family
from smoothflow.flows.assembly import MOST_LAYERS, ContextSize, assemble, building, context_size
from smoothflow.flows.bases import Base
from smoothflow.flows.flow import Flow
from smoothflow.layers import Elementwise, Layer, Pose, Radial, Standardize, Whiten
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

    The data are whitened and turned into a pose of their own, so the fit does not depend on their
    location, units or orientation. The first centre starts at their mean and the others are
    scattered among them. `read_radial` tells what a layer has learned. The design is Gerdes and
    Cheng's (arXiv:2601.10774), and `layers.Radial` gives the formula.

    Args:
        features: the length of a data point.
        layers: the number of radial layers, each with a centre of its own.
        harmonics: with 2 features, the order of the Fourier series by which the map depends on the
            angle. With more, any positive value makes it depend on the direction through a network.
        context, bounds: as in `coupling_flow`.
        family: the map of radii, or its name; by default 14 cubic rational members.
        smooth_centre: make the log density and its gradient continuous at each centre.
        marginals: first map each feature on its own. The fit then depends on the data's
            orientation, as it does with a context.
        whiten: remove correlations. With False the features are only standardised.
        hidden: the widths of the networks of the direction and of the context, where there are any.
        base, network, embedding, scale_context: as in `coupling_flow`.
        seed: fixes the starting centres and weights.

    Returns:
        An untrained `Flow` of rows `(*batch, features)`.

    Example:
        >>> rows = sf.targets.Ring().sample(500)
        >>> flow = sf.radial_flow(2, harmonics=5, seed=0)
        >>> _ = sf.fit(flow, rows, max_steps=5, seed=0)
        >>> flow.log_prob(rows).shape
        torch.Size([500])
    """
    require_count("layers", layers, most=MOST_LAYERS)
    size = context_size(context)
    with building(features, seed):
        body: list[Layer] = []
        if marginals:
            body += [Standardize(features), Elementwise(features, family=family)]
        body.append(Whiten(features) if whiten else Standardize(features))
        # Marginal maps and a context's trends both single out the features' own axes.
        if whiten and not (marginals or size):
            body.append(Pose(features))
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
