"""The scripts of a run of layers that feed perceptrons to families, forward and backward.

Each layer is one section, so its weights stay in the cache while a thread takes its blocks through
it. Between sections a block's features are carried in lines that a permutation merely renames.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from smoothflow.kernels.cpu import driver
from smoothflow.kernels.cpu.families import program_of
from smoothflow.kernels.formulas.lanes import WIDTH
from smoothflow.kernels.member import Run, Wiring
from smoothflow.kernels.networks import blocks
from smoothflow.kernels.networks.blocks import LINE
from smoothflow.kernels.networks.interpreter import Argument
from smoothflow.kernels.networks.script import (
    CARRIED,
    SAVED,
    TABLES,
    WEIGHTS,
    Matrix,
    NetworkScript,
    lines_from,
    padded,
)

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
    signals: list[Argument]
    """The network's inputs, and then each linear map's outputs."""


class _RunScript(NetworkScript):
    def __init__(self, run: Run, saves: bool) -> None:
        super().__init__()
        wirings = [step for step in run.steps if isinstance(step, Wiring)]
        self.carried_lines = run.features + run.context + 1
        carried = lines_from(Argument(CARRIED, 0, self.carried_lines * LINE), self.carried_lines)
        features, self.context = carried[: run.features], carried[run.features : -1]
        self.entering, self.log_det = features, carried[-1]

        sizes = [[run.features - each.kept, *each.widths] for each in wirings]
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
            self.layers.append(_Layer(step, matrices, read, features[step.kept :], values, signals))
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

    def run_family(self, layer: _Layer, by_raw: Argument | None) -> None:
        """One job of the families' own loop. With `by_raw`, `results` and `logs` are gradients."""
        wiring, elements = layer.wiring, len(layer.moved) * WIDTH
        header = program_of(wiring.members, wiring.inverse, by_raw is not None).header
        walk = 1, elements, 0, 1, elements
        gradients = (0, 0, 0, 0, 0) if by_raw is None else (self.results, by_raw, 0, elements, 0)
        places = layer.signals[-1], layer.values, self.results, self.logs
        self.add(driver.compile_driver().address, *header, *walk, *places, *gradients)
        self.spread(blocks.copy, layer.moved, self.results)


class _Forward(_RunScript):
    def __init__(self, run: Run, saves: bool) -> None:
        super().__init__(run, saves)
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
            bias = Argument(matrix.start.field + 1)
            self.apply(target, matrix, bias, self.activations if index else source)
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
        weight, (strides, offset) = self.reserve_sums(lines, lanes)
        self.add_products(Matrix(weight, lines, lanes, strides[0]), along, across)
        bias, layout = self.reserve_sums(matrix.outputs)
        self.add(blocks.add_line_sums, bias, by_output, matrix.outputs)
        strides = strides[::-1] if is_turned else strides
        self.sums[:0] = [(shape, strides, offset), (shape[:1], *layout)]


forward_script, backward_script = lru_cache(256)(_Forward), lru_cache(256)(_Backward)
