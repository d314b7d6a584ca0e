"""What inference needs to know about a model, whichever library it was written in."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

Named = dict[str, np.ndarray]
# The log densities of some consecutive points, and their gradients if those were asked for.
Piece = tuple[np.ndarray, np.ndarray | None]

_MOST_NUMBERS_SHOWN = 60


class Outcome(NamedTuple):
    """The pieces that were finished before the `error`, if there was one, and its `trace`."""

    pieces: list[Piece]
    error: BaseException | None = None
    trace: str = ""


class Problem(ABC):
    """A posterior as a density on *free* points: rows of `features` numbers without constraints.

    Attributes:
        features: the length of a free point.
        has_gradient: whether `pieces` can give gradients. If not, the prior of the free points
            must be a standard normal.
        is_batched: whether one call of the user's code takes many points.
        is_proper: whether the prior is normalised, so that the density integrates to the evidence.
        forgives_nan: whether NaN marks a forbidden point, as it does in NUTS.
        setup_calls: the points at which the model was tried while this object was made.
        periods: the `(low, high)` of each parameter that wraps around.
        dims: the names of each site's axes, where the model gives them.
        coords: the labels along each named axis.
    """

    features: int
    has_gradient = False
    is_batched = False
    is_proper = True
    forgives_nan = False
    setup_calls = 0
    periods: Mapping[str, tuple[float, float]] = {}
    dims: Mapping[str, list[str]] = {}
    coords: Mapping[str, list[Any]] = {}

    @abstractmethod
    def pieces(self, points: np.ndarray, gradient: bool) -> Iterator[Piece]:
        """log (prior × likelihood) with the Jacobian, as each call of the user's code gives it."""

    @abstractmethod
    def parameters(self, points: np.ndarray) -> Named:
        """The user's own parameters at free points, each `(points, *shape)`."""

    def sites(self, points: np.ndarray) -> Named:
        """The parameters, and whatever else the model computes from them and names."""
        return self.parameters(points)

    def pointwise(self, points: np.ndarray) -> Named:
        """The log-likelihood of each observation, if the model tells them apart."""
        return {}

    def starts(self, count: int, seed: int) -> np.ndarray | None:
        """Free points at which to start exploring, or None for the origin."""
        return None

    def attempt(self, points: np.ndarray, gradient: bool) -> Outcome:
        """A task for a pool. A failure is returned beside the work that came before it."""
        pieces: list[Piece] = []
        try:
            for piece in self.pieces(points, gradient):
                pieces.append(piece)
        except (Exception, KeyboardInterrupt) as error:
            return Outcome(pieces, error, traceback.format_exc())
        return Outcome(pieces)

    def describe(self, point: np.ndarray) -> str:
        """A free point in the user's terms, with every digit, to be pasted into a call."""
        return show_parameters({name: x[0] for name, x in self.parameters(point[None]).items()})


def show_parameters(values: Named) -> str:
    return ", ".join(
        f"{name}={x.tolist()!r}" if x.size <= _MOST_NUMBERS_SHOWN else f"{name}=[{x.flat[0]}, …]"
        for name, x in values.items()
    )


def discrete_refusal(name: str) -> str:
    return (
        f"the latent variable {name!r} is discrete, and so has no gradient: sum it out of the "
        "model, as a mixture distribution does, or write a NumPy likelihood with SciPy priors"
    )


def columns(values: Named, labels: Mapping[str, list[list[Any]]] | None = None) -> Named:
    """One column for each number of each parameter, under a name such as "beta[2, 0]".

    A parameter's `labels` stand in the place of those positions, with a list for each axis.
    """
    found = {}
    for name, array in values.items():
        axes = (labels or {}).get(name) or [list(range(side)) for side in array.shape[1:]]
        for index in np.ndindex(array.shape[1:]):
            place = ", ".join(str(axis[k]) for axis, k in zip(axes, index, strict=True))
            found[f"{name}[{place}]" if index else name] = array[(slice(None), *index)]
    return found
