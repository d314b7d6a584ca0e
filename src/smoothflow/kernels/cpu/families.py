"""Hand tensors to the compiled loop."""

from array import array
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from smoothflow.kernels.cpu import driver, threads
from smoothflow.kernels.cpu.compiler import once
from smoothflow.kernels.cpu.steps import TILE, compile_step
from smoothflow.kernels.layout import Layout, dense, empty
from smoothflow.kernels.member import Member
from smoothflow.kernels.memory import strided_address

# A member takes about 1.5 ns an element, and waking the threads about 3 µs.
_WORK_PER_THREAD = 4096


class _Program(NamedTuple):
    header: list[int]
    """The job's fields from TICKET to FINISH."""
    tables: tuple["array[int]", "array[float]"]
    """What the header points at, kept alive."""


@once
def program_of(members: tuple[Member, ...], inverse: bool, gradient: bool) -> _Program:
    *firsts, parameters = accumulate((member.n_params for member in members), initial=0)
    ordered = list(zip(members, firsts, strict=True))[:: -1 if inverse else 1]
    steps = array("q")
    for (kind, n_params, _), first in ordered:
        back = compile_step(kind, n_params, inverse, True).address if gradient else 0
        steps.extend([compile_step(kind, n_params, inverse, False).address, back, first])
    constants = array("f", [member.constant for member, _ in ordered])
    finish = compile_step("finish", 0, False, False).address
    addresses = [steps.buffer_info()[0], constants.buffer_info()[0]]
    return _Program([0, *addresses, len(members), parameters, finish], (steps, constants))


def _launch(program: _Program, layout: Layout, raw: Tensor, rest: list[int]) -> None:
    start = strided_address(raw, (*raw.shape[:-1], program.header[driver.PARAMETERS]))
    fields = [*program.header, layout.outer, layout.inner, *layout.raw_strides, start, *rest]
    fields += [0] * (driver.FIELDS - len(fields))
    work = layout.outer * layout.inner * fields[driver.PARAMETERS] // 3
    threads.run(driver.compile_driver().address, fields, work // _WORK_PER_THREAD)


def evaluate(
    members: tuple[Member, ...], inverse: bool, layout: Layout, value: Tensor, raw: Tensor
) -> tuple[Tensor, Tensor]:
    """The mapped value and its log slope."""
    result, log_slope = empty(raw, layout), empty(raw, layout)
    tensors = [dense(value, layout), result, log_slope]
    addresses = [strided_address(each, layout.shape) for each in tensors]
    _launch(program_of(members, inverse, False), layout, raw, addresses)
    return result, log_slope


def differentiate(
    members: tuple[Member, ...],
    inverse: bool,
    layout: Layout,
    value: Tensor,
    raw: Tensor,
    by_result: Tensor,
    by_log_slope: Tensor,
) -> tuple[Tensor, Tensor]:
    """The gradients of `value` and `raw`, in shapes that still broadcast to the result's."""
    outer, parameters = layout.outer, raw.shape[-1]
    columns = -(-layout.inner // TILE) if layout.is_shared else layout.inner
    # In the order that raw has in memory, which is the order that its network wants back.
    if layout.raw_strides[0] > layout.raw_strides[2]:
        buffer = raw.new_empty(outer, parameters, columns)
    else:
        buffer = raw.new_empty(parameters, outer, columns).transpose(0, 1)
    by_value = empty(raw, layout)
    inputs = [dense(tensor, layout) for tensor in (value, by_result, by_log_slope)]
    rest = [strided_address(each, layout.shape) for each in (*inputs, by_value)]
    rest += [strided_address(buffer, buffer.shape), *buffer.stride()[:2], layout.is_shared]
    _launch(program_of(members, inverse, True), layout, raw, rest)

    shape = list(layout.shape)
    if layout.is_shared:
        buffer = torch.sum(buffer, -1)
        shape = [1 if axis in layout.inner_axes else size for axis, size in enumerate(shape)]
    row, parameter = buffer.stride()[:2]
    strides = [
        stride if axis in layout.inner_axes else stride // layout.inner * row
        for axis, stride in enumerate(layout.strides)
    ]
    return by_value, buffer.as_strided((*shape, parameters), (*strides, parameter))
