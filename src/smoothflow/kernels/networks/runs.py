"""A run of layers, with their perceptrons and families, as one operation of autograd."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from smoothflow.kernels.dispatch import fused_or_plain_gradients
from smoothflow.kernels.dropout import Dropout, draw_dropout
from smoothflow.kernels.member import Conditioner, Form, Run
from smoothflow.kernels.memory import Unreadable


class Step(NamedTuple):
    """One layer of a run.

    `weights` are each linear map's matrix and then its bias, and `masks`, if any, multiply the
    matrices. `plain(value, context, dropout, weights)` computes the same from the masked weights.
    It serves for higher derivatives, and for whatever the kernels cannot read.
    """

    form: Form
    plain: Callable[
        [Tensor, Tensor | None, Dropout | None, Sequence[Tensor]], tuple[Tensor, Tensor]
    ]
    weights: Sequence[Tensor] = ()
    masks: Sequence[Tensor] = ()


class FusedRun:
    """Consecutive layers on rows of `features` numbers, ready to be called any number of times."""

    def __init__(self, features: int, steps: Sequence[Step]) -> None:
        conditioners = [step.form for step in steps if isinstance(step.form, Conditioner)]
        context = max((each.widths[0] - each.seen for each in conditioners), default=0)
        self.steps, self.run = steps, Run(features, context, tuple(step.form for step in steps))
        self.rates = [each.dropout for each in conditioners if each.dropout]
        self.weights: list[Tensor] = []
        self.masks: dict[int, Tensor] = {}
        for step in steps:
            self.masks |= {len(self.weights) + 2 * at: mask for at, mask in enumerate(step.masks)}
            self.weights += step.weights

    @cached_property
    def scripts(self) -> Any:
        # Imported on first use, since it loads Numba.
        from smoothflow.kernels.networks.run_scripts import scripts_of

        return scripts_of(self.run)

    def __call__(self, value: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        """The rows of `value` mapped by each step in turn, and their log determinants."""
        weights = self.weights.copy()
        for index, mask in self.masks.items():
            weights[index] = weights[index] * mask
        dropouts = [draw_dropout(rate) for rate in self.rates]
        if self.run.context and context is None:
            return self.plain(dropouts, value, None, *weights)
        # Without a use for a context, any tensor will do in its place.
        inputs: Any = value, context if self.run.context else value.new_empty(0), *weights
        is_mixed = torch.is_autocast_enabled("cpu")
        try:
            if torch.is_grad_enabled() and any(each.requires_grad for each in inputs):
                result, log_det = _FusedRun.apply((self, dropouts, is_mixed), *inputs)
            else:
                result, log_det, _ = self.scripts.evaluate(dropouts, is_mixed, False, inputs)
        except Unreadable:
            return self.plain(dropouts, *inputs)
        return result, log_det

    def plain(
        self, dropouts: list[Any], value: Tensor, context: Tensor | None, *weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The same in PyTorch's own operations."""
        total, unused_weights, unused_dropouts = value.new_zeros(()), iter(weights), iter(dropouts)
        for step in self.steps:
            drops = isinstance(step.form, Conditioner) and step.form.dropout
            dropout = next(unused_dropouts) if drops else None
            own = [next(unused_weights) for _ in step.weights]
            value, log_det = step.plain(value, context, dropout, own)
            total = total + log_det
        return value, total


class _FusedRun(torch.autograd.Function):
    @staticmethod
    def forward(node: Any, call: Any, *inputs: Tensor) -> Any:
        run, dropouts, is_mixed = node.call = call
        result, log_det, saved = run.scripts.evaluate(dropouts, is_mixed, True, inputs)
        node.save_for_backward(saved, *inputs)
        return result, log_det

    @staticmethod
    def backward(node: Any, *gradients: Tensor) -> Any:
        run, dropouts, is_mixed = node.call
        saved, *inputs = node.saved_tensors
        fused = partial(
            run.scripts.differentiate, dropouts, is_mixed, node.needs_input_grad[3:], saved
        )
        plain = partial(run.plain, dropouts)
        return None, *fused_or_plain_gradients(fused, plain, inputs, gradients)
