"""The opening of a fit to an energy: stages that train a part of the flow, and annealing."""

from collections.abc import Iterable, Sequence
from numbers import Integral, Real

from torch import nn

Stage = tuple[nn.Module | Iterable[nn.Module], float]

# What a share of the budget refers to in a run that has none.
_NOMINAL_STEPS = 2000
_FIRST_INVERSE_TEMPERATURE = 0.1


class Phases:
    """Says which parameters train and at what temperature. Lengths are steps, or budget shares."""

    def __init__(
        self, flow: nn.Module, stages: Sequence[Stage], anneal: float, *, has_budget: bool
    ) -> None:
        self.trainable = [each for each in flow.parameters() if each.requires_grad]
        self.has_budget = has_budget
        self.anneal = _length("anneal", anneal)
        self.stages = [self._stage(stage) for stage in stages]
        if sum(length for _, length in self.stages if length < 1) >= 1:
            raise ValueError("the stages' shares must add up to less than 1")
        self.stage, self.began_step, self.began_share = 0, 0, 0.0
        self.inverse_temperature = _FIRST_INVERSE_TEMPERATURE if self.anneal else 1.0

    @property
    def is_opening(self) -> bool:
        return self.stage < len(self.stages) or self.inverse_temperature < 1

    def advance(self, step: int, used: float) -> None:
        """Set the temperature and freeze the parameters for this step."""
        share = used if self.has_budget else step / _NOMINAL_STEPS
        if self.anneal:
            done = (share if self.anneal < 1 else step) / self.anneal
            self.inverse_temperature = _FIRST_INVERSE_TEMPERATURE ** max(0.0, 1 - done)
        while self.stage < len(self.stages):
            chosen, length = self.stages[self.stage]
            if (share - self.began_share if length < 1 else step - self.began_step) < length:
                for parameter in self.trainable:
                    parameter.requires_grad_(id(parameter) in chosen)
                return
            self.stage, self.began_step, self.began_share = self.stage + 1, step, share
            self.release()

    def release(self) -> None:
        for parameter in self.trainable:
            parameter.requires_grad_(True)

    def _stage(self, stage: Stage) -> tuple[set[int], float]:
        if not isinstance(stage, Sequence) or len(stage) != 2:
            raise ValueError("each stage must be a pair: (layers to train, steps or budget share)")
        layers, length = stage
        modules = [layers] if isinstance(layers, nn.Module) else list(layers)
        chosen = {id(each) for module in modules for each in module.parameters()}
        if not chosen & {id(each) for each in self.trainable}:
            raise ValueError("a stage must name layers of this flow that have trainable parameters")
        return chosen, _length("a stage's length", length)


def _length(name: str, value: object) -> float:
    is_steps = isinstance(value, Integral) and int(value) >= 0
    if isinstance(value, bool) or not (
        is_steps or (isinstance(value, Real) and 0 <= float(value) < 1)
    ):
        raise ValueError(
            f"{name} must be a share below 1 or a whole number of steps, not {value!r}"
        )
    return float(value)  # type: ignore[arg-type]
