"""Lanes whose arithmetic writes Triton's language, so that the GPU runs the CPU's formulas."""

from collections.abc import Callable
from typing import Any

from smoothflow.kernels.formulas import elementary
from smoothflow.kernels.formulas.lanes import Lanes, Operand


def _operator(sign: str, *, swap: bool = False) -> Callable[[Any, Operand], "Symbol"]:
    def operate(self: "Symbol", other: Operand) -> "Symbol":
        operands = (self.value, _spelled(other))
        return self.assign(f" {sign} ".join(operands[::-1] if swap else operands))

    return operate


def _spelled(operand: Operand) -> str:
    return str(operand.value) if isinstance(operand, Lanes) else repr(float(operand))


class Symbol(Lanes):
    """A variable of a kernel. Each operation adds one assignment to the shared list of `lines`."""

    def __init__(self, lines: list[str], name: str) -> None:
        self.lines, self.value = lines, name

    def assign(self, expression: str) -> "Symbol":
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return Symbol(self.lines, name)

    def like(self, other: Operand) -> Lanes:
        return other if isinstance(other, Lanes) else self.assign(f"zeros + {_spelled(other)}")

    __add__ = __radd__ = _operator("+")
    __mul__ = __rmul__ = _operator("*")
    __sub__, __rsub__ = _operator("-"), _operator("-", swap=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", swap=True)
    __lt__, __gt__, __ge__ = _operator("<"), _operator(">"), _operator(">=")

    def __neg__(self) -> "Symbol":
        return self.assign(f"-{self.value}")

    def __abs__(self) -> "Symbol":
        return self.assign(f"tl.abs({self.value})")

    def sqrt(self) -> "Symbol":
        return self.assign(f"tl.sqrt({self.value})")

    def is_nan(self) -> "Symbol":
        return self.assign(f"{self.value} != {self.value}")

    def choose(self, if_true: Operand, if_false: Operand) -> "Symbol":
        return self.assign(f"tl.where({self.value}, {_spelled(if_true)}, {_spelled(if_false)})")


@elementary.exp.register
def _exp(x: Symbol) -> Lanes:
    return x.assign(f"tl.exp({x.value})")


@elementary.log.register
def _log(x: Symbol) -> Lanes:
    return x.assign(f"tl.log({x.value})")


@elementary.inverse_cube_root.register
def _inverse_cube_root(x: Symbol) -> Lanes:
    root = elementary.exp(_log(x) * (-1 / 3))
    # A Newton step removes the rounding that a large logarithm brings.
    return root + root * (1 - (x * root) * (root * root)) * (1 / 3)
