"""The table model's residual networks, one for each column, as one call on the CPU.

`layers.column_networks` is their specification. Each column is one section.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

from smoothflow.kernels.dispatch import fused_or_plain_gradients
from smoothflow.kernels.dropout import Dropout
from smoothflow.kernels.formulas.lanes import FLOAT_BYTES, WIDTH
from smoothflow.kernels.memory import require
from smoothflow.kernels.networks import blocks
from smoothflow.kernels.networks.blocks import LINE
from smoothflow.kernels.networks.interpreter import Argument
from smoothflow.kernels.networks.launch import launch, room_to_save
from smoothflow.kernels.networks.linear_maps import Matrix
from smoothflow.kernels.networks.script import SAVED, TABLES, WEIGHTS, NetworkScript
from smoothflow.kernels.networks.sums import sum_of

FEATURES, OUTPUTS, HIDDEN, _ = TABLES


class Architecture(NamedTuple):
    """Network k reads `reach[k]` features, and the `exposed` ones also give their last layer."""

    features: int
    reach: tuple[int, ...]
    chosen: tuple[tuple[int, ...], ...] | None
    """The features that each network reads, unless they are the leading ones."""
    exposed: tuple[int, ...]
    shapes: tuple[tuple[int, int], ...]
    """Each linear map's outputs and inputs. The first has more outputs, which skip to the last."""
    dropout: float

    def is_consistent(self) -> bool:
        (entries, inputs), *inner, (outputs, width) = self.shapes
        chosen = self.chosen or [range(each) for each in self.reach]
        return (
            all(0 <= each <= inputs for each in self.reach)
            and tuple(map(len, chosen)) == self.reach
            and all(0 <= line < self.features for lines in chosen for line in lines)
            and len(set(self.exposed) & set(range(len(self.reach)))) == len(self.exposed)
            and all(each == (width, width) for each in inner)
            and 0 < width <= entries <= width + outputs
        )


class _ColumnScript(NetworkScript):
    def __init__(self, form: Architecture, saves: bool) -> None:
        require(form.is_consistent())
        self.form, self.saves = form, saves
        (self.entries, inputs), *_, (self.outputs, self.width) = form.shapes
        networks, features = len(form.reach), form.features
        super().__init__(
            (features, networks * self.outputs, len(form.exposed) * self.width, 0),
            [(networks, *shape) for each in form.shapes for shape in (each, each[:1])],
        )
        self.skipped, self.depth = self.entries - self.width, len(form.shapes) - 1
        self.features = self.carry(features + WIDTH)
        self.inputs = self.features if form.chosen is None else self.reserve(inputs + WIDTH)
        self.sizes = [self.entries, *[self.width] * (2 * self.depth - 1)]
        self.saved_lines = sum(self.sizes) * len(form.reach) + WIDTH if saves else 0
        self.unsaved = self.reserve(sum(self.sizes))
        self.output, self.spare = self.reserve(self.outputs), self.reserve(self.width)
        self.move(blocks.gather, self.features, features, FEATURES)
        self.end_section()

    def collect_inputs(self, column: int) -> None:
        """Copy a network's chosen features together, a run of neighbours at a time."""
        lines = enumerate(self.form.chosen[column] if self.form.chosen else ())
        for _, run in groupby(lines, key=lambda pair: pair[1] - pair[0]):
            (place, line), *others = run
            places = self.inputs.shifted(place * LINE), self.features.shifted(line * LINE)
            self.add(blocks.copy, *places, 1 + len(others))

    def signals(self, column: int) -> tuple[list[Argument], list[Argument]]:
        """What each hidden layer has before its activation, and what each linear map reads."""
        saved = Argument(SAVED, column * sum(self.sizes) * LINE, self.saved_lines * LINE)
        starts = accumulate(self.sizes[:-1], initial=0)
        places = [(saved if self.saves else self.unsaved).shifted(at * LINE) for at in starts]
        return places[: self.depth], [self.inputs, *places[self.depth :]]

    def matrix(self, index: int, column: int, start: Argument, stride: int) -> Matrix:
        outputs, inputs = self.form.shapes[index]
        own = start.shifted(column * outputs * stride * FLOAT_BYTES)
        return Matrix(own, outputs, inputs if index else self.form.reach[column], stride)

    def weights(self, index: int, column: int) -> Matrix:
        stride = self.form.shapes[index][1]
        return self.matrix(index, column, Argument(WEIGHTS + 2 * index), stride)

    def drop_layer(self, target: Argument, index: int, column: int) -> None:
        first = (index * len(self.form.reach) + column) * self.width
        self.drop(target, range(first, first + self.width), 0, self.form.dropout)

    def move_results(self, operation: Any, column: int, hidden: Argument) -> None:
        self.move(operation, self.output, self.outputs, OUTPUTS, column * self.outputs)
        if column in self.form.exposed:
            first = self.form.exposed.index(column) * self.width
            self.move(operation, hidden, self.width, HIDDEN, first)


