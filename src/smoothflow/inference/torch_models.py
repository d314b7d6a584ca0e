"""Likelihoods in PyTorch, with `torch.distributions` priors."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, distributions
from torch.distributions import Distribution, Transform, biject_to, constraints

from smoothflow.inference.numpy_models import require_shape
from smoothflow.inference.priors import LKJCholesky, Ordered, Periodic
from smoothflow.inference.problem import Named, Piece, Problem, discrete_refusal
from smoothflow.sampling.energy import EnergyError, is_numerical_failure


class DifferentiatedProblem(Problem):
    """A density that PyTorch differentiates. Code for one point runs through `vmap` if it can."""

    has_gradient = True
    dtype = torch.float64
    is_vectorised = False

    @abstractmethod
    def _log_density(self, u: Tensor) -> Tensor:
        """The log density of rows of free points. Unless `is_batched`, there is only one."""

    def pieces(self, points: np.ndarray, gradient: bool) -> Iterator[Piece]:
        for part in [points] if self.is_batched else np.split(points, len(points)):
            yield self._piece(part, gradient)

    def _piece(self, points: np.ndarray, gradient: bool) -> Piece:
        with torch.inference_mode(False), torch.set_grad_enabled(gradient):
            u = torch.tensor(points, requires_grad=gradient)
            try:
                values = self._log_density(u)
            except Exception as error:
                if not is_numerical_failure(error):
                    raise
                if len(points) == 1:
                    return np.full(1, np.nan), np.zeros_like(points)
                halves = (self._piece(half, gradient) for half in np.array_split(points, 2))
                first, second = zip(*halves, strict=True)
                return np.concatenate(first), np.concatenate(second) if gradient else None
            slopes = torch.autograd.grad(values.sum(), u)[0].numpy() if gradient else None
        return values.detach().double().numpy(), slopes

    def _adapt(self, points: np.ndarray) -> None:
        """Find out in what precision the user's code runs, and whether `vmap` can batch it."""
        u = torch.tensor(points)
        first = u if self.is_batched else u[:1]
        self.setup_calls = len(first)
        try:
            self._piece(first.numpy(), False)
        except RuntimeError:
            # Matrix products refuse to mix precisions. Any other fault is raised again.
            self.dtype, self.setup_calls = torch.float32, 2 * len(first)
            self._piece(first.numpy(), False)
        if self.is_batched:
            return
        self.is_batched = self.is_vectorised = True
        self.setup_calls += len(u)
        try:
            self._piece(points, True)
        except Exception:
            # Code that branches on its values runs point by point, where a real fault shows again.
            self.is_batched = self.is_vectorised = False


class _Parameter(NamedTuple):
    prior: Distribution
    bijection: Transform
    free_shape: torch.Size
    log_constant: float = 0.0


