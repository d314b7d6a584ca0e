"""Clipping, AdamW's update and the running average, in one pass over flat buffers.

`training.optimizers.AdamW` states the formulas.
"""

from array import array
from collections.abc import Sequence
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from smoothflow.kernels.cpu import threads
from smoothflow.kernels.cpu.compiler import compile_function, once
from smoothflow.kernels.cpu.pointers import take_ticket
from smoothflow.kernels.formulas.lanes import FLOAT_BYTES, WIDTH, Lanes
from smoothflow.kernels.memory import addresses, require

# A job is an array of int64: these fields, and then the five buffers' addresses.
TICKET, START, END, FACTORS, BUFFERS = range(5)
_BYTES_PER_TICKET = 2**15
_BYTES_PER_THREAD = 2**16
# A moment that fades below this is cleared, before it becomes a slow subnormal number.
_NEGLIGIBLE = 1e-35


def _formulas(tensors: list[Lanes], factors: list[Lanes]) -> list[Lanes]:
    gradient, weight, mean, square, average = tensors
    clip, mean_share, square_share, shrink, rate, epsilon, average_share = factors
    gradient = gradient * clip
    mean = mean + (gradient - mean) * mean_share
    square = square + (gradient * gradient - square) * square_share
    weight = weight * shrink - rate * mean / (square.sqrt() + epsilon)
    mean, square = ((abs(each) < _NEGLIGIBLE).choose(0, each) for each in (mean, square))
    return [weight, mean, square, average + (weight - average) * average_share]


def _update_piece_intrinsic(typing: Any, job: Any, start: Any, end: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        job, start, end = values
        first, *buffers = (
            builder.load(builder.gep(job, [start.type(at)])) for at in range(FACTORS, BUFFERS + 5)
        )
        numbers = builder.inttoptr(first, context.get_value_type(types.float32).as_pointer())
        factors = [
            Lanes.repeat(builder, builder.load(builder.gep(numbers, [start.type(at)])))
            for at in range(7)
        ]
        step = start.type(WIDTH * FLOAT_BYTES)
        with cgutils.for_range_slice(builder, start, end, step) as (offset, _):
            places = [builder.add(buffer, offset) for buffer in buffers]
            results = _formulas([Lanes.load(builder, place) for place in places], factors)
            for result, place in zip(results, places[1:], strict=True):
                result.store(place)

    return types.void(job, types.int64, types.int64), generate


_update_piece: Any = intrinsic(_update_piece_intrinsic)


def _update(job: Any) -> None:
    while True:
        start = job[START] + take_ticket(job) * _BYTES_PER_TICKET
        if start >= job[END]:
            break
        _update_piece(job, start, min(start + _BYTES_PER_TICKET, job[END]))


@once
def _compile() -> Any:
    return compile_function(_update, types.void(types.CPointer(types.int64)), "update")


def update(buffers: Sequence[Tensor], part: slice, factors: Sequence[float]) -> None:
    """Step the `part` of the gradients, weights, two moments and average that are the `buffers`.

    `factors` are listed in `_formulas`. The part must be made of whole vectors.
    """
    size = len(buffers[0])
    require(0 <= part.start <= part.stop <= size and part.start % WIDTH == part.stop % WIDTH == 0)
    numbers, start, end = array("f", factors), part.start * FLOAT_BYTES, part.stop * FLOAT_BYTES
    fields = [0, start, end, numbers.buffer_info()[0], *addresses(buffers, [(size,)] * 5)]
    threads.run(_compile().address, fields, (end - start) // _BYTES_PER_THREAD)
