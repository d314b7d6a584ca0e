"""Adam in the eigenbasis of each weight matrix's gradients (SOAP; Vyas et al., 2024)."""

from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor

_MOMENTUM = 0.9
_WARM_UP_STEPS = 40
# The covariances change quickly at first, and ever more slowly afterwards.
_FIRST_STEPS, _FEWEST_STEPS_PER_BASIS, _MOST_STEPS_PER_BASIS = 5, 20, 80
# Beyond this length, a side's eigenbasis costs more time than its better steps save.
_LONGEST_SIDE, _LONGEST_OWN_SIDE = 512, 70
_SIDES = ("rows", "columns")


class Soap:
    """Needs several times fewer steps than Adam where gradients are precise and networks small.

    A parameter of three axes is a stack of matrices that share their two bases. One of more axes
    is a convolution, with a row per output channel. Vectors get plain Adam. `memory` is the share
    of the gradients' second moments that a step keeps.

    With `apart`, the first axis counts networks that have nothing in common: each matrix of a stack
    gets bases of its own for its short sides, and a parameter of two axes is a stack of vectors.

    It is no `torch.optim.Optimizer`, whose first use imports PyTorch's compiler for seconds.
    """

    def __init__(self, parameters: Iterable[Tensor], *, memory: float, apart: bool = False) -> None:
        self.parameters, self.memory, self.apart = list(parameters), memory, apart
        self.states: list[dict[str, Any]] = [{} for _ in self.parameters]

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Move each parameter that has a gradient."""
        pairs = zip(self.parameters, self.states, strict=True)
        live = [(each, state) for each, state in pairs if each.grad is not None]
        if not live:
            return
        gradients = [self._observe(state, cast(Tensor, each.grad)) for each, state in live]
        means, squares = ([state[name] for _, state in live] for name in ("mean", "square"))
        torch._foreach_lerp_(means, gradients, 1 - _MOMENTUM)
        torch._foreach_mul_(squares, self.memory)
        torch._foreach_addcmul_(squares, gradients, gradients, 1 - self.memory)
        sizes = torch._foreach_sqrt(squares)
        torch._foreach_add_(sizes, 1e-8)
        for (each, state), move in zip(live, torch._foreach_div(means, sizes), strict=True):
            count = state["step"]
            rate = learning_rate * (1 - self.memory**count) ** 0.5 / (1 - _MOMENTUM**count)
            # Layers that join a run late would miss the schedule's own warm-up.
            rate *= min(1.0, count / _WARM_UP_STEPS)
            each.sub_(_rotated(state, move, inwards=False).reshape(each.shape), alpha=rate)

    def _observe(self, state: dict[str, Any], gradient: Tensor) -> Tensor:
        """Add a gradient to the statistics, and return it in the eigenbasis."""
        gradient = gradient.flatten(1) if gradient.ndim > 3 else gradient
        count = state["step"] = int(state.get("step", 0)) + 1
        if count == 1:
            state["mean"], state["square"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
        if gradient.ndim < 2 + self.apart or 1 in gradient.shape[-2:]:
            return gradient
        interval = _MOST_STEPS_PER_BASIS if count > 1000 else _FEWEST_STEPS_PER_BASIS
        if count <= _FIRST_STEPS or count % (interval // 10) == 0:
            self._add_covariances(state, gradient)
        if count <= _FIRST_STEPS or count % interval == 0:
            mean = _rotated(state, state["mean"], inwards=False)
            for side in filter(state.__contains__, _SIDES):
                # In float32 the solver can fail to converge on a matrix of low rank.
                basis = torch.linalg.eigh(state[side].cpu().double())[1]
                state[f"{side}_basis"] = basis.to(gradient).contiguous()
            state["mean"] = _rotated(state, mean, inwards=True)
        return _rotated(state, gradient, inwards=True)

    def _add_covariances(self, state: dict[str, Any], gradient: Tensor) -> None:
        for side, matrix in zip(_SIDES, (gradient, gradient.mT), strict=True):
            if matrix.shape[-2] <= _LONGEST_SIDE:
                if not self.apart or matrix.shape[-2] > _LONGEST_OWN_SIDE:
                    matrix = matrix.movedim(-2, 0).flatten(1)
                product = matrix @ matrix.mT
                state[side] = product.add_(state[side], alpha=0.95) if side in state else product


def _rotated(state: dict[str, Any], value: Tensor, *, inwards: bool) -> Tensor:
    if (rows := state.get("rows_basis")) is not None:
        value = (rows.mT if inwards else rows) @ value
    if (columns := state.get("columns_basis")) is not None:
        value = value @ (columns if inwards else columns.mT)
    return value
