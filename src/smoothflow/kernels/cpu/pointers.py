"""Raw memory for compiled code. With addresses as integers, a call costs a microsecond."""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from smoothflow.kernels.cpu.steps import STEP_ARGUMENTS


def _pointer_maker(element: Any) -> Any:
    pointer = types.CPointer(element)

    @intrinsic
    def make(typing: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(pointer))

        return pointer(types.int64), generate

    return make


floats = _pointer_maker(types.float32)
integers = _pointer_maker(types.int64)


def _take_ticket(typing: Any, counter: Any) -> Any:
    """Add one to `counter[0]` atomically, and return what it held."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", values[0], ir.IntType(64)(1), "monotonic")

    return types.int64(counter), generate


def _call_step(typing: Any, address: Any, arguments: Any, constant: Any) -> Any:
    """Call the function of `compile_step` that lies at `address`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        passed = [*numba.core.cgutils.unpack_tuple(builder, values[1]), values[2]]
        function = ir.FunctionType(ir.VoidType(), [value.type for value in passed])
        builder.call(builder.inttoptr(values[0], function.as_pointer()), passed)

    return types.void(types.int64, STEP_ARGUMENTS, types.float32), generate


take_ticket: Any = intrinsic(_take_ticket)
call_step: Any = intrinsic(_call_step)
