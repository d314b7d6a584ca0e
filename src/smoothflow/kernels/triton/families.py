"""The families as Triton kernels: a whole chain in one direction, or its backward pass."""

import linecache
from contextlib import nullcontext
from functools import cache
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from smoothflow.extras import require_extra
from smoothflow.kernels.cpu.steps import KINDS
from smoothflow.kernels.formulas import elementary
from smoothflow.kernels.formulas.calculus import backward
from smoothflow.kernels.layout import Layout, dense, empty
from smoothflow.kernels.member import Member
from smoothflow.kernels.memory import strided_address
from smoothflow.kernels.triton.symbols import Symbol

BLOCK = 256
POINTERS = ("raw", "value", "first", "second", "by_value", "by_raw")
"""`first` and `second` are the result and the log slope; in a backward pass, their gradients."""
INTEGERS = ("count", "inner", "row_stride", "element_stride", "parameter_stride")

# Addresses have 64 bits, since the parameters of a large batch can outnumber 2³¹.
_OPENING = """\
index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
inside = index < count
zeros = tl.zeros([BLOCK], tl.float32)
own = raw + index // inner * row_stride + index % inner * element_stride
wide = tl.full([], 1, tl.int64)"""


def _body(members: tuple[Member, ...], inverse: bool, gradient: bool) -> list[str]:
    lines = _OPENING.splitlines()
    zeros = Symbol(lines, "zeros")

    def load(address: str) -> Any:
        return zeros.assign(f"tl.load({address}, mask=inside, other=0.0)")

    def store(address: str, symbol: Any) -> None:
        lines.append(f"tl.store({address}, {symbol.value}, mask=inside)")

    def build(member: Member, first: int) -> Any:
        numbers = range(first, first + member.n_params)
        raw = [load(f"own + wide * {number} * parameter_stride") for number in numbers]
        return KINDS[member.kind](raw, zeros.like(member.constant))

    firsts = accumulate((member.n_params for member in members), initial=0)
    ordered = list(zip(members, firsts, strict=False))[:: -1 if inverse else 1]
    path, log_slope = [load("value + index")], zeros.like(0)
    for pair in ordered:
        value, slope = build(*pair).apply(path[-1], inverse)
        path.append(value)
        log_slope = log_slope + elementary.log(slope)
    if not gradient:
        store("first + index", path[-1])
        store("second + index", log_slope)
        return lines
    by_value, by_log = load("first + index"), load("second + index")
    for place, (member, first) in reversed(list(enumerate(ordered))):
        # The parameters are read again, since a deep stack's would not all fit in registers.
        ends = path[place], path[place + 1]
        by_value, by_raw = backward(build(member, first), *ends, by_value, by_log, inverse)
        for number, each in enumerate(by_raw, first):
            store(f"by_raw + wide * {number} * count + index", each)
    store("by_value + index", by_value)
    return lines


@cache
def kernel_of(members: tuple[Member, ...], inverse: bool, gradient: bool) -> Any:
    require_extra("triton")
    import triton

    head = f"def family({', '.join(POINTERS + INTEGERS)}, BLOCK: tl.constexpr):"
    source = "\n    ".join([head, *_body(members, inverse, gradient)]) + "\n"
    # Triton reads a kernel's source back through `inspect`.
    name = f"<smoothflow kernel {hash(source):x}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    scope = {"tl": triton.language, "__name__": __name__}
    exec(compile(source, name, "exec"), scope)
    return triton.jit(scope["family"])


def _launch(
    members: tuple[Member, ...], inverse: bool, gradient: bool, layout: Layout, *tensors: Tensor
) -> None:
    count, raw = layout.outer * layout.inner, tensors[0]
    parameters = sum(member.n_params for member in members)
    shapes = (*raw.shape[:-1], parameters), *[layout.shape] * 3
    for tensor, shape in zip(tensors, shapes, strict=False):
        strided_address(tensor, shape, on_card=raw.is_cuda)
    kernel = kernel_of(members, inverse, gradient)
    with torch.cuda.device(raw.device) if raw.is_cuda else nullcontext():
        kernel[(-(-count // BLOCK),)](*tensors, count, layout.inner, *layout.raw_strides, BLOCK)


def evaluate(
    members: tuple[Member, ...], inverse: bool, layout: Layout, value: Tensor, raw: Tensor
) -> tuple[Tensor, Tensor]:
    """The mapped value and its log slope."""
    results = empty(raw, layout), empty(raw, layout)
    _launch(members, inverse, False, layout, raw, dense(value, layout), *results, raw, raw)
    return results


def differentiate(
    members: tuple[Member, ...],
    inverse: bool,
    layout: Layout,
    value: Tensor,
    raw: Tensor,
    *gradients: Tensor,
) -> tuple[Tensor, Tensor]:
    """The gradients of `value` and `raw`, for each element of the result."""
    strides = (*layout.strides, layout.outer * layout.inner)
    found = empty(raw, layout), raw.new_empty_strided((*layout.shape, raw.shape[-1]), strides)
    inputs = (dense(tensor, layout) for tensor in (value, *gradients))
    _launch(members, inverse, True, layout, raw, *inputs, *found)
    return found
