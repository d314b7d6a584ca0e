"""What every script of a network is made of: tables, linear maps and their gradients."""

from array import array
from collections.abc import Callable, Sequence
from typing import NamedTuple

from smoothflow.kernels.formulas.lanes import FLOAT_BYTES, WIDTH
from smoothflow.kernels.networks import blocks
from smoothflow.kernels.networks.blocks import LINE
from smoothflow.kernels.networks.interpreter import FIELDS, Argument, Script

# The fields that follow the interpreter's own. Each block has lines in SAVED, which a forward pass
# leaves for the backward one, and in CARRIED, which start at zero and last for one pass.
ROWS, SAVED, CARRIED = range(FIELDS, FIELDS + 3)
# A table takes three fields: its address, and its strides between rows and between features.
*TABLES, WEIGHTS = range(CARRIED + 1, CARRIED + 14, 3)

_NOTHING = array("f", [0.0])
_ZERO = _NOTHING.buffer_info()[0]


def padded(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


def lines_from(first: Argument, count: int) -> list[Argument]:
    return [first.shifted(index * LINE) for index in range(count)]


class Matrix(NamedTuple):
    """A linear map's weights, or the sums of their gradients, with `stride` numbers to a row."""

    start: Argument
    outputs: int
    inputs: int
    stride: int


class NetworkScript(Script):
    """A transposition reads whole squares, so every buffer needs `WIDTH` lines to spare."""

    saved_lines = carried_lines = 0

    def __init__(self) -> None:
        super().__init__()
        self.turned = self.reserve(WIDTH)
        self.first_sum = 0
        self.sums: list[tuple[tuple[int, ...], tuple[int, ...], int]] = []
        """The shape, strides and offset of each weight's gradient, counted from `first_sum`."""

    def move(
        self, operation: Callable[..., None], lines: Sequence[Argument], table: int, first: int = 0
    ) -> None:
        place = [Argument(field) for field in range(table, table + 3)]
        rows = Argument(per_block=WIDTH), Argument(ROWS, per_block=-WIDTH)
        for feature, line in enumerate(lines, first):
            self.add(operation, line, feature, *place, *rows)

    def apply(self, target: Argument, matrix: Matrix, bias: Argument, source: Argument) -> None:
        weights = matrix.start, matrix.stride * FLOAT_BYTES, FLOAT_BYTES
        product = *weights, source, matrix.inputs, bias, FLOAT_BYTES, False
        self.add(blocks.multiply, target, LINE, matrix.outputs, *product)

    def pull_back(self, target: Argument, matrix: Matrix, source: Argument, adds: bool) -> None:
        """The gradients of a linear map's inputs, from those of its outputs."""
        weights = matrix.start, FLOAT_BYTES, matrix.stride * FLOAT_BYTES
        product = *weights, source, matrix.outputs, _ZERO, 0, adds
        self.add(blocks.multiply, target, LINE, matrix.inputs, *product)

    def reserve_sums(self, *shape: int) -> tuple[Argument, tuple[tuple[int, ...], int]]:
        """Room for a gradient in each thread's workspace, and its strides and offset."""
        self.first_sum = self.first_sum or self.workspace_bytes
        strides = [1, padded(shape[-1])]
        for side in shape[-2::-1]:
            strides.append(side * strides[-1])
        place = self.reserve(strides.pop() // WIDTH)
        return place, (tuple(strides[::-1]), (place.offset - self.first_sum) // FLOAT_BYTES)

    def add_products(self, sums: Matrix, by_output: Argument, source: Argument) -> None:
        """Add the products of each line of `by_output` with each line of `source`."""
        for start in range(0, sums.inputs, WIDTH):
            self.add(blocks.transpose, self.turned, source.shifted(start * LINE))
            target = sums.start.shifted(start * FLOAT_BYTES), sums.stride * FLOAT_BYTES
            product = by_output, LINE, FLOAT_BYTES, self.turned, WIDTH, _ZERO, 0, True
            self.add(blocks.multiply, *target, sums.outputs, *product)
