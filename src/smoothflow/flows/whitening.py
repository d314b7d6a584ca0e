"""The architecture that the whitening theory is about."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from smoothflow.families import Family, resolve_family
from smoothflow.flows.assembly import MOST_LAYERS, ContextSize, assemble, building, context_size
from smoothflow.flows.flow import Flow
from smoothflow.layers import Coupling, Layer, Rotation, Standardize
from smoothflow.layers.bounded import Bounds
from smoothflow.layers.linear_coupling import LinearCoupling
from smoothflow.layers.networks import HIDDEN
from smoothflow.validation import require_count
from smoothflow.whitening.inputs import as_mean, factor_covariance


def whitening_flow(
    features: int,
    *,
    context: ContextSize = 0,
    bounds: Bounds | None = None,
    blocks: int = 8,
    family: Family | str = "affine",
    hidden: Sequence[int] | None = HIDDEN,
    covariance: Any = None,
    mean: Any = None,
    closed_form: bool = True,
    standardize: bool = True,
    embedding: nn.Module | None = None,
    scale_context: bool | None = None,
    seed: int | None = None,
) -> Flow:
    """A flow of blocks: a fixed random rotation, then a coupling with a passive scale and shift.

    Each coupling is a `LinearCoupling` followed by a `Coupling` of the same split, which starts
    as the identity. Train the flow end to end with `fit`, or with `fit_blockwise`. It is the
    architecture of Draxler, Schnörr and Köthe (arXiv:2210.14032).

    Args:
        features: the length of a data point.
        blocks: their number; `whitening.plan_depth` says how many the moments need.
        family: the couplings' scalar map; the theory's is affine.
        hidden: the widths of the couplings' networks. None leaves the networks out, so that every
            block is linear.
        covariance, mean: moments from which to solve every block now, one after another.
        closed_form: without `covariance`, whether a fit first solves the blocks from its data.
            Otherwise they start as plain rotations.
        standardize: standardise the features first, as `whitening.plan_depth` assumes.
        context, bounds, embedding, scale_context: as in `coupling_flow`.
        seed: fixes the rotations and the starting weights.

    Returns:
        A `Flow` of rows `(*batch, features)`.

    Example:
        >>> flow = whitening_flow(2, blocks=1, covariance=[[4.0, 1.0], [1.0, 1.0]], seed=0)
        >>> round(flow.log_prob([0.0, 0.0]).item(), 4)  # −log(2π √3)
        -2.3872
    """
    if covariance is None and mean is not None:
        raise ValueError("mean= needs covariance= as well")
    if covariance is not None and bounds is not None:
        raise ValueError("covariance= describes a normal distribution, which takes no bounds=")
    chosen, size = resolve_family(family), context_size(context)
    if size and hidden is None:
        raise ValueError("a context needs networks to read it: give hidden= some widths")
    with building(features, seed):
        layers: list[Layer] = [Standardize(features)] if standardize else []
        for _ in range(require_count("blocks", blocks, most=MOST_LAYERS)):
            layers += [Rotation(features), LinearCoupling(features, closed_form=closed_form)]
            if hidden is not None:
                layers.append(Coupling(features, family=chosen, context=size, hidden=hidden))
    if covariance is not None:
        _solve(layers, features, covariance, mean)
    return assemble(features, layers, context, bounds, None, embedding, scale_context)


def _solve(layers: list[Layer], features: int, covariance: Any, mean: Any) -> None:
    """Carry the moments through the layers, giving each its best values for what reaches it."""
    variance, factor = factor_covariance(covariance)
    if len(variance) != features:
        raise ValueError(f"the covariance has {len(variance)} features, the flow {features}")
    deviation, centre, correlation = np.sqrt(variance), as_mean(mean, features), factor @ factor.T
    cov = correlation * np.outer(deviation, deviation)
    for layer in layers:
        if isinstance(layer, Standardize):
            layer.mean.copy_(torch.tensor(centre))
            layer.scale.copy_(torch.tensor(deviation))
            layer.initialized.fill_(True)
            cov, centre = correlation, np.zeros(features)
        elif isinstance(layer, Rotation):
            rotation = layer.matrix.cpu().double().numpy()
            cov, centre = rotation @ cov @ rotation.T, rotation @ centre
        elif isinstance(layer, LinearCoupling):
            cov, centre = layer.solve(cov, centre), np.zeros(features)
