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
    """How a fit went. Training functions return it.

    Attributes:
        reason: why it stopped: "converged", "max_steps", "max_seconds", "diverged" or
            "interrupted".
        steps: the number of steps, skipped ones included.
        seconds: the time that it took.
        skipped_steps: steps whose loss or gradient was not finite.
        best_step: the step whose weights the model now holds.
        best_loss: their validation loss; for `fit`, the mean −log density of held-out rows.
        history: the learning curve, as `(step, seconds, train_loss, validation_loss)` tuples.

    Example:
        >>> result = sf.fit(sf.coupling_flow(2, layers=2), torch.randn(200, 2), max_steps=5)
        >>> result.reason, result.steps
        ('max_steps', 5)
    """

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
