"""What turns a gradient into a step of the weights and of their running average."""

from abc import ABC, abstractmethod
from itertools import groupby

import torch
from torch import Tensor

from smoothflow.kernels import should_fuse
from smoothflow.training.schedule import Settings
from smoothflow.training.soap import Soap
from smoothflow.training.weights import FlatBuffer, Weights

_MOMENTUM, _MEMORY, _EPSILON = 0.9, 0.99, 1e-8


class Optimizer(ABC):
    """Steps `weights`, once their gradients are gathered. One without a gradient stays as it is."""

    def __init__(self, weights: Weights, settings: Settings) -> None:
        self.weights, self.settings = weights, settings
        self.reset()

    @abstractmethod
    def reset(self) -> None:
        """Forget all earlier gradients."""

    @abstractmethod
    def step(self, rate: float, clip: float, average_share: float) -> None:
        """Step at learning `rate` on `clip` times the gradient; move the average by that share."""

    @abstractmethod
    def state(self) -> dict[str, Tensor]:
        """What a checkpoint must hold."""

    @abstractmethod
    def resume(self, state: dict[str, Tensor]) -> None:
        """Take back an earlier `state`."""


class AdamW(Optimizer):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019), on flat buffers."""

    def reset(self) -> None:
        self.moments = [each.values.new_zeros(2, len(each.values)) for each in self.weights.buffers]
        # Each parameter counts its own steps, since a layer may join a run late.
        self.counts = [[0] * len(each.parts) for each in self.weights.buffers]
        self.decays = [
            [
                self.settings.weight_decay * (each in self.weights.matrices)
                for each in own.parameters
            ]
            for own in self.weights.buffers
        ]

    def step(self, rate: float, clip: float, average_share: float) -> None:
        for index, buffer in enumerate(self.weights.buffers):
            counts = self.counts[index]
            counts[:] = map(int.__add__, counts, buffer.has_gradient)
            first = 0
            for (is_active, count, decay), alike in groupby(
                zip(buffer.has_gradient, counts, self.decays[index], strict=True)
            ):
                end = first + len(list(alike))
                part, first = slice(buffer.parts[first].start, buffer.parts[end - 1].stop), end
                if not is_active:
                    buffer.average[part].lerp_(buffer.values[part], average_share)
                    continue
                # Both moments start at zero, and their bias is taken out of the rate.
                root = (1 - _MEMORY**count) ** 0.5
                size = rate * root / (1 - _MOMENTUM**count)
                moving = clip, 1 - _MOMENTUM, 1 - _MEMORY
                factors = *moving, 1 - rate * decay, size, _EPSILON * root, average_share
                _update(buffer, self.moments[index], part, factors)

    def state(self) -> dict[str, Tensor]:
        return {
            **{f"moments.{index}": each for index, each in enumerate(self.moments)},
            **{f"counts.{index}": torch.tensor(each) for index, each in enumerate(self.counts)},
        }

    def resume(self, state: dict[str, Tensor]) -> None:
        for index, moments in enumerate(self.moments):
            moments.copy_(state[f"moments.{index}"])
            self.counts[index] = state[f"counts.{index}"].tolist()


def _update(buffer: FlatBuffer, moments: Tensor, part: slice, factors: tuple[float, ...]) -> None:
    tensors = buffer.gradient, buffer.values, *moments.unbind(), buffer.average
    if moments.is_cpu and moments.dtype == torch.float32 and should_fuse(moments, moments):
        # Imported on first use, since it loads Numba.
        from smoothflow.kernels.cpu.update import update

        update(tensors, part, factors)
        return
    gradient, weight, mean, square, average = (each[part] for each in tensors)
    clip, mean_share, square_share, shrink, size, epsilon, average_share = factors
    mean.lerp_(gradient.mul_(clip), mean_share)
    square.lerp_(gradient.square_(), square_share)
    weight.mul_(shrink).addcdiv_(mean, square.sqrt().add_(epsilon), value=-size)
    average.lerp_(weight, average_share)


class _Soap(Optimizer):
    """`Soap` works on each matrix, so only the average is flat."""

    def reset(self) -> None:
        memory, apart = self.settings.memory, self.settings.networks_apart
        self.soap = Soap(self.weights.live, memory=memory, apart=apart)
        self.decaying = [each for each in self.weights.live if each in self.weights.matrices]

    @torch.no_grad()
    def step(self, rate: float, clip: float, average_share: float) -> None:
        if clip != 1:
            gradients = [each.grad for each in self.weights.live if each.grad is not None]
            torch._foreach_mul_(gradients, clip)
        decaying: list[Tensor] = [each for each in self.decaying if each.grad is not None]
        if decaying and self.settings.weight_decay:
            torch._foreach_mul_(decaying, 1 - rate * self.settings.weight_decay)
        self.soap.step(rate)
        for buffer in self.weights.buffers:
            buffer.average.lerp_(buffer.values, average_share)

    def state(self) -> dict[str, Tensor]:
        return {
            f"{index}.{name}": torch.as_tensor(value)
            for index, own in enumerate(self.soap.states)
            for name, value in own.items()
        }

    def resume(self, state: dict[str, Tensor]) -> None:
        for name, tensor in state.items():
            index, key = name.split(".", 1)
            like = self.soap.parameters[int(index)]
            self.soap.states[int(index)][key] = int(tensor) if key == "step" else tensor.to(like)


def make_optimizer(weights: Weights, settings: Settings) -> Optimizer:
    """The optimiser that `settings` name."""
    return (_Soap if settings.optimizer == "soap" else AdamW)(weights, settings)
