"""A perceptron's arithmetic on blocks, emitted as LLVM instructions.

A block holds `WIDTH` data rows with one feature to a line, so that a line is one `Lanes`. A whole
network runs on a block without leaving the cache. All arguments are whole numbers: addresses,
counts, and strides in bytes.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from smoothflow.kernels import dropout
from smoothflow.kernels.formulas.elementary import log, logistic
from smoothflow.kernels.formulas.lanes import FLOAT_BYTES, FLOATS, INTEGERS, WIDTH, Lanes

LINE = WIDTH * FLOAT_BYTES

_SQUARE = 8


class Whole:
    """An int64 whose arithmetic emits instructions."""

    def __init__(self, builder: ir.IRBuilder, value: Any) -> None:
        self.builder, self.value = builder, value

    def like(self, other: "Whole | int") -> "Whole":
        return other if isinstance(other, Whole) else Whole(self.builder, ir.IntType(64)(other))

    def __add__(self, other: "Whole | int") -> "Whole":
        return Whole(self.builder, self.builder.add(self.value, self.like(other).value))

    def __mul__(self, other: "Whole | int") -> "Whole":
        return Whole(self.builder, self.builder.mul(self.value, self.like(other).value))

    def __mod__(self, other: int) -> "Whole":
        return Whole(self.builder, self.builder.urem(self.value, self.like(other).value))

    def compare(self, sign: str, other: "Whole | int") -> Any:
        return self.builder.icmp_signed(sign, self.value, self.like(other).value)

    def at_most(self, other: "Whole | int") -> "Whole":
        least = self.builder.select(self.compare("<", other), self.value, self.like(other).value)
        return Whole(self.builder, least)

    @contextmanager
    def counted(self, step: int = 1, start: "Whole | int" = 0) -> Iterator["Whole"]:
        """Emit a loop from `start` to below this number."""
        bounds = self.like(start).value, self.value, self.like(step).value
        with cgutils.for_range_slice(self.builder, *bounds) as (index, _):
            yield Whole(self.builder, index)

    def load(self, lanes: int = WIDTH) -> Any:
        return self.builder.load(self._pointer(ir.VectorType(ir.FloatType(), lanes)), align=4)

    def store(self, vector: Any) -> None:
        self.builder.store(vector, self._pointer(vector.type), align=4)

    def load_repeated(self, lanes: int) -> Any:
        single = self.load(1)
        return self.builder.shuffle_vector(single, single, _order([0] * lanes))

    def prefetch(self) -> None:
        """Start to bring this address into the second cache. It may be any address."""
        pointer, integer = self._pointer(ir.IntType(8)), ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [pointer.type, *[integer] * 3])
        function = cgutils.get_or_insert_function(
            self.builder.module, signature, "llvm.prefetch.p0"
        )
        self.builder.call(function, [pointer, integer(0), integer(2), integer(1)])

    def load_lanes(self) -> Lanes:
        return Lanes(self.builder, self.load())

    def _pointer(self, kind: Any) -> Any:
        return self.builder.inttoptr(self.value, kind.as_pointer())


def _order(indices: list[int]) -> Any:
    return ir.VectorType(ir.IntType(32), len(indices))(indices)


def lanes_of(builder: ir.IRBuilder, vector: Any, lanes: range) -> Any:
    return builder.shuffle_vector(vector, vector, _order(list(lanes)))


def activate(target: Whole, source: Whole, lines: Whole) -> None:
    """target = SiLU(source)."""
    with (lines * LINE).counted(LINE) as at:
        x = (source + at).load_lanes()
        (target + at).store((x * logistic(x)).value)


def activate_and_pull_back(target: Whole, source: Whole, lines: Whole, gradient: Whole) -> None:
    """As `activate`, and multiply `gradient` by the slope."""
    with (lines * LINE).counted(LINE) as at:
        x = (source + at).load_lanes()
        share = logistic(x)
        (target + at).store((x * share).value)
        slope = share + x * share * (1 - share)
        (gradient + at).store(((gradient + at).load_lanes() * slope).value)


def drop(
    target: Whole, lines: Whole, key: Whole, first_row: Whole, threshold: Whole, scale: Whole
) -> None:
    """`kernels.dropout.Dropout` in place. `key` includes the first unit; `scale` is float bits."""
    builder = target.builder

    def repeated(number: Whole) -> Any:
        single = builder.trunc(number.value, ir.IntType(32))
        first = builder.insert_element(INTEGERS(None), single, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, INTEGERS(None))

    lanes = INTEGERS([lane * dropout.ROW_STEP % 2**32 for lane in range(WIDTH)])
    rows = builder.add(repeated(key + first_row * dropout.ROW_STEP), lanes)
    least, factor = repeated(threshold), builder.bitcast(repeated(scale), FLOATS)
    with lines.counted() as line:
        bits = builder.add(rows, repeated(line * dropout.UNIT_STEP))
        for shift, multiplier in dropout.ROUNDS:
            bits = builder.xor(bits, builder.lshr(bits, INTEGERS([shift] * WIDTH)))
            bits = builder.mul(bits, INTEGERS([multiplier] * WIDTH))
        mask = builder.select(builder.icmp_unsigned(">=", bits, least), factor, FLOATS(None))
        place = target + line * LINE
        place.store(builder.fmul(place.load(), mask))


def transpose(target: Whole, target_stride: Whole, source: Whole, lines: Whole) -> None:
    """Transpose a multiple of `WIDTH` lines, in squares that rounds of interleaving turn over."""
    builder, half = target.builder, _SQUARE // 2
    orders = [
        _order([start + index // 2 + index % 2 * _SQUARE for index in range(_SQUARE)])
        for start in (0, half)
    ]
    with lines.counted(_SQUARE) as line, lines.like(WIDTH).counted(_SQUARE) as lane:
        corner = source + line * LINE + lane * FLOAT_BYTES
        parts = [(corner + index * LINE).load(_SQUARE) for index in range(_SQUARE)]
        for _ in range(half.bit_length()):
            pairs = zip(parts[:half], parts[half:], strict=True)
            parts = [builder.shuffle_vector(*pair, order) for pair in pairs for order in orders]
        for index, part in enumerate(parts):
            (target + (lane + index) * target_stride + line * FLOAT_BYTES).store(part)


def sum_of_lanes(builder: ir.IRBuilder, vector: Any) -> Any:
    lanes = vector.type.count
    while lanes := lanes // 2:
        halves = (lanes_of(builder, vector, range(start, start + lanes)) for start in (0, lanes))
        vector = builder.fadd(*halves)
    return vector


def add_line_sums(target: Whole, source: Whole, lines: Whole) -> None:
    """Add each line's sum to one number of `target`."""
    builder = target.builder
    with lines.counted() as line:
        total = sum_of_lanes(builder, (source + line * LINE).load())
        place = target + line * FLOAT_BYTES
        place.store(builder.fadd(place.load(1), total))


