"""PyMC models, whose graphs PyTensor translates to JAX."""

import math
from functools import cached_property
from typing import Any

import jax
import numpy as np
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.logprob.transforms import CircularTransform
from pymc.sampling.jax import get_jaxified_graph

from smoothflow.inference.jax_models import JaxProblem
from smoothflow.inference.problem import discrete_refusal


class PymcProblem(JaxProblem):
    """The posterior of a `pymc.Model`."""

    def __init__(self, model: Any) -> None:
        self.model = model
        for variable in model.discrete_value_vars:
            raise ValueError(discrete_refusal(variable.name))
        self.is_proper = not any(
            isinstance(each.owner.op, FlatRV | HalfFlatRV) for each in model.free_RVs
        )
        self.periods = {
            each.name: (-math.pi, math.pi)
            for each in model.free_RVs
            if isinstance(model.rvs_to_transforms[each], CircularTransform)
        }
        self.coords = {
            axis: [each if isinstance(each, int) else str(each) for each in labels]
            for axis, labels in model.coords.items()
            if labels is not None and len(set(map(str, labels))) == len(labels)
        }
        self.dims = {
            name: list(axes)
            for name, axes in model.named_vars_to_dims.items()
            if all(axis in self.coords for axis in axes)
        }
        start = model.initial_point(random_seed=0)
        self.start = {each.name: start[model.rvs_to_values[each].name] for each in model.free_RVs}
        super().__init__({name: value.shape for name, value in self.start.items()})

    def __getstate__(self) -> dict[str, Any]:
        return {name: each for name, each in super().__getstate__().items() if name != "_graph"}

    @cached_property
    def _graph(self) -> Any:
        """One function for the density, the named values and the pointwise log-likelihoods."""
        model = self.model
        inputs = [model.rvs_to_values[each] for each in model.free_RVs]
        named = model.replace_rvs_by_values([*model.free_RVs, *model.deterministics])
        pointwise = model.logp(model.observed_RVs, sum=False) if model.observed_RVs else []
        # Its constants must outlive the trace in which it is first needed.
        with jax.ensure_compile_time_eval():
            return get_jaxified_graph(inputs, [model.logp(), *named, *pointwise])

    def _outputs(self, free: dict[str, Any]) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        values = dict(free)
        log_det: Any = 0.0
        # PyMC lets an angle wind for ever, and then the density has no integral.
        for name in self.periods:
            values[name] = math.pi * jax.numpy.tanh(free[name] / 2)
            slopes = jax.nn.log_sigmoid(free[name]) + jax.nn.log_sigmoid(-free[name])
            log_det += (math.log(math.tau) + slopes).sum()
        log_density, *others = self._graph(*(values[name] for name in self.shapes))
        names = [each.name for each in (*self.model.free_RVs, *self.model.deterministics)]
        observed = [each.name for each in self.model.observed_RVs]
        named, pointwise = others[: len(names)], others[len(names) :]
        return (
            log_density + log_det,
            dict(zip(names, named, strict=True)),
            dict(zip(observed, pointwise, strict=True)),
        )

    def _evaluate(self, free: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return self._outputs(free)[:2]

    def _pointwise(self, free: dict[str, Any]) -> dict[str, Any]:
        return self._outputs(free)[2]

    def starts(self, count: int, seed: int) -> np.ndarray:
        return np.concatenate([np.ravel(each) for each in self.start.values()])[None].astype(float)
