"""`infer`: from a model to its posterior."""

import copy
import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import torch

from smoothflow.atomic import PathLike
from smoothflow.inference import with_gradients, without_gradients
from smoothflow.inference.answer import Goal
from smoothflow.inference.calls import Calls
from smoothflow.inference.models import make_problem
from smoothflow.inference.posterior import Posterior
from smoothflow.inference.run import Run, State
from smoothflow.messages import notify
from smoothflow.sampling.estimates import SamplingWarning
from smoothflow.training.progress import progress_line
from smoothflow.validation import require_count, require_positive

_MOST_DRAWS = 10**7


def infer(
    model: Any,
    prior: Mapping[str, Any] | Callable[..., Any] | None = None,
    *,
    features: int | None = None,
    batched: bool = False,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    draws: int = 4000,
    log_z_error: float = 0.01,
    pool: Executor | None = None,
    max_calls: int | None = None,
    max_seconds: float | None = None,
    checkpoint: PathLike | None = None,
    reuse: Posterior | None = None,
    progress: bool | None = None,
    seed: int | None = None,
) -> Posterior:
    """Draw from a model's posterior, estimate its evidence, and check both.

    Args:
        model: a log-likelihood, if `prior` is given; else a NumPyro, Pyro or PyMC model.
        prior: a distribution for each name, which the log-likelihood takes as keywords. With
            SciPy's it gets NumPy values and needs no gradient. With those of
            `torch.distributions` it gets tensors, and its gradient is used. Or a function from
            the unit cube to a vector, as in dynesty; the log-likelihood then takes that vector,
            and the draws are called "x".
        features: the length of that vector.
        batched: whether the log-likelihood, and a transform of the cube, take many points at once
            along a first axis.
        args: the further arguments of the model, such as its data.
        kwargs: its further keywords.
        draws: the least number of effective draws to return.
        log_z_error: the standard error of log Z to reach.
        pool: a `concurrent.futures` executor, which then makes all calls of the model.
        max_calls: evaluate the likelihood at no more points than this, in all runs of a checkpoint.
        max_seconds: end after about this long.
        checkpoint: a file to which the run saves its state, and from which it resumes.
        reuse: an earlier result for the same model, whose proposal gives new draws with no search.
        progress: show a progress line; by default on a terminal only.
        seed: makes the result repeatable, unless `max_seconds` is set.

    Returns:
        The draws and the evidence. Each of its `warnings` is also raised as a `SamplingWarning`.

    Raises:
        ValueError: the likelihood returned NaN, or the model cannot be used. An exception of your
            own code is raised as it is, with a note of its point and of where the work is saved.

    Example:
        >>> from scipy import stats
        >>> def log_likelihood(rate):
        ...     return 7 * np.log(rate) - 2 * rate
        >>> found = sf.infer(log_likelihood, {"rate": stats.expon()}, seed=0)
        >>> round(float(found.summary().loc["rate", "mean"]), 1)
        2.7
    """
    began = time.perf_counter()
    goal = Goal(
        require_count("draws", draws, least=100, most=_MOST_DRAWS),
        require_positive("log_z_error", log_z_error),
    )
    most_calls = math.inf if max_calls is None else require_count("max_calls", max_calls, least=100)
    most_seconds = math.inf if max_seconds is None else require_positive("max_seconds", max_seconds)
    if pool is not None and not hasattr(pool, "submit"):
        raise TypeError(
            "pool must be a concurrent.futures executor, such as ProcessPoolExecutor(8) or a Dask "
            f"client's get_executor(), not a {type(pool).__name__}"
        )
    problem = make_problem(model, prior, features, batched, args, kwargs or {})
    if not problem.is_proper:
        goal = Goal(goal.draws, math.inf)
    calls = Calls(problem, pool, most_calls, most_seconds, began, problem.setup_calls)
    with progress_line("Inferring", progress) as show, torch.inference_mode(False):
        run = Run(calls, seed, checkpoint, show)
        if reuse is not None:
            _take_proposal(run, reuse)
        run.resume()
        try:
            solution = (with_gradients if problem.has_gradient else without_gradients).solve(
                run, goal
            )
        except (Exception, KeyboardInterrupt) as error:
            run.rescue(error)
            raise
        run.save()
    for message in solution.warnings:
        notify(message, kind=SamplingWarning)
    points = solution.points.numpy()
    return Posterior(
        problem.sites(points),
        solution.log_z if problem.is_proper else None,
        solution.log_z_error if problem.is_proper else None,
        solution.effective_draws,
        calls.count,
        time.perf_counter() - began,
        solution.warnings,
        periods=dict(problem.periods),
        dims=dict(problem.dims),
        coords=dict(problem.coords),
        log_weights=None if solution.log_weights is None else solution.log_weights.numpy(),
        state=_reusable(run.state),
        source=(problem, points),
    )


def _reusable(state: State) -> State:
    """What a later run needs to draw again, and to judge its draws as this one did."""
    kept = copy.copy(state)
    kept.answer, kept.pending, kept.calls, kept.search_calls = None, None, 0, 0
    return kept


def _take_proposal(run: Run, earlier: Posterior) -> None:
    if not isinstance(earlier, Posterior) or earlier.state is None:
        raise TypeError(f"reuse takes a result of infer, not a {type(earlier).__name__}")
    if not run.recognises(earlier.state.landmark):
        raise ValueError("the result to reuse belongs to another model, prior or data")
    run.state = copy.deepcopy(earlier.state)
    # A fresh stream even under the same seed, whose first draws the search has used.
    run.generator.manual_seed(int(torch.randint(2**62, (), generator=run.generator)))
