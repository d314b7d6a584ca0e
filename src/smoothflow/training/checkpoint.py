"""A run's whole state on disk, so that a killed run resumes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from smoothflow.atomic import PathLike
from smoothflow.storage import ModelFileError, read_container, with_prefix, write_container
from smoothflow.training.result import Check
from smoothflow.training.weights import Weights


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
    cool_down: tuple[int, int] | None = None
    """The first and last step of the final fall in the learning rate, once it has begun."""
    stalled_loss: float = float("inf")
    slowdowns: int = 0
    recoveries: int = 0
    trouble: float = 0.0
    """A fading count of skipped steps."""
    typical_norm: float = 0.0
    history: list[Check] = field(default_factory=list)


def _in_place(weights: Weights) -> dict[str, Tensor]:
    return {
        **weights.module.state_dict(prefix="live."),
        **{f"best.{name}": tensor for name, tensor in weights.best.items()},
        **{f"averaged.{index}": tensor for index, tensor in enumerate(weights.averaged)},
    }


def write_checkpoint(
    path: PathLike,
    tally: Tally,
    weights: Weights,
    optimizer: torch.optim.Optimizer,
    generator: torch.Generator | None,
    objective_state: dict[str, Tensor],
) -> None:
    tensors = _in_place(weights)
    tensors |= {f"objective.{name}": tensor for name, tensor in objective_state.items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer.{index}.{name}": torch.as_tensor(state[name]) for name in state}
    if generator is not None:
        tensors["generator"] = generator.get_state()
    write_container(path, {"checkpoint": vars(tally)}, tensors)


def read_objective_state(path: PathLike | None) -> dict[str, Tensor] | None:
    """What the objective kept in a checkpoint, or None if there is no checkpoint to resume."""
    if path is None or not Path(path).exists():
        return None
    return with_prefix(read_container(path, "checkpoint")[1], "objective.")


def read_checkpoint(
    path: PathLike,
    weights: Weights,
    optimizer: torch.optim.Optimizer,
    generator: torch.Generator | None,
) -> tuple[Tally, dict[str, Tensor]]:
    """Restore the weights, optimiser and generator. Returns the tally and the objective's state."""
    content, tensors = read_container(path, "checkpoint")
    targets = _in_place(weights)
    saved = {name for name in tensors if name.startswith(("live.", "best.", "averaged."))}
    if saved != set(targets) or any(tensors[name].shape != targets[name].shape for name in saved):
        raise ModelFileError(f"{path} is the checkpoint of another model: delete or rename it")
    for name, target in targets.items():
        target.copy_(tensors[name])
    states: dict[int, dict[str, Any]] = {}
    for name, tensor in with_prefix(tensors, "optimizer.").items():
        index, key = name.split(".", 1)
        states.setdefault(int(index), {})[key] = tensor
    optimizer.load_state_dict({**optimizer.state_dict(), "state": states})
    if generator is not None:
        generator.set_state(tensors["generator"])
    tally = Tally(**{**content, "history": [Check(*check) for check in content["history"]]})
    return tally, with_prefix(tensors, "objective.")
