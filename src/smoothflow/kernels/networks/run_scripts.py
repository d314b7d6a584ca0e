"""The scripts of a run of layers that feed perceptrons to families, forward and backward.

Each layer is one section, so its weights stay in the cache while a thread takes its blocks through
it. Between sections a block's features are carried in lines that a permutation merely renames.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from smoothflow.kernels.cpu import driver
from smoothflow.kernels.cpu.families import program_of
from smoothflow.kernels.dropout import Dropout
from smoothflow.kernels.formulas.lanes import FLOAT_BYTES, WIDTH
from smoothflow.kernels.member import Run, Wiring
from smoothflow.kernels.memory import require
from smoothflow.kernels.networks import blocks, products
from smoothflow.kernels.networks.blocks import LINE
from smoothflow.kernels.networks.interpreter import Argument
from smoothflow.kernels.networks.launch import launch, room_to_save
from smoothflow.kernels.networks.script import (
    SAVED,
    TABLES,
    WEIGHTS,
    Matrix,
    NetworkScript,
    lines_from,
    padded,
)
from smoothflow.kernels.networks.sums import Sum

# A backward pass reads the gradients of the last two, and writes those of the first two.
VALUE, CONTEXT, RESULT, LOG_DET = TABLES


class _Layer(NamedTuple):
    """Where one layer finds its numbers."""

    wiring: Wiring
    matrices: list[Matrix]
    read: list[Argument]
    moved: list[Argument]
    """The carried lines that its network reads, and those that it maps."""
    values: Argument
    """What it maps, and then what each member of its family makes of that."""
    signals: list[Argument]
    """The network's inputs, and then each linear map's outputs."""
    mask: int
    """How many of the layers before it have dropout."""


def _is_consistent(run: Run, step: Wiring | tuple[int, ...]) -> bool:
    if not isinstance(step, Wiring):
        return sorted(step) == list(range(run.features))
    parameters = sum(member.n_params for member in step.members)
    return (
        0 <= step.kept < run.features
        and 0 <= step.seen <= run.features
        and step.widths[0] in (step.seen, step.seen + run.context)
        and step.widths[-1] == (run.features - step.kept) * parameters
        and step.widths[0] >= 0
        and min(step.widths[1:]) > 0
    )


class _RunScript(NetworkScript):
    def __init__(self, run: Run, saves: bool) -> None:
        wirings = [step for step in run.steps if isinstance(step, Wiring)]
        require(bool(wirings) and all(_is_consistent(run, step) for step in run.steps))
        pairs = [pair for each in wirings for pair in pairwise(each.widths)]
        shapes = [shape for pair in pairs for shape in (pair[::-1], pair[1:])]
        super().__init__((run.features, run.context, run.features, None), shapes)
        lines = run.features + run.context + 1
        carried = lines_from(self.carry(lines), lines)
        features, self.context = carried[: run.features], carried[run.features : -1]
        self.entering, self.log_det = features, carried[-1]

        paths = [(run.features - each.kept) * (len(each.members) + 1) for each in wirings]
        sizes = [[path, *each.widths] for path, each in zip(paths, wirings, strict=True)]
        self.saved_lines = sum(map(sum, sizes)) + WIDTH if saves else 0
        place = Argument(SAVED, 0, self.saved_lines * LINE)
        place = place if saves else self.reserve(max(map(sum, sizes)))
        self.layers: list[_Layer] = []
        field = WEIGHTS
        for step in run.steps:
            if not isinstance(step, Wiring):
                features = [features[index] for index in step]
                continue
            matrices = [
                Matrix(Argument(field + 2 * index), after, before, before)
                for index, (before, after) in enumerate(pairwise(step.widths))
            ]
            starts = accumulate(sizes[len(self.layers)], initial=0)
            values, *signals, end = (place.shifted(start * LINE) for start in starts)
            read = features[: step.seen] + self.context[: step.widths[0] - step.seen]
            moved, mask = (
                features[step.kept :],
                sum(each.wiring.dropout > 0 for each in self.layers),
            )
            self.layers.append(_Layer(step, matrices, read, moved, values, signals, mask))
            field, place = field + 2 * len(matrices), end if saves else place
        self.leaving = features
        self.widest = padded(max(width for each in wirings for width in each.widths))
        self.activations = self.reserve(self.widest)
        self.results, self.logs = self.reserve(run.features), self.reserve(run.features)

    def collect(self, first: Argument, lines: list[Argument]) -> None:
        for target, line in zip(lines_from(first, len(lines)), lines, strict=True):
            self.add(blocks.copy, target, line, 1)

    def spread(
        self, operation: Callable[..., None], lines: list[Argument], first: Argument
    ) -> None:
        for line, source in zip(lines, lines_from(first, len(lines)), strict=True):
            self.add(operation, line, source, 1)

    def drop_inputs(self, target: Argument, layer: _Layer, index: int) -> None:
        """Dropout on the hidden units that the linear map of this `index` reads."""
        first, last = (sum(layer.wiring.widths[1:end]) for end in (index, index + 1))
        self.drop(target, range(first, last), layer.mask, layer.wiring.dropout)

    def run_family(self, layer: _Layer, by_raw: Argument | None) -> None:
        """One job of the families' own loop. With `by_raw`, `results` and `logs` are gradients."""
        wiring, elements = layer.wiring, len(layer.moved) * WIDTH
        header = program_of(wiring.members, wiring.inverse, by_raw is not None).header
        walk = 1, elements, 0, 1, elements
        gradients = (0, 0, 0, 0, 0) if by_raw is None else (self.results, by_raw, 0, elements, 0)
        places = layer.signals[-1], layer.values, self.results, self.logs
        self.add(driver.compile_driver().address, *header, *walk, *places, *gradients, True)
        self.spread(blocks.copy, layer.moved, self.results)


