"""The residual convolutional network of an image coupling."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from smoothflow.validation import require_count


class Convolution(nn.Conv2d):
    """A convolution that keeps float32's precision on a CUDA card.

    By default cuDNN rounds its inputs to TF32's ten bits. An inverse pass sees inputs that differ
    from the forward pass's in their last bit, so some would round the other way, and a picture
    would not come back. PyTorch's switch is one for the whole process, and is the user's to set.
    """

    def forward(self, x: Tensor) -> Tensor:
        return self.without_tf32(x) if x.is_cuda else super().forward(x)

    def without_tf32(self, x: Tensor) -> Tensor:
        cudnn: Any = torch.backends.cudnn
        padding: Any = self.padding
        return torch._convolution(
            x,
            self.weight,
            self.bias,
            self.stride,
            padding,
            self.dilation,
            transposed=False,
            output_padding=(0, 0),
            groups=self.groups,
            benchmark=cudnn.benchmark,
            deterministic=cudnn.deterministic or torch.are_deterministic_algorithms_enabled(),
            cudnn_enabled=cudnn.enabled,
            allow_tf32=False,
        )


class ResidualNetwork(nn.Module):
    """From `(batch, inputs, height, width)` to `hidden` channels, through `blocks` residual blocks.

    The path from input to output is linear, since much of a pixel is a blend of its neighbours.
    """

    def __init__(self, inputs: int, *, hidden: int, blocks: int, context: int) -> None:
        super().__init__()
        self.entry = Convolution(inputs, require_count("hidden", hidden), 3, padding=1)
        self.conditioning = nn.Linear(context, hidden) if context else None
        self.blocks: Any = nn.ModuleList(
            nn.ModuleList(Convolution(hidden, hidden, 3, padding=1) for _ in range(2))
            for _ in range(require_count("blocks", blocks))
        )

    def forward(self, x: Tensor, context: Tensor | None) -> Tensor:
        # Convolutions run fastest with the channels last in memory.
        hidden = self.entry(x).contiguous(memory_format=torch.channels_last)
        if self.conditioning is not None:
            hidden = hidden + self.conditioning(context)[:, :, None, None]
        for first, second in self.blocks:
            hidden = hidden + second(silu(first(silu(hidden))))
        return hidden
