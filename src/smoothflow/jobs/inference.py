"""From a user's model to a folder of draws, with a report."""

import contextlib
import functools
import inspect
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from smoothflow.atomic import PathLike
from smoothflow.inference.entry import infer
from smoothflow.inference.page import posterior_page, posterior_summary
from smoothflow.inference.posterior import Posterior
from smoothflow.jobs.energy_code import enter_worker, seen_from, users_code
from smoothflow.jobs.sampling import PAGE, Results, judged_later
from smoothflow.messages import announce
from smoothflow.outputs import ResultFolder
from smoothflow.tables.files.writing import write_table
from smoothflow.validation import require_count

RESULT = "posterior.safetensors"
_MOST_WORKERS = 1024


def infer_model(
    address: str,
    output: PathLike | None = None,
    *,
    prior: str | None = None,
    workers: int = 1,
    format: Literal["csv", "parquet"] = "csv",
    **options: Any,
) -> Results[Posterior]:
    r"""Run `infer` on a model in a file, and write the draws, their summary and a report.

    A log-likelihood takes the file's `prior`. A NumPyro or Pyro model takes, for each of its
    arguments, the file's variable of the same name, or else that entry of its dictionary `data`.

    Args:
        address: the log-likelihood or model, as in "model.py:name" or "package.module:name".
        output: the folder; by default the model's name followed by -results.
        prior: the name of the prior in the same file, if that is not "prior".
        workers: the number of processes that evaluate the model.
        format: of the file of draws.
        **options: the other options of `infer`.

    Returns:
        The result of `infer` as `run`, its `summary` with the verdict, and the `folder`.

    Example:
        >>> lines = ["from scipy import stats", "prior = {'x': stats.norm()}", "f = lambda x: -x*x"]
        >>> _ = open("model.py", "w").write("\n".join(lines))
        >>> sf.jobs.infer_model("model.py:f", seed=0).folder.name
        'f-results'
    """
    require_count("workers", workers, most=_MOST_WORKERS)
    default, draws = f"{address.rpartition(':')[2]}-results", f"draws.{format}"
    with users_code(address, is_energy=False) as (module, model), judged_later():
        folder = ResultFolder(
            output,
            default=default,
            job=f"infer {seen_from(output or default, address)}",
            names=[RESULT, draws, "summary.csv", PAGE],
            inputs=[options.get("checkpoint")],
        )
        if prior is not None and not hasattr(module, prior):
            raise ValueError(f"{Path(str(module.__file__)).name} defines no prior {prior!r}")
        own_prior = getattr(module, prior or "prior", None) if callable(model) else None
        kwargs = _data_for(model, module) if own_prior is None and callable(model) else {}
        announce(f"Inferring from {address}.")
        with _pool(address, workers) as pool:
            found = infer(model, own_prior, kwargs=kwargs, pool=pool, **options)
        with folder.writing(RESULT) as path:
            found.save(path)
    tables = {
        draws: found.to_frame(),
        "summary.csv": found.summary().reset_index(names="parameter"),
    }
    for name, table in tables.items():
        with folder.writing(name) as path:
            write_table(table, path)
    with folder.writing(PAGE) as path:
        posterior_page(found, title=Path(address).name).write(path)
    return Results(found, posterior_summary(found), folder.path)


def _data_for(model: Any, module: ModuleType) -> dict[str, Any]:
    """The model's arguments, from the file's variables."""
    data = getattr(module, "data", None)
    known = (data if isinstance(data, dict) else {}) | vars(module)
    found = {}
    for name, parameter in inspect.signature(model).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if name in known:
            found[name] = known[name]
        # By habit None means that there are no observations, and the posterior would be the prior.
        elif parameter.default is parameter.empty or parameter.default is None:
            raise ValueError(
                f"{Path(str(module.__file__)).name} defines neither `prior`, for a log-likelihood, "
                f"nor a variable for the model's argument {name!r}"
            )
    return found


@contextlib.contextmanager
def _pool(address: str, workers: int) -> Iterator[Executor | None]:
    """Processes that each load the user's file afresh: forking is unsafe once threads have run."""
    if workers == 1:
        yield None
        return
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, functools.partial(enter_worker, address)) as pool:
        yield pool
