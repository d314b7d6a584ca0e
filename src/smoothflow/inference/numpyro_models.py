"""NumPyro models."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from numpyro import distributions, handlers
from numpyro.distributions import constraints
from numpyro.distributions.transforms import biject_to
from numpyro.infer import init_to_feasible
from numpyro.infer.util import constrain_fn, potential_energy

from smoothflow.inference.jax_models import JaxProblem
from smoothflow.inference.problem import discrete_refusal


class NumpyroProblem(JaxProblem):
    """The posterior of `model(*args, **kwargs)`."""

    def __init__(
        self, model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.model = model
        try:
            self.args, self.kwargs = jax.tree.map(_widened, (tuple(args), dict(kwargs)))
            shapes = self._inspect()
        except TypeError:
            # A loop that carries the model's own float32 numbers cannot run in float64.
            self.args, self.kwargs, self.is_float64 = tuple(args), dict(kwargs), False
            shapes = self._inspect()
        super().__init__(shapes)

    def _inspect(self) -> dict[str, tuple[int, ...]]:
        """The latent sites' free shapes. The model is only traced, which compiles nothing."""
        shapes, periods = {}, {}

        def start(site: Any) -> Any:
            if _is_latent(site) and site["fn"].support.is_discrete:
                raise ValueError(discrete_refusal(site["name"]))
            return init_to_feasible(site)

        def look() -> None:
            model = handlers.substitute(handlers.seed(self.model, 0), substitute_fn=start)
            for name, site in handlers.trace(model).get_trace(*self.args, **self.kwargs).items():
                if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
                    raise ValueError(f"the plate {name!r} subsamples: leave out its subsample_size")
                if _is_latent(site):
                    support = site["fn"].support
                    shapes[name] = biject_to(support).inverse_shape(np.shape(site["value"]))
                    self.is_proper = self.is_proper and _is_proper(site["fn"])
                    if support is constraints.circular:
                        periods[name] = (-math.pi, math.pi)

        with jax.enable_x64(self.is_float64):
            jax.eval_shape(look)
        self.periods = periods
        return shapes

    def _seeded(self) -> Callable[..., Any]:
        return handlers.seed(self.model, 0)

    def _evaluate(self, free: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        energy = potential_energy(self._seeded(), self.args, self.kwargs, free)
        return -energy, constrain_fn(self._seeded(), self.args, self.kwargs, free, True)

    def _pointwise(self, free: dict[str, Any]) -> dict[str, Any]:
        values = constrain_fn(self._seeded(), self.args, self.kwargs, free)
        model = handlers.substitute(self._seeded(), values)
        return {
            name: site["fn"].log_prob(site["value"])
            for name, site in handlers.trace(model).get_trace(*self.args, **self.kwargs).items()
            if site["type"] == "sample"
            and site["is_observed"]
            and not any(isinstance(each, distributions.Unit) for each in _wrapped(site["fn"]))
        }


def _widened(value: Any) -> Any:
    is_float32 = isinstance(value, np.ndarray | jax.Array) and value.dtype == np.float32
    if not is_float32:
        return value
    with jax.enable_x64(True):
        wide = np.asarray(value, np.float64)
        return jax.device_put(wide) if isinstance(value, jax.Array) else wide


def _is_latent(site: Any) -> bool:
    return bool(site["type"] == "sample" and not site["is_observed"])


def _wrapped(distribution: Any) -> list[Any]:
    """A distribution, and those that it expands, masks or transforms."""
    inner = getattr(distribution, "base_dist", None)
    return [distribution, *([] if inner is None else _wrapped(inner))]


def _is_proper(prior: Any) -> bool:
    return not any(
        isinstance(each, distributions.ImproperUniform) or getattr(each, "_mask", None) is False
        for each in _wrapped(prior)
    )
