"""Tell which kind of model the arguments of `infer` describe."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.distributions import Distribution

from smoothflow.extras import require_extra
from smoothflow.inference.numpy_models import CubeProblem, ScipyProblem
from smoothflow.inference.priors import LKJCholesky, Ordered, Periodic
from smoothflow.inference.problem import Problem
from smoothflow.inference.torch_models import TorchProblem
from smoothflow.validation import require_count

_MOST_FEATURES = 10_000
_NEEDS_PRIOR = (
    "give a log-likelihood together with its prior, or a NumPyro, Pyro or PyMC model that has a "
    "latent variable"
)


def make_problem(
    model: Any,
    prior: Any,
    features: int | None,
    batched: bool,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Problem:
    """The problem of a likelihood and its prior, or of another library's model."""
    if not isinstance(args, tuple | list):
        raise TypeError("args must be a tuple of the model's arguments, as in args=(x,)")
    if features is not None and not callable(prior):
        raise ValueError("features is only for a prior that is a transform of the unit cube")
    if prior is None:
        problem = _library_model(model, args, kwargs)
    elif not callable(model):
        raise TypeError(f"the log-likelihood must be a function, not a {type(model).__name__}")
    elif isinstance(prior, Mapping):
        if args:
            raise ValueError("a likelihood takes its parameters by name: pass its data as kwargs")
        problem = _named(functools.partial(model, **kwargs) if kwargs else model, prior, batched)
    elif not callable(prior) or hasattr(prior, "rvs"):
        raise TypeError(
            "the prior must map names to distributions, as in {'mean': stats.norm(0, 1)}, or be a "
            "function that transforms the unit cube"
        )
    elif features is None:
        raise ValueError("a transform of the unit cube needs features, the length of its vector")
    else:
        function = (
            functools.partial(_with_arguments, model, args, kwargs) if args or kwargs else model
        )
        problem = CubeProblem(function, prior, require_count("features", features), batched)
    if problem.features == 0:
        raise ValueError(_NEEDS_PRIOR)
    if problem.features > _MOST_FEATURES:
        raise ValueError(
            f"the model has {problem.features:,} parameters, and {_MOST_FEATURES:,} is the limit"
        )
    return problem


def _with_arguments(function: Callable[..., Any], args: Any, kwargs: Any, x: Any) -> Any:
    return function(x, *args, **kwargs)


def _named(log_likelihood: Callable[..., Any], prior: Mapping[str, Any], batched: bool) -> Problem:
    if not prior:
        raise ValueError(_NEEDS_PRIOR)
    in_torch = {
        name: isinstance(each.distribution if isinstance(each, Ordered) else each, Distribution)
        for name, each in prior.items()
        if not isinstance(each, Periodic | LKJCholesky)
    }
    if len(set(in_torch.values())) > 1:
        ours, other = (
            max(in_torch, key=in_torch.__getitem__),
            min(in_torch, key=in_torch.__getitem__),
        )
        raise TypeError(
            f"the prior of {ours!r} is PyTorch's, and that of {other!r} is not: use SciPy's for a "
            "NumPy likelihood, and PyTorch's for a PyTorch one"
        )
    return (TorchProblem if any(in_torch.values()) else ScipyProblem)(
        log_likelihood, prior, batched
    )


def _library_model(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Problem:
    """The libraries are imported only here, since each is optional and slow to load."""
    if "pymc" in sys.modules and isinstance(model, sys.modules["pymc"].Model):
        if args or kwargs:
            raise ValueError("a PyMC model holds its own data, and takes no args or kwargs")
        require_extra("pymc", "jax")
        from smoothflow.inference.pymc_models import PymcProblem

        return PymcProblem(model)
    library = _library_of(model, args, kwargs) if callable(model) else None
    if library == "numpyro":
        from smoothflow.inference.numpyro_models import NumpyroProblem

        return NumpyroProblem(model, args, kwargs)
    if library == "pyro":
        from smoothflow.inference.pyro_models import PyroProblem

        return PyroProblem(model, args, kwargs)
    raise ValueError(_NEEDS_PRIOR)


class _Found(BaseException):
    """Ends a model at its first random variable."""


def _library_of(
    model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> str | None:
    """Whose model a function is: the only library that is loaded, or the first that it calls."""
    loaded = [name for name in ("numpyro", "pyro") if name in sys.modules]
    if len(loaded) < 2:
        return loaded[0] if loaded else None

    def listener(name: str) -> Any:
        library = sys.modules[name]
        home = library.primitives if name == "numpyro" else library.poutine.messenger
        base: Any = home.Messenger

        class Listener(base):
            def process_message(self, message: Any) -> None:
                raise _Found(name)

            _process_message = process_message

        return Listener()

    try:
        with listener("numpyro"), listener("pyro"):
            model(*args, **kwargs)
    except _Found as found:
        return str(found)
    return None
