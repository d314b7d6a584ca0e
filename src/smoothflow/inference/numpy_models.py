"""Likelihoods in NumPy, with SciPy priors or a nested sampler's transform of the unit cube."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from scipy import special

from smoothflow.inference.priors import normal_map
from smoothflow.inference.problem import Named, Piece, Problem, show_parameters


class _NumpyProblem(Problem):
    """The free points have a standard normal prior, whatever the user's is."""

    def __init__(self, log_likelihood: Callable[..., Any], features: int, batched: bool) -> None:
        self.log_likelihood, self.features, self.is_batched = log_likelihood, features, batched

    @abstractmethod
    def _call(self, values: Mapping[str, Any]) -> Any:
        """The user's likelihood of these parameters."""

    def pieces(self, points: np.ndarray, gradient: bool) -> Iterator[Piece]:
        log_prior = -0.5 * (np.square(points).sum(1) + self.features * math.log(math.tau))
        values = self.parameters(points)
        if self.is_batched:
            yield log_prior + checked(self._call(values), len(points)), None
            return
        for row in range(len(points)):
            value = checked(self._call({name: x[row] for name, x in values.items()}), None)
            if not value < math.inf:
                # Not left to the caller, who would first wait for the rest of the task.
                raise ValueError(f"the log-likelihood returned {value}: {NAN_ADVICE}")
            yield log_prior[row : row + 1] + value, None


class ScipyProblem(_NumpyProblem):
    """A likelihood that takes its parameters by name."""

    def __init__(
        self, log_likelihood: Callable[..., Any], prior: Mapping[str, Any], batched: bool
    ) -> None:
        self.maps = {name: normal_map(name, each) for name, each in prior.items()}
        self.periods = {name: each.period for name, each in self.maps.items() if each.period}
        super().__init__(log_likelihood, sum(each.size for each in self.maps.values()), batched)

    def _call(self, values: Mapping[str, Any]) -> Any:
        return self.log_likelihood(**values)

    def parameters(self, points: np.ndarray) -> Named:
        parts = np.split(points, np.cumsum([each.size for each in self.maps.values()])[:-1], 1)
        return {
            name: each.apply(z) for (name, each), z in zip(self.maps.items(), parts, strict=True)
        }


class CubeProblem(_NumpyProblem):
    """A likelihood of one vector, which a transform makes from uniform numbers."""

    def __init__(
        self,
        log_likelihood: Callable[..., Any],
        transform: Callable[..., Any],
        features: int,
        batched: bool,
    ) -> None:
        super().__init__(log_likelihood, features, batched)
        self.transform = transform

    def _call(self, values: Mapping[str, Any]) -> Any:
        return self.log_likelihood(values["x"])

    def parameters(self, points: np.ndarray) -> Named:
        cube = special.ndtr(points).clip(1e-300, 1 - 2**-53)
        if self.is_batched:
            x = np.array(self.transform(cube), dtype=float)
        else:
            # Copied one by one, since a transform may return the same array each time.
            x = np.array([np.array(self.transform(row), dtype=float, ndmin=1) for row in cube])
        if x.ndim != 2 or len(x) != len(points) or np.isnan(x).any():
            raise ValueError(
                "the prior's transform must return a vector of numbers for each point of the unit "
                f"cube, but gave {show_parameters({'x': x if x.ndim == 0 else x[0]})}"
            )
        return {"x": x}


NAN_ADVICE = "return -inf where the parameters are impossible, or keep the prior away from there"


def checked(value: Any, count: int | None) -> Any:
    """What a likelihood returned for a batch of `count` points, or for one point."""
    if count is None and isinstance(value, float):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"the log-likelihood must return a number, not a {type(value).__name__}")
    require_shape(array.shape, count)
    return float(array.item()) if count is None else array.astype(float)


def require_shape(shape: tuple[int, ...], count: int | None) -> None:
    if count is None and math.prod(shape) != 1:
        raise ValueError(
            f"the log-likelihood must return one number, not an array of shape {shape}: sum it "
            "over the observations"
        )
    if count is not None and shape != (count,):
        raise ValueError(
            f"a batched log-likelihood must return one number for each point, shape ({count},), "
            f"not {shape}: sum over the observations only, as in .sum(-1)"
        )
