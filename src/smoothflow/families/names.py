"""The names by which builders and the command line take a family."""

from smoothflow.families.affine import Affine
from smoothflow.families.base import Family
from smoothflow.families.chain import Chain
from smoothflow.families.cubic_conjugation import CubicConjugation
from smoothflow.families.cubic_rational import CubicRational
from smoothflow.families.sinh_conjugation import SinhConjugation
from smoothflow.families.spline import Spline
from smoothflow.families.stack import Stack, Width

_STACKS: dict[str, type[Stack]] = {
    "cubic-rational": CubicRational,
    "cubic-conjugation": CubicConjugation,
    "sinh-conjugation": SinhConjugation,
}
FAMILY_NAMES = (*_STACKS, "affine", "spline", "spline+")


def resolve_family(
    family: Family | str | None = None, *, depth: int = 8, width: Width = None
) -> Family:
    """A family as it is, or the one that a name stands for; None is "cubic-rational".

    A stack cannot rescale the tails, so its name stands for an affine map chained with `depth`
    members, which start at this `width`.
    """
    if isinstance(family, Family):
        return family
    name = "cubic-rational" if family is None else str(family).replace("_", "-")
    if name in _STACKS:
        return Chain(Affine(), _STACKS[name](depth, width=width))
    if name == "affine":
        return Affine()
    if name == "spline":
        return Spline()
    if name == "spline+":
        return Chain(SinhConjugation(depth=1), Spline())
    raise ValueError(
        f"unknown family {family!r}: pass a Family, or one of {', '.join(FAMILY_NAMES)}"
    )
