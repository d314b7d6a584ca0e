"""What a fit returns."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from smoothflow.storage import stored

Reason = Literal["converged", "max_steps", "max_seconds", "diverged", "interrupted"]

_EXPLANATIONS = {
    "converged": "the validation loss stopped improving",
    "max_steps": "the steps were used up",
    "max_seconds": "the time was used up",
    "diverged": "the loss or its gradient kept blowing up, also at lower learning rates",
    "interrupted": "it was interrupted",
}


class Check(NamedTuple):
    """One point of a learning curve. The training loss is a mean since the previous check."""

    step: int
    seconds: float
    train_loss: float
    validation_loss: float


@stored("fit_result")
@dataclass
class FitResult:
    """How a fit went. The model holds the weights of `best_step`, which scored `best_loss`."""

    reason: Reason
    steps: int
    seconds: float
    skipped_steps: int
    best_step: int
    best_loss: float
    history: list[Check] = field(repr=False)

    def __post_init__(self) -> None:
        self.history = [Check(*check) for check in self.history]

    def arguments(self) -> dict[str, Any]:
        return dict(vars(self))

    @property
    def message(self) -> str:
        """Why the fit stopped, as a sentence."""
        skipped = f" {self.skipped_steps} non-finite steps were skipped." * (self.skipped_steps > 0)
        return (
            f"Stopped after {self.steps} steps and {self.seconds:.1f} s because "
            f"{_EXPLANATIONS[self.reason]}; kept the weights of step {self.best_step}.{skipped}"
        )
