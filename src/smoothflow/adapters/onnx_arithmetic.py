"""Functions that stay accurate far out, from the few that ONNX Runtime has in float64."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes


def exact(number: object, dtype: torch.dtype = torch.float64) -> Tensor:
    """A constant. The exporter would round a plain number to float32."""
    # Made outside the trace, it joins the graph as it is; inside, it would take three operations.
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        return torch.tensor(number, dtype=dtype)


def softplus(x: Tensor) -> Tensor:
    tail = torch.exp(-x.abs())
    is_small = tail < torch.finfo(x.dtype).eps ** 0.5
    return x.clamp(min=0) + torch.where(is_small, tail, torch.log(1 + tail))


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


class AccurateTails(TorchFunctionMode):
    """Stands in for the functions that the exporter would write as they are defined."""

    def __torch_function__(
        self, function: Any, types: Any, given: Any = (), named: Any = None
    ) -> Any:
        if function is functional.logsigmoid:
            return -softplus(-given[0])
        accurate: dict[Any, Any] = {torch.logaddexp: log_add_exp, torch.expm1: expm1}
        return accurate.get(function, function)(*given, **(named or {}))
