"""The loss of a flow against an energy, and its gradient estimators."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from smoothflow.sampling.energy import EnergyError, show_point
from smoothflow.sampling.search import forgiving_potential, seen_through
from smoothflow.sampling.target import FlowAndEnergy
from smoothflow.sampling.walkers import Potential, Walkers
from smoothflow.training.energy.phases import Phases
from smoothflow.training.objective import Objective

_FORBIDDEN_PENALTY = 3.0
# The fading share of forbidden draws above which the target counts as having a wall.
_WALL_SHARE, _WALL_FADING = 1e-4, 0.98
_LARGEST_FORCE = 10.0
_STEPS_PER_HMC_STEP, _LEAPFROG_STEPS = 2, 3


@dataclass(kw_only=True)
class EnergyObjective(Objective):
    """E_q[log q + energy], with mass-covering terms from `walkers` and `reference` points."""

    target: FlowAndEnergy
    phases: Phases
    generator: torch.Generator
    batch_size: int
    path_gradients: bool
    walkers: Walkers | None
    """Markov chains in the inner coordinates, where funnels are straight."""
    reference: Tensor | None
    reference_weight: float
    validation_noise: Tensor
    kept: dict[str, Tensor] = field(default_factory=dict)
    """What else a checkpoint should hold."""
    steps_per_check: int
    steps: int = 0
    forbidden_share: float = 0.0

    def __post_init__(self) -> None:
        self.flow, self.potential = self.target.inner, inner_potential(self.target)

    @property
    def is_opening(self) -> bool:
        return self.phases.is_opening

    def state(self) -> dict[str, Tensor]:
        phases = self.phases
        counts = [self.steps, self.forbidden_share, phases.stage, phases.began_step]
        walkers = self.walkers.tensors() if self.walkers else {}
        return {
            "counts": torch.tensor([*counts, phases.began_share], dtype=torch.float64),
            **{f"walkers.{name}": tensor for name, tensor in walkers.items()},
            **self.kept,
        }

    def resume(self, state: dict[str, Tensor]) -> None:
        steps, self.forbidden_share, stage, began, share = state["counts"].tolist()
        self.phases.began_share = share
        self.steps, self.phases.stage, self.phases.began_step = int(steps), int(stage), int(began)

    def loss(self, progress: float) -> Tensor:
        """A tensor with the divergence as its value, and the chosen estimator as its gradient."""
        self.phases.advance(self.steps, progress)
        self.steps += 1
        has_wall = self.forbidden_share > _WALL_SHARE
        generator = self.target.device_generator(self.generator)
        score = None
        with torch.set_grad_enabled(not has_wall):
            if self.path_gradients and not has_wall and hasattr(self.flow, "sample_and_score"):
                y, log_prob, score = self.flow.sample_and_score(self.batch_size, generator)  # type: ignore[operator]
            else:
                y, log_prob = self.flow.sample_and_log_prob(self.batch_size, generator=generator)
        if not y.isfinite().all():
            return y.new_tensor(math.nan)
        values, gradient = self.target.values_and_gradients(y, inner=True)
        self._require_sound_gradient(y, values, gradient)
        losses = log_prob.detach().cpu().double() + values
        share = float(values.isinf().double().mean())
        self.forbidden_share += (1 - _WALL_FADING) * (share - self.forbidden_share)

        beta = self.phases.inverse_temperature
        total = y.new_zeros(())
        if has_wall or self.walkers or (self.path_gradients and score is None):
            points = y.detach().requires_grad_()
            scored, held = self._score_with_walkers(points)
            if self.walkers:
                total = total + self._jump(
                    self.walkers, points, scored, held, losses, values, gradient
                )
            if has_wall:
                # Moving a draw cannot feel a wall, so the loss acts on the draws' densities.
                advantages = _advantages(losses + (beta - 1) * values.nan_to_num(posinf=0.0))
                total = total + (advantages.to(scored) * scored).mean()
            elif self.path_gradients and score is None:
                (score,) = torch.autograd.grad(
                    scored.sum(), points, retain_graph=bool(self.walkers)
                )
        if not has_wall:
            force = beta * gradient + (0.0 if score is None else score.detach())
            total = total + (_limited(force) * y).sum() / len(y)
            total = total + (log_prob.mean() if score is None else 0.0)
        if self.reference is not None:
            rows = torch.randint(len(self.reference), (len(y),), generator=self.generator)
            total = total - self.reference_weight * self.flow(self.reference[rows]).mean()
        return (total - total.detach()).cpu().double() + _divergence(losses)

    def validation_loss(self) -> float:
        y, log_det = self.flow.to_data(self.validation_noise)
        if not y.isfinite().all():
            return math.nan
        u, scaling = self.target.from_inner(y)
        log_prob = (self.flow.base.log_prob(self.validation_noise) - log_det).cpu().double()
        loss = _divergence(log_prob - scaling + self.target.values(u))
        if self.reference is None:
            return loss
        # Without this term, weights that drop a mode of the reference could score best.
        rows = self.reference[:: max(1, len(self.reference) // len(y))]
        return loss - self.reference_weight * float(self.flow(rows).mean())

    def _score_with_walkers(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """log q at the draws and at the walkers, in one pass."""
        if self.walkers is None:
            return self.flow(points), points.new_empty(0)
        if self.steps % _STEPS_PER_HMC_STEP == 0:
            self.walkers.hmc_step(self.potential, _LEAPFROG_STEPS, self.generator, adapt=False)
        scored = self.flow(torch.cat([points, self.target.for_flow(self.walkers.position)]))
        return scored[: len(points)], scored[len(points) :]

    def _jump(
        self,
        walkers: Walkers,
        points: Tensor,
        scored: Tensor,
        held: Tensor,
        losses: Tensor,
        values: Tensor,
        gradient: Tensor,
    ) -> Tensor:
        """Offer each walker a draw of the flow, and return the loss −E_p log q on the walkers.

        Metropolis jumps give each mode its true share of the walkers, which the other loss learns
        only from the rare draws between modes. Adding log q of the draws changes nothing on
        average, and cancels every accepted pair, so the noise vanishes as the flow becomes exact.
        """
        count = len(held)
        y = points.detach()[:count].cpu().double().flatten(1)
        own = held.detach().cpu().double() + walkers.value
        chance = (own - losses[:count]).nan_to_num(-math.inf).clamp(max=0).exp()
        accepted = torch.rand(count, generator=self.generator) < chance
        if accepted.any():
            walkers.move(accepted, y, values[:count], gradient[:count].cpu().double().flatten(1))
        return ((1 - chance).to(held) * (scored[:count] - held)).mean()

    def _require_sound_gradient(self, y: Tensor, values: Tensor, gradient: Tensor) -> None:
        # Far out in the tails a gradient may overflow, through no fault of the energy.
        bad = gradient.isnan().flatten(1).any(1).cpu() & (values < values.median() + 50)
        if bad.any():
            x = self.target.to_data(self.target.from_inner(y.detach())[0])[bad][0]
            raise EnergyError(
                f"the energy's gradient is NaN at x = {show_point(x)}, where its value is finite: "
                "keep the arguments of sqrt, log and powers valid in both branches of torch.where"
            )


def inner_potential(target: FlowAndEnergy) -> Potential:
    """The energy of flat inner points, for chains."""
    return seen_through(forgiving_potential(target), target.from_inner)


def _softened(losses: Tensor, margin: float) -> Tensor:
    """Finite losses, with those far above the rest growing only logarithmically."""
    middle = losses.median()
    ceiling = middle + margin + 5 * (losses - middle).abs().median()
    return losses.minimum(ceiling) + (losses - ceiling).clamp(min=0).log1p()


def _divergence(losses: Tensor) -> float:
    """The mean of log q + energy, with a finite penalty for the share that is forbidden."""
    allowed = losses[losses != math.inf]
    if len(allowed) == 0:
        return math.inf
    # Over the allowed draws alone the mean can fall below −log Z, by the log of their share.
    penalty = -(1 + _FORBIDDEN_PENALTY) * math.log(len(allowed) / len(losses))
    return float(_softened(allowed, 20.0).mean()) + penalty


def _advantages(losses: Tensor) -> Tensor:
    """How much worse than average each draw is, on a scale of at most a few nats."""
    allowed = losses.isfinite()
    result = torch.full_like(losses, _FORBIDDEN_PENALTY)
    if allowed.any():
        finite = _softened(losses[allowed], 3.0)
        result[allowed] = (finite - finite.mean()) / finite.std(correction=0).clamp(min=1)
    return result - result.mean()


def _limited(force: Tensor) -> Tensor:
    """Each draw's gradient, cut to a multiple of the batch's typical one."""
    force = force.nan_to_num(0.0, 0.0, 0.0)
    norms = force.flatten(1).double().norm(dim=1)
    limit = _LARGEST_FORCE * norms.median().clamp(min=1.0)
    return force * (limit / norms).clamp(max=1).to(force).view(-1, *[1] * (force.ndim - 1))
