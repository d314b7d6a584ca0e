"""A vector of float32 lanes whose arithmetic emits LLVM instructions.

Kernels are written as ordinary formulas on `Lanes`. Every operation is an explicit vector
instruction, so nothing depends on a compiler's willingness to vectorise, and LLVM fits the
vectors to whatever registers the user's processor has.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core.cgutils import get_or_insert_function

# Several registers wide: the formulas are long dependent chains, and this overlaps their latency.
WIDTH = 32
FLOAT_BYTES = 4
FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)

Operand: TypeAlias = "Lanes | float"


def _arithmetic(instruction: str, *, swap: bool = False) -> Callable[["Lanes", Operand], "Lanes"]:
    def operate(self: "Lanes", other: Operand) -> "Lanes":
        operands = (self.value, self.like(other).value)
        emit = getattr(self.builder, instruction)
        # Fusing a product into a sum is the only liberty, so NaN and the guards' order survive.
        return self.wrap(emit(*(operands[::-1] if swap else operands), flags=("contract",)))

    return operate


def _comparison(sign: str) -> Callable[["Lanes", Operand], "Lanes"]:
    def compare(self: "Lanes", other: Operand) -> "Lanes":
        return self.wrap(self.builder.fcmp_ordered(sign, self.value, self.like(other).value))

    return compare


class Lanes:
    """`WIDTH` floats, or the `WIDTH` truth values of a comparison."""

    def __init__(self, builder: ir.IRBuilder, value: Any) -> None:
        self.builder, self.value = builder, value

    @classmethod
    def load(cls, builder: ir.IRBuilder, address: Any) -> "Lanes":
        return cls(builder, builder.load(builder.inttoptr(address, FLOATS.as_pointer()), align=4))

    @classmethod
    def repeat(cls, builder: ir.IRBuilder, scalar: Any) -> "Lanes":
        first = builder.insert_element(FLOATS(None), scalar, ir.IntType(32)(0))
        return cls(builder, builder.shuffle_vector(first, first, INTEGERS(None)))

    def store(self, address: Any) -> None:
        self.builder.store(self.value, self.builder.inttoptr(address, FLOATS.as_pointer()), align=4)

    def wrap(self, value: Any) -> "Lanes":
        return Lanes(self.builder, value)

    def like(self, other: Operand) -> "Lanes":
        return other if isinstance(other, Lanes) else self.wrap(FLOATS([float(other)] * WIDTH))

    __add__ = __radd__ = _arithmetic("fadd")
    __mul__ = __rmul__ = _arithmetic("fmul")
    __sub__ = _arithmetic("fsub")
    __rsub__ = _arithmetic("fsub", swap=True)
    __truediv__ = _arithmetic("fdiv")
    __rtruediv__ = _arithmetic("fdiv", swap=True)
    __lt__ = _comparison("<")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")

    def __neg__(self) -> "Lanes":
        return self.wrap(self.builder.fneg(self.value))

    def __abs__(self) -> "Lanes":
        return self._intrinsic("fabs")

    def sqrt(self) -> "Lanes":
        return self._intrinsic("sqrt")

    def is_nan(self) -> "Lanes":
        return self.wrap(self.builder.fcmp_unordered("uno", self.value, self.value))

    def choose(self, if_true: Operand, if_false: Operand) -> "Lanes":
        """Select lane by lane on these truth values."""
        chosen = self.builder.select(
            self.value, self.like(if_true).value, self.like(if_false).value
        )
        return self.wrap(chosen)

    def clamp(self, limit: float) -> "Lanes":
        """Limit to ±`limit`. NaN fails both comparisons, and so stays NaN."""
        below = (self > limit).choose(limit, self)
        return (below < -limit).choose(-limit, below)

    def _intrinsic(self, name: str) -> "Lanes":
        signature = ir.FunctionType(FLOATS, [FLOATS])
        function = get_or_insert_function(
            self.builder.module, signature, f"llvm.{name}.v{WIDTH}f32"
        )
        return self.wrap(self.builder.call(function, [self.value]))
