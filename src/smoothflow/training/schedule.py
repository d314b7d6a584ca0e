"""When a run ends, and the learning rate on the way there."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from smoothflow.atomic import PathLike
from smoothflow.validation import require_count, require_positive

_WARM_UP_STEPS = 50
# The rate holds until this share of the budget is left. A run that ends by itself before then
# never consults the clock, and so is reproducible.
_DECAY_SHARE = 0.6
_USUAL_PATIENCE = 8
# A flow that starts near a fitted Gaussian can take this long to find what else there is to learn.
_LEAST_STEPS_IN_BUDGET = 1000

Patience = int | Literal["auto"] | None


class Stopping(NamedTuple):
    """When a run has stalled, and what it does then."""

    patience: int
    tolerance: float
    """It has stalled after `patience` checks without a gain of this size."""
    cool_down: float
    """It then lowers the rate to zero, over this share of the steps to its best weights."""
    worth_going_on: float
    """If that gains more than this, only the steps' noise had stalled it."""
    least_steps: int = 0


# Without a budget, a run ends once doubling its length would gain less than about 0.02 nats. Hard
# targets start on a plateau, which must not end it.
_PROMPT = Stopping(4, tolerance=0.01, cool_down=0.25, worth_going_on=0.02, least_steps=240)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of the training loop."""

    max_seconds: float | None = None
    max_steps: int | None = None
    learning_rate: float = 3e-3
    weight_decay: float = 0.0
    patience: Patience = _USUAL_PATIENCE
    """Checks without a gain of `tolerance` before the run cools down and ends; None never.

    "auto" is the usual number within a budget, and without one a rule that ends sooner.
    """
    tolerance: float = 1e-3
    average: bool = True
    """Validate and keep a running average of the weights, which removes the steps' noise."""
    seed: int | None = None
    progress: bool | None = None
    """Show a progress bar; None shows it on a terminal only."""
    checkpoint: PathLike | None = None
    checkpoint_seconds: float = 30.0
    data: Sequence[Any] = ()
    """The arrays that the run trains and validates on. A checkpoint resumes only on the same."""
    runs_users_code: bool = False
    """Whether the objective calls a user's function, which may draw from the default generator."""
    spent_seconds: float = 0.0
    """Time that went into preparing a new run, and counts towards `max_seconds`."""
    draws_apart: bool = False
    """Give each process of a group batches of its own, by reseeding the objective's generator."""
    optimizer: str = "adamw"
    memory: float = 0.99
    """The share of the gradients' second moments that a step of SOAP keeps."""
    networks_apart: bool = False
    """Whether each parameter's first axis counts unrelated networks, which SOAP keeps apart."""

    def __post_init__(self) -> None:
        require_positive("learning_rate", self.learning_rate)
        if self.optimizer not in ("adamw", "soap"):
            raise ValueError(f"optimizer must be adamw or soap, not {self.optimizer!r}")
        if self.max_seconds is not None:
            require_positive("max_seconds", self.max_seconds)
        if self.max_steps is not None:
            require_count("max_steps", self.max_steps, least=0)
        if self.patience not in (None, "auto"):
            require_count("patience", self.patience)
        if self.patience is None and not self.has_budget:
            raise ValueError("without patience the fit never ends: set max_steps or max_seconds")

    @property
    def has_budget(self) -> bool:
        return self.max_steps is not None or self.max_seconds is not None

    def stopping(self) -> Stopping:
        """The rule that ends the run, unless `patience` is None."""
        if self.patience == "auto" and not self.has_budget:
            return _PROMPT
        checks = _USUAL_PATIENCE if self.patience in (None, "auto") else int(self.patience)
        least_steps = _LEAST_STEPS_IN_BUDGET if self.patience == "auto" else 0
        return Stopping(checks, self.tolerance, 0.5, 30 * self.tolerance, least_steps)

    def used(self, steps: int, seconds: float) -> float:
        """The share of the budget that is spent: zero without a budget."""
        by_steps = steps / self.max_steps if self.max_steps else 0.0
        return min(1.0, max(by_steps, seconds / self.max_seconds if self.max_seconds else 0.0))

    def rate(self, steps: int, seconds: float) -> float:
        """The learning rate's factor: a short rise, a plateau, then a straight fall to zero."""
        warm_up = min(_WARM_UP_STEPS, (self.max_steps or 10 * _WARM_UP_STEPS) / 10)
        return min((steps + 1) / warm_up, 1.0, (1 - self.used(steps, seconds)) / _DECAY_SHARE)
