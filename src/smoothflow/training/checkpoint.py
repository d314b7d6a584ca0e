"""A run's whole state on disk, so that a killed run resumes."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from smoothflow.atomic import PathLike
from smoothflow.storage import (
    Description,
    ModelFileError,
    read_container,
    with_prefix,
    write_container,
)
from smoothflow.training.optimizers import Optimizer
from smoothflow.training.result import Check
from smoothflow.training.schedule import Settings
from smoothflow.training.weights import Weights

_ROWS_AT_ONCE = 1024


@dataclass
class Tally:
    """The numbers that the loop keeps about a run."""

    steps: int = 0
    seconds: float = 0.0
    skipped_steps: int = 0
    best_step: int = 0
    best_loss: float = float("inf")
    gain_step: int = 0
    """The last check that beat `gain_loss` by the tolerance."""
    gain_loss: float = float("inf")
    review_step: int = 0
    cool_down: tuple[int, int] | None = None
    """The first and last step of the final fall in the learning rate, once it has begun."""
    stalled_loss: float = float("inf")
    slowdowns: int = 0
    recoveries: int = 0
    trouble: float = 0.0
    """A fading count of skipped steps."""
    typical_norm: float = 0.0
    history: list[Check] = field(default_factory=list)


class Identity(NamedTuple):
    """Digests of what a run must share with the checkpoint that it resumes."""

    model: str
    data: str


def identify(module: nn.Module, settings: Settings) -> Identity:
    """The run's identity, which budgets, devices and starting weights do not enter."""
    model = json.dumps([Description(module).tree, settings.optimizer])
    data = hashlib.sha256()
    for rows in settings.data:
        data.update(repr(None if rows is None else tuple(rows.shape)).encode())
        for start in range(0, 0 if rows is None else len(rows), _ROWS_AT_ONCE):
            piece = rows[start : start + _ROWS_AT_ONCE]
            piece = piece.detach().cpu().double() if isinstance(piece, Tensor) else piece
            data.update(np.ascontiguousarray(piece, dtype=np.float64).data)
    return Identity(hashlib.sha256(model.encode()).hexdigest(), data.hexdigest())


def _require_identity(path: PathLike, saved: dict[str, str] | None, identity: Identity) -> None:
    if saved is None:
        owner = "another release"
    elif saved["model"] != identity.model:
        owner = "another model"
    elif saved["data"] != identity.data:
        owner = "other data, or of another seed's split of them"
    else:
        return
    raise ModelFileError(f"{path} is the checkpoint of {owner}: delete or rename it")


def _in_place(weights: Weights) -> dict[str, Tensor]:
    return {
        **weights.module.state_dict(prefix="live."),
        **{f"best.{name}": tensor for name, tensor in weights.best.items()},
        **{f"averaged.{index}": each.average for index, each in enumerate(weights.buffers)},
    }


def write_checkpoint(
    path: PathLike,
    identity: Identity,
    tally: Tally,
    weights: Weights,
    optimizer: Optimizer,
    generators: list[torch.Generator],
    objective_state: dict[str, Tensor],
) -> None:
    tensors = _in_place(weights)
    tensors |= {f"objective.{name}": tensor for name, tensor in objective_state.items()}
    tensors |= {f"optimizer.{name}": tensor for name, tensor in optimizer.state().items()}
    tensors |= {f"generator.{index}": each.get_state() for index, each in enumerate(generators)}
    # As text, since JSON has no numbers for a loss that is infinite or NaN.
    content = {"tally": json.dumps(vars(tally)), "identity": identity._asdict()}
    write_container(path, {"checkpoint": content}, tensors)


def read_objective_state(path: PathLike | None) -> dict[str, Tensor] | None:
    """What the objective kept in a checkpoint, or None if there is no checkpoint to resume."""
    if path is None or not Path(path).exists():
        return None
    return with_prefix(read_container(path, "checkpoint").tensors, "objective.")


def read_checkpoint(
    path: PathLike,
    identity: Identity,
    weights: Weights,
    optimizer: Optimizer,
    generators: list[torch.Generator],
) -> tuple[Tally, dict[str, Tensor]]:
    """Restore weights, optimiser and generators. Returns the tally and the objective's state."""
    content, tensors, _ = read_container(path, "checkpoint")
    _require_identity(path, content.get("identity"), identity)
    targets = _in_place(weights)
    saved = {name for name in tensors if name.startswith(("live.", "best.", "averaged."))}
    if saved != set(targets) or any(tensors[name].shape != targets[name].shape for name in saved):
        raise ModelFileError(f"{path} is the checkpoint of another model: delete or rename it")
    for name, target in targets.items():
        target.copy_(tensors[name])
    optimizer.resume(with_prefix(tensors, "optimizer."))
    # A run without a seed has no generator for its modules.
    for index, state in with_prefix(tensors, "generator.").items():
        if int(index) < len(generators):
            generators[int(index)].set_state(state)
    numbers = json.loads(content["tally"])
    tally = Tally(**{**numbers, "history": [Check(*check) for check in numbers["history"]]})
    return tally, with_prefix(tensors, "objective.")
