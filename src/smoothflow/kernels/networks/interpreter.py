"""The compiled loop that runs a script of block operations on every block of rows.

Scripts are written in Python, so a network of any shape runs with nothing new to compile. Each
thread takes an equal run of blocks and has a workspace of its own.
"""

import inspect
from array import array
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from smoothflow.kernels.cpu.compiler import compile_function, once
from smoothflow.kernels.cpu.pointers import integers, take_ticket
from smoothflow.kernels.networks import blocks, products
from smoothflow.kernels.networks.blocks import LINE, Whole

OPERATIONS: tuple[Callable[..., None], ...] = (
    products.multiply,
    products.multiply_transposed,
    products.add_outer_products,
    products.multiply_vector,
    blocks.activate,
    blocks.activate_and_pull_back,
    blocks.drop,
    blocks.transpose,
    blocks.add_line_sums,
    blocks.rescale,
    blocks.standardize,
    blocks.add_normal_density,
    blocks.pull_back_normal_density,
    blocks.copy_number,
    blocks.clear,
    blocks.copy,
    blocks.add,
    blocks.gather,
    blocks.gather_padded,
    blocks.scatter,
)

# A job is an array of int64: these fields, and then whatever its script refers to.
TICKET, ZERO, SCRIPT, BLOCKS, SHARES, WORKSPACE, WORKSPACE_BYTES, FIELDS = range(8)
# Not a field of the job: one for the first of a thread's blocks, and zero for the others.
IS_FIRST = -1

ARGUMENT_BYTES = 2 * LINE
"""The start of a workspace, where an operation's arguments are put together."""


class Argument(NamedTuple):
    """The job's `field`, plus `offset`, plus `per_block` times the block's number."""

    field: int = ZERO
    offset: int = 0
    per_block: int = 0

    def shifted(self, offset: int) -> "Argument":
        return Argument(self.field, self.offset + offset, self.per_block)


class Script:
    """Sections of operations, and the workspace that they need.

    A thread takes all its blocks through one section before it starts the next.
    """

    def __init__(self) -> None:
        self.words = array("q", [0])
        self.workspace_bytes = ARGUMENT_BYTES

    def reserve(self, lines: int) -> Argument:
        """Lines of each thread's workspace. They are zero when the script reaches this point."""
        place = self.reserve_uncleared(lines)
        self.clear_once(place, lines)
        return place

    def reserve_uncleared(self, lines: int) -> Argument:
        place = Argument(WORKSPACE, self.workspace_bytes)
        self.workspace_bytes += lines * LINE
        return place

    def clear_once(self, place: Argument, lines: int) -> None:
        """Zero lines of the workspace just before their first use, while they stay cached."""
        self.add(blocks.clear, place, lines, Argument(IS_FIRST))

    def add(self, operation: Callable[..., None] | int, *arguments: Argument | int) -> None:
        """Append one of the `OPERATIONS`, or the address of a C function of an int64 array."""
        code = operation if isinstance(operation, int) else OPERATIONS.index(operation) + 1
        self.words[-1] = code
        self.words.append(len(arguments))
        for each in arguments:
            self.words.extend(each if isinstance(each, Argument) else (ZERO, each, 0))
        self.words.append(0)

    def end_section(self) -> None:
        self.words.append(0)


def _emit(builder: ir.IRBuilder, operation: Callable[..., None], arguments: Any) -> None:
    parameters = inspect.signature(operation).parameters.values()
    count = sum(each.kind is not each.KEYWORD_ONLY for each in parameters)
    places = (builder.gep(arguments, [ir.IntType(64)(index)]) for index in range(count))
    operation(*(Whole(builder, builder.load(place)) for place in places))


def _perform_intrinsic(typing: Any, code: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        code, arguments = values
        outside, done = builder.append_basic_block(), builder.append_basic_block()
        switch = builder.switch(code, outside)
        for number, operation in enumerate(OPERATIONS, 1):
            builder.position_at_end(builder.append_basic_block())
            switch.add_case(number, builder.block)
            _emit(builder, operation, arguments)
            builder.branch(done)
        builder.position_at_end(outside)
        function = ir.FunctionType(ir.VoidType(), [arguments.type])
        builder.call(builder.inttoptr(code, function.as_pointer()), [arguments])
        builder.branch(done)
        builder.position_at_end(done)

    return types.void(types.int64, types.CPointer(types.int64)), generate


_perform: Any = intrinsic(_perform_intrinsic)


# What `compile_operation` compiles, by a name that Numba's cache can hold.
_separate: dict[str, Callable[..., None]] = {}


@intrinsic(prefer_literal=True)
def _perform_named_intrinsic(typing: Any, name: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _emit(builder, _separate[name.literal_value], values[1])

    return types.void(name, arguments), generate


_perform_named: Any = _perform_named_intrinsic


@once
def compile_operation(name: str, operation: Callable[..., None]) -> Any:
    """An operation as a C function of its own, which only the scripts that use it wait for."""
    _separate[name] = operation

    def perform(arguments: Any) -> None:
        _perform_named(name, arguments)

    return compile_function(perform, types.void(types.CPointer(types.int64)), name)


def _interpret(job: Any) -> None:
    words, total, shares = integers(job[SCRIPT]), job[BLOCKS], job[SHARES]
    while True:
        share = take_ticket(job)
        if share >= shares:
            break
        workspace = job[WORKSPACE] + share * job[WORKSPACE_BYTES]
        arguments = integers(workspace)
        first, section = share * total // shares, 0
        at = 0
        while words[section] != 0:
            for block in range(first, (share + 1) * total // shares):
                at = section
                while words[at] != 0:
                    code, count = words[at], words[at + 1]
                    at += 2
                    for index in range(count):
                        if words[at] == IS_FIRST:
                            base = np.int64(block == first)
                        else:
                            base = workspace if words[at] == WORKSPACE else job[words[at]]
                        arguments[index] = base + words[at + 1] + block * words[at + 2]
                        at += 3
                    _perform(code, arguments)
            section = at + 1


@once
def compile_interpreter() -> Any:
    """The loop as a C function of one job."""
    return compile_function(_interpret, types.void(types.CPointer(types.int64)), "interpreter")
