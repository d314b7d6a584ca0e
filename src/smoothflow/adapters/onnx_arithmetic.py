"""Functions that stay accurate far out, from the few that ONNX Runtime has in float64."""

import torch
from torch import Tensor


def exact(number: object) -> Tensor:
    """A float64 constant. The exporter would round a plain number to float32."""
    return torch.tensor(number, dtype=torch.float64)


def softplus(x: Tensor) -> Tensor:
    tail = torch.exp(-x.abs())
    return x.clamp(min=0) + torch.where(tail < 1e-8, tail, torch.log(1 + tail))


def log_add_exp(left: Tensor, right: Tensor) -> Tensor:
    return torch.maximum(left, right) + softplus(-(left - right).abs())


def log_one_less_exp(x: Tensor) -> Tensor:
    """log(1 − e^−x)."""
    return torch.log(torch.where(x < 1e-8, x, 1 - torch.exp(-x)))


def log_hypot(x: Tensor) -> Tensor:
    """log √(1 + x²), for any x."""
    return softplus(2 * x.abs().log()) / 2


def asinh(x: Tensor) -> Tensor:
    return x.sign() * log_add_exp(x.abs().log(), log_hypot(x))
