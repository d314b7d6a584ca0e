"""One small network for each column, all evaluated at once by batched matrix products."""

import copy
import math
from collections.abc import Callable
from itertools import groupby, repeat
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from smoothflow.families import Family
from smoothflow.kernels.dispatch import is_transformed
from smoothflow.layers.column_networks import run_networks
from smoothflow.storage import stored
from smoothflow.tables.models.features import INDICATOR, WAVE
from smoothflow.tables.models.tails import bend_of
from smoothflow.tables.models.tilts import Tilt, moved_base
from smoothflow.tables.parts import Array
from smoothflow.tables.schema.states import GAP

# The logarithm of zero, kept finite so that gradients are too.
NEVER = -1e30
MOST_SHARED_STATES = 8
_LOG_SCALE_BOUND = 10.0
# A column starts with about unit variance, and with tails half way to the normal's.
_FIRST_LOG_SCALE, _FIRST_TAILS = 0.5, math.pi / 4
# The residual sum is larger than one layer's output, and would make the heads learn too fast.
_OUTPUT_GAIN = 0.5
# Off a gap's logit, this leaves it possible only where nothing else is.
_GAP_HANDICAP = 40.0


class Heads(NamedTuple):
    """What places the bodies of columns, each of shape (column, ..., row)."""

    shift: Tensor
    log_scale: Tensor
    raw: Tensor
    bend: Tensor
    base_scale: Tensor
    base_shift: Tensor | None = None

    def map(self, change: Callable[[Tensor], Tensor]) -> "Heads":
        return Heads._make(None if part is None else change(part) for part in self)


def wide_groups(sizes: list[int]) -> list[list[int]]:
    """The columns with many states, in groups of like size that share one padded output layer."""

    def size_class(column: int) -> int:
        return math.ceil(math.log(sizes[column] / MOST_SHARED_STATES, 3))

    wide = sorted((k for k, size in enumerate(sizes) if size > MOST_SHARED_STATES), key=size_class)
    return [list(group) for _, group in groupby(wide, key=size_class)]


def _zeros(*shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.float32)


