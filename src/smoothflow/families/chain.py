"""Families composed."""

from typing import Any

import torch
from torch import Tensor

from smoothflow.families.base import BuiltInFamily, Family, has_kernels, members_of
from smoothflow.kernels import Member
from smoothflow.storage import stored


@has_kernels
@stored("chain")
class Chain(BuiltInFamily):
    r"""Several families applied left to right, $y = f_n(\ldots f_1(x))$.

    Their raw parameters lie side by side. `Chain(SinhConjugation(depth=1), Spline())` is the
    "spline+" of Gerdes and Cheng (arXiv:2601.10774). A chain of built-in families runs as one
    kernel call.

    Args:
        *families: the links, in the order of the forward direction.

    Example:
        >>> sf.Chain(sf.Affine(), sf.CubicRational(depth=4)).n_params
        14
    """

    def __init__(self, *families: Family) -> None:
        if not families or not all(isinstance(family, Family) for family in families):
            raise ValueError("Chain takes one or more families, as in Chain(Affine(), Spline())")
        self.families = families
        self.n_params = sum(family.n_params for family in families)

    def kernel_members(self) -> tuple[Member, ...]:
        links = [members_of(family) for family in self.families]
        return sum(links, ()) if all(links) else ()

    def start(self) -> Tensor:
        return torch.cat([family.start() for family in self.families])

    def arguments(self) -> dict[str, Any]:
        return {"families": list(self.families)}

    @classmethod
    def from_arguments(cls, families: list[Family]) -> "Chain":
        return cls(*families)

    def plain(self, value: Tensor, raw: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        sizes = [family.n_params for family in self.families]
        links = list(zip(self.families, raw.split(sizes, -1), strict=True))
        total = torch.zeros_like(value)
        for family, share in reversed(links) if inverse else links:
            value, log_slope = (family.inverse if inverse else family.forward)(value, share)
            total = total + log_slope
        return value, total

    def __repr__(self) -> str:
        return f"Chain({', '.join(map(repr, self.families))})"
