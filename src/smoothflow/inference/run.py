"""The state of a run, its checkpoint, and drawing evaluated points from its proposal."""

import math
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from smoothflow.atomic import PathLike
from smoothflow.flows.flow import Flow
from smoothflow.inference.calls import Calls, Evaluations
from smoothflow.inference.numpy_models import NAN_ADVICE
from smoothflow.loading import load
from smoothflow.messages import Message, Option
from smoothflow.randomness import make_generator
from smoothflow.sampling.coordinates import Coordinates
from smoothflow.sampling.energy import EnergyError
from smoothflow.sampling.tempering import Tempering
from smoothflow.storage import ModelFileError, save, stored

_CHECKPOINT_SECONDS = 30.0
# Without a checkpoint, a failed run that took longer than this is saved to a temporary file.
_WORTH_RESCUING_SECONDS = 1.0
_NUDGE, _SAME_VALUE = 1e-11, 0.01


class Batch(NamedTuple):
    """Free points, with their log densities under the posterior and under their proposal."""

    points: Tensor
    log_target: Tensor
    log_proposal: Tensor

    @property
    def log_weights(self) -> Tensor:
        return self.log_target - self.log_proposal

    def joined(self, other: "Batch") -> "Batch":
        return Batch(*map(torch.cat, zip(self, other, strict=True)))


@stored("inference_checkpoint")
@dataclass(eq=False)
class State:
    """All that a run needs to go on."""

    proposal: Flow | None = None
    is_answering: bool = False
    """Whether the proposal is final, so that its draws count towards the answer."""
    is_hurried: bool = False
    """Whether the budget ended the search, so that a larger one should take it up again."""
    answer: tuple[Tensor, Tensor, Tensor] | None = None
    answers_dropped: int = 0
    pending: tuple[np.ndarray, np.ndarray, np.ndarray, Tensor] | None = None
    """The batch under way: its points, values, which are done, and the proposal's densities."""
    tempering: Tempering | None = None
    efficiencies: list[float] = field(default_factory=list)
    """The ESS per draw of each proposal so far."""
    rounds_at_posterior: int = 0
    modes: int = 1
    explored: Tensor | None = None
    """Points of the Markov chains that explored the posterior."""
    missed: tuple[float, Tensor] = (0.0, torch.empty(0))
    """The share of the posterior that the check found beyond the proposal's reach, and where."""
    needs_chains: bool = False
    doubts: list[str] = field(default_factory=list)
    """Warnings from the search."""
    landmark: tuple[np.ndarray, float] | None = None
    """A point and its value, by which the model is known again."""
    search_calls: int = 0
    calls: int = 0
    random_state: Tensor | None = None

    def arguments(self) -> dict[str, Any]:
        return dict(vars(self))


class Run:
    """One call of `infer`. `show` takes a line on its progress."""

    def __init__(
        self,
        calls: Calls,
        seed: int | None,
        checkpoint: PathLike | None,
        show: Callable[[str, float], None],
    ) -> None:
        self.calls, self.problem, self.checkpoint, self.show = (
            calls,
            calls.problem,
            checkpoint,
            show,
        )
        self.generator, self.state, self.stage = make_generator(seed), State(), "starting"
        self._saved_at = time.perf_counter()
        calls.on_progress = self._tick

    def resume(self) -> None:
        """Take up the checkpoint if it exists, and else make sure that it can be written."""
        if self.checkpoint is None or not Path(self.checkpoint).exists():
            self.save()
            return
        state = load(self.checkpoint)
        if isinstance(state, State):
            self.calls.count = state.calls
        if not (isinstance(state, State) and self.recognises(state.landmark)):
            raise ModelFileError(
                f"{self.checkpoint} is no checkpoint of this model, prior and data: delete or "
                "rename it"
            )
        self.state = state
        self.generator.set_state(state.random_state)  # type: ignore[arg-type]

    def recognises(self, landmark: tuple[np.ndarray, float] | None) -> bool:
        """Whether the model still has this value, at the cost of one call beside that point."""
        if landmark is None:
            return True
        point, value = landmark
        if len(point) != self.problem.features:
            return False
        probe = Evaluations.of(point[None] * (1 + _NUDGE))
        self.calls.complete(probe)
        return not probe.done[0] or bool(abs(probe.values[0] - value) < _SAME_VALUE)

    def save(self) -> None:
        if self.checkpoint is not None:
            self.state.calls, self.state.random_state = self.calls.count, self.generator.get_state()
            if self.state.pending is not None:
                points, values, done, _ = self.state.pending
                self.note_landmark(points[done], values[done])
            save(self.state, self.checkpoint)
        self._saved_at = time.perf_counter()

    def rescue(self, error: BaseException) -> None:
        """Save the finished work of a failed run, and tell the error where it is."""
        if self.checkpoint is None:
            is_long = time.perf_counter() - self.calls.began > _WORTH_RESCUING_SECONDS
            if not (is_long and (self.state.tempering or self.state.explored is not None)):
                return
            self.checkpoint = os.path.join(tempfile.mkdtemp(prefix="smoothflow-"), "checkpoint")
        self.save()
        option = Option("checkpoint", str(self.checkpoint))
        error.add_note(Message("The finished work is saved. To go on, run again with ", option))

    def note_landmark(self, points: np.ndarray, values: np.ndarray) -> None:
        finite = np.where(np.isfinite(values), values, -np.inf)
        known = -math.inf if self.state.landmark is None else self.state.landmark[1]
        if len(values) and finite.max() > known:
            self.state.landmark = (points[finite.argmax()].copy(), float(finite.max()))

    def draw(self, count: int) -> Batch:
        """Evaluate draws of the proposal, or finish the batch that a checkpoint left undone.

        The batch is shorter if the budget ends first. It stays pending until `release`.
        """
        state = self.state
        if state.pending is None:
            assert state.proposal is not None
            drawn, log_proposal = Coordinates(state.proposal).draw(count, self.generator)
            fresh = Evaluations.of(drawn.numpy())
            state.pending = (fresh.points, fresh.values, fresh.done, log_proposal)
        points, values, done, log_proposal = state.pending
        self.calls.complete(Evaluations(points, values, done))
        if not self.problem.has_gradient and (bad := done & ~(values < math.inf)).any():
            done[bad] = False
            raise self.nan_error(points[bad][0], values[bad][0])
        self.note_landmark(points[done], values[done])
        # Quick calls finish first, so only an unbroken run of them is a fair sample.
        size = len(done) if done.all() else int(done.argmin())
        arrays = (torch.from_numpy(each[:size].copy()) for each in (points, values))
        return Batch(*arrays, log_proposal[:size])  # type: ignore[call-arg]

    def release(self) -> None:
        """Mark the last batch as taken in."""
        self.state.pending = None

    def nan_error(self, point: np.ndarray, value: float) -> EnergyError:
        where = self.problem.describe(point)
        return EnergyError(f"the log-likelihood returned {value} at {where}: {NAN_ADVICE}")

    def _tick(self) -> None:
        self.show(f"{self.stage}, {self.calls.count:,} calls", self.calls.used())
        if time.perf_counter() - self._saved_at > _CHECKPOINT_SECONDS:
            self.save()