@stored("table_networks")
class ColumnNetworks(nn.Module):
    """Network k may see the first `reach[k]` features, and shares no weight with the others.

    It reads all of those, or the ones in `chosen[k]`. `features` has one row for each `Feature`,
    and column k has `sizes[k]` states. All weights are zero until `initialize` is called.
    """

    mask: Tensor
    features: Tensor
    sources: Tensor
    lines: Tensor
    gains: Tensor
    base_scale: Tensor

    def __init__(
        self,
        *,
        features: Array,
        reach: list[int],
        sizes: list[int],
        family: Family,
        width: int,
        depth: int,
        chosen: list[Array] | None = None,
    ) -> None:
        super().__init__()
        self.listed, self.reach, self.sizes = features, reach, sizes
        self.family, self.width, self.depth, self.dropout = family, width, depth, 0.0
        self.groups = wide_groups(sizes)
        self.shared = max(size if size <= MOST_SHARED_STATES else 2 for size in sizes)
        count, spec = len(reach), torch.tensor(features, dtype=torch.float32).reshape(-1, 5)
        self.chosen, self.counts = chosen, reach if chosen is None else list(map(len, chosen))
        self._choice = None if chosen is None else tuple(tuple(own.tolist()) for own in chosen)
        lines = torch.arange(len(spec) if chosen is None else max(self.counts)).repeat(count, 1)
        mask = (lines < torch.tensor(self.counts)[:, None])[:, None].float()
        for row, own in zip(lines, chosen or (), strict=False):
            row[: len(own)] = torch.tensor(own)
        self.register_buffer("lines", lines[:, None], persistent=False)
        self.register_buffer("features", spec, persistent=False)
        self.register_buffer("sources", spec[:, 0].long(), persistent=False)
        self.register_buffer("mask", mask, persistent=False)
        self.register_buffer("base_scale", 1 + _zeros(count, 1))

        # The first layer's last two rows skip the hidden layers, and add to shift and log scale.
        self.gates = nn.Parameter(spec[self.lines, 4] * mask)
        self.first = nn.Parameter(_zeros(count, width + 2, lines.shape[1]))
        outputs = [width] * (depth - 1) + [2 + family.n_params + self.shared]
        gains = torch.full((outputs[-1], 1), _OUTPUT_GAIN, dtype=torch.float32)
        self.register_buffer("gains", gains)
        self.weights = nn.ParameterList(_zeros(count, size, width) for size in outputs)
        self.biases = nn.ParameterList(_zeros(count, size) for size in [width + 2, *outputs])
        shapes = [(len(group), max(sizes[k] for k in group)) for group in self.groups]
        self.wide_weights = nn.ParameterList(_zeros(*shape, width) for shape in shapes)
        self.wide_biases = nn.ParameterList(_zeros(*shape) for shape in shapes)
        self.tails = nn.Parameter(_zeros(count))
        self.tilt: Tilt | None = None
        self._settled: tuple[object, list[Tensor]] | None = None

    def arguments(self) -> dict[str, Any]:
        names = ("reach", "sizes", "family", "width", "depth", "chosen")
        return {"features": self.listed} | {name: getattr(self, name) for name in names}

    @torch.no_grad()
    def initialize(
        self, logits: list[Array], shape_gain: float, generator: torch.Generator
    ) -> None:
        """Random hidden layers, under heads that start the family and give the states `logits`."""
        raw = self.family.start()
        self.gains[2 : -self.shared] *= shape_gain
        # Indicators are mostly zero, so they add little to a unit's variance.
        activity = 1 - 0.9 * (self.features[self.lines, 1] == INDICATOR).float()
        energy = (self.gates.square() * activity).sum(2, True)
        self.first.normal_(generator=generator).mul_(self.mask / (energy + 1).sqrt())
        self.biases[0].normal_(std=0.5, generator=generator)
        self.first[:, self.width :], self.biases[0][:, self.width :] = 0, 0
        for weight in list(self.weights)[:-1]:
            weight.normal_(std=self.width**-0.5, generator=generator)
        self.tails.fill_(_FIRST_TAILS)
        last = self.biases[-1]
        last[:, 1], last[:, 2 : 2 + len(raw)] = _FIRST_LOG_SCALE, raw
        for column, own in enumerate(logits):
            padded = self._logit_layer(column)[1]
            padded.fill_(NEVER)[: len(own)] = torch.from_numpy(own)

    def logit_place(self, column: int) -> tuple[int, int]:
        """Which of `forward`'s logits are a column's, and its place among them."""
        for number, group in enumerate(self.groups, 1):
            if column in group:
                return number, group.index(column)
        return 0, column

    def _logit_layer(self, column: int) -> tuple[Tensor, Tensor]:
        """Views of the weights and biases that give one column's logits."""
        group, place = self.logit_place(column)
        if group:
            return self.wide_weights[group - 1][place], self.wide_biases[group - 1][place]
        return self.weights[-1][column, -self.shared :], self.biases[-1][column, -self.shared :]

    @torch.no_grad()
    def without_gaps(self) -> Self:
        """A frozen copy that gives each column's distribution given that it is no gap."""
        network = copy.deepcopy(self).requires_grad_(False).eval()
        for column in range(len(self.sizes)):
            network._logit_layer(column)[1][GAP] -= _GAP_HANDICAP
        return network

    @property
    def device(self) -> torch.device:
        return self.mask.device

    @torch.no_grad()
    def copy_columns(self, source: Self, chosen: Tensor) -> None:
        """Take the networks that `chosen` marks from another model of the same shape."""
        own = dict(self.named_parameters())
        for name, weight in source.named_parameters():
            marks = chosen[self.groups[int(name[-1])]] if name.startswith("wide") else chosen
            own[name][marks] = weight[marks]

    def expand(self, inputs: Tensor, which: slice = slice(None), first_input: int = 0) -> Tensor:
        """Features, of shape (feature, row), from inputs of shape (input, row)."""
        _, shape, frequency, mark, _ = self.features[which].T[:, :, None]
        x = inputs.to(self.device).index_select(0, self.sources[which] - first_input)
        shapes = self.listed[which, 1]
        if np.any(shapes == WAVE):
            x = torch.where(shape == WAVE, torch.addcmul(mark, x, frequency).sin_(), x)
        return torch.where(shape == INDICATOR, x == mark, x) if np.any(shapes == INDICATOR) else x

    def train(self, mode: bool = True) -> Self:
        self._settled = None
        return super().train(mode)

    def _layers(self) -> list[Tensor]:
        """Each layer's weights and biases. Outside training they are worked out once."""
        is_settled = not (self.training or torch.is_grad_enabled() or is_transformed())
        stamp = is_settled and (self.first._version, self.first.data_ptr())
        if is_settled and self._settled is not None and self._settled[0] == stamp:
            return self._settled[1]
        *inner, last = self.weights
        first = self.first * (self.gates * self.mask)
        pairs = zip((first, *inner, last * self.gains), self.biases, strict=True)
        layers = [each for pair in pairs for each in pair]
        if is_settled:
            self._settled = stamp, layers
        return layers

    def _split(self, output: Tensor, columns: Tensor | slice, offsets: Tensor | None) -> Heads:
        base_scale, bend = self.base_scale[columns], bend_of(self.tails[columns, None])
        shift, log_scale, raw = output.split([1, 1, self.family.n_params], 1)
        log_scale = _LOG_SCALE_BOUND * torch.tanh(log_scale.squeeze(1) / _LOG_SCALE_BOUND)
        base = (base_scale,) if offsets is None else moved_base(offsets, base_scale)
        return Heads(shift.squeeze(1), log_scale, raw, bend, *base)

    def _run(self, features: Tensor, exposed: list[int]) -> tuple[Tensor, Tensor]:
        dropout = self.dropout if self.training else 0.0
        return run_networks(features, self._layers(), self.counts, exposed, dropout, self._choice)

    def hidden_layers(self, features: Tensor) -> Tensor:
        """Each network's last hidden layer, of shape (column, unit, row)."""
        return self._run(features, list(range(len(self.reach))))[1]

    def forward(self, features: Tensor, bodies: Tensor | None) -> tuple[Heads, list[Tensor]]:
        """The heads of the columns in `bodies`, or of all, and logits (column, state, row).

        The first logits are those of all columns, and then come those of each wide group.
        """
        wide = [column for group in self.groups for column in group]
        exposed = wide if self.tilt is None else list(range(len(self.reach)))
        output, hidden = self._run(features, exposed)
        placing, *logits = output.split([output.shape[1] - self.shared, self.shared], 1)
        sizes = [len(group) for group in self.groups]
        layers = (hidden if self.tilt is None else hidden[wide]).split(sizes) if wide else ()
        for layer, weight, bias in zip(layers, self.wide_weights, self.wide_biases, strict=True):
            logits.append(torch.baddbmm(bias[..., None], weight, layer, alpha=_OUTPUT_GAIN))
        offsets = None
        if self.tilt is not None:
            offsets, *more = map(
                self.tilt.offsets, self.tilt.weights, repeat(features), (hidden, *layers)
            )
            logits = list(map(torch.add, logits, (offsets[:, 2:], *more)))
            offsets = offsets if bodies is None else offsets[bodies, :2]
        if bodies is None:
            return self._split(placing, slice(None), offsets), logits
        placing = placing.index_select(0, bodies)
        return self._split(placing, bodies, offsets), logits

    def one_column(self, features: Tensor, column: int) -> tuple[Heads, Tensor]:
        """A column's heads, and its logits (state, row), from the features that it sees."""
        own, (group, place) = slice(column, column + 1), self.logit_place(column)
        layers = [layer[own] for layer in self._layers()]
        exposed = [0] if group or self.tilt is not None else []
        count = self.counts[column]
        read = features[self.lines[column, 0, :count]] if count < self.reach[column] else features
        output, hidden = run_networks(read, layers, [count], exposed)
        logits, offsets = output[0, -self.shared :], None
        if group:
            weight, bias = self._logit_layer(column)
            logits = torch.addmm(bias[:, None], weight, hidden[0], alpha=_OUTPUT_GAIN)
        if self.tilt is not None:
            seen, weights = features[: self.reach[column]], self.tilt.weights
            offsets = self.tilt.offsets(weights[0][own], seen, hidden)
            more = self.tilt.offsets(weights[group][[place]], seen, hidden) if group else offsets
            logits = logits + more[0, -len(logits) :]
        heads = self._split(output[:, : -self.shared], own, offsets)
        return heads, logits[: self.sizes[column]]
