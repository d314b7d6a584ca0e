"""What every script of a network is made of: tables, linear maps and their gradients."""

from array import array
from collections.abc import Callable, Sequence
from typing import NamedTuple

from smoothflow.kernels import dropout
from smoothflow.kernels.formulas.lanes import FLOAT_BYTES, WIDTH
from smoothflow.kernels.networks import blocks, products
from smoothflow.kernels.networks.blocks import LINE
from smoothflow.kernels.networks.interpreter import FIELDS, Argument, Script
from smoothflow.kernels.networks.sums import Sum

# The fields that follow the interpreter's own. Each block has lines in SAVED, which a forward pass
# leaves for the backward one, and in CARRIED, which start at zero and last for one pass.
ROWS, SAVED, CARRIED = range(FIELDS, FIELDS + 3)
# A table takes three fields: its address, and its strides between rows and between features.
# Each weight's address follows from WEIGHTS on, and then the key of each dropout mask.
*TABLES, WEIGHTS = range(CARRIED + 1, CARRIED + 14, 3)

# A product takes this many lines of a block at a time, which then stay in the first cache.
_PANEL = 128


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
        self, table_features: Sequence[int | None], weight_shapes: Sequence[tuple[int, ...]]
    ) -> None:
        """A launch holds its tensors to these sizes, and the script must stay within them.

        A table whose number of features is None is a vector, with one number for each row.
        """
        super().__init__()
        self.table_features, self.weight_shapes = table_features, weight_shapes
        self.turned = self.reserve(_PANEL)
        self.sums: list[Sum] = []
        """Where each weight's gradient is summed, if the script does that."""

    def carry(self, lines: int) -> Argument:
        """Give each block this many lines in CARRIED."""
        self.carried_lines, place = lines, Argument(CARRIED, 0, lines * LINE)
        self.add(blocks.clear, place, lines, True)
        return place

    def move(
        self, operation: Callable[..., None], lines: Sequence[Argument], table: int, first: int = 0
    ) -> None:
        place = [Argument(field) for field in range(table, table + 3)]
        rows = Argument(per_block=WIDTH), Argument(ROWS, per_block=-WIDTH)
        for feature, line in enumerate(lines, first):
            self.add(operation, line, feature, *place, *rows)

    def apply(self, target: Argument, matrix: Matrix, bias: Argument, source: Argument) -> None:
        for first in range(0, max(1, matrix.inputs), _PANEL):
            weights = matrix.start.shifted(first * FLOAT_BYTES), matrix.stride * FLOAT_BYTES
            panel = source.shifted(first * LINE), min(_PANEL, matrix.inputs - first)
            self.add(products.multiply, target, matrix.outputs, *weights, *panel, bias, first > 0)

    def pull_back(self, target: Argument, matrix: Matrix, source: Argument, adds: bool) -> None:
        """The gradients of a linear map's inputs, from those of its outputs."""
        row = matrix.stride * FLOAT_BYTES
        for first in range(0, matrix.outputs, _PANEL):
            weights = matrix.start.shifted(first * row), row
            panel = source.shifted(first * LINE), min(_PANEL, matrix.outputs - first)
            product = target, matrix.inputs, *weights, *panel
            self.add(products.multiply_transposed, *product, adds or first > 0)

    def drop(self, target: Argument, units: range, mask: int, rate: float) -> None:
        """Apply the launch's dropout mask of number `mask` to the lines of these `units`."""
        if rate:
            key = Argument(WEIGHTS + len(self.weight_shapes) + mask, units[0] * dropout.UNIT_STEP)
            (scale,) = array("i", array("f", [1 / (1 - rate)]).tobytes())
            rule = Argument(per_block=WIDTH), dropout.threshold(rate), scale
            self.add(blocks.drop, target, len(units), key, *rule)

    def reserve_sums(self, rows: int, columns: int) -> Matrix:
        """Room for a gradient in each thread's workspace, which `clear_sums` must zero."""
        place = self.reserve_uncleared(rows * padded(columns) // WIDTH)
        return Matrix(place, rows, columns, padded(columns))

    def clear_sums(self, sums: Matrix) -> None:
        self.clear_once(sums.start, sums.outputs * sums.stride // WIDTH)

    def add_products(self, sums: Matrix, by_output: Argument, source: Argument) -> None:
        """Add the products of each line of `by_output` with each line of `source`."""
        self.clear_sums(sums)
        for start in range(0, sums.inputs, _PANEL):
            lanes = min(_PANEL, sums.inputs - start)
            row = padded(lanes) * FLOAT_BYTES
            for lane in range(0, lanes, WIDTH):
                square = source.shifted((start + lane) * LINE)
                self.add(blocks.transpose, self.turned.shifted(lane * FLOAT_BYTES), row, square)
            target = sums.start.shifted(start * FLOAT_BYTES), sums.stride * FLOAT_BYTES
            sizes = sums.outputs, lanes
            self.add(products.add_outer_products, *target, *sizes, by_output, self.turned, row)
