"""The compiled loop that takes tiles of elements through a list of members.

The members arrive as function addresses, so any chain and depth runs in one pass over memory
with nothing new to compile. Every thread runs the same loop and takes the next free tile; a
tile's result does not depend on who computes it.
"""

from typing import Any

import numba
import numpy as np
from numba import types

from smoothflow.kernels.cpu.compiler import compile_function, once
from smoothflow.kernels.cpu.pointers import call_step, floats, integers, take_ticket
from smoothflow.kernels.cpu.steps import TILE
from smoothflow.kernels.formulas.lanes import FLOAT_BYTES, WIDTH

# A job is an array of int64 with these fields. Strides count floats.
(
    TICKET,
    STEPS,  # per member: the address of its step, that of its backward step, its first parameter
    CONSTANTS,
    MEMBERS,
    PARAMETERS,
    FINISH,
    OUTER,
    INNER,
    RAW_OUTER_STRIDE,
    RAW_INNER_STRIDE,
    RAW_PARAMETER_STRIDE,
    RAW,
    INPUT,
    VALUE,  # the result; in a backward pass, its gradient
    LOG_SLOPE,  # likewise
    BY_INPUT,  # zero in a forward pass, like the fields below
    BY_RAW,
    BY_RAW_OUTER_STRIDE,
    BY_RAW_PARAMETER_STRIDE,
    SUM_TILES,  # write one sum per tile, for parameters that a whole row shares
    KEEPS_PATH,  # each member's results follow INPUT, where a backward pass finds them again
) = range(21)
FIELDS = 21

_ROW = TILE * FLOAT_BYTES
Integer = int | np.int64


@numba.njit
def _copy(target: Integer, source: Integer, count: Integer, stride: Integer) -> None:
    into, out_of = floats(target), floats(source)
    # The common strides are spelled out so that their loops vectorise.
    if stride == 1:
        for index in range(count):
            into[index] = out_of[index]
    elif stride == 0:
        value = out_of[0]
        for index in range(count):
            into[index] = value
    else:
        for index in range(count):
            into[index] = out_of[index * stride]


@numba.njit(fastmath={"reassoc"})
def _sum_into(target: Integer, source: Integer, count: Integer) -> None:
    values, total = floats(source), np.float32(0)
    for index in range(count):
        total += values[index]
    floats(target)[0] = total


def _run(job: Any) -> None:
    members, parameters, inner = job[MEMBERS], job[PARAMETERS], job[INNER]
    steps, constants = integers(job[STEPS]), floats(job[CONSTANTS])
    is_backward = job[BY_INPUT] != 0
    scratch = np.empty((members + 2 * parameters + 4) * TILE, np.float32)
    scratch[0], scratch[1] = 1, 0
    one = np.int64(scratch.ctypes.data)
    carry = one + _ROW
    path, hop = carry + 2 * _ROW, np.int64(_ROW)
    gathered = path + (members + 1) * _ROW
    staged = gathered + parameters * _ROW
    tiles = (inner + TILE - 1) // TILE

    while True:
        ticket = take_ticket(job)
        if ticket >= job[OUTER] * tiles:
            break
        row, tile = ticket // tiles, ticket % tiles
        start = tile * TILE
        count = min(TILE, inner - start)
        here = (row * inner + start) * FLOAT_BYTES
        # A step works on whole vectors, so a ragged tile goes through the scratch rows.
        is_whole = count % WIDTH == 0

        raw = job[RAW] + (row * job[RAW_OUTER_STRIDE] + start * job[RAW_INNER_STRIDE]) * FLOAT_BYTES
        stride = job[RAW_PARAMETER_STRIDE] * FLOAT_BYTES
        if not is_whole or job[RAW_INNER_STRIDE] != 1:
            for index in range(parameters):
                _copy(gathered + index * _ROW, raw + index * stride, count, job[RAW_INNER_STRIDE])
            raw, stride = gathered, _ROW

        dense, repeated = np.int64(1), np.int64(0)
        if job[KEEPS_PATH]:
            path, hop = job[INPUT] + here, inner * FLOAT_BYTES
        else:
            _copy(path, job[INPUT] + here, count, dense)
        if not (is_backward and job[KEEPS_PATH]):
            _copy(carry, one, count, repeated)
            _copy(carry + _ROW, one + FLOAT_BYTES, count, repeated)
            for index in range(members):
                before, own = path + index * hop, raw + steps[3 * index + 2] * stride
                arguments = (count, before, before + hop, carry, own, stride, staged, stride)
                call_step(steps[3 * index], arguments, constants[index])
        if not is_backward:
            arguments = (count, path, path, carry, raw, stride, staged, stride)
            call_step(job[FINISH], arguments, constants[0])
            _copy(job[VALUE] + here, path + members * hop, count, dense)
            _copy(job[LOG_SLOPE] + here, carry, count, dense)
            continue

        _copy(carry, job[VALUE] + here, count, dense)
        _copy(carry + _ROW, job[LOG_SLOPE] + here, count, dense)
        column = tile if job[SUM_TILES] else start
        target = job[BY_RAW] + (row * job[BY_RAW_OUTER_STRIDE] + column) * FLOAT_BYTES
        target_stride = job[BY_RAW_PARAMETER_STRIDE] * FLOAT_BYTES
        is_direct = is_whole and not job[SUM_TILES]
        out, out_stride = (target, target_stride) if is_direct else (staged, np.int64(_ROW))
        for index in range(members - 1, -1, -1):
            before, first = path + index * hop, steps[3 * index + 2]
            own, own_out = raw + first * stride, out + first * out_stride
            arguments = (count, before, before + hop, carry, own, stride, own_out, out_stride)
            call_step(steps[3 * index + 1], arguments, constants[index])
        _copy(job[BY_INPUT] + here, carry, count, dense)
        if is_direct:
            continue
        for index in range(parameters):
            if job[SUM_TILES]:
                _sum_into(target + index * target_stride, staged + index * _ROW, count)
            else:
                _copy(target + index * target_stride, staged + index * _ROW, count, dense)
    # Numba frees an array after its last use, and addresses do not count as uses.
    scratch[0] = 0


@once
def compile_driver() -> Any:
    """The loop as a C function of one job."""
    return compile_function(_run, types.void(types.CPointer(types.int64)), "driver")
