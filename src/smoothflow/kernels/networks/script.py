"""What every script of a network is made of: tables, linear maps and their gradients."""

from array import array
from collections.abc import Callable, Sequence
from typing import NamedTuple

from smoothflow.kernels import dropout
from smoothflow.kernels.formulas.lanes import FLOAT_BYTES, WIDTH
from smoothflow.kernels.networks import blocks
from smoothflow.kernels.networks.blocks import LINE
from smoothflow.kernels.networks.interpreter import FIELDS, Argument, Script
from smoothflow.kernels.networks.sums import Sum

# The fields that follow the interpreter's own. Each block has lines in SAVED, which a forward pass
# leaves for the backward one, and in CARRIED, which start at zero and last for one pass.
ROWS, SAVED, CARRIED = range(FIELDS, FIELDS + 3)
# A table takes three fields: its address, and its strides between rows and between features.
# Each weight's address follows from WEIGHTS on, and then the key of each dropout mask.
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

    def as_sum(self) -> Sum:
        return Sum(self.start.offset, self.outputs, self.inputs, self.stride, 1)


class NetworkScript(Script):
    """A transposition reads whole squares, so every buffer needs `WIDTH` lines to spare."""

    saved_lines = carried_lines = 0

    def __init__(
        self, table_features: Sequence[int], weight_shapes: Sequence[tuple[int, ...]]
    ) -> None:
        """A launch holds its tensors to these sizes, and the script must stay within them."""
        super().__init__()
        self.table_features, self.weight_shapes = table_features, weight_shapes
        self.turned = self.reserve(WIDTH)
        self.sums: list[Sum] = []
        """Where each weight's gradient is summed, if the script does that."""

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

    def drop(self, target: Argument, units: range, mask: int, rate: float) -> None:
        """Apply the launch's dropout mask of number `mask` to the lines of these `units`."""
        if rate:
            key = Argument(WEIGHTS + len(self.weight_shapes) + mask, units[0] * dropout.UNIT_STEP)
            (scale,) = array("i", array("f", [1 / (1 - rate)]).tobytes())
            rule = Argument(per_block=WIDTH), dropout.threshold(rate), scale
            self.add(blocks.drop, target, len(units), key, *rule)

    def reserve_sums(self, rows: int, columns: int) -> Matrix:
        """Room for a gradient in each thread's workspace."""
        return Matrix(self.reserve(rows * padded(columns) // WIDTH), rows, columns, padded(columns))

    def add_products(self, sums: Matrix, by_output: Argument, source: Argument) -> None:
        """Add the products of each line of `by_output` with each line of `source`."""
        for start in range(0, sums.inputs, WIDTH):
            self.add(blocks.transpose, self.turned, source.shifted(start * LINE))
            target = sums.start.shifted(start * FLOAT_BYTES), sums.stride * FLOAT_BYTES
            product = by_output, LINE, FLOAT_BYTES, self.turned, WIDTH, _ZERO, 0, True
            self.add(blocks.multiply, *target, sums.outputs, *product)
