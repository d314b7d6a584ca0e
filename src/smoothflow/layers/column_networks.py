"""Many small residual networks on the same features: the table model has one for each column."""

from contextlib import suppress
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from smoothflow.kernels import should_fuse
from smoothflow.kernels.dropout import Dropout, draw_dropout, require_rate
from smoothflow.kernels.memory import Unreadable

Choice = tuple[tuple[int, ...], ...]


def run_networks(
    features: Tensor,
    weights: list[Tensor],
    reach: list[int],
    exposed: list[int],
    dropout: float = 0.0,
    chosen: Choice | None = None,
) -> tuple[Tensor, Tensor]:
    """Each network's outputs, and the last hidden layers of the `exposed` ones.

    Args:
        features: of shape `(feature, row)`.
        weights: each layer's matrices, `(network, output, input)`, and then its biases. The first
            layer's outputs beyond the hidden width skip ahead, and add to the first outputs.
        reach: how many leading features each network reads. Its first layer's weights for the
            others must be zero.
        exposed: the networks whose last hidden layer is wanted too.
        dropout: the share of each hidden layer's activations to zero; pass 0 outside training.
        chosen: for each network, the `reach` features that it reads in place of the leading ones.

    Returns:
        Tensors of shape `(network, output, row)` and `(exposed, width, row)`.
    """
    mask = draw_dropout(require_rate(dropout))
    plain = partial(_plain, max(reach), chosen, exposed, mask)
    wants_features = features.requires_grad and torch.is_grad_enabled()
    if features.is_cpu and not wants_features and should_fuse(features, weights[0]):
        # Imported on first use, since it loads Numba.
        from smoothflow.kernels.networks.column_scripts import run_fused_networks

        with suppress(Unreadable):
            return run_fused_networks(features, weights, reach, chosen, exposed, mask, plain)
    return plain(features, *weights)


def _plain(
    seen: int,
    chosen: Choice | None,
    exposed: list[int],
    dropout: Dropout | None,
    features: Tensor,
    *weights: Tensor,
) -> tuple[Tensor, Tensor]:
    first, *inner, last = zip(
        weights[::2], (bias[..., None] for bias in weights[1::2]), strict=True
    )
    networks, _, width = last[0].shape

    def activate(signal: Tensor, layer: int) -> Tensor:
        if dropout is None:
            return functional.silu(signal)
        place = layer * networks + torch.arange(networks, device=signal.device)
        return dropout(functional.silu(signal), width * place[:, None, None])

    own = features[:seen]
    if chosen is not None:
        own = features[torch.tensor([[*lines, *[0] * (seen - len(lines))] for lines in chosen])]
    entry = first[1] + (
        first[0][..., :seen] @ own if seen else features.new_zeros(features.shape[1])
    )
    hidden = activate(entry[:, :width], 0)
    for layer, (weight, bias) in enumerate(inner, 1):
        hidden = hidden + activate(torch.baddbmm(bias, weight, hidden), layer)
    output, skip = torch.baddbmm(last[1], last[0], hidden), entry[:, width:]
    padding = (0, 0, 0, output.shape[1] - skip.shape[1])
    return output + functional.pad(skip, padding), hidden[exposed]
