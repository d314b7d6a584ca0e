"""Turn a member's formulas into machine code for one tile of elements."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from smoothflow.kernels.cpu.compiler import compile_function, once
from smoothflow.kernels.formulas import analytic, elementary, spline
from smoothflow.kernels.formulas.calculus import FusedMember, backward
from smoothflow.kernels.formulas.lanes import FLOAT_BYTES, WIDTH, Lanes

TILE = 256
"""Elements per tile: few enough that a stack's intermediate values stay in the first cache."""

KINDS: dict[str, type[FusedMember]] = {
    "affine": analytic.Affine,
    "cubic_conjugation": analytic.CubicConjugation,
    "cubic_rational": analytic.CubicRational,
    "sinh_conjugation": analytic.SinhConjugation,
    "spline": spline.Spline,
}

# count, then addresses and byte strides: before, after, carry, raw, its stride, out, its stride.
STEP_ARGUMENTS = types.UniTuple(types.int64, 8)


@once
def compile_step(kind: str, n_params: int, inverse: bool, gradient: bool) -> Any:
    """One member applied to a tile, or its backward pass. The kind "finish" takes the logarithm.

    `carry` holds two rows of a tile. Going forward they are the mantissa and exponent of the
    product of the slopes so far, which cannot overflow and needs one logarithm at the end. Going
    backward they are the gradients of the value and of the log slope.
    """

    def step(
        count: int,
        before: int,
        after: int,
        carry: int,
        raw: int,
        raw_stride: int,
        out: int,
        out_stride: int,
        constant: float,
    ) -> None:
        arguments = (count, before, after, carry, raw, raw_stride, out, out_stride)
        _emit_step(kind, n_params, inverse, gradient, arguments, constant)

    name = f"{kind}_{n_params}" + "_inverse" * inverse + "_gradient" * gradient
    return compile_function(step, types.void(*STEP_ARGUMENTS, types.float32), name)


@intrinsic(prefer_literal=True)
def _emit_step_intrinsic(
    typing: Any, kind: Any, n_params: Any, inverse: Any, gradient: Any, places: Any, constant: Any
) -> Any:
    choices = [each.literal_value for each in (kind, n_params, inverse, gradient)]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        count, *addresses = cgutils.unpack_tuple(builder, values[4])
        repeated = Lanes.repeat(builder, values[5])
        with cgutils.for_range_slice(builder, count.type(0), count, count.type(WIDTH)) as (
            start,
            _,
        ):
            _emit_lanes(builder, start, addresses, repeated, *choices)

    return types.void(kind, n_params, inverse, gradient, STEP_ARGUMENTS, types.float32), generate


_emit_step: Any = _emit_step_intrinsic


def _emit_lanes(
    builder: Any,
    start: Any,
    addresses: list[Any],
    constant: Lanes,
    kind: str,
    n_params: int,
    inverse: bool,
    gradient: bool,
) -> None:
    before, after, carry, raw, raw_stride, out, out_stride = addresses
    integer = start.type

    def at(base: Any, row: int = 0, stride: Any = None) -> Any:
        down = builder.mul(integer(row), stride or integer(TILE * FLOAT_BYTES))
        return builder.add(builder.add(base, down), builder.mul(start, integer(FLOAT_BYTES)))

    first, second = Lanes.load(builder, at(carry)), Lanes.load(builder, at(carry, 1))
    if kind == "finish":
        elementary.log_of_split(first, second).store(at(carry))
        return
    parameters = [Lanes.load(builder, at(raw, row, raw_stride)) for row in range(n_params)]
    member, value = KINDS[kind](parameters, constant), Lanes.load(builder, at(before))
    if gradient:
        result = Lanes.load(builder, at(after))
        by_input, by_raw = backward(member, value, result, first, second, inverse)
        by_input.store(at(carry))
        for row, each in enumerate(by_raw):
            each.store(at(out, row, out_stride))
    else:
        result, slope = member.apply(value, inverse)
        mantissa, exponent = elementary.split(first * slope)
        result.store(at(after))
        mantissa.store(at(carry))
        (second + exponent).store(at(carry, 1))
