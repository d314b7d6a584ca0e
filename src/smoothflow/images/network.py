"""The residual convolutional network of an image coupling."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from smoothflow.validation import require_count


class ResidualNetwork(nn.Module):
    """From `(batch, inputs, height, width)` to `hidden` channels, through `blocks` residual blocks.

    The path from input to output is linear, since much of a pixel is a blend of its neighbours.
    """

    def __init__(self, inputs: int, *, hidden: int, blocks: int, context: int) -> None:
        super().__init__()
        self.entry = nn.Conv2d(inputs, require_count("hidden", hidden), 3, padding=1)
        self.conditioning = nn.Linear(context, hidden) if context else None
        self.blocks: Any = nn.ModuleList(
            nn.ModuleList(nn.Conv2d(hidden, hidden, 3, padding=1) for _ in range(2))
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