def rescale(line: Whole, scale: Whole, inverse: Whole) -> None:
    """Divide a line by one number or, for the `inverse`, multiply it."""
    x, factor = line.load_lanes(), Lanes(line.builder, scale.load_repeated(WIDTH))
    line.store(x.wrap(inverse.compare("!=", 0)).choose(x * factor, x / factor).value)


def standardize(line: Whole, mean: Whole, scale: Whole, log_det: Whole, inverse: Whole) -> None:
    """line = (line − mean)/scale or its `inverse`, with the log slope added to `log_det`."""
    x = line.load_lanes()
    centre, factor = (x.wrap(each.load_repeated(WIDTH)) for each in (mean, scale))
    is_inverse = x.wrap(inverse.compare("!=", 0))
    line.store(is_inverse.choose(x * factor + centre, (x - centre) / factor).value)
    change = (factor > 0).choose(log(factor), math.nan)
    log_det.store((log_det.load_lanes() + is_inverse.choose(change, -change)).value)


def add_normal_density(target: Whole, source: Whole, lines: Whole) -> None:
    """Add the standard normal's log density at each line of `source`."""
    with (lines * LINE).counted(LINE) as at:
        z = (source + at).load_lanes()
        target.store((target.load_lanes() - 0.5 * (z * z + math.log(2 * math.pi))).value)


def pull_back_normal_density(by_z: Whole, z: Whole, by_density: Whole) -> None:
    by_z.store((by_z.load_lanes() - z.load_lanes() * by_density.load_lanes()).value)


def copy_number(target: Whole, source: Whole, adds: Whole) -> None:
    builder, number = target.builder, source.load(1)
    target.store(
        builder.select(adds.compare("!=", 0), builder.fadd(target.load(1), number), number)
    )


def clear(target: Whole, lines: Whole, is_wanted: Whole) -> None:
    with (lines * is_wanted * LINE).counted(LINE) as at:
        (target + at).store(FLOATS(None))


def copy(target: Whole, source: Whole, lines: Whole) -> None:
    with (lines * LINE).counted(LINE) as at:
        (target + at).store((source + at).load())


def add(target: Whole, source: Whole, lines: Whole) -> None:
    with (lines * LINE).counted(LINE) as at:
        (target + at).store(((target + at).load_lanes() + (source + at).load_lanes()).value)


def _mover(inwards: bool, pads: bool = False) -> Callable[..., None]:
    def move(
        first_line: Whole,
        lines: Whole,
        first_feature: Whole,
        table: Whole,
        row_stride: Whole,
        feature_stride: Whole,
        first_row: Whole,
        rows_left: Whole,
    ) -> None:
        def carry(inside: Whole, outside: Whole, lanes: int) -> None:
            target, source = (inside, outside) if inwards else (outside, inside)
            target.store(source.load(lanes))

        builder = lines.builder
        is_dense = builder.and_(
            row_stride.compare("==", FLOAT_BYTES), rows_left.compare(">=", WIDTH)
        )
        with lines.counted() as index:
            line = first_line + index * LINE
            column = table + (first_feature + index) * feature_stride + first_row * row_stride
            with builder.if_else(is_dense) as (dense, scattered):
                with dense:
                    carry(line, column, WIDTH)
                with scattered:
                    if pads:
                        line.store(column.load_repeated(WIDTH))
                    with rows_left.at_most(WIDTH).counted() as row:
                        carry(line + row * FLOAT_BYTES, column + row * row_stride, 1)

    return move


# Lanes past the last row keep their zero gradient, and so add nothing.
gather, scatter = _mover(inwards=True), _mover(inwards=False)
# Or they repeat a real row. A row of zeros can lie so far out that it overflows, and 0 × ∞ is NaN.
gather_padded = _mover(inwards=True, pads=True)