class _Forward(_ColumnScript):
    def __init__(self, form: Architecture, saves: bool) -> None:
        super().__init__(form, saves)
        for column in range(len(form.reach)):
            self.collect_inputs(column)
            before, read = self.signals(column)
            for index, target in enumerate([*before, self.output]):
                matrix = self.weights(index, column)
                bias = Argument(WEIGHTS + 2 * index + 1, column * matrix.outputs * FLOAT_BYTES)
                self.maps.apply(target, matrix, bias, read[index])
                if index < self.depth:
                    self.add(blocks.activate, read[index + 1], target, self.width)
                    self.drop_layer(read[index + 1], index, column)
                if 0 < index < self.depth:
                    self.add(blocks.add, read[index + 1], read[index], self.width)
            self.add(blocks.add, self.output, before[0].shifted(self.width * LINE), self.skipped)
            self.move_results(blocks.scatter, column, read[-1])
            self.end_section()


class _Backward(_ColumnScript):
    def __init__(self, form: Architecture) -> None:
        super().__init__(form, saves=True)
        self.by_hidden, self.by_layer = self.reserve(self.width), self.reserve(self.entries)
        self.places = []
        for outputs, inputs in form.shapes:
            self.places.append(self.reserve_sums(len(form.reach) * outputs, inputs))
            self.places.append(self.reserve_sums(len(form.reach), outputs))
        self.sums = dict(enumerate(map(sum_of, self.places)))
        for column in range(len(form.reach)):
            self.add_column(column)
            self.end_section()

    def add_column(self, column: int) -> None:
        self.collect_inputs(column)
        before, read = self.signals(column)
        # Lanes past the last row must not keep the previous block's gradients.
        self.add(blocks.clear, self.output, self.outputs, True)
        self.add(blocks.clear, self.by_hidden, self.width, True)
        self.move_results(blocks.gather, column, self.by_hidden)
        self.add(blocks.copy, self.by_layer.shifted(self.width * LINE), self.output, self.skipped)
        for index in reversed(range(self.depth + 1)):
            by_output = self.output if index == self.depth else self.by_layer
            if index < self.depth:
                self.add(blocks.copy, by_output, self.by_hidden, self.width)
                places = self.spare, before[index], self.width, by_output
                self.add(blocks.activate_and_pull_back, *places)
                self.drop_layer(by_output, index, column)
            weight, bias = self.places[2 * index : 2 * index + 2]
            sums = self.matrix(index, column, weight.start, weight.stride)
            self.clear_sums(sums)
            self.maps.add_products(sums, by_output, read[index])
            own = bias.start.shifted(column * bias.stride * FLOAT_BYTES)
            self.clear_sums(bias._replace(start=own, outputs=1))
            self.add(blocks.add_line_sums, own, by_output, sums.outputs)
            if index:
                self.maps.pull_back(
                    self.by_hidden, self.weights(index, column), by_output, adds=True
                )


# Drawing a table takes a forward script for each column.
_forward_script, _backward_script = lru_cache(1024)(_Forward), lru_cache(16)(_Backward)


def _tables(features: Tensor, results: Sequence[Tensor]) -> list[Tensor]:
    return [features.T, *(each.flatten(0, 1).T for each in results)]


def _differentiate(
    form: Architecture,
    dropouts: Sequence[Dropout],
    saved: Tensor,
    inputs: Sequence[Tensor],
    gradients: Sequence[Tensor],
) -> list[Tensor | None]:
    features, *weights = inputs
    return [
        None,
        *launch(_backward_script(form), saved, _tables(features, gradients), weights, dropouts),
    ]


class _Networks(torch.autograd.Function):
    @staticmethod
    def forward(node: Any, call: Any, saves: bool, features: Tensor, *weights: Tensor) -> Any:
        form, dropouts, _ = node.call = call
        script, rows = _forward_script(form, saves), features.shape[1]
        results = (
            features.new_empty(len(form.reach), script.outputs, rows),
            features.new_empty(len(form.exposed), script.width, rows),
        )
        saved = room_to_save(script, features.T)
        launch(script, saved, _tables(features, results), weights, dropouts)
        node.save_for_backward(saved, features, *weights)
        return results

    @staticmethod
    def backward(node: Any, *gradients: Tensor) -> Any:
        form, dropouts, plain = node.call
        saved, *inputs = node.saved_tensors
        fused = partial(_differentiate, form, dropouts, saved)
        return None, None, *fused_or_plain_gradients(fused, plain, inputs, gradients)


def run_fused_networks(
    features: Tensor,
    weights: Sequence[Tensor],
    reach: Sequence[int],
    chosen: tuple[tuple[int, ...], ...] | None,
    exposed: Sequence[int],
    dropout: Dropout | None,
    plain: Callable[..., tuple[Tensor, Tensor]],
) -> tuple[Tensor, Tensor]:
    """The outputs and the exposed last layers, as from `plain(features, *weights)`.

    `features` gets no gradient. Sizes that do not fit together raise `Unreadable`.
    """
    require(features.ndim == 2 and all(each.ndim == 3 for each in weights[::2]))
    shapes = tuple((each.shape[1], each.shape[2]) for each in weights[::2])
    form = Architecture(
        len(features),
        tuple(reach),
        chosen,
        tuple(exposed),
        shapes,
        dropout.rate if dropout else 0.0,
    )
    call = form, [dropout] if dropout else [], plain
    dense = (each.contiguous() for each in weights)
    outputs, hidden = _Networks.apply(call, torch.is_grad_enabled(), features, *dense)
    return outputs, hidden
