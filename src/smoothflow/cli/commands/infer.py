from pathlib import Path
from typing import Annotated, Literal, TypedDict

from typer import Argument

from smoothflow import jobs
from smoothflow.cli import options
from smoothflow.cli.options import option, output_option
from smoothflow.cli.results import print_run

_MODEL = "A log-likelihood whose file defines `prior`, or a NumPyro, Pyro or PyMC model."
_FOLDER = "For the draws, their summary and the report. Default: NAME-results."


class Inferring(TypedDict, total=False):
    prior: Annotated[str, option("The prior's name in the file. Default: prior.", "NAME")]
    features: Annotated[int, option("For a transform of the unit cube: its length.", "D", min=1)]
    batched: Annotated[bool, option("The likelihood takes many points at once.", None, "--batched")]
    draws: Annotated[int, option("Effective draws. Default: 4,000.", "N", "--draws", "-n", min=100)]
    log_z_error: Annotated[float, option("The error of log Z to reach. Default: 0.01.", "E")]
    workers: Annotated[int, option("Processes that call the model. Default: 1.", "N", min=1)]
    max_calls: Annotated[int, option("Call the likelihood at most this often.", "N", min=100)]
    max_seconds: Annotated[float, option("End after about this many seconds.", "S")]
    checkpoint: Annotated[Path, option("Save progress here, and resume from it.", "FILE")]
    format: Annotated[Literal["csv", "parquet"], option("Of the draws' file. Default: csv.")]
    seed: options.Seed


def infer(
    address: Annotated[str, Argument(metavar="FILE.py:NAME", help=_MODEL)],
    *,
    folder: Annotated[Path | None, output_option(_FOLDER, "FOLDER")] = None,
    inferring: Inferring,
) -> bool:
    """Draw from a model's posterior, with its evidence and a verdict on both."""
    return print_run(jobs.infer_model(address, folder, **inferring))
