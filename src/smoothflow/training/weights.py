"""The three sets of weights of a run: the live ones, their running average, and the best."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn

# Each parameter starts on a cache line, and takes a whole number of the kernels' vectors.
_ALIGNMENT = 32


class FlatBuffer:
    """Parameters of one dtype and device, moved into one vector for the length of a run.

    A step then costs a few operations on `values`, `gradient` and `average`, however many tensors
    the model has. `parts` says where each parameter lies in those.
    """

    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters, self.originals = parameters, [each.data for each in parameters]
        sizes = (-(-each.numel() // _ALIGNMENT) * _ALIGNMENT for each in parameters)
        self.parts = [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
        self.values = parameters[0].new_zeros(self.parts[-1].stop)
        self.gradient = torch.zeros_like(self.values)
        self.views, self.gradients = self._views_of(self.values), self._views_of(self.gradient)
        self.starts = [view.data_ptr() for view in self.views]
        self.has_gradient = [False] * len(parameters)
        self._take_in()
        self.average = self.values.clone()

    def _views_of(self, vector: Tensor) -> list[Tensor]:
        # Each keeps its order in memory, such as channels last.
        layouts = (torch.empty_like(each, device="meta") for each in self.originals)
        return [
            vector.as_strided(layout.shape, layout.stride(), part.start)
            for layout, part in zip(layouts, self.parts, strict=True)
        ]

    def _take_in(self) -> None:
        """Move in each parameter that lies elsewhere, as after a module's `weight.data = ...`."""
        if list(map(Tensor.data_ptr, self.parameters)) != self.starts:
            for parameter, view in zip(self.parameters, self.views, strict=True):
                parameter.data = view.copy_(parameter.data)

    def gather_gradients(self) -> Tensor:
        """Move the parameters' gradients into `gradient`, and return its squared norm."""
        self._take_in()
        found = [parameter.grad for parameter in self.parameters]
        has_gradient = [each is not None for each in found]
        if has_gradient != self.has_gradient:
            self.has_gradient = has_gradient
            self.gradient.zero_()
        pairs = [pair for pair in zip(self.gradients, found, strict=True) if pair[1] is not None]
        if pairs:
            targets, sources = zip(*pairs, strict=True)
            torch._foreach_copy_(targets, sources)
        return self.gradient.dot(self.gradient)

    def release(self) -> None:
        """Put each parameter back into the memory that it came from."""
        for parameter, original in zip(self.parameters, self.originals, strict=True):
            parameter.data = original.copy_(parameter.data)


class Weights:
    """Keeps a module's trainable weights in flat buffers, with their average and the best state.

    Matrices come first, so that all that weight decay acts on lies in one piece.
    """

    def __init__(self, module: nn.Module, *, average: bool) -> None:
        self.module, self.is_averaged = module, average
        named = [pair for pair in module.named_parameters() if pair[1].requires_grad]
        # Biases and a family's own raw parameters are not pulled towards zero.
        self.matrices = {each for name, each in named if each.ndim > 1 and "bias" not in name}
        self.live = sorted((each for _, each in named), key=lambda each: each not in self.matrices)
        kinds: dict[tuple[torch.device, torch.dtype], list[Tensor]] = {}
        for each in self.live:
            kinds.setdefault((each.device, each.dtype), []).append(each)
        self.buffers = list(map(FlatBuffer, kinds.values()))
        self.best = self._snapshot()

    def gather_gradients(self) -> float:
        """Collect the gradients of a backward pass in the buffers, and return their norm."""
        return math.sqrt(sum(float(buffer.gather_gradients()) for buffer in self.buffers))

    @contextmanager
    def using_average(self) -> Iterator[None]:
        """Put the averaged weights into the module for the length of the block."""
        kept = [(each, each.values.clone()) for each in self.buffers if self.is_averaged]
        try:
            for buffer, _ in kept:
                buffer.values.copy_(buffer.average)
            yield
        finally:
            for buffer, values in kept:
                buffer.values.copy_(values)

    def keep_as_best(self) -> None:
        self.best = self._snapshot()

    def restore_best(self) -> None:
        self.module.load_state_dict(self.best)
        for buffer in self.buffers:
            buffer.average.copy_(buffer.values)

    def release(self) -> None:
        for buffer in self.buffers:
            buffer.release()

    def _snapshot(self) -> dict[str, Tensor]:
        return {name: tensor.clone() for name, tensor in self.module.state_dict().items()}
