"""One small network for each column, all evaluated at once by batched matrix products."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from smoothflow.families import Family
from smoothflow.storage import stored
from smoothflow.tables.models.features import INDICATOR, WAVE
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.limits import MOST_SPIKES

# The logarithm of zero, kept finite so that gradients are too.
NEVER = -1e30
_MOST_SHARED_STATES = 2 + MOST_SPIKES
_LOG_SCALE_BOUND = 10.0
# Gives the logistic base about unit variance.
_FIRST_LOG_SCALE = 0.55


class Heads(NamedTuple):
    """The networks' outputs, each of shape (column, ..., row)."""

    shift: Tensor
    log_scale: Tensor
    raw: Tensor
    logits: Tensor
    wide_logits: dict[int, Tensor]


@stored("table_networks")
class ColumnNetworks(nn.Module):
    """Network k sees the first `reach[k]` features, and shares no weight with the others.

    `features` has one row for each `Feature`. `logits[k]` holds column k's first state logits,
    NEVER for a state that cannot occur. Columns with many states have output layers of their own.
    """

    mask: Tensor
    features: Tensor

    def __init__(
        self,
        *,
        features: Array,
        reach: list[int],
        logits: list[Array],
        family: Family,
        width: int,
        depth: int,
    ) -> None:
        super().__init__()
        self._arguments = {"features": features, "reach": reach, "logits": logits}
        self.reach, self.family, self.width, self.depth = reach, family, width, depth
        self.dropout, self._keeps = 0.0, torch.zeros(0)
        self.sources = features[:, 0]
        self.sizes = [len(each) for each in logits]
        self.wide = [k for k, size in enumerate(self.sizes) if size > _MOST_SHARED_STATES]
        shared = max(size if size <= _MOST_SHARED_STATES else 2 for size in self.sizes)
        count, spec = len(reach), torch.tensor(features, dtype=torch.float32).reshape(-1, 5)
        mask = (torch.arange(len(spec)) < torch.tensor(reach)[:, None])[:, None].float()
        self.register_buffer("features", spec, persistent=False)
        self.register_buffer("mask", mask, persistent=False)

        gates = spec[:, 4] * mask
        # Indicators are mostly zero, so they add little to a unit's variance.
        energy = (gates.square() * torch.where(spec[:, 1] == INDICATOR, 0.1, 1.0)).sum(2, True)
        first = torch.randn(count, width + 2, len(spec)) * mask / (energy + 1).sqrt()
        # The last two rows skip the hidden layers, and add to the shift and the log scale.
        first[:, width:] = 0
        self.gates, self.first = nn.Parameter(gates), nn.Parameter(first)
        outputs = 2 + family.n_params + shared
        hidden = [torch.randn(count, width, width) / width**0.5 for _ in range(depth - 1)]
        self.weights = nn.ParameterList([*hidden, torch.zeros(count, outputs, width)])
        biases = [
            torch.randn(count, width + 2, 1) / 2,
            *(torch.zeros(count, width, 1) for _ in hidden),
        ]
        biases[0][:, width:] = 0
        self.biases = nn.ParameterList([*biases, torch.zeros(count, outputs, 1)])
        self.wide_weights = nn.ParameterList(torch.zeros(self.sizes[k], width) for k in self.wide)
        self.wide_biases = nn.ParameterList(
            torch.tensor(logits[k], dtype=torch.float32)[:, None] for k in self.wide
        )
        last = self.biases[-1].data
        last[:, 1], last[:, -shared:] = _FIRST_LOG_SCALE, NEVER
        for k, size in enumerate(self.sizes):
            if k not in self.wide:
                last[k, outputs - shared :][:size, 0] = torch.tensor(logits[k])

    def arguments(self) -> dict[str, Any]:
        return self._arguments | {"family": self.family, "width": self.width, "depth": self.depth}

    @property
    def device(self) -> torch.device:
        return self.mask.device

    def owned_by(self, column: int) -> Iterator[Tensor]:
        """Views of the weights of one column's network."""
        for parameter in (self.gates, self.first, *self.weights, *self.biases):
            yield parameter.data[column]
        if column in self.wide:
            yield self.wide_weights[self.wide.index(column)].data
            yield self.wide_biases[self.wide.index(column)].data

    def expand(self, inputs: Tensor, which: slice = slice(None), first_input: int = 0) -> Tensor:
        """Features, of shape (feature, row), from inputs of shape (input, row)."""
        source, shape, frequency, mark, _ = self.features[which].T[:, :, None]
        x = inputs.to(self.device)[source[:, 0].long() - first_input]
        x = torch.where(shape == WAVE, torch.addcmul(mark, x, frequency).sin_(), x)
        return torch.where(shape == INDICATOR, x == mark, x)

    def _dropped(self, hidden: Tensor) -> Tensor:
        """Dropout by a random stretch of one long mask, which is far cheaper than a fresh mask."""
        if not (self.training and self.dropout):
            return hidden
        size = hidden.numel()
        if len(self._keeps) < 2 * size:
            kept = torch.rand(2 * size + 10_000) >= self.dropout
            self._keeps = kept.to(hidden) / (1 - self.dropout)
        start = int(torch.randint(len(self._keeps) - size, ()))
        return hidden * self._keeps[start : start + size].view_as(hidden)

    def forward(self, features: Tensor, column: int | None = None) -> Heads:
        """The heads of every column, or of one column from the features that it sees."""

        def own(parameter: Tensor) -> Tensor:
            return parameter if column is None else parameter[column : column + 1]

        first = own(self.first) * (own(self.gates) * own(self.mask))
        if column is not None:
            first, features = first[..., : self.reach[column]], features[: self.reach[column]]
        rows = features.shape[1]
        entry = torch.addmm(own(self.biases[0]).flatten(0, 1), first.flatten(0, 1), features)
        hidden, skip = entry.view(len(first), self.width + 2, rows).split([self.width, 2], 1)
        hidden = self._dropped(functional.silu(hidden))
        for layer in range(self.depth - 1):
            weight, bias = own(self.weights[layer]), own(self.biases[layer + 1])
            hidden = hidden + self._dropped(functional.silu(torch.baddbmm(bias, weight, hidden)))
        hidden = hidden * OUT
        output = torch.baddbmm(own(self.biases[-1]), own(self.weights[-1]), hidden)
        n_params = self.family.n_params
        affine, raw, logits = output.split([2, n_params, output.shape[1] - 2 - n_params], 1)
        shift, log_scale = (affine + skip).unbind(1)
        log_scale = _LOG_SCALE_BOUND * torch.tanh(log_scale / _LOG_SCALE_BOUND)
        wide = {
            k: torch.addmm(bias, weight, hidden[k if column is None else 0])
            for k, weight, bias in zip(self.wide, self.wide_weights, self.wide_biases, strict=True)
            if column in (None, k)
        }
        if column is not None:
            logits, wide = wide[column][None] if wide else logits[:, : self.sizes[column]], {}
        return Heads(shift, log_scale, raw, logits, wide)


OUT = 0.5
