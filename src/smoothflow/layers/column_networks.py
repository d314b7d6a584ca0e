"""Many small residual networks on the same features: the table model has one for each column."""

import torch
from torch import Tensor
from torch.nn import functional

from smoothflow.kernels import should_fuse


def run_networks(
    features: Tensor, weights: list[Tensor], reach: list[int], exposed: list[int]
) -> tuple[Tensor, Tensor]:
    """Each network's outputs, and the last hidden layers of the `exposed` ones.

    `weights` lists each layer's matrices, `(network, output, input)`, and then its biases. The
    first layer's outputs beyond the hidden width skip ahead, and add to the first outputs.
    """
    if features.is_cpu and should_fuse(features, weights[0]):
        # Imported on first use, since it loads Numba.
        from smoothflow.kernels.networks.column_scripts import run_fused_networks

        return run_fused_networks(features, weights, reach, exposed)
    first, *inner, last = zip(
        weights[::2], (bias[..., None] for bias in weights[1::2]), strict=True
    )
    width, seen = last[0].shape[2], max(reach)
    entry = first[1] + (
        first[0][..., :seen] @ features[:seen] if seen else features.new_zeros(features.shape[1])
    )
    hidden = functional.silu(entry[:, :width])
    for weight, bias in inner:
        hidden = hidden + functional.silu(torch.baddbmm(bias, weight, hidden))
    output, skip = torch.baddbmm(last[1], last[0], hidden), entry[:, width:]
    padding = (0, 0, 0, output.shape[1] - skip.shape[1])
    return output + functional.pad(skip, padding), hidden[exposed]
