"""The scripts of a run of layers: forward, forward on one row, and backward."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from itertools import compress

import torch
from torch import Tensor

from smoothflow.kernels.dropout import Dropout
from smoothflow.kernels.formulas.lanes import FLOAT_BYTES, WIDTH
from smoothflow.kernels.member import Fixed, Run
from smoothflow.kernels.memory import require
from smoothflow.kernels.networks import bfloat16, blocks, products
from smoothflow.kernels.networks.interpreter import Argument
from smoothflow.kernels.networks.launch import launch, room_to_save
from smoothflow.kernels.networks.linear_maps import LinearMaps, Matrix, padded
from smoothflow.kernels.networks.run_layout import (
    CONTEXT,
    LOG_DET,
    RESULT,
    VALUE,
    FixedPlaces,
    NetworkPlaces,
    RunScript,
)
from smoothflow.kernels.networks.script import WEIGHTS, lines_from
from smoothflow.kernels.networks.sums import Sum, sum_of


class _Forward(RunScript):
    def __init__(self, run: Run, saves: bool, maps: type[LinearMaps]) -> None:
        super().__init__(run, saves, maps)
        self.activations = self.reserve_uncleared(self.widest)
        self.move_each(blocks.gather_padded, self.entering, VALUE)
        self.move_each(blocks.gather, self.context, CONTEXT)
        for step in self.places:
            if isinstance(step, FixedPlaces):
                self.add_fixed(step)
            else:
                self.end_section()
                self.add_layer(step)
        self.move_each(blocks.scatter, self.leaving, RESULT)
        self.move_each(blocks.scatter, [self.log_det], LOG_DET)
        self.end_section()

    def add_fixed(self, step: FixedPlaces) -> None:
        if step.kind is Fixed.NORMAL_DENSITY:
            self.collect(step.values, step.lines)
            self.add(blocks.add_normal_density, self.log_det, step.values, len(step.lines))
            return
        for scaling in step.scalings():
            self.add(blocks.standardize, *scaling, self.log_det, step.kind is Fixed.UNSTANDARDIZE)

    def add_layer(self, layer: NetworkPlaces) -> None:
        self.collect(layer.signals[0], layer.read)
        self.collect(layer.values, layer.moved)
        for index, matrix in enumerate(layer.matrices):
            source, target = layer.signals[index : index + 2]
            if index:
                self.add(blocks.activate, self.activations, source, matrix.inputs)
                self.drop_inputs(self.activations, layer, index)
            bias = Argument(matrix.start.field + 1)
            self.maps.apply(target, matrix, bias, self.activations if index else source)
        self.run_family(layer, len(layer.moved) * WIDTH)
        self.spread(blocks.copy, layer.moved, self.results)
        self.spread(blocks.add, [self.log_det] * len(layer.moved), self.logs)


class _OneRow(_Forward):
    """A block would waste all lanes but one, so within a layer the features lie side by side."""

    def add_layer(self, layer: NetworkPlaces) -> None:
        count = len(layer.moved)
        # Whole vectors are computed, and what lay beyond the last number might be slow.
        for place, size in zip(
            (layer.values, *layer.signals), (count, *layer.conditioner.widths), strict=True
        ):
            self.add(blocks.clear, place, min(size, size // WIDTH + 2), True)
        for first, lines in (layer.signals[0], layer.read), (layer.values, layer.moved):
            for at, line in enumerate(lines):
                self.add(blocks.copy_number, first.shifted(at * FLOAT_BYTES), line, False)
        for index, matrix in enumerate(layer.matrices):
            source, target = layer.signals[index : index + 2]
            if index:
                self.add(blocks.activate, source, source, padded(matrix.inputs) // WIDTH)
            weights = matrix.outputs, matrix.start, matrix.row
            bias = Argument(matrix.start.field + 1)
            self.add(products.multiply_vector, target, *weights, source, matrix.inputs, bias)
        self.run_family(layer, count)
        for at, line in enumerate(layer.moved):
            self.add(blocks.copy_number, line, self.results.shifted(at * FLOAT_BYTES), False)
            self.add(blocks.copy_number, self.log_det, self.logs.shifted(at * FLOAT_BYTES), True)


class _Backward(RunScript):
    """The carried lines hold gradients."""

    def __init__(self, run: Run, wants_weights: bool, maps: type[LinearMaps]) -> None:
        super().__init__(run, True, maps)
        self.activations = self.reserve(self.widest)
        self.gradients = self.reserve(self.widest), self.reserve(self.widest)
        self.move_each(blocks.gather, self.leaving, RESULT)
        self.move_each(blocks.gather, [self.log_det], LOG_DET)
        for step in reversed(self.places):
            if isinstance(step, FixedPlaces):
                self.add_fixed(step)
            else:
                self.end_section()
                self.add_layer(step, wants_weights)
        self.move_each(blocks.scatter, self.entering, VALUE)
        self.move_each(blocks.scatter, self.context, CONTEXT)
        self.end_section()

    def add_fixed(self, step: FixedPlaces) -> None:
        if step.kind is Fixed.NORMAL_DENSITY:
            for line, value in zip(
                step.lines, lines_from(step.values, len(step.lines)), strict=True
            ):
                self.add(blocks.pull_back_normal_density, line, value, self.log_det)
            return
        for line, _, scale in step.scalings():
            self.add(blocks.rescale, line, scale, step.kind is Fixed.UNSTANDARDIZE)

    def add_layer(self, layer: NetworkPlaces, wants_weights: bool) -> None:
        by_output, by_input = self.gradients
        self.collect(self.results, layer.moved)
        self.collect(self.logs, [self.log_det] * len(layer.moved))
        self.run_family(layer, len(layer.moved) * WIDTH, by_output)
        self.spread(blocks.copy, layer.moved, self.results)
        for index, matrix in reversed(list(enumerate(layer.matrices))):
            self.maps.pull_back(by_input, matrix, by_output, adds=False)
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
        self.clear_sums(weight)
        self.maps.add_products(weight, along, across)
        self.clear_sums(bias)
        self.add(blocks.add_line_sums, bias.start, by_output, matrix.outputs)
        strides = (1, weight.stride) if is_turned else (weight.stride, 1)
        index = matrix.start.field - WEIGHTS
        self.sums |= {index: Sum(weight.start.offset, *shape, *strides), index + 1: sum_of(bias)}


def _maps(is_mixed: bool) -> type[LinearMaps]:
    return bfloat16.Bfloat16Maps if is_mixed and bfloat16.pays() else LinearMaps


class RunScripts:
    """Launches a run in either pass, and writes each script when it is first needed.

    `inputs` are the value, the context and the weights. `is_mixed` allows products in bfloat16.
    """

    def __init__(self, run: Run) -> None:
        self.forward: Callable[..., RunScript] = cache(partial(_Forward, run))
        self.backward: Callable[..., RunScript] = cache(partial(_Backward, run))
        self.one_row = cache(partial(_OneRow, run, False, LinearMaps))

    def evaluate(
        self, dropouts: Sequence[Dropout], is_mixed: bool, saves: bool, inputs: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The mapped rows, their log determinants and, if it `saves`, the backward pass's needs."""
        value, shape = inputs[0], inputs[0].shape
        is_one_row = shape[0] == 1 and not saves and not dropouts
        script = self.one_row() if is_one_row else self.forward(saves, _maps(is_mixed))
        # Features first in memory, as the next network and kernel want them.
        result, log_det = value.new_empty_strided(shape, (1, shape[0])), value.new_empty(shape[0])
        saved = room_to_save(script, value)
        launch(script, saved, (value, inputs[1], result, log_det), inputs[2:], dropouts)
        return result, log_det, saved

    def differentiate(
        self,
        dropouts: Sequence[Dropout],
        is_mixed: bool,
        wanted: Sequence[bool],
        saved: Tensor,
        inputs: Sequence[Tensor],
        gradients: Sequence[Tensor],
    ) -> list[Tensor | None]:
        """The gradients of the value, the context and at least the `wanted` weights."""
        script = self.backward(any(wanted), _maps(is_mixed))
        require(all(map(script.sums.__contains__, compress(range(len(wanted)), wanted))))
        found = [torch.empty_like(each) for each in inputs[:2]]
        return [*found, *launch(script, saved, (*found, *gradients), inputs[2:], dropouts)]


scripts_of = lru_cache(128)(RunScripts)
