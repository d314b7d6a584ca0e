"""The bridge to JAX, which serves NumPyro's models and PyMC's."""

import math
import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import jax
import numpy as np

from smoothflow.inference.problem import Named, Piece, Problem

# JAX compiles anew for each size of batch, so all batches are cut or padded to one.
_GRADIENT_ROWS, _VALUE_ROWS = 16, 256
_LAST_RECEIVED: dict[uuid.UUID, dict[str, Callable[..., Any]]] = {}


class JaxProblem(Problem):
    """A model whose free numbers have these `shapes`. It runs in float64, however JAX is set."""

    has_gradient = is_batched = forgives_nan = True
    is_float64 = True

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.shapes, self.identity = dict(shapes), uuid.uuid4()
        self.features = sum(map(math.prod, shapes.values()))

    @abstractmethod
    def _evaluate(self, free: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The log density at one point, and the values of its parameters and other sites."""

    @abstractmethod
    def _pointwise(self, free: dict[str, Any]) -> dict[str, Any]:
        """The log-likelihood of each observation at one point."""

    def __getstate__(self) -> dict[str, Any]:
        """A pool's worker compiles for itself."""
        return {name: value for name, value in vars(self).items() if name != "_compiled"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker gets a copy of the problem with each task, and must compile only the first."""
        vars(self).update(state)
        if self.identity not in _LAST_RECEIVED:
            _LAST_RECEIVED.clear()
        self._compiled = _LAST_RECEIVED.setdefault(self.identity, self._compiled)

    @cached_property
    def _compiled(self) -> dict[str, Callable[..., Any]]:
        def unpacked(u: Any) -> dict[str, Any]:
            ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()])
            pairs = zip(self.shapes.items(), jax.numpy.split(u, ends[:-1]), strict=True)
            return {name: part.reshape(shape) for (name, shape), part in pairs}

        functions = {
            "gradients": jax.value_and_grad(lambda u: self._evaluate(unpacked(u))[0]),
            "values": lambda u: self._evaluate(unpacked(u)),
            "pointwise": lambda u: self._pointwise(unpacked(u)),
        }
        return {name: jax.jit(jax.vmap(function)) for name, function in functions.items()}

    def _map(self, name: str, points: np.ndarray, pick: Callable[[Any], Any] = lambda x: x) -> Any:
        rows = _GRADIENT_ROWS if name == "gradients" else _VALUE_ROWS
        padded = np.concatenate([points, points[[0] * (-len(points) % rows)]])
        with jax.enable_x64(self.is_float64):
            parts = [
                pick(self._compiled[name](part)) for part in padded.reshape(-1, rows, self.features)
            ]
        return jax.tree.map(lambda *each: np.concatenate(each)[: len(points)], *parts)

    def pieces(self, points: np.ndarray, gradient: bool) -> Iterator[Piece]:
        if gradient:
            yield self._map("gradients", points)
        else:
            yield self._map("values", points, lambda result: result[0]), None

    def sites(self, points: np.ndarray) -> Named:
        values = self._map("values", points, lambda result: result[1])
        # JAX sorts a dictionary's keys, and the model's own order reads better.
        return {name: values[name] for name in [*self.latent_names(), *values]}

    def parameters(self, points: np.ndarray) -> Named:
        values = self.sites(points)
        return {name: values[name] for name in self.latent_names()}

    def latent_names(self) -> list[str]:
        return list(self.shapes)

    def pointwise(self, points: np.ndarray) -> Named:
        return self._map("pointwise", points)
