"""The place of the radial layer's compiled loops in autograd.

A radial layer has so little arithmetic that PyTorch's cost per operation would be most of a step.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from smoothflow.kernels.dispatch import is_readable, plain_gradients


class Stage(NamedTuple):
    """A loop of `radial_loops`, its options, its outputs' shapes, and its plain PyTorch twin."""

    name: str
    options: tuple[float, ...]
    shapes: Sequence[Sequence[int]]
    plain: Callable[..., tuple[Tensor, ...]]

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs: tuple[Tensor, ...] = _Looped.apply(self, *inputs)
        return outputs


@cache
def _loops() -> Any:
    # Imported on first use, like the families' kernels, since Numba is slow to load.
    from smoothflow.kernels.cpu import radial_loops

    return radial_loops


def _run(
    name: str, stage: Stage, tensors: Sequence[Tensor], shapes: Sequence[Sequence[int]]
) -> tuple[Tensor, ...]:
    inputs = tuple(each.contiguous().numpy() for each in tensors)
    # Some vectors are sums over all rows.
    outputs = tuple(np.zeros(each, np.float64 if len(each) == 1 else np.float32) for each in shapes)
    getattr(_loops(), name)(stage.options, np.zeros((3, tensors[0].shape[1])), inputs, outputs)
    return tuple(torch.from_numpy(each).float() for each in outputs)


class _Looped(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, stage: Stage, *inputs: Tensor) -> Any:
        context.stage = stage
        context.save_for_backward(*inputs)
        return _run(stage.name, stage, inputs, stage.shapes)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        stage, inputs = context.stage, context.saved_tensors
        if torch.is_grad_enabled() or not all(map(is_readable, gradients)):
            return None, *plain_gradients(stage.plain, inputs, gradients)
        shapes = [each.shape for each in inputs]
        return None, *_run(f"{stage.name}_backward", stage, (*inputs, *gradients), shapes)
