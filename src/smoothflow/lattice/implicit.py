"""Differentiable draws of a coarse-to-fine layer, without a graph through its many groups.

A draw x solves z = F(x; θ), so ∂x/∂θ = −J⁻¹ ∂F/∂θ with J = ∂F/∂x. F takes one pass a stage. J is
triangular, with one entry for each neighbour that a site reads, so solving with it is cheap.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from smoothflow.flows.bases import Base
from smoothflow.lattice.coarse_to_fine import CoarseToFine


def draw_with_score(
    layer: CoarseToFine, base: Base, noise: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The fields of ordered `noise`, with first derivatives, and their log q and ∇ₓ log q."""
    with torch.no_grad():
        field = layer.decode(noise)[0]
    # As separate leaves, the inputs keep each site's derivatives apart from the other sites'.
    inputs = [each.requires_grad_() for each in layer.inputs(field)]
    own = field.detach().requires_grad_()
    z, log_slope = layer.encode(own, inputs)
    log_prob = base.log_prob(layer.on_lattice(z)) + log_slope.sum(0)
    entries = torch.autograd.grad(z, inputs, torch.ones_like(z), retain_graph=True)
    score, *passed = torch.autograd.grad(log_prob.sum(), [own, *inputs], retain_graph=True)
    score = pad(score, (0, 0, 1, 0))
    for stage, part in zip(layer.stages, passed, strict=True):
        score.index_add_(0, stage.tiles.flatten(), part.reshape(-1, score.shape[1]))

    diagonal = log_slope.detach().exp()
    # Zero in value, this carries the field's gradient through −J⁻ᵀ and into F's graph.
    zero = z - z.detach()
    zero.register_hook(lambda gradient: -_solve_transposed(layer, diagonal, entries, gradient))
    return layer.on_lattice(field + zero), log_prob.detach(), layer.on_lattice(score[1:])


def _solve_transposed(
    layer: CoarseToFine, diagonal: Tensor, entries: tuple[Tensor, ...], right: Tensor
) -> Tensor:
    """The u with Jᵀu = `right`, by substitution from the last group to the first."""
    rest, end = pad(right, (0, 0, 1, 0)), len(right)
    for stage, whole in zip(reversed(layer.stages), reversed(entries), strict=True):
        whole = whole / -diagonal[end - len(stage.kinds) : end].view(len(whole), 1, -1)
        for part, tiles in reversed(stage.by_group(whole, stage.tiles)):
            start = end - len(tiles) * stage.tile
            handed = part * rest[start + 1 : end + 1].view(len(tiles), 1, -1)
            rest.index_add_(0, tiles.flatten(), handed.reshape(-1, rest.shape[1]))
            end = start
    return rest[1:] / diagonal
