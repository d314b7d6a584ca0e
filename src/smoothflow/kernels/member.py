"""How a family and a layer describe themselves to the kernels."""

from enum import Enum, auto
from typing import NamedTuple


class Member(NamedTuple):
    """One scalar map of a fused chain, which takes the next `n_params` raw parameters."""

    kind: str
    n_params: int
    constant: float = 0.0
    """A stack member's fixed offset to its centre, or a spline's bound."""


class Conditioner(NamedTuple):
    """A layer whose perceptron gives the raw parameters of all but the first `kept` features.

    The perceptron's inputs are the first `seen` features, followed by the context.
    """

    members: tuple[Member, ...]
    inverse: bool
    seen: int
    kept: int
    widths: tuple[int, ...]
    """The number of inputs, and then each linear map's number of outputs."""
    dropout: float = 0.0


class Fixed(Enum):
    """A step that learns nothing. The first two read a vector of means and one of scales."""

    STANDARDIZE = auto()
    UNSTANDARDIZE = auto()
    NORMAL_DENSITY = auto()
    """Leaves the rows, and adds their log density under a standard normal to the log det."""


Form = Conditioner | Fixed | tuple[int, ...]


class Run(NamedTuple):
    """Consecutive layers on the same rows. A step that is a plain tuple reorders the features."""

    features: int
    context: int
    steps: tuple[Form, ...]