class TorchProblem(DifferentiatedProblem):
    """A likelihood that takes tensors by name."""

    def __init__(
        self, log_likelihood: Callable[..., Any], prior: Mapping[str, Any], batched: bool
    ) -> None:
        self.log_likelihood, self.is_batched = log_likelihood, batched
        self.had_gradient = False
        self.flat_values: set[float] = set()
        self.own = {name: _parameter(name, each) for name, each in prior.items()}
        self.sizes = [each.free_shape.numel() for each in self.own.values()]
        self.features = sum(self.sizes)
        periods = {name: period_of(each) for name, each in prior.items()}
        self.periods = {name: each for name, each in periods.items() if each}
        # A batch as long as a parameter would hide a mistake in broadcasting.
        count = next(
            n for n in (3, 5, 7, 11, 13) if all(n not in p.free_shape for p in self.own.values())
        )
        self._adapt(self.starts(count, 0))

    def _values(self, u: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """The parameters at rows of free points, and the log prior of those."""
        values, log_prior = {}, u.new_zeros(len(u))
        for (name, own), part in zip(self.own.items(), u.split(self.sizes, 1), strict=True):
            free = part.reshape(len(u), *own.free_shape)
            values[name] = x = own.bijection(free)
            for term in (own.prior.log_prob(x), own.bijection.log_abs_det_jacobian(free, x)):
                log_prior = log_prior + term.reshape(len(u), -1).sum(1)
            log_prior = log_prior + own.log_constant
        return values, log_prior

    def _log_density(self, u: Tensor) -> Tensor:
        values, log_prior = self._values(u)
        values = {name: x.to(self.dtype) for name, x in values.items()}
        if self.is_vectorised:
            log_likelihood = torch.vmap(self._one)(values)
        elif self.is_batched:
            log_likelihood = self._checked(self.log_likelihood(**values), len(u))
        else:
            log_likelihood = self._one({name: x[0] for name, x in values.items()})
        if u.requires_grad:
            self._require_gradient(log_likelihood)
        return log_prior + log_likelihood

    def _require_gradient(self, log_likelihood: Tensor) -> None:
        """Refuse a likelihood that varies and never has a gradient. One branch may be flat."""
        self.had_gradient |= log_likelihood.requires_grad
        if not self.had_gradient:
            self.flat_values |= set(log_likelihood[log_likelihood.isfinite()].tolist())
            if len(self.flat_values) > _MOST_FLAT_VALUES:
                raise EnergyError(_NO_GRADIENT)

    def _one(self, values: dict[str, Tensor]) -> Tensor:
        return self._checked(self.log_likelihood(**values), None).reshape(())

    def _checked(self, value: Any, count: int | None) -> Tensor:
        if isinstance(value, float) and value == -math.inf:
            value = torch.tensor(value)
        if not isinstance(value, Tensor):
            raise EnergyError(
                f"the log-likelihood returned a {type(value).__name__}, so {_NO_GRADIENT}"
            )
        require_shape(tuple(value.shape), count)
        return value

    def parameters(self, points: np.ndarray) -> Named:
        return {name: x.numpy() for name, x in self._values(torch.tensor(points))[0].items()}

    def starts(self, count: int, seed: int) -> np.ndarray:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            parts = []
            for own in self.own.values():
                x = own.prior.sample((count,))
                x = x.sort(-1).values if isinstance(own.bijection, _Increasing) else x
                parts.append(own.bijection.inv(x).reshape(count, -1))
        # A vague prior's draw can round to the edge of its support.
        return torch.cat(parts, 1).nan_to_num(0.0, 0.0, 0.0).double().numpy()


_MOST_FLAT_VALUES = 8
_NO_GRADIENT = (
    "the log-likelihood has no gradient: compute it with PyTorch operations, without .detach(), "
    ".item() or NumPy, or give SciPy priors, which need none"
)


def period_of(prior: Any) -> tuple[float, float] | None:
    """The interval in which a prior's values wrap around, if they do."""
    if isinstance(prior, Periodic):
        return prior.low, prior.high
    if isinstance(prior, distributions.VonMises):
        return -math.pi, math.pi
    return None


def bijection_to(name: str, prior: Distribution) -> Transform:
    """The map from free numbers onto a prior's support."""
    if prior.support.is_discrete:  # type: ignore[union-attr]
        raise ValueError(discrete_refusal(name))
    inner = prior
    while hasattr(inner, "base_dist") and not isinstance(
        inner, distributions.TransformedDistribution
    ):
        inner = inner.base_dist
    # Its stated support is the whole line, along which its density repeats for ever.
    period = period_of(inner)
    return biject_to(prior.support if period is None else constraints.interval(*period))


def _parameter(name: str, prior: Any) -> _Parameter:
    if isinstance(prior, Periodic):
        prior = distributions.Uniform(*torch.tensor([prior.low, prior.high], dtype=torch.float64))
    elif isinstance(prior, LKJCholesky):
        prior = distributions.LKJCholesky(prior.size, torch.tensor(prior.concentration).double())
    elif isinstance(prior, Ordered):
        each = _in_float64(prior.distribution)
        if each.batch_shape + each.event_shape != ():
            raise ValueError(f"the ordered prior of {name!r} needs a distribution of one number")
        shape = torch.Size([prior.size])
        increasing = _Increasing(bijection_to(name, each))
        return _Parameter(each.expand(shape), increasing, shape, math.lgamma(prior.size + 1))
    prior = _in_float64(prior)
    bijection = bijection_to(name, prior)
    return _Parameter(
        prior, bijection, torch.Size(bijection.inverse_shape(prior.batch_shape + prior.event_shape))
    )


def _in_float64(part: Any) -> Any:
    """A copy of a distribution in float64, which takes a value that has rounded to its edge."""
    if isinstance(part, Tensor):
        return part.detach().double() if part.is_floating_point() else part
    if not isinstance(part, Distribution):
        return part
    part = copy.copy(part)
    vars(part).update({name: _in_float64(value) for name, value in vars(part).items()})
    part._validate_args = False
    return part


class _Increasing(Transform):
    """A first number and the logarithms of the gaps, and then each through `onto`."""

    domain = codomain = constraints.real_vector
    bijective = True

    def __init__(self, onto: Transform) -> None:
        super().__init__()
        self.onto = onto

    def _sums(self, u: Tensor) -> Tensor:
        return torch.cat([u[..., :1], u[..., 1:].exp()], -1).cumsum(-1)

    def _call(self, u: Tensor) -> Any:
        return self.onto(self._sums(u))

    def _inverse(self, x: Tensor) -> Tensor:
        sums: Any = self.onto.inv(x)
        return torch.cat([sums[..., :1], sums.diff().log()], -1)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x[..., 1:].sum(-1) + self.onto.log_abs_det_jacobian(self._sums(x), y).sum(-1)
