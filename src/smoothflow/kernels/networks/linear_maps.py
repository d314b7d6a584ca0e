"""The three products of a linear map, as operations of a script."""

from typing import NamedTuple

from smoothflow.kernels.formulas.lanes import FLOAT_BYTES, WIDTH
from smoothflow.kernels.networks import blocks, products
from smoothflow.kernels.networks.blocks import LINE
from smoothflow.kernels.networks.interpreter import Argument, Script

PANEL = 128
"""A product takes this many lines of a block at a time, which then stay in the first cache."""


def padded(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


class Matrix(NamedTuple):
    """A linear map's weights, or the sums of their gradients, with `stride` numbers to a row."""

    start: Argument
    outputs: int
    inputs: int
    stride: int

    @property
    def row(self) -> int:
        """The bytes from one row to the next."""
        return self.stride * FLOAT_BYTES


class LinearMaps:
    """Adds products in float32 to a script."""

    def __init__(self, script: Script) -> None:
        self.script, self.turned = script, script.reserve_uncleared(PANEL)

    def apply(self, target: Argument, matrix: Matrix, bias: Argument, source: Argument) -> None:
        """target = matrix × source + bias."""
        for first in range(0, max(1, matrix.inputs), PANEL):
            weights = matrix.outputs, matrix.start.shifted(first * FLOAT_BYTES), matrix.row
            panel = source.shifted(first * LINE), min(PANEL, matrix.inputs - first)
            self.script.add(products.multiply, target, *weights, *panel, bias, first > 0)

    def pull_back(self, target: Argument, matrix: Matrix, source: Argument, adds: bool) -> None:
        """The gradients of a linear map's inputs, from those of its outputs."""
        for first in range(0, matrix.outputs, PANEL):
            weights = matrix.inputs, matrix.start.shifted(first * matrix.row), matrix.row
            panel = source.shifted(first * LINE), min(PANEL, matrix.outputs - first)
            self.script.add(
                products.multiply_transposed, target, *weights, *panel, adds or first > 0
            )

    def add_products(self, sums: Matrix, by_output: Argument, source: Argument) -> None:
        """Add the products of each line of `by_output` with each line of `source`.

        A transposition reads whole squares, so `source` needs `WIDTH` lines to spare.
        """
        for start in range(0, sums.inputs, PANEL):
            lanes = min(PANEL, sums.inputs - start)
            row = padded(lanes) * FLOAT_BYTES
            panel = source.shifted(start * LINE), padded(lanes)
            self.script.add(blocks.transpose, self.turned, row, *panel)
            part = sums._replace(start=sums.start.shifted(start * FLOAT_BYTES), inputs=lanes)
            self.add_turned_products(part, by_output, row)

    def add_turned_products(self, sums: Matrix, by_output: Argument, turned_row: int) -> None:
        target = sums.start, sums.row, sums.outputs, sums.inputs
        self.script.add(products.add_outer_products, *target, by_output, self.turned, turned_row)
