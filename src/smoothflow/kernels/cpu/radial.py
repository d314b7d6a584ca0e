"""The place of the radial layer's compiled loops in autograd.

A radial layer has so little arithmetic that PyTorch's cost per operation would be most of a step.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from smoothflow.kernels.cpu.radial_loops import compile_loop
from smoothflow.kernels.dispatch import fused_or_plain_gradients
from smoothflow.kernels.memory import Unreadable, address, laid_out_like

Shapes = Sequence[tuple[int, ...]]
Plain = Callable[..., tuple[Tensor, ...]]


class _Loop(NamedTuple):
    """A loop of `radial_loops`, its options, the shapes that it reads and fills, and its twin."""

    name: str
    options: tuple[float, ...]
    inputs: Shapes
    outputs: Shapes
    plain: Plain

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        try:
            outputs: tuple[Tensor, ...] = _Looped.apply(self, *inputs)
        except Unreadable:
            return self.plain(*inputs)
        return outputs


def polar(
    options: tuple[float, float, int], has_bearing: bool, plain: Plain, *inputs: Tensor
) -> tuple[Tensor, ...]:
    """From rows, a centre and raw scales to each row's radius, nodes and bearing.

    `options` are the pivot, the bound on log scales, and the order of the Fourier series.
    """
    (rows, features), order = inputs[0].shape, options[2]
    if order and features != 2:
        return plain(*inputs)
    width = 2 * order + 1 if order else features * has_bearing
    shapes = [(rows, features), (features,), (features,)], [(rows,), (3, rows), (width, rows)]
    return _Loop("polar", options, *shapes, plain)(*inputs)


def stretch(rule: tuple[float, ...], plain: Plain, *inputs: Tensor) -> tuple[Tensor, ...]:
    """From rows, a centre, radii and the family's results to the moved rows and their log dets."""
    rows, features = inputs[0].shape
    read = [(rows, features), (features,), (rows,), (3, rows), (3, rows)]
    return _Loop("stretch", rule, read, [(rows, features), (rows,)], plain)(*inputs)


def _run(
    name: str, options: tuple[float, ...], tensors: Sequence[Tensor], read: Shapes, filled: Shapes
) -> tuple[Tensor, ...]:
    dense = [each.contiguous() for each in tensors]
    for each, shape in zip(dense, read, strict=True):
        address(each, shape)
    inputs = tuple(each.numpy() for each in dense)
    # Some vectors are sums over all rows.
    outputs = tuple(np.zeros(each, np.float64 if len(each) == 1 else np.float32) for each in filled)
    loop = compile_loop(name, len(options), tuple(map(len, read)), tuple(map(len, filled)))
    loop(tuple(map(float, options)), np.zeros((3, read[0][1])), inputs, outputs)
    return tuple(torch.from_numpy(each).float() for each in outputs)


def _differentiate(
    loop: _Loop, inputs: Sequence[Tensor], gradients: Sequence[Tensor]
) -> list[Tensor]:
    tensors, read = (*inputs, *gradients), (*loop.inputs, *loop.outputs)
    found = _run(f"{loop.name}_backward", loop.options, tensors, read, loop.inputs)
    return list(map(laid_out_like, inputs, found))


class _Looped(torch.autograd.Function):
    @staticmethod
    def forward(node: Any, loop: _Loop, *inputs: Tensor) -> Any:
        node.loop = loop
        node.save_for_backward(*inputs)
        return _run(loop.name, loop.options, inputs, loop.inputs, loop.outputs)

    @staticmethod
    def backward(node: Any, *gradients: Tensor) -> Any:
        fused = partial(_differentiate, node.loop)
        return None, *fused_or_plain_gradients(
            fused, node.loop.plain, node.saved_tensors, gradients
        )
