"""Learned statistics of a context vector, which all the layers of a flow share."""

from typing import Any

import torch
from torch import Tensor, nn

from smoothflow.layers.networks import MLP
from smoothflow.storage import stored
from smoothflow.validation import require_count

_NORMS, _PROJECTIONS_PER_NORM = 16, 4
_HIDDEN = (64, 64)
# The logarithm flattens below a hundredth of a spread.
_LEAST_SQUARED_NORM = 1e-4
# The layers still get the context itself, so nothing is lost. At full strength, each of them would
# learn its own noisy statistics of it sooner than the shared ones.
_DAMPING = 0.1


@stored("summary")
class Summary(nn.Module):
    """Appends `statistics` learned numbers to each context of `inputs` numbers.

    Besides the context, its perceptron sees the log norms of several learned projections of it.
    A spread, a distance or the power in a band is such a norm, and often sets the width of the
    distribution. A perceptron alone needs many rows to learn one over orders of magnitude.
    """

    def __init__(self, inputs: int, statistics: int) -> None:
        super().__init__()
        self.inputs = require_count("inputs", inputs)
        self.statistics = require_count("statistics", statistics)
        self.outputs = inputs + statistics
        self.projections = nn.Linear(inputs, _NORMS * _PROJECTIONS_PER_NORM, bias=False)
        self.linear = nn.Linear(inputs + _NORMS, statistics)
        self.network = MLP(inputs + _NORMS, statistics, hidden=_HIDDEN)

    def arguments(self) -> dict[str, Any]:
        return {"inputs": self.inputs, "statistics": self.statistics}

    def forward(self, context: Tensor) -> Tensor:
        squares = self.projections(context).unflatten(-1, (_NORMS, -1)).square().sum(-1)
        seen = torch.cat([context, (squares + _LEAST_SQUARED_NORM).log() / 2], -1)
        return torch.cat([_DAMPING * context, self.linear(seen) + self.network(seen)], -1)
