"""The networks that produce a family's raw parameters."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from smoothflow.storage import stored
from smoothflow.validation import require_count

NetworkFactory = Callable[[int, int], nn.Module]
HIDDEN = (128, 128)


@stored("mlp")
class MLP(nn.Module):
    """A perceptron with smooth (SiLU) activations, from `(..., inputs)` to `(..., outputs)`.

    It computes with the batch as the last axis in memory, so each output is contiguous across the
    batch, which is how the kernels read parameters fastest.
    """

    def __init__(self, inputs: int, outputs: int, *, hidden: Sequence[int] = HIDDEN) -> None:
        super().__init__()
        self.inputs = require_count("inputs", inputs)
        self.outputs = require_count("outputs", outputs)
        self.hidden = tuple(require_count("each of hidden", width) for width in hidden)
        sizes = (self.inputs, *self.hidden, self.outputs)
        self.linears = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))

    def arguments(self) -> dict[str, Any]:
        return {"inputs": self.inputs, "outputs": self.outputs, "hidden": self.hidden}

    def weights_and_biases(self) -> list[Tensor]:
        """Each linear map's weight and then its bias, first to last."""
        linears: Any = self.linears
        return [tensor for linear in linears for tensor in (linear.weight, linear.bias)]

    def forward(self, x: Tensor) -> Tensor:
        return run_perceptron(self.weights_and_biases(), x)

    def is_perceptron(self) -> bool:
        """Whether the weights alone describe a call."""
        return type(self).forward is MLP.forward and is_unmodified(self)


def is_unmodified(module: nn.Module) -> bool:
    """Whether a call would run only its class's own code, with no hook or replaced method."""
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or vars(module).keys() & ("forward", "inverse")
    )


def run_perceptron(tensors: Sequence[Tensor], x: Tensor) -> Tensor:
    """An `MLP` as a function of its weights and biases."""
    columns = x.reshape(-1, x.shape[-1]).T
    for index in range(0, len(tensors), 2):
        columns = silu(columns) if index else columns
        columns = torch.addmm(tensors[index + 1].unsqueeze(1), tensors[index], columns)
    return columns.T.reshape(*x.shape[:-1], columns.shape[0])


@stored("constant")
class Constant(nn.Module):
    """What stands in for a network that has no inputs: learned outputs, shared by all rows."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.value = nn.Parameter(torch.zeros(outputs))

    def arguments(self) -> dict[str, Any]:
        return {"outputs": len(self.value)}

    def forward(self, x: Tensor) -> Tensor:
        return self.value


def make_network(
    network: NetworkFactory | nn.Module | None, inputs: int, outputs: int, hidden: Sequence[int]
) -> nn.Module:
    """A ready module as it is, or a new network whose outputs start at zero: the identity map."""
    if isinstance(network, nn.Module):
        return network
    if inputs == 0:
        return Constant(outputs)
    made = MLP(inputs, outputs, hidden=hidden) if network is None else network(inputs, outputs)
    zero_last_linear(made, outputs)
    return made


def zero_last_linear(network: nn.Module, outputs: int) -> None:
    """Zero the last `nn.Linear` that has `outputs` outputs, if the network has one."""
    for module in reversed(list(network.modules())):
        if isinstance(module, nn.Linear) and module.out_features == outputs:
            for parameter in module.parameters():
                nn.init.zeros_(parameter)
            return


def join_context(x: Tensor, context: Tensor | None, size: int) -> Tensor:
    """`x` with a context of `size` features appended, their batch axes broadcast together."""
    if size == 0:
        return x
    if context is None or context.shape[-1:] != (size,):
        given = None if context is None else tuple(context.shape)
        raise ValueError(f"this layer needs a context of shape (..., {size}), not {given}")
    batch = torch.broadcast_shapes(x.shape[:-1], context.shape[:-1])
    return torch.cat([x.expand(*batch, -1), context.expand(*batch, -1)], -1)


def raw_parameters(
    network: Callable[[Tensor], Tensor], inputs: Tensor, elements: int, n_params: int
) -> Tensor:
    """Run `network` on rows, and view its outputs as raw parameters `(..., elements, n_params)`.

    The outputs are ordered by parameter first and element second.
    """
    if isinstance(network, Constant):
        return network.value.view(n_params, elements).T
    outputs = network(inputs.reshape(-1, inputs.shape[-1]))
    if outputs.shape[-1] != elements * n_params:
        raise ValueError(
            f"the network must give {elements * n_params} outputs, not {outputs.shape[-1]}"
        )
    return outputs.reshape(*inputs.shape[:-1], n_params, elements).mT
