"""Opening the model that a job needs, and saving the one that it trained."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from smoothflow.atomic import PathLike
from smoothflow.devices import Device
from smoothflow.flows import Flow
from smoothflow.images import ImageFlow
from smoothflow.loading import load
from smoothflow.messages import Message, Option, announce
from smoothflow.outputs import interrupted_path, is_writer
from smoothflow.storage import save
from smoothflow.training import FitResult

if TYPE_CHECKING:
    from smoothflow.tables import FlowDensity, FlowDetector


def file_of(model: object) -> PathLike | None:
    """The file, if a model was given as one."""
    return model if isinstance(model, str | os.PathLike) else None


def table_model(model: Any, device: Device = None) -> FlowDensity:
    """The table model that `model` is, or that the file `model` holds."""
    from smoothflow.tables import FlowDensity

    if not isinstance(found := scoring_model(model, device), FlowDensity):
        raise ValueError(only_scores(model))
    return found


def only_scores(model: object) -> Message:
    """The complaint about a detector in a job that needs a model of the table itself."""
    problem = f"{_named(model)} is a detector, which only scores and reports: fit a model without "
    return Message(problem, Option("outliers", True))


def scoring_model(model: Any, device: Device = None) -> FlowDensity | FlowDetector:
    """As `table_model`, for a job that a detector can do too."""
    from smoothflow.tables import FlowDensity, FlowDetector

    found = load(model, device=device) if file_of(model) else model
    found = getattr(found, "density_", found)
    if not isinstance(found, FlowDensity | FlowDetector):
        if isinstance(found, ImageFlow):
            raise ValueError(
                f"{_named(model)} scores an .npz file or a folder of pictures, not a table"
            )
        raise ValueError(f"{_named(model)} holds a {type(found).__name__}, not a table model")
    return found


def image_model(model: Any, device: Device = None) -> ImageFlow:
    """The image flow that `model` is, or that the file `model` holds."""
    found = load(model, device=device) if file_of(model) else model
    if not isinstance(found, ImageFlow):
        use = "holds a Flow" if isinstance(found, Flow) else "scores a table"
        raise ValueError(f"{_named(model)} {use}, and is no model of images")
    return found


def open_flow(path: PathLike, shape: tuple[int, ...], device: Device) -> Flow:
    """The flow in a file, which must be one on points of this shape."""
    flow = load(path, device=device)
    if not isinstance(flow, Flow) or flow.event_shape != shape:
        raise ValueError(f"{path} does not hold a flow on {' × '.join(map(str, shape))} features")
    return flow


def _named(model: object) -> str:
    return str(file_of(model) or "The model")


def save_trained(model: Any, path: PathLike | None, fit: FitResult) -> None:
    """Save a model. An interrupted one replaces nothing, and its interruption then ends the job."""
    is_interrupted = fit.reason == "interrupted"
    if path is not None and is_writer():
        if not is_interrupted:
            save(model, path)
            announce(f"Saved the model to {path}.")
        elif fit.best_step:
            save(model, path := interrupted_path(path))
            announce(f"Saved the best weights so far, those of step {fit.best_step:,}, to {path}.")
    if is_interrupted:
        raise KeyboardInterrupt
