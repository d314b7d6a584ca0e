"""The one training loop."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from smoothflow.kernels.cpu.threads import share_the_machine
from smoothflow.randomness import current_generator, seeded_run
from smoothflow.storage import Description
from smoothflow.training.checkpoint import Tally, identify, read_checkpoint, write_checkpoint
from smoothflow.training.objective import Objective
from smoothflow.training.optimizers import make_optimizer
from smoothflow.training.process_group import ProcessGroup, current_processes
from smoothflow.training.progress import progress_bar
from smoothflow.training.result import Check, FitResult, Reason
from smoothflow.training.schedule import Settings
from smoothflow.training.weights import Weights

__all__ = ["Objective", "Settings", "train"]

# A gradient is cut to this multiple of the recent norm, which needs no scale from the user.
_CLIP = 2.0
# With the fading below, this is fourteen skipped steps in a row, or every second step for long.
_MOST_TROUBLE = 10.0
_TROUBLE_FADING = 0.95
_MOST_RECOVERIES = 3
# A run that goes on after a cool-down does so at this share of the rate.
_SLOWDOWN = 0.3
# A loss can also run away and stay finite, to this multiple of the best one.
_EXPLOSION = 1e4
# The average forgets at this many times the rate of a plain mean, so it spans about the last
# tenth of the run, however long that is.
_FORGETTING = 10
_CHECKS_PER_REVIEW = 3


def train(module: nn.Module, objective: Objective, settings: Settings) -> FitResult:
    """Train `module` in place, and leave it in eval mode with the weights that validated best.

    When the validation loss stalls, the run returns to the best weights, lowers the learning rate
    to zero and ends, or goes on at a lower rate if that gained much. A budget lowers the rate in
    the same way. A non-finite step is skipped; many of them send the run back to the best weights
    at half the rate, and in the end stop it.
    """
    processes = current_processes()
    settings = replace(settings, max_seconds=processes.agree(settings.max_seconds))
    bar = progress_bar(settings.progress if processes.rank == 0 else False)
    users_code = settings.runs_users_code or bool(Description(module).own_parts)
    device = next(module.parameters(), torch.empty(0)).device
    with seeded_run(settings.seed, device, users_code=users_code), torch.enable_grad(), bar as show:
        run = _Run(module, objective, settings, processes, show)
        try:
            reason = run.until_done()
        except KeyboardInterrupt:
            reason = "interrupted"
            # The other processes stop wherever the signal found them.
            run.processes = processes._replace(size=1)
            run.save_checkpoint()
            run.check()
        finally:
            run.weights.restore_best()
            run.weights.release()
            module.zero_grad()
            module.eval()
    tally = run.tally
    result = FitResult(
        reason,
        tally.steps,
        run.seconds(),
        tally.skipped_steps,
        tally.best_step,
        tally.best_loss,
        tally.history,
    )
    if reason == "diverged":
        warnings.warn(result.message, RuntimeWarning, stacklevel=3)
    elif not math.isfinite(result.best_loss):
        warnings.warn("the validation loss was never finite", RuntimeWarning, stacklevel=3)
    return result


class _Run:
    def __init__(
        self,
        module: nn.Module,
        objective: Objective,
        settings: Settings,
        processes: ProcessGroup,
        show: Callable[[Check, float], None],
    ) -> None:
        self.module, self.objective, self.settings, self.show = module, objective, settings, show
        if not any(each.requires_grad for each in module.parameters()):
            raise ValueError("the model has no trainable parameters")
        self.processes, self.loss = processes, processes.averaging(module, objective.loss)
        self.weights = Weights(module, average=settings.average)
        self.optimizer = make_optimizer(self.weights, settings)
        generator = objective.generator
        self.generators = [each for each in (generator, current_generator()) if each is not None]
        self.tally = Tally(seconds=settings.spent_seconds)
        if settings.checkpoint is not None:
            self.identity = identify(module, settings)
        if settings.checkpoint is not None and processes.agree(Path(settings.checkpoint).exists()):
            self.tally, state = read_checkpoint(
                settings.checkpoint, self.identity, self.weights, self.optimizer, self.generators
            )
            objective.resume(state)
        if processes.rank and settings.draws_apart:
            draws = torch.randint(2**62, (processes.size,), generator=generator)
            generator.manual_seed(int(draws[processes.rank]))
        self.started = time.perf_counter() - self.tally.seconds
        (self.agreed_seconds,) = processes.mean(self.tally.seconds)
        self.stopping = settings.stopping()
        self.losses: list[float] = []

    def seconds(self) -> float:
        """A group reads one clock, or its processes would stop at different steps."""
        return self.agreed_seconds if self.processes.size > 1 else self._own_seconds()

    def _own_seconds(self) -> float:
        return time.perf_counter() - self.started

    def until_done(self) -> Reason:
        tally = self.tally
        # Written at once, so that a path that cannot be written fails before any work is lost.
        self.save_checkpoint()
        self.check()
        while (reason := self._reason_to_stop()) is None:
            self._step()
            if tally.steps % self.objective.steps_per_check == 0:
                self.check()
                self._recover_if_exploded()
                self._cool_down_if_stalled()
            if self.seconds() - tally.seconds > self.settings.checkpoint_seconds:
                self.save_checkpoint()
        self.check()
        if self.weights.is_averaged and tally.steps:
            # After a full decay the last weights are often better than their average.
            self._validate()
        self.save_checkpoint()
        return reason

    def _reason_to_stop(self) -> Reason | None:
        tally, settings = self.tally, self.settings
        if tally.recoveries > _MOST_RECOVERIES:
            return "diverged"
        if settings.max_steps is not None and tally.steps >= settings.max_steps:
            return "max_steps"
        if settings.max_seconds is not None and self.seconds() >= settings.max_seconds:
            return "max_seconds"
        if tally.cool_down is not None and tally.steps >= tally.cool_down[1]:
            self.check()
            if not tally.stalled_loss - tally.best_loss > self.stopping.worth_going_on:
                return "converged"
            tally.cool_down, tally.gain_step = None, tally.steps
            tally.slowdowns += 1
        return None

    def _step(self) -> None:
        tally, seconds = self.tally, self.seconds()
        share_the_machine()
        for parameter in self.weights.live:
            parameter.grad = None
        loss = self.loss(self.settings.used(tally.steps, seconds))
        if loss.requires_grad:
            loss.backward()
        value, self.agreed_seconds = self.processes.mean(loss.item(), self._own_seconds())
        norm = self.weights.gather_gradients()
        if math.isfinite(value) and math.isfinite(norm):
            average_share = min(1.0, _FORGETTING / (tally.steps + 1))
            self.optimizer.step(self._rate(seconds), self._clip(norm), average_share)
            self.losses.append(value)
        else:
            tally.skipped_steps += 1
            tally.trouble += 1
        tally.steps += 1
        if tally.trouble > _MOST_TROUBLE:
            self._recover()
        tally.trouble *= _TROUBLE_FADING

    def _recover(self) -> None:
        self.weights.restore_best()
        self.optimizer.reset()
        self.tally.recoveries += 1
        self.tally.trouble = self.tally.typical_norm = 0.0

    def _recover_if_exploded(self) -> None:
        last, best = self.tally.history[-1], self.tally.best_loss
        # Both losses, since one wild row can do this to either.
        if min(last.train_loss, last.validation_loss) > best + _EXPLOSION * (1 + abs(best)):
            self._recover()

    def _clip(self, norm: float) -> float:
        """The factor that clips a gradient of this norm."""
        typical = self.tally.typical_norm or norm
        self.tally.typical_norm = 0.9 * typical + 0.1 * min(norm, _CLIP * typical)
        return _CLIP * typical / norm if norm > _CLIP * typical else 1.0

    def _rate(self, seconds: float) -> float:
        tally = self.tally
        factor = self.settings.rate(tally.steps, seconds)
        if tally.cool_down is not None:
            first, last = tally.cool_down
            factor = min(factor, 0.5 * (last - tally.steps) / (last - first))
        return (
            self.settings.learning_rate
            * factor
            * 0.5**tally.recoveries
            * _SLOWDOWN**tally.slowdowns
        )

    def check(self) -> None:
        """Validate the averaged weights and add a point to the learning curve."""
        tally = self.tally
        if tally.history and tally.history[-1].step == tally.steps:
            self.module.train()
            return
        with self.weights.using_average():
            loss = self._validate()
            self._review(loss)
        train_loss = math.fsum(self.losses) / len(self.losses) if self.losses else math.nan
        self.losses.clear()
        tally.history.append(Check(tally.steps, self.seconds(), train_loss, loss))
        self.show(tally.history[-1], self.settings.used(tally.steps, self.seconds()))

    def _review(self, loss: float) -> None:
        tally = self.tally
        wait = max(_CHECKS_PER_REVIEW * self.objective.steps_per_check, tally.review_step // 5)
        has_stalled = self._has_stalled()
        is_due = has_stalled or not 0 < tally.steps < tally.review_step + wait
        if not is_due or tally.cool_down is not None:
            return
        tally.review_step = tally.steps
        self.module.eval()
        with torch.no_grad():
            if self.objective.review(loss, has_stalled):
                # A changed objective gets the whole patience again.
                tally.gain_step, tally.gain_loss = tally.steps, loss
        self.module.train()

    def _validate(self) -> float:
        tally = self.tally
        self.module.eval()
        with torch.no_grad():
            loss = self.processes.agree(float(self.objective.validation_loss()))
        self.module.train()
        if math.isfinite(loss) and loss < tally.best_loss:
            self.weights.keep_as_best()
            tally.best_step, tally.best_loss = tally.steps, loss
            if loss < tally.gain_loss - self.stopping.tolerance:
                tally.gain_step, tally.gain_loss = tally.steps, loss
        return loss

    def _has_stalled(self) -> bool:
        tally, rule = self.tally, self.stopping
        if self.settings.patience is None or self.objective.is_opening:
            return False
        # Progress slows as a run goes on, so the patience grows with it.
        waited = max(rule.patience * self.objective.steps_per_check, tally.gain_step // 4)
        return tally.steps >= max(rule.least_steps, tally.gain_step + waited)

    def _cool_down_if_stalled(self) -> None:
        tally, rule, per_check = self.tally, self.stopping, self.objective.steps_per_check
        if tally.cool_down is not None:
            return
        if self.objective.is_opening:
            tally.gain_step = tally.steps
        if self._has_stalled():
            self.weights.restore_best()
            length = max(2 * per_check, int(rule.cool_down * tally.best_step))
            tally.cool_down, tally.stalled_loss = (
                (tally.steps, tally.steps + length),
                tally.best_loss,
            )

    def save_checkpoint(self) -> None:
        self.tally.seconds = self.seconds()
        if self.settings.checkpoint is not None and self.processes.rank == 0:
            parts = self.tally, self.weights, self.optimizer, self.generators
            write_checkpoint(
                self.settings.checkpoint, self.identity, *parts, self.objective.state()
            )
