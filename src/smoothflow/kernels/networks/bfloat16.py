"""A linear map's products in bfloat16, for processors with AVX-512's dot product of pairs.

That instruction multiplies two pairs of bfloat16 numbers in each lane, and adds both products to a
float32 sum. So with neighbours along the depth packed into one 32-bit word, a product is the
float32 one at half the depth. Weights and activations stay in float32, and are packed in passing.
"""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

from smoothflow.kernels.cpu.compiler import once
from smoothflow.kernels.formulas.lanes import FLOAT_BYTES, INTEGERS, WIDTH
from smoothflow.kernels.networks import blocks, products
from smoothflow.kernels.networks.blocks import LINE, Whole, lanes_of
from smoothflow.kernels.networks.interpreter import IS_FIRST, Argument, Script, compile_operation
from smoothflow.kernels.networks.launch import launch
from smoothflow.kernels.networks.linear_maps import PANEL, LinearMaps, Matrix, padded
from smoothflow.kernels.networks.script import TABLES, WEIGHTS, NetworkScript

_INSTRUCTION, _REGISTER = "llvm.x86.avx512bf16.dpbf16ps.512", 16
_HALF, _UPPER = 16, 0xFFFF0000
_LEAST_GAIN = 1.25


def has_instruction() -> bool:
    """Whether the processor that Numba compiles for multiplies pairs of bfloat16 numbers."""
    return "+avx512bf16" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def _words(builder: ir.IRBuilder, vector: Any) -> Any:
    return builder.bitcast(vector, ir.VectorType(ir.IntType(32), vector.type.count))


def _all(vector: Any, number: int) -> Any:
    return vector.type([number] * vector.type.count)


def _rounded(place: Whole) -> Any:
    """A line's numbers as words whose upper halves are the nearest bfloat16."""
    builder, floats = place.builder, place.load()
    nearest = builder.add(_words(builder, floats), INTEGERS([2 ** (_HALF - 1)] * WIDTH))
    return builder.select(builder.fcmp_unordered("uno", floats, floats), _all(nearest, -1), nearest)


def _paired(builder: ir.IRBuilder, first: Any, second: Any) -> Any:
    return builder.or_(
        builder.lshr(first, _all(first, _HALF)), builder.and_(second, _all(second, _UPPER))
    )


