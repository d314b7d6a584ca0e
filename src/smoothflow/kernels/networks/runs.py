"""A run of layers, with their perceptrons and families, as one operation of autograd."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from smoothflow.kernels.dispatch import is_readable, plain_gradients
from smoothflow.kernels.member import Run, Wiring


class Step(NamedTuple):
    """One layer of a run.

    `weights` are contiguous and of the wiring's widths, each matrix followed by its bias.
    `plain(value, context, *weights)` computes the same, and serves for higher derivatives.
    """

    form: Wiring | tuple[int, ...]
    weights: Sequence[Tensor]
    plain: Callable[..., tuple[Tensor, Tensor]]


@cache
def _backend() -> Any:
    from smoothflow.kernels.networks import cpu_run

    return cpu_run


def apply_run(steps: list[Step], value: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
    """The rows of `value` mapped by each step in turn, and their log determinants."""
    wirings = [step.form for step in steps if isinstance(step.form, Wiring)]
    if context is None or all(each.widths[0] == each.seen for each in wirings):
        context = value.new_empty(len(value), 0)
    weights = [weight for step in steps for weight in step.weights]
    if not wirings:
        return _plainly(steps, value, context)
    run = Run(value.shape[1], context.shape[1], tuple(step.form for step in steps))
    if torch.is_grad_enabled() and any(each.requires_grad for each in (value, context, *weights)):
        result, log_det = _FusedRun.apply((run, steps), value, context, *weights)
    else:
        result, log_det, _ = _backend().evaluate(run, False, value, context, weights)
    return result, log_det


def _plainly(
    steps: list[Step], value: Tensor, context: Tensor, *weights: Tensor
) -> tuple[Tensor, Tensor]:
    total, unused = value.new_zeros(len(value)), iter(weights)
    for step in steps:
        value, log_det = step.plain(value, context, *(next(unused) for _ in step.weights))
        total = total + log_det
    return value, total


class _FusedRun(torch.autograd.Function):
    @staticmethod
    def forward(node: Any, call: Any, value: Tensor, context: Tensor, *weights: Tensor) -> Any:
        node.call = call
        result, log_det, saved = _backend().evaluate(call[0], True, value, context, weights)
        node.save_for_backward(saved, value, context, *weights)
        return result, log_det

    @staticmethod
    def backward(node: Any, *gradients: Tensor) -> Any:
        run, steps = node.call
        saved, value, context, *weights = node.saved_tensors
        # A hook on saved tensors may hand them back in another form.
        is_as_saved = all(is_readable(each) and each.is_contiguous() for each in (saved, *weights))
        if torch.is_grad_enabled() or not is_as_saved or not all(map(is_readable, gradients)):
            inputs = value, context, *weights
            return None, *plain_gradients(partial(_plainly, steps), inputs, gradients)
        wants_weights = any(node.needs_input_grad[3:])
        return None, *_backend().differentiate(run, wants_weights, saved, weights, gradients)
