"""What a family is, and how the built-in ones choose between their two back ends."""

from abc import ABC, abstractmethod
from typing import Any, TypeVar

import torch
from torch import Tensor

from smoothflow.kernels import Member, apply_fused, should_fuse

# Of members in a stack, or bins in a spline.
MOST_PIECES = 10_000


class Family(ABC):
    """An increasing map of the real line, chosen by `n_params` unconstrained numbers.

    `raw` has shape `(..., n_params)` and any strides, and its leading axes broadcast against the
    input. All zeros gives the identity. Both directions return the value and the logarithm of
    that direction's slope, each in the broadcast shape.

    Subclass it to add a family, which then works in every layer. `check` tests it.

    Attributes:
        n_params: how many raw parameters choose one map.

    Example:
        >>> class Shift(sf.Family):
        ...     n_params = 1
        ...     def forward(self, x, raw):
        ...         y = x + raw[..., 0]
        ...         return y, 0 * y
        ...     def inverse(self, y, raw):
        ...         return self.forward(y, -raw)
        >>> sf.coupling_flow(2, family=Shift(), layers=2).sample(3).shape
        torch.Size([3, 2])
    """

    n_params: int

    @abstractmethod
    def forward(self, x: Tensor, raw: Tensor) -> tuple[Tensor, Tensor]:
        """Apply the map.

        Args:
            x: values of any shape.
            raw: parameters of shape `(..., n_params)`, whose leading axes broadcast against `x`.

        Returns:
            y and log dy/dx, each in the broadcast shape.
        """

    @abstractmethod
    def inverse(self, y: Tensor, raw: Tensor) -> tuple[Tensor, Tensor]:
        """Undo `forward`.

        Args:
            y: values of any shape.
            raw: the parameters that `forward` took.

        Returns:
            x and log dx/dy, each in the broadcast shape.
        """

    def start(self) -> Tensor:
        """The raw parameters at which a new layer starts. They must give the identity."""
        return torch.zeros(self.n_params)


class BuiltInFamily(Family):
    """A family written in plain PyTorch, which runs fused if its class is marked `has_kernels`."""

    def kernel_members(self) -> tuple[Member, ...]:
        """The kernels that compute this map, in order; none if it has to run in plain PyTorch."""
        return ()

    @abstractmethod
    def plain(self, value: Tensor, raw: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        """Either direction in PyTorch operations: the specification of the kernels."""

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """The keywords that describe this family in a model file."""

    def forward(self, x: Tensor, raw: Tensor) -> tuple[Tensor, Tensor]:
        return self._apply(x, raw, False)

    def inverse(self, y: Tensor, raw: Tensor) -> tuple[Tensor, Tensor]:
        return self._apply(y, raw, True)

    def _apply(self, value: Tensor, raw: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        if raw.ndim == 0 or raw.shape[-1] != self.n_params:
            raise ValueError(
                f"{self!r} needs raw of shape (..., {self.n_params}), not {tuple(raw.shape)}"
            )
        # Under autocast a network's outputs arrive in half precision.
        raw = raw.to(value.dtype) if raw.dtype.itemsize < value.dtype.itemsize == 4 else raw
        if should_fuse(value, raw) and (members := members_of(self)):
            return apply_fused(members, self.plain, value, raw, inverse)
        return self.plain(value, raw, inverse)

    def __repr__(self) -> str:
        listed = ", ".join(f"{key}={item!r}" for key, item in self.arguments().items())
        return f"{type(self).__name__}({listed})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(repr(self))


_Class = TypeVar("_Class", bound=type[BuiltInFamily])
_METHODS: dict[type, frozenset[str]] = {}


def has_kernels(cls: _Class) -> _Class:
    """Declare that the kernels compute this very class. A subclass may have changed the map."""
    _METHODS[cls] = frozenset(name for name in dir(cls) if callable(getattr(cls, name)))
    return cls


def members_of(family: Any) -> tuple[Member, ...]:
    """The kernels that may stand in for `family`: none for a subclass, or a replaced method."""
    methods = _METHODS.get(type(family))
    return family.kernel_members() if methods and methods.isdisjoint(vars(family)) else ()
