"""Increasing scalar maps with no weights of their own. These files specify the mathematics."""

from smoothflow.families.affine import Affine
from smoothflow.families.base import Family
from smoothflow.families.chain import Chain
from smoothflow.families.cubic_conjugation import CubicConjugation
from smoothflow.families.cubic_rational import CubicRational
from smoothflow.families.names import FAMILY_NAMES, resolve_family
from smoothflow.families.sinh_conjugation import SinhConjugation
from smoothflow.families.spline import Spline

__all__ = [
    "FAMILY_NAMES",
    "Affine",
    "Chain",
    "CubicConjugation",
    "CubicRational",
    "Family",
    "SinhConjugation",
    "Spline",
    "resolve_family",
]