def pack_along(target: Whole, source: Whole, numbers: Whole, is_wanted: Whole) -> None:
    """Pair each number with the next."""
    with (numbers * is_wanted).counted(WIDTH) as at:
        words = _rounded(source + at * FLOAT_BYTES)
        halves = (lanes_of(target.builder, words, range(start, WIDTH, 2)) for start in (0, 1))
        (target + at * (FLOAT_BYTES // 2)).store(_paired(target.builder, *halves))


def pack_across(target: Whole, source: Whole, pairs: Whole, row: Whole, is_wanted: Whole) -> None:
    """Pair each row of `row` bytes with the next."""
    with (pairs * is_wanted).counted() as pair, row.counted(LINE) as at:
        first = source + pair * row * 2 + at
        both = _paired(target.builder, _rounded(first), _rounded(first + row))
        (target + pair * row + at).store(both)


def _dot_of_pairs(builder: ir.IRBuilder, sums: Any, left: Any, right: Any) -> Any:
    """The instruction, on one register."""
    if has_instruction():
        signature = ir.FunctionType(sums.type, [sums.type, left.type, right.type])
        function = cgutils.get_or_insert_function(builder.module, signature, _INSTRUCTION)
        return builder.call(function, [sums, left, right])
    # Its arithmetic spelled out, so that any processor can test the scripts.
    for unpack, constant in (builder.and_, _UPPER), (builder.shl, _HALF):
        factors = (unpack(each, _all(each, constant)) for each in (left, right))
        term = builder.fmul(*(builder.bitcast(each, sums.type) for each in factors))
        sums = builder.fadd(sums, term)
    return sums


def _add_pairs(builder: ir.IRBuilder, total: Any, left: Any, right: Any) -> None:
    operands = builder.load(total), _words(builder, left), _words(builder, right)
    lanes = operands[0].type.count
    # A line of a tile takes one register or two.
    parts = [range(start, start + _REGISTER) for start in range(0, lanes, _REGISTER)]
    registers = [
        _dot_of_pairs(builder, *(lanes_of(builder, each, part) for each in operands))
        for part in parts
    ]
    order = ir.VectorType(ir.IntType(32), lanes)(list(range(lanes)))
    builder.store(builder.shuffle_vector(registers[0], registers[-1], order), total)


OPERATIONS: dict[str, Callable[..., None]] = {
    "pack_along": pack_along,
    "pack_across": pack_across,
    "multiply_pairs": partial(products.multiply, add=_add_pairs),
    "multiply_transposed_pairs": partial(products.multiply_transposed, add=_add_pairs),
    "add_outer_pairs": partial(products.add_outer_products, add=_add_pairs, depth=WIDTH // 2),
}


class Bfloat16Maps(LinearMaps):
    """Adds products in bfloat16 to a script, where a map's inputs are whole vectors of weights.

    The others, such as a first layer's on a few features, stay in float32.
    """

    def __init__(self, script: Script) -> None:
        super().__init__(script)
        self.panel = script.reserve_uncleared(PANEL)

    def _add(self, name: str, *arguments: Argument | int) -> None:
        self.script.add(compile_operation(name, OPERATIONS[name]).address, *arguments)

    def _room_for(self, numbers: int) -> Argument:
        return self.script.reserve_uncleared(padded(numbers // 2) // WIDTH)

    def apply(self, target: Argument, matrix: Matrix, bias: Argument, source: Argument) -> None:
        if not _has_whole_rows(matrix):
            super().apply(target, matrix, bias, source)
            return
        size, pairs = matrix.outputs * matrix.inputs, matrix.inputs // 2
        packed = self._room_for(size)
        self._add("pack_along", packed, matrix.start, size, Argument(IS_FIRST))
        for first in range(0, pairs, PANEL):
            depth = min(PANEL, pairs - first)
            self._add(
                "pack_across", self.panel, source.shifted(2 * first * LINE), depth, LINE, True
            )
            weights = matrix.outputs, packed.shifted(first * FLOAT_BYTES), matrix.row // 2
            self._add("multiply_pairs", target, *weights, self.panel, depth, bias, first > 0)

    def pull_back(self, target: Argument, matrix: Matrix, source: Argument, adds: bool) -> None:
        pairs = matrix.outputs // 2 if _has_whole_rows(matrix) else 0
        packed = self._room_for(2 * pairs * matrix.inputs)
        self._add("pack_across", packed, matrix.start, pairs, matrix.row, Argument(IS_FIRST))
        for first in range(0, pairs, PANEL):
            depth = min(PANEL, pairs - first)
            self._add(
                "pack_across", self.panel, source.shifted(2 * first * LINE), depth, LINE, True
            )
            weights = matrix.inputs, packed.shifted(first * matrix.row), matrix.row
            self._add(
                "multiply_transposed_pairs", target, *weights, self.panel, depth, adds or first > 0
            )
        done = 2 * pairs
        rest = matrix._replace(
            start=matrix.start.shifted(done * matrix.row), outputs=matrix.outputs - done
        )
        super().pull_back(target, rest, source.shifted(done * LINE), adds or done > 0)

    def add_turned_products(self, sums: Matrix, by_output: Argument, turned_row: int) -> None:
        # Each pair of rows is read before it is overwritten.
        self._add("pack_across", self.turned, self.turned, WIDTH // 2, turned_row, True)
        for first in range(0, sums.outputs, 2 * PANEL):
            lines = min(2 * PANEL, sums.outputs - first)
            self._add(
                "pack_along", self.panel, by_output.shifted(first * LINE), lines * WIDTH, True
            )
            target = sums.start.shifted(first * sums.row), sums.row, lines, sums.inputs
            self._add("add_outer_pairs", *target, self.panel, self.turned, turned_row)


def _has_whole_rows(matrix: Matrix) -> bool:
    return matrix.inputs == matrix.stride > 0 and matrix.inputs % WIDTH == 0


class _Trial:
    """A hidden layer's product on a batch of small whole numbers, which bfloat16 holds exactly."""

    def __init__(self, maps: type[LinearMaps]) -> None:
        script = self.script = NetworkScript([PANEL, PANEL, 0, 0], [(PANEL, PANEL), (PANEL,)], maps)
        source, target = script.reserve(PANEL), script.reserve(PANEL)
        script.move(blocks.gather, source, PANEL, TABLES[0])
        matrix = Matrix(Argument(WEIGHTS), PANEL, PANEL, PANEL)
        script.maps.apply(target, matrix, Argument(WEIGHTS + 1), source)
        script.move(blocks.scatter, target, PANEL, TABLES[1])
        script.end_section()
        self.weights = [_whole_numbers(*shape) for shape in script.weight_shapes]
        self.rows = _whole_numbers(PANEL, 16 * WIDTH * torch.get_num_threads()).T
        self.result, self.seconds = torch.empty_like(self.rows), math.inf

    def run(self) -> None:
        began = time.perf_counter()
        launch(self.script, None, [self.rows, self.result], self.weights, [])
        self.seconds = min(self.seconds, time.perf_counter() - began)


def _whole_numbers(*shape: int) -> torch.Tensor:
    return torch.arange(math.prod(shape), dtype=torch.float32, device="cpu").view(shape) % 7 - 3


@once
def pays() -> bool:
    """Whether products in bfloat16 are right and faster here.

    Some processors have the instruction, but at half the rate.
    """
    if not has_instruction():
        return False
    exact, paired = _Trial(LinearMaps), _Trial(Bfloat16Maps)
    for _ in range(20):
        exact.run()
        paired.run()
    return torch.equal(exact.result, paired.result) and exact.seconds > _LEAST_GAIN * paired.seconds
