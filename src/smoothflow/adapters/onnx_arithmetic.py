"""Functions that stay accurate far out, from the few that ONNX Runtime has in float64."""

import torch
from torch import Tensor


def log1p(x: Tensor) -> Tensor:
    is_small = x.abs() < torch.finfo(x.dtype).eps ** (1 / 3)
    return torch.where(is_small, x - x * x / 2, torch.log(1 + x))


def softplus(x: Tensor) -> Tensor:
    return x.clamp(min=0) + log1p(torch.exp(-x.abs()))


def log_add_exp(left: Tensor, right: Tensor) -> Tensor:
    return torch.maximum(left, right) + softplus(-(left - right).abs())


def expm1(x: Tensor) -> Tensor:
    is_small = x.abs() < torch.finfo(x.dtype).eps ** (1 / 3)
    return torch.where(is_small, x + x * x / 2, torch.exp(x) - 1)


def log_hypot(x: Tensor) -> Tensor:
    """log √(1 + x²), for any x."""
    return softplus(2 * x.abs().log()) / 2


def asinh(x: Tensor) -> Tensor:
    return x.sign() * log_add_exp(x.abs().log(), log_hypot(x))