class _Forward(_RunScript):
    def __init__(self, run: Run, saves: bool, is_one_row: bool) -> None:
        super().__init__(run, saves)
        self.is_one_row, self.spare = is_one_row, self.reserve(self.widest // WIDTH)
        self.move(blocks.gather, self.entering, VALUE)
        self.move(blocks.gather, self.context, CONTEXT)
        for layer in self.layers:
            self.end_section()
            self.add_layer(layer)
        self.move(blocks.scatter, self.leaving, RESULT)
        self.move(blocks.scatter, [self.log_det], LOG_DET)
        self.end_section()

    def add_layer(self, layer: _Layer) -> None:
        self.collect(layer.signals[0], layer.read)
        self.collect(layer.values, layer.moved)
        for index, matrix in enumerate(layer.matrices):
            source, target = layer.signals[index : index + 2]
            if index:
                self.add(blocks.activate, self.activations, source, matrix.inputs)
                self.drop_inputs(self.activations, layer, index)
            bias = Argument(matrix.start.field + 1)
            source = self.activations if index else source
            if self.is_one_row:
                weights = matrix.outputs, matrix.start, matrix.stride * FLOAT_BYTES
                rest = source, matrix.inputs, bias, self.spare
                self.add(products.multiply_first_row, target, *weights, *rest)
            else:
                self.apply(target, matrix, bias, source)
        self.run_family(layer, None)
        self.spread(blocks.add, [self.log_det] * len(layer.moved), self.logs)


class _Backward(_RunScript):
    """The carried lines hold gradients."""

    def __init__(self, run: Run, wants_weights: bool) -> None:
        super().__init__(run, saves=True)
        self.gradients = self.reserve(self.widest), self.reserve(self.widest)
        self.move(blocks.gather, self.leaving, RESULT)
        self.move(blocks.gather, [self.log_det], LOG_DET)
        for layer in reversed(self.layers):
            self.end_section()
            self.add_layer(layer, wants_weights)
        self.move(blocks.scatter, self.entering, VALUE)
        self.move(blocks.scatter, self.context, CONTEXT)
        self.end_section()

    def add_layer(self, layer: _Layer, wants_weights: bool) -> None:
        by_output, by_input = self.gradients
        self.collect(self.results, layer.moved)
        self.collect(self.logs, [self.log_det] * len(layer.moved))
        self.run_family(layer, by_output)
        for index, matrix in reversed(list(enumerate(layer.matrices))):
            self.pull_back(by_input, matrix, by_output, adds=False)
            source = layer.signals[index]
            if index:
                places = self.activations, source, matrix.inputs, by_input
                self.add(blocks.activate_and_pull_back, *places)
                self.drop_inputs(self.activations, layer, index)
                self.drop_inputs(by_input, layer, index)
            if wants_weights:
                self.add_sums(matrix, by_output, self.activations if index else source)
            by_output, by_input = by_input, by_output
        self.spread(blocks.add, layer.read, by_output)

    def add_sums(self, matrix: Matrix, by_output: Argument, source: Argument) -> None:
        shape = matrix.outputs, matrix.inputs
        # The side that goes across the lanes is padded, so a short one goes along the lines.
        is_turned = 2 * matrix.inputs <= WIDTH <= matrix.outputs
        lines, lanes = shape[::-1] if is_turned else shape
        along, across = (source, by_output) if is_turned else (by_output, source)
        weight, bias = self.reserve_sums(lines, lanes), self.reserve_sums(1, matrix.outputs)
        self.add_products(weight, along, across)
        self.clear_sums(bias)
        self.add(blocks.add_line_sums, bias.start, by_output, matrix.outputs)
        strides = (1, weight.stride) if is_turned else (weight.stride, 1)
        self.sums[:0] = [Sum(weight.start.offset, *shape, *strides), bias.as_sum()]


class RunScripts:
    """Launches a run in either pass, and writes each script when it is first needed."""

    def __init__(self, run: Run) -> None:
        self.forward, self.backward = cache(partial(_Forward, run)), cache(partial(_Backward, run))

    def evaluate(
        self, dropouts: Sequence[Dropout], saves: bool, inputs: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The mapped rows, their log determinants and, if it `saves`, what a backward pass needs.

        `inputs` are the value, the context and the weights.
        """
        value, rows = inputs[0], inputs[0].shape[0]
        script = self.forward(saves, rows == 1 and not saves)
        # Features first in memory, as the next network and kernel want them.
        result, log_det = value.new_empty_strided(value.shape, (1, rows)), value.new_empty(rows)
        saved = room_to_save(script, value)
        launch(script, saved, (value, inputs[1], result, log_det), inputs[2:], dropouts)
        return result, log_det, saved

    def differentiate(
        self,
        dropouts: Sequence[Dropout],
        wants_weights: bool,
        saved: Tensor,
        inputs: Sequence[Tensor],
        gradients: Sequence[Tensor],
    ) -> list[Tensor | None]:
        """The gradients of the value, the context and each weight."""
        found, weights = [torch.empty_like(each) for each in inputs[:2]], inputs[2:]
        sums = launch(self.backward(wants_weights), saved, (*found, *gradients), weights, dropouts)
        return [*found, *(sums or (None for _ in weights))]


scripts_of = lru_cache(128)(RunScripts)
