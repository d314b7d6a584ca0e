"""Adam in the eigenbasis of each weight matrix's gradients (SOAP; Vyas et al., 2024)."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM, _SQUARES, _COVARIANCE = 0.9, 0.95, 0.95
_STEPS_PER_BASIS = 20
# The covariances change quickly at first, so each of these steps finds new bases.
_FIRST_STEPS = 5


class Soap(torch.optim.Optimizer):
    """Needs several times fewer steps than Adam where gradients are precise and networks small.

    A parameter's last two axes are a matrix, and any earlier axes share its two bases. Vectors
    get plain Adam.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], *, learning_rate: float) -> None:
        super().__init__(parameters, {"lr": learning_rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            live = [each for each in group["params"] if each.grad is not None]
            states = [self.state[each] for each in live]
            gradients = list(map(_observe, states, (each.grad for each in live)))
            means, squares = ([state[name] for state in states] for name in ("mean", "square"))
            torch._foreach_lerp_(means, gradients, 1 - _MOMENTUM)
            torch._foreach_mul_(squares, _SQUARES)
            torch._foreach_addcmul_(squares, gradients, gradients, 1 - _SQUARES)
            sizes = torch._foreach_sqrt(squares)
            torch._foreach_add_(sizes, 1e-8)
            for each, state, move in zip(
                live, states, torch._foreach_div(means, sizes), strict=True
            ):
                count = int(state["step"])
                rate = group["lr"] * (1 - _SQUARES**count) ** 0.5 / (1 - _MOMENTUM**count)
                each.sub_(_out_of_basis(state, move), alpha=rate)


def _observe(state: dict[str, Any], gradient: Tensor) -> Tensor:
    """Add a gradient to the statistics, and return it in the eigenbasis."""
    count = state["step"] = int(state.get("step", 0)) + 1
    if count == 1:
        state["mean"], state["square"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
    if gradient.ndim < 2:
        return gradient
    if count == 1:
        for name, side in zip(("rows", "columns"), gradient.shape[-2:], strict=True):
            state[name] = gradient.new_zeros(side, side)
            state[f"{name}_basis"] = torch.eye(side).to(gradient)
    if count <= _FIRST_STEPS or count % 2 == 0:
        rows, columns = gradient.movedim(-2, 0).flatten(1), gradient.flatten(0, -2).T
        state["rows"].addmm_(rows, rows.T, beta=_COVARIANCE)
        state["columns"].addmm_(columns, columns.T, beta=_COVARIANCE)
    if count <= _FIRST_STEPS or count % _STEPS_PER_BASIS == 0:
        mean = _out_of_basis(state, state["mean"])
        for name in ("rows", "columns"):
            # In float32 the solver can fail to converge on a matrix of low rank.
            state[f"{name}_basis"].copy_(torch.linalg.eigh(state[name].cpu().double())[1])
        state["mean"] = _into_basis(state, mean)
    return _into_basis(state, gradient)


def _into_basis(state: dict[str, Any], matrix: Tensor) -> Tensor:
    return state["rows_basis"].T @ matrix @ state["columns_basis"]


def _out_of_basis(state: dict[str, Any], value: Tensor) -> Tensor:
    return value if value.ndim < 2 else state["rows_basis"] @ value @ state["columns_basis"].T
