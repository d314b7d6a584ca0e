"""A run of layers, with their perceptrons and families, as one operation of autograd."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from smoothflow.kernels.dispatch import fused_or_plain_gradients
from smoothflow.kernels.dropout import Dropout
from smoothflow.kernels.member import Run, Wiring
from smoothflow.kernels.memory import Unreadable


class Step(NamedTuple):
    """One layer of a run.

    `weights` are each linear map's matrix and then its bias. `plain(value, context, *weights)`
    computes the same, and serves for higher derivatives and for what the kernels cannot read.
    """

    form: Wiring | tuple[int, ...]
    weights: Sequence[Tensor]
    plain: Callable[..., tuple[Tensor, Tensor]]
    dropout: Dropout | None = None


@cache
def _backend() -> Any:
    # Imported on first use, since it loads Numba.
    from smoothflow.kernels.networks import run_scripts

    return run_scripts


def apply_run(steps: list[Step], value: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
    """The rows of `value` mapped by each step in turn, and their log determinants."""
    wirings = [step.form for step in steps if isinstance(step.form, Wiring)]
    if context is None or all(each.widths[0] == each.seen for each in wirings):
        context = value.new_empty(len(value), 0)
    weights = [weight for step in steps for weight in step.weights]
    keys = [step.dropout.key for step in steps if step.dropout]
    run = Run(value.shape[1], context.shape[1], tuple(step.form for step in steps))
    inputs = value, context, *weights
    try:
        if torch.is_grad_enabled() and any(each.requires_grad for each in inputs):
            result, log_det = _FusedRun.apply((run, keys, steps), *inputs)
        else:
            result, log_det, _ = _backend().evaluate(run, keys, False, *inputs)
    except Unreadable:
        return _plainly(steps, *inputs)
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
    def forward(node: Any, call: Any, *inputs: Tensor) -> Any:
        run, keys, _ = node.call = call
        result, log_det, saved = _backend().evaluate(run, keys, True, *inputs)
        node.save_for_backward(saved, *inputs)
        return result, log_det

    @staticmethod
    def backward(node: Any, *gradients: Tensor) -> Any:
        run, keys, steps = node.call
        saved, *inputs = node.saved_tensors
        wants_weights = any(node.needs_input_grad[3:])
        fused = partial(_backend().differentiate, run, keys, wants_weights, saved)
        return None, *fused_or_plain_gradients(fused, partial(_plainly, steps), inputs, gradients)
