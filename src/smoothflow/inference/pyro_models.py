"""Pyro models."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyro
import torch
from pyro import distributions, poutine
from pyro.distributions.util import scale_and_mask
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from smoothflow.inference.problem import Named
from smoothflow.inference.torch_models import DifferentiatedProblem, bijection_to, period_of

_ROWS = 256


class _Substitute(Messenger):
    """Gives each latent site its value from free numbers, as the model comes to it.

    A site's support may depend on earlier sites, so no bijection can be made beforehand.
    """

    def __init__(self, free: Callable[[str, torch.Size], Tensor], dtype: torch.dtype) -> None:
        super().__init__()
        self.free, self.dtype = free, dtype
        self.log_det: Any = 0.0

    def _pyro_sample(self, site: Any) -> None:
        if site["is_observed"] or site_is_subsample(site):
            return
        bijection = bijection_to(site["name"], site["fn"])
        u = self.free(site["name"], bijection.inverse_shape(site["fn"].shape())).to(self.dtype)
        site["value"] = x = bijection(u)
        self.log_det = self.log_det + bijection.log_abs_det_jacobian(u, x).sum()


class PyroProblem(DifferentiatedProblem):
    """The posterior of `model(*args, **kwargs)`."""

    forgives_nan = True

    def __init__(
        self, model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.model, self.args, self.kwargs = model, args, kwargs
        self.places: dict[str, slice] = {}
        self.features = 0

        def register(name: str, shape: torch.Size) -> Tensor:
            first, self.features = self.features, self.features + torch.Size(shape).numel()
            self.places[name] = slice(first, self.features)
            return torch.zeros(shape)

        sites = self._trace(_Substitute(register, torch.get_default_dtype()))
        priors = {name: _unwrapped(sites[name]["fn"]) for name in self.places}
        self.is_proper = not any(
            isinstance(priors[name], distributions.ImproperUniform)
            or sites[name]["mask"] is False
            or getattr(sites[name]["fn"], "_mask", None) is False
            for name in self.places
        )
        self.periods = {name: period for name in priors if (period := period_of(priors[name]))}
        if self.features:
            self._adapt(np.random.default_rng(0).uniform(-1, 1, (3, self.features)))
            self.setup_calls += 1

    def _trace(self, substitute: _Substitute) -> dict[str, Any]:
        # Wild points are forbidden by their NaN, and `vmap` cannot run Pyro's checks.
        with pyro.validation_enabled(False), substitute:
            trace = poutine.trace(self.model).get_trace(*self.args, **self.kwargs)
        nodes: dict[str, Any] = trace.nodes
        sites = {name: site for name, site in nodes.items() if site["type"] == "sample"}
        for name, site in sites.items():
            if site_is_subsample(site) and len(site["value"]) != site["fn"].size:
                raise ValueError(f"the plate {name!r} subsamples: leave out its subsample_size")
        return {name: site for name, site in sites.items() if not site_is_subsample(site)}

    def _sites_at(self, u: Tensor) -> tuple[dict[str, Any], Tensor]:
        substitute = _Substitute(
            lambda name, shape: u[self.places[name]].reshape(shape), self.dtype
        )
        return self._trace(substitute), substitute.log_det

    def _map(self, function: Callable[[Tensor], Any], u: Tensor) -> Any:
        if self.is_vectorised:
            return torch.vmap(function, chunk_size=None if u.requires_grad else _ROWS)(u)
        results = [function(row) for row in u]
        if isinstance(results[0], Tensor):
            return torch.stack(results)
        return {name: torch.stack([each[name] for each in results]) for name in results[0]}

    def _log_density(self, u: Tensor) -> Tensor:
        def one(row: Tensor) -> Tensor:
            sites, log_det = self._sites_at(row)
            return log_det + sum(_log_prob(site).sum() for site in sites.values())

        return self._map(one, u)

    @torch.no_grad()
    def _collect(self, points: np.ndarray, pick: Callable[[Any], Tensor | None]) -> Named:
        def one(row: Tensor) -> dict[str, Tensor]:
            picked = {name: pick(site) for name, site in self._sites_at(row)[0].items()}
            return {name: value for name, value in picked.items() if value is not None}

        return {name: x.numpy() for name, x in self._map(one, torch.tensor(points)).items()}

    def parameters(self, points: np.ndarray) -> Named:
        return self._collect(points, lambda site: None if site["is_observed"] else site["value"])

    def sites(self, points: np.ndarray) -> Named:
        return self._collect(points, lambda site: None if _is_data(site) else site["value"])

    def pointwise(self, points: np.ndarray) -> Named:
        def pick(site: Any) -> Tensor | None:
            is_factor = isinstance(_unwrapped(site["fn"]), distributions.Unit)
            return _log_prob(site) if _is_data(site) and not is_factor else None

        return self._collect(points, pick)


def _is_data(site: Any) -> bool:
    return bool(site["is_observed"] and not site["infer"].get("_deterministic"))


def _log_prob(site: Any) -> Tensor:
    return scale_and_mask(site["fn"].log_prob(site["value"]), site["scale"], site["mask"])


def _unwrapped(distribution: Any) -> Any:
    while hasattr(distribution, "base_dist"):
        distribution = distribution.base_dist
    return distribution
