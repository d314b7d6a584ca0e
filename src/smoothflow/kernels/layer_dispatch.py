"""A perceptron and its family as one operation of autograd."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from smoothflow.kernels.dispatch import is_readable, plain_gradients
from smoothflow.kernels.member import Wiring

PlainLayer = Callable[..., tuple[Tensor, Tensor]]


@cache
def _backend() -> Any:
    from smoothflow.kernels import cpu_layer

    return cpu_layer


def apply_fused_layer(
    wiring: Wiring, plain: PlainLayer, value: Tensor, context: Tensor, weights: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """The rows of `value` mapped, and their log determinants.

    `weights` are contiguous and of the wiring's widths, each matrix followed by its bias.
    `plain(value, context, *weights)` computes the same, and serves for higher derivatives.
    """
    if torch.is_grad_enabled() and any(each.requires_grad for each in (value, context, *weights)):
        result, log_det = _FusedLayer.apply((wiring, plain), value, context, *weights)
    else:
        result, log_det, _ = _backend().evaluate(wiring, False, value, context, weights)
    return result, log_det


class _FusedLayer(torch.autograd.Function):
    @staticmethod
    def forward(node: Any, call: Any, value: Tensor, context: Tensor, *weights: Tensor) -> Any:
        node.call = call
        result, log_det, saved = _backend().evaluate(call[0], True, value, context, weights)
        node.save_for_backward(saved, value, context, *weights)
        return result, log_det

    @staticmethod
    def backward(node: Any, *gradients: Tensor) -> Any:
        wiring, plain = node.call
        saved, value, context, *weights = node.saved_tensors
        # A hook on saved tensors may hand them back in another form.
        is_as_saved = all(is_readable(each) and each.is_contiguous() for each in (saved, *weights))
        is_plain = not is_as_saved or not all(map(is_readable, (value, context, *gradients)))
        if is_plain or torch.is_grad_enabled():
            return None, *plain_gradients(plain, (value, context, *weights), gradients)
        wants_weights = any(node.needs_input_grad[3:])
        arguments = saved, value, context, weights, gradients
        return None, *_backend().differentiate(wiring, wants_weights, *arguments)
