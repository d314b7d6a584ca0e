"""Training one block at a time, which is the setting of the whitening bounds."""

import copy
from typing import Any

import torch

from smoothflow.flows.flow import Flow
from smoothflow.flows.screening import loses_precision
from smoothflow.layers import LU, Coupling, Layer, Permutation, Rotation, Standardize
from smoothflow.layers.linear_coupling import LinearCoupling
from smoothflow.randomness import make_generator
from smoothflow.training.likelihood import fit, split_source
from smoothflow.training.result import FitResult
from smoothflow.training.rows import Cleaner, Rows, checked_rows
from smoothflow.training.sources import ArraySource


def fit_blockwise(
    flow: Flow,
    data: Any,
    *,
    weights: Any = None,
    validation: Any = 0.1,
    seed: int | None = None,
    **options: Any,
) -> list[FitResult]:
    """Fit each block of `flow` in turn, in place, as if it were the last, and then freeze it.

    A block is a coupling, or any other nonlinear layer, with the linear layers before it. Only one
    block's activations are ever in memory. Ctrl-C ends the whole fit.

    Args:
        flow: a flow without a context.
        data: rows of shape `(n, features)`.
        weights, validation, seed: as in `fit`.
        options: the other settings of `fit`, but no checkpoint. `max_steps` and `max_seconds`
            count for each block.

    Returns:
        One result for each trained block. Its losses are those of the block's own input, so they
        leave out the log determinants of the blocks before it.

    Example:
        >>> flow = sf.whitening_flow(4, blocks=2, seed=0)
        >>> len(sf.fit_blockwise(flow, torch.randn(500, 4).cumsum(1), max_steps=5, seed=0))
        2
    """
    if flow.is_conditional or "context" in options:
        raise ValueError("a conditional flow cannot be fitted block by block; use fit")
    if options.get("checkpoint") is not None:
        raise ValueError("a fit block by block takes no checkpoint; use fit")
    generator = make_generator(seed)
    source = ArraySource(flow, checked_rows(flow, data, None, weights))
    held_out = split_source(flow, source, validation, generator)[1]
    rows = source.all_rows.take(source.chosen)
    if loses_precision(rows.x, flow.dtype):
        flow.double()
    clean = Cleaner(flow, rows, held_out)
    rows, held_out = clean.tame(rows), clean.tame(held_out)
    results = []
    blocks = _blocks(flow)
    for layers in blocks:
        # A base with weights of its own learns them from the final codes only.
        base = flow.base if layers is blocks[-1] else copy.deepcopy(flow.base).requires_grad_(False)
        block = Flow(base, layers)
        # On all the rows: the closed forms are as good as the covariance that they are given.
        block.initialize(*rows)
        if any(parameter.requires_grad for parameter in block.parameters()):
            block_seed = int(torch.randint(2**31, (), generator=generator))
            results.append(
                fit(
                    block,
                    rows.x,
                    weights=rows.weights,
                    validation=tuple(held_out),
                    seed=block_seed,
                    **options,
                )
            )
            if results[-1].reason == "interrupted":
                break
        rows, held_out = _encode(block, rows), _encode(block, held_out)
    flow.eval()
    return results


def _blocks(flow: Flow) -> list[list[Layer]]:
    layers: list[Any] = list(flow.layers)
    blocks: list[list[Layer]] = [[]]
    for layer, following in zip(layers, [*layers[1:], None], strict=True):
        blocks[-1].append(layer)
        prepares = isinstance(layer, Standardize | Rotation | Permutation | LU) or (
            isinstance(layer, LinearCoupling) and isinstance(following, Coupling)
        )
        if not prepares and following is not None:
            blocks.append([])
    return blocks


@torch.no_grad()
def _encode(block: Flow, rows: Rows) -> Rows:
    return rows._replace(x=block.to_latent(rows.x)[0])
