"""Add up the threads' padded sums into contiguous gradients."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numba import types
from torch import Tensor

from smoothflow.kernels.cpu import threads
from smoothflow.kernels.cpu.compiler import compile_function, once
from smoothflow.kernels.cpu.pointers import floats, take_ticket
from smoothflow.kernels.formulas.lanes import FLOAT_BYTES
from smoothflow.kernels.memory import address, addresses
from smoothflow.kernels.networks.linear_maps import Matrix

# A job is an array of int64: these fields, and then for each gradient its `Sum` and its address.
TICKET, GRADIENTS, SHARES, WORKSPACE, WORKSPACE_BYTES, FIELDS = range(6)


class Sum(NamedTuple):
    """Where a thread's workspace holds one gradient, as a matrix. Strides count floats."""

    offset: int
    rows: int
    columns: int
    row_stride: int
    column_stride: int


def sum_of(matrix: Matrix) -> Sum:
    return Sum(matrix.start.offset, matrix.outputs, matrix.inputs, matrix.stride, 1)


def _add_shares(job: Any) -> None:
    while True:
        ticket = take_ticket(job)
        if ticket >= job[GRADIENTS]:
            break
        at = FIELDS + 6 * ticket
        rows, columns, row_stride, step = job[at + 1], job[at + 2], job[at + 3], job[at + 4]
        for row in range(rows):
            target = floats(job[at + 5] + row * columns * FLOAT_BYTES)
            first = job[WORKSPACE] + job[at] + row * row_stride * FLOAT_BYTES
            for column in range(columns):
                target[column] = 0
            for share in range(job[SHARES]):
                source = floats(first + share * job[WORKSPACE_BYTES])
                # The common stride is spelled out so that its loop vectorises.
                if step == 1:
                    for column in range(columns):
                        target[column] += source[column]
                else:
                    for column in range(columns):
                        target[column] += source[column * step]


@once
def _compile() -> Any:
    return compile_function(_add_shares, types.void(types.CPointer(types.int64)), "add_shares")


def add_shares(
    workspace: Tensor, sums: Mapping[int, Sum], shapes: Sequence[tuple[int, ...]]
) -> dict[int, Tensor]:
    """The `sums` as gradients of weights of these `shapes`, from each thread's row of workspace."""
    shares, length = workspace.shape
    fields = [0, len(sums), shares, address(workspace, workspace.shape), length * FLOAT_BYTES]
    shapes = [shapes[index] for index in sums]
    gradients = list(map(workspace.new_empty, shapes))
    for each, start in zip(sums.values(), addresses(gradients, shapes), strict=True):
        fields += *each, start
    threads.run(_compile().address, fields, shares)
    return dict(zip(sums, gradients, strict=True))
