"""Matrix products on blocks, where nearly all of a network's time goes.

Each keeps a tile of its result in registers, and reads the weights where they lie. `row` is the
number of bytes from one row of a matrix to the next. `add` emits one step of a sum.
"""

from collections.abc import Callable
from typing import Any

import torch
from llvmlite import ir
from numba.core import cgutils

from smoothflow.kernels.formulas.lanes import FLOAT_BYTES, WIDTH
from smoothflow.kernels.networks.blocks import LINE, Whole, sum_of_lanes

# The tile fills 16 of AVX-512's 32 registers, or 12 of AVX2's 16.
_TILE_LINES, _TILE_LANES = (
    (8, 32) if torch.backends.cpu.get_cpu_capability() == "AVX512" else (6, 16)
)
_UNROLLED = 4
_DOT_LINES, _DOT_LANES = 4, 16
_CACHE_LINE = 64


def _add_product(builder: ir.IRBuilder, total: Any, left: Any, right: Any) -> None:
    term = builder.fmul(left, right, flags=("contract",))
    builder.store(builder.fadd(builder.load(total), term, flags=("contract",)), total)


def multiply(
    target: Whole,
    lines: Whole,
    matrix: Whole,
    row: Whole,
    source: Whole,
    depth: Whole,
    bias: Whole,
    adds: Whole,
    *,
    add: Callable[..., None] = _add_product,
) -> None:
    """target = matrix × source, plus one bias a line or, if `adds`, plus what target holds."""

    def fetch(first: Whole, step: Whole) -> None:
        (matrix + (first + _TILE_LINES) * row + step * (_TILE_LINES * FLOAT_BYTES)).prefetch()

    walk = matrix, row, FLOAT_BYTES
    _product(add, (target, LINE), lines, WIDTH, walk, (source, LINE), depth, adds, bias, fetch)


def multiply_transposed(
    target: Whole,
    lines: Whole,
    matrix: Whole,
    row: Whole,
    source: Whole,
    depth: Whole,
    adds: Whole,
    *,
    add: Callable[..., None] = _add_product,
) -> None:
    """target = matrixᵀ × source, plus what target holds if `adds`."""

    def fetch(first: Whole, step: Whole) -> None:
        (matrix + step * row + first * FLOAT_BYTES + _CACHE_LINE).prefetch()

    walk = matrix, FLOAT_BYTES, row
    _product(add, (target, LINE), lines, WIDTH, walk, (source, LINE), depth, adds, None, fetch)


def add_outer_products(
    target: Whole,
    row: Whole,
    lines: Whole,
    lanes: Whole,
    block: Whole,
    turned: Whole,
    turned_row: Whole,
    *,
    add: Callable[..., None] = _add_product,
    depth: int = WIDTH,
) -> None:
    """target += block × turned, which has a row of `lanes` numbers for each of the block's rows."""
    walk, steps = (block, depth * FLOAT_BYTES, FLOAT_BYTES), target.like(depth)
    _product(add, (target, row), lines, lanes, walk, (turned, turned_row), steps, target.like(1))


def _product(
    add: Callable[..., None],
    target: tuple[Whole, Whole | int],
    lines: Whole,
    lanes: Whole | int,
    matrix: tuple[Whole, Whole | int, Whole | int],
    source: tuple[Whole, Whole | int],
    depth: Whole,
    adds: Whole,
    bias: Whole | None = None,
    fetch: Callable[[Whole, Whole], None] | None = None,
) -> None:
    """Each operand is an address with its strides. `fetch` prefetches, by tile and step."""
    builder, zeros = lines.builder, ir.VectorType(ir.FloatType(), _TILE_LANES)(None)
    totals = [cgutils.alloca_once(builder, zeros.type) for _ in range(_TILE_LINES)]
    with (
        lines.counted(_TILE_LINES) as first,
        (lines.like(lanes) * FLOAT_BYTES).counted(_TILE_LANES * FLOAT_BYTES) as offset,
    ):
        # Past the end the last line is computed again, which needs no code for a ragged edge.
        held = [(first + index).at_most(lines + -1) for index in range(_TILE_LINES)]
        places = [target[0] + line * target[1] + offset for line in held]
        with builder.if_else(adds.compare("!=", 0)) as (adding, starting):
            with adding:
                for place, total in zip(places, totals, strict=True):
                    builder.store(place.load(_TILE_LANES), total)
            with starting:
                for line, total in zip(held, totals, strict=True):
                    start = bias and (bias + line * FLOAT_BYTES).load_repeated(_TILE_LANES)
                    builder.store(start or zeros, total)
        for place in places:
            (place + lines.like(target[1]) * _TILE_LINES).prefetch()

        def add_step(step: Whole) -> None:
            values = (source[0] + offset + step * source[1]).load(_TILE_LANES)
            for line, total in zip(held, totals, strict=True):
                weight = matrix[0] + line * matrix[1] + step * matrix[2]
                add(builder, total, weight.load_repeated(_TILE_LANES), values)

        # With a stride that is not known now, unrolled steps would need more registers than exist.
        unrolled = _UNROLLED if isinstance(matrix[2], int) else 1
        with (ragged := depth % unrolled).counted() as step:
            add_step(step)
        with depth.counted(unrolled, start=ragged) as step:
            if fetch:
                fetch(first, step)
            for index in range(unrolled):
                add_step(step + index)
        for place, total in zip(places, totals, strict=True):
            place.store(builder.load(total))


def multiply_vector(
    target: Whole,
    lines: Whole,
    matrix: Whole,
    row: Whole,
    source: Whole,
    depth: Whole,
    bias: Whole,
) -> None:
    """`multiply` for one row, whose numbers lie side by side in `source` and `target`."""
    builder = target.builder
    ragged, zeros = depth % _DOT_LANES, ir.VectorType(ir.FloatType(), _DOT_LANES)(None)
    with lines.counted(_DOT_LINES) as first:
        held = [(first + index).at_most(lines + -1) for index in range(_DOT_LINES)]
        starts = [(bias + line * FLOAT_BYTES).load(1) for line in held]
        singles = [cgutils.alloca_once_value(builder, start) for start in starts]
        vectors = [cgutils.alloca_once_value(builder, zeros) for _ in held]
        for totals, lanes, start, end in (
            (singles, 1, 0, ragged),
            (vectors, _DOT_LANES, ragged, depth),
        ):
            with end.counted(lanes, start=lines.like(start)) as step:
                values = (source + step * FLOAT_BYTES).load(lanes)
                for line, total in zip(held, totals, strict=True):
                    weights = matrix + line * row + step * FLOAT_BYTES
                    if lanes > 1:
                        (weights + row * (2 * _DOT_LINES)).prefetch()
                    _add_product(builder, total, weights.load(lanes), values)
        for line, single, vector in zip(held, singles, vectors, strict=True):
            rest = sum_of_lanes(builder, builder.load(vector))
            (target + line * FLOAT_BYTES).store(builder.fadd(builder.load(single), rest))
