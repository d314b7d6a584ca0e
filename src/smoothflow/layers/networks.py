"""The networks that produce a family's raw parameters."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.functional import silu
from torch.nn.modules import module as torch_modules

from smoothflow.families import Family
from smoothflow.kernels.dropout import Dropout, draw_dropout, require_rate
from smoothflow.storage import stored
from smoothflow.validation import require_count

NetworkFactory = Callable[[int, int], nn.Module]
HIDDEN = (128, 128)
# Kept beside the modules, so that a factory need not be picklable.
_factories: WeakKeyDictionary[nn.Module, NetworkFactory] = WeakKeyDictionary()


@stored("mlp")
class MLP(nn.Module):
    """A perceptron with smooth (SiLU) activations, from `(..., inputs)` to `(..., outputs)`.

    It computes with the batch as the last axis in memory, so each output is contiguous across the
    batch, which is how the kernels read parameters fastest.

    Args:
        inputs, outputs: the sizes of a row before and after.
        hidden: the width of each hidden layer.
        dropout: the share of the hidden units that each row loses at random, in training mode.

    Example:
        >>> sf.layers.MLP(3, 5, hidden=[16])(torch.zeros(7, 3)).shape
        torch.Size([7, 5])
    """

    linear: ClassVar[type[nn.Linear]] = nn.Linear

    def __init__(
        self, inputs: int, outputs: int, *, hidden: Sequence[int] = HIDDEN, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.inputs = require_count("inputs", inputs)
        self.outputs = require_count("outputs", outputs)
        self.hidden = tuple(require_count("each of hidden", width) for width in hidden)
        self.dropout = require_rate(dropout)
        sizes = (self.inputs, *self.hidden, self.outputs)
        self.linears = nn.ModuleList(self.linear(*pair) for pair in pairwise(sizes))

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("inputs", "outputs", "hidden", "dropout")}

    def forward(self, x: Tensor) -> Tensor:
        weights, dropout = self.weights_and_biases(), draw_dropout(self.active_dropout())
        if weights is not None:
            for index, mask in enumerate(self.masks()):
                weights[2 * index] = weights[2 * index] * mask
            return run_perceptron(weights, dropout, x)
        return _through([partial(_call_on_columns, each) for each in self.linears], dropout, x)

    def weights_and_biases(self) -> list[Tensor] | None:
        """Each linear map's weight and then its bias, or None if the maps must be called.

        Hooks and parametrizations, such as `spectral_norm`, act only in a call.
        """
        tensors: list[Tensor] = []
        linears: Any = self.linears
        for linear in linears:
            own = linear._parameters
            weight, bias = own.get("weight"), own.get("bias")
            is_plain = type(linear) is self.linear and is_unmodified(linear)
            if not is_plain or weight is None or bias is None:
                return None
            tensors += weight, bias
        return tensors

    def masks(self) -> list[Tensor]:
        """What each weight is multiplied by, in a network that is not fully connected."""
        return []

    def active_dropout(self) -> float:
        """The share of the hidden units that a call drops."""
        return self.dropout if self.training else 0.0


def hook_tables(module: nn.Module) -> tuple[dict[int, Any], ...]:
    """Where PyTorch keeps the hooks that a call of `module` runs: its own, and the global ones."""
    return (
        module._forward_hooks,
        module._forward_pre_hooks,
        module._backward_hooks,
        module._backward_pre_hooks,
        torch_modules._global_forward_hooks,
        torch_modules._global_forward_pre_hooks,
        torch_modules._global_backward_hooks,
        torch_modules._global_backward_pre_hooks,
    )


def is_unmodified(module: nn.Module) -> bool:
    """Whether a call would run only its class's own code, with no hook or replaced method."""
    replaced = "forward" in module.__dict__ or "inverse" in module.__dict__
    return not replaced and not any(hook_tables(module))


def run_perceptron(tensors: Sequence[Tensor], dropout: Dropout | None, x: Tensor) -> Tensor:
    """An `MLP` as a function of its weights and biases."""
    pairs = zip(tensors[::2], tensors[1::2], strict=True)
    return _through([partial(_apply_to_columns, *pair) for pair in pairs], dropout, x)


def _as_rows(x: Tensor) -> Tensor:
    return x.flatten(0, -2) if x.ndim > 1 else x[None]


def _apply_to_columns(weight: Tensor, bias: Tensor, columns: Tensor) -> Tensor:
    return torch.addmm(bias.unsqueeze(1), weight, columns)


def _call_on_columns(module: nn.Module, columns: Tensor) -> Tensor:
    return module(columns.T).T


def _through(
    maps: Sequence[Callable[[Tensor], Tensor]], dropout: Dropout | None, x: Tensor
) -> Tensor:
    columns, units = maps[0](_as_rows(x).T), 0
    for linear in maps[1:]:
        hidden = silu(columns) if dropout is None else dropout(silu(columns), units)
        columns, units = linear(hidden), units + hidden.shape[0]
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
    network: NetworkFactory | nn.Module | None,
    inputs: int,
    start: Tensor,
    hidden: Sequence[int],
    dropout: float = 0.0,
) -> nn.Module:
    """A ready module as it is, or a new network whose outputs are `start` for all inputs."""
    if require_rate(dropout) and network is not None:
        raise ValueError("dropout is for the built-in networks: put nn.Dropout into your own")
    if isinstance(network, nn.Module):
        return network
    outputs = len(start)
    if inputs == 0:
        constant = Constant(outputs)
        constant.value.data.copy_(start)
        return constant
    made = (
        MLP(inputs, outputs, hidden=hidden, dropout=dropout)
        if network is None
        else network(inputs, outputs)
    )
    start_last_linear(made, start)
    if network is not None:
        _factories[made] = network
    return made


def factory_of(network: nn.Module) -> NetworkFactory | None:
    """The user's factory that made `network`, with which a file's other sizes can be built."""
    return _factories.get(network)


def start_last_linear(network: nn.Module, start: Tensor) -> None:
    """Make the last `nn.Linear` with as many outputs give `start`, or zeros if it has no bias."""
    for module in reversed(list(network.modules())):
        if isinstance(module, nn.Linear) and module.out_features == len(start):
            for name, parameter in module.named_parameters():
                parameter.data.copy_(start if name == "bias" else torch.zeros(()))
            return


def starting_outputs(family: Family, elements: int) -> Tensor:
    """The family's start for each of `elements`, in the order that `raw_parameters` reads."""
    return family.start().repeat_interleave(elements)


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
        return network(inputs).view(n_params, elements).T
    outputs = network(_as_rows(inputs))
    if outputs.shape[-1] != elements * n_params:
        raise ValueError(
            f"the network must give {elements * n_params} outputs, not {outputs.shape[-1]}"
        )
    return outputs.reshape(*inputs.shape[:-1], n_params, elements).mT
