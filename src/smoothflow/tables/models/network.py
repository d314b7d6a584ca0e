"""One small network for each column, all evaluated at once by batched matrix products."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from smoothflow.families import Family
from smoothflow.layers.column_networks import run_networks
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
# The residual sum is larger than one layer's output, and would make the heads learn too fast.
_OUTPUT_GAIN = 0.5


class Heads(NamedTuple):
    """The networks' outputs, each of shape (column, ..., row)."""

    shift: Tensor
    log_scale: Tensor
    raw: Tensor
    logits: Tensor
    wide_logits: dict[int, Tensor]
    base_scale: Tensor


@stored("table_networks")
class ColumnNetworks(nn.Module):
    """Network k sees the first `reach[k]` features, and shares no weight with the others.

    `features` has one row for each `Feature`. `logits[k]` holds column k's first state logits,
    NEVER for a state that cannot occur. Columns with many states have output layers of their own.
    """

    mask: Tensor
    features: Tensor
    base_scale: Tensor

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
        self.sources = features[:, 0]
        self.sizes = [len(each) for each in logits]
        self.wide = [k for k, size in enumerate(self.sizes) if size > _MOST_SHARED_STATES]
        shared = max(size if size <= _MOST_SHARED_STATES else 2 for size in self.sizes)
        count, spec = len(reach), torch.tensor(features, dtype=torch.float32).reshape(-1, 5)
        mask = (torch.arange(len(spec)) < torch.tensor(reach)[:, None])[:, None].float()
        self.register_buffer("features", spec, persistent=False)
        self.register_buffer("mask", mask, persistent=False)
        self.register_buffer("base_scale", torch.ones(count, 1))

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
        biases = [torch.randn(count, width + 2) / 2, *(torch.zeros(count, width) for _ in hidden)]
        biases[0][:, width:] = 0
        self.biases = nn.ParameterList([*biases, torch.zeros(count, outputs)])
        self.wide_weights = nn.ParameterList(torch.zeros(self.sizes[k], width) for k in self.wide)
        self.wide_biases = nn.ParameterList(
            torch.tensor(logits[k], dtype=torch.float32) for k in self.wide
        )
        last = self.biases[-1].data
        last[:, 1], last[:, -shared:] = _FIRST_LOG_SCALE, NEVER
        for k, size in enumerate(self.sizes):
            if k not in self.wide:
                last[k, outputs - shared :][:size] = torch.tensor(logits[k])

    def arguments(self) -> dict[str, Any]:
        return self._arguments | {"family": self.family, "width": self.width, "depth": self.depth}

    @property
    def device(self) -> torch.device:
        return self.mask.device

    def start_from(self, raw: Tensor) -> None:
        """Give every column's family these raw parameters, until training moves them."""
        self.biases[-1].data[:, 2 : 2 + len(raw)] = raw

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

    def forward(self, features: Tensor, column: int | None = None) -> Heads:
        """The heads of every column, or of one column from the features that it sees."""
        own = slice(None) if column is None else slice(column, column + 1)

        def part(parameter: Tensor) -> Tensor:
            return parameter if column is None else parameter[own]

        reach, wide = self.reach[own], [k for k in self.wide if column in (None, k)]
        *inner, last = map(part, self.weights)
        first = part(self.first) * (part(self.gates) * part(self.mask))
        pairs = zip((first, *inner, last * _OUTPUT_GAIN), map(part, self.biases), strict=True)
        weights = [each for pair in pairs for each in pair]
        exposed = [k - (column or 0) for k in wide]
        output, hidden = run_networks(features, weights, reach, exposed)

        n_params = self.family.n_params
        shift, log_scale, raw, logits = output.split(
            [1, 1, n_params, output.shape[1] - 2 - n_params], 1
        )
        log_scale = _LOG_SCALE_BOUND * torch.tanh(log_scale / _LOG_SCALE_BOUND)
        wide_logits = {}
        for k, layer in zip(wide, hidden, strict=True):
            place = self.wide.index(k)
            weight, bias = self.wide_weights[place], self.wide_biases[place]
            wide_logits[k] = torch.addmm(bias[:, None], weight, layer, alpha=_OUTPUT_GAIN)
        if column is not None:
            logits = wide_logits.pop(column)[None] if wide else logits[:, : self.sizes[column]]
        return Heads(
            shift.squeeze(1), log_scale.squeeze(1), raw, logits, wide_logits, self.base_scale[own]
        )
