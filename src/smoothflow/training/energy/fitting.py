"""Training on an unnormalised density."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from smoothflow.atomic import PathLike
from smoothflow.devices import Device, open_device
from smoothflow.flows.flow import Flow
from smoothflow.flows.mixture import GaussianMixture
from smoothflow.layers.bounded import Bounds
from smoothflow.randomness import make_generator
from smoothflow.sampling.energy import EnergyError, EnergyFunction
from smoothflow.sampling.target import FlowAndEnergy
from smoothflow.sampling.walkers import Walkers
from smoothflow.storage import ModelFileError, with_prefix
from smoothflow.training.checkpoint import read_objective_state
from smoothflow.training.energy.exploration import explore_energy
from smoothflow.training.energy.inputs import add_bounds, check_gradient, free_points
from smoothflow.training.energy.objective import EnergyObjective
from smoothflow.training.energy.phases import Phases, Stage
from smoothflow.training.energy.preparation import Plan, apply_plan, make_plan, start_walkers
from smoothflow.training.likelihood import default_learning_rate
from smoothflow.training.loop import Settings, train
from smoothflow.training.process_group import current_processes, unwrapped
from smoothflow.training.result import FitResult
from smoothflow.validation import require_count, require_positive

MOST_WALKERS = 128
_EXPLORING_SHARE = 0.4
# Beyond this width the eigenbases cost more time than their better steps save.
_WIDEST_FOR_SOAP = 512
# Path gradients shrink quickly as a flow improves, so old ones must be forgotten soon.
_MEMORY = 0.95


def fit_energy(
    flow: Flow,
    energy: EnergyFunction,
    *,
    bounds: Bounds | None = None,
    start: Any = None,
    explore: bool | None = None,
    reference: Any = None,
    reference_weight: float = 1.0,
    anneal: float = 0.0,
    stages: Sequence[Stage] | None = None,
    path_gradients: bool = True,
    max_seconds: float | None = None,
    max_steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    patience: int | None = 8,
    seed: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    device: Device = None,
) -> FitResult:
    """Fit `flow` to the density exp(−energy), in place. It ends by itself.

    The loss is the mean of log q + energy over the flow's draws, which is at least −log Z.

    Args:
        flow: an unconditional flow.
        energy: maps points `(batch, *event)` to −log p + constant, `(batch,)`; +inf forbids one.
        bounds: `(low, high)` for each feature, or `{index: (low, high)}`; None leaves a side open.
            This puts a `Bounded` layer in front of the flow.
        start: a point, or rows of points, near which to start exploring, in place of the origin.
        explore: first find the target's modes and scales by Markov chains and tempering, and keep
            the chains running so that no mode is dropped. By default it is on for a flow on
            vectors, unless `reference` is given without `start`. A fresh flow gets fixed layers for
            funnels and correlations, and for separate modes a mixture in place of a normal base.
        reference: rows from the target, or roughly so. Their −log q joins the loss.
        reference_weight: the factor of that term.
        anneal: raise the inverse temperature from 0.1 to 1 over this share of the budget or, if it
            is a whole number, over this many steps.
        stages: pairs `(layers, length)`, with lengths like `anneal`'s. Each stage trains only its
            layers; afterwards everything trains.
        path_gradients: drop the gradient's term that is zero on average. A step takes longer, but
            the noise vanishes as the flow becomes exact.
        max_seconds: end after this long, exploring included.
        max_steps: end after this many steps.
        batch_size: draws per step; by default 128, or 64 from 256 coordinates up.
        learning_rate: by default one that suits the flow.
        patience: end after this many checks without a gain; None uses the whole budget.
        seed: makes the fit repeatable.
        progress: show a progress bar; by default on a terminal only.
        checkpoint: a file to which the run saves its state, and from which it resumes.
        device: where to train; by default where the flow is.

    Returns:
        How the fit went. The flow holds the weights that validated best.

    Example:
        >>> flow = sf.coupling_flow(2, layers=1, hidden=(8,), seed=0)
        >>> sf.fit_energy(flow, lambda x: x.square().sum(1), explore=False, max_steps=2).steps
        2
    """
    began = time.perf_counter()
    flow, processes = unwrapped(flow), current_processes()
    if device is not None:
        flow.to(open_device(device))
    target = FlowAndEnergy(flow, energy)
    has_budget = max_seconds is not None or max_steps is not None
    defaults = _defaults(flow, has_budget)
    learning_rate = defaults["learning_rate"] if learning_rate is None else learning_rate
    settings = Settings(
        max_seconds=max_seconds,
        max_steps=max_steps,
        learning_rate=learning_rate,
        optimizer=defaults["optimizer"],
        memory=_MEMORY,
        patience=patience,
        tolerance=defaults["tolerance"],
        seed=seed,
        progress=progress,
        checkpoint=checkpoint,
        draws_apart=True,
        runs_users_code=True,
    )
    batch_size = defaults["batch_size"] if batch_size is None else batch_size
    stages = defaults["stages"] if stages is None else stages
    batch_size = max(2, -(-require_count("batch_size", batch_size, least=2) // processes.size))
    require_positive("reference_weight", reference_weight)
    phases = Phases(flow, stages, anneal, has_budget=has_budget)
    if bounds is not None:
        add_bounds(flow, bounds)
        target = FlowAndEnergy(flow, energy)
    start = None if start is None else free_points(target, "start", start)
    reference = None if reference is None else free_points(target, "reference", reference)
    if explore is None:
        explore = start is not None or (defaults["explore"] and reference is None)

    if hasattr(flow, "adapt_to"):
        flow.adapt_to(target.energy)
    generator = make_generator(seed)
    saved = read_objective_state(checkpoint)
    if saved is not None:
        _require_same_energy(target, saved, checkpoint)
        plan = with_prefix(saved, "plan.")
    else:
        seconds = _EXPLORING_SHARE * (max_seconds or math.inf)
        plan = processes.agree(
            _begin(target, explore, start, reference, batch_size, generator, seconds)
        )
    if len(plan["rows"]):
        apply_plan(flow, plan)
        target = FlowAndEnergy(flow, energy)
    set_defensive(flow, False)
    if saved is not None:
        noise, tensors = saved["noise"], with_prefix(saved, "walkers.")
        walkers = Walkers(**tensors) if tensors else None
    else:
        count = min(batch_size, MOST_WALKERS)
        walkers = start_walkers(target, plan, count, generator) if explore else None
        noise = flow.base.sample(
            (defaults["validation_draws"],), target.device_generator(generator)
        )
        walkers, noise = processes.agree((walkers, noise.detach().cpu()))

    objective = EnergyObjective(
        target=target,
        phases=phases,
        generator=generator,
        batch_size=batch_size,
        path_gradients=path_gradients,
        walkers=walkers,
        reference=None if reference is None else target.to_inner(reference)[0],
        reference_weight=reference_weight,
        validation_noise=noise.to(flow.device, flow.dtype),
        kept={"noise": noise, **{f"plan.{name}": each for name, each in plan.items()}},
        steps_per_check=defaults["steps_per_check"],
    )
    settings = replace(settings, data=[reference], spent_seconds=time.perf_counter() - began)
    try:
        return train(flow, objective, settings)
    finally:
        phases.release()
        set_defensive(flow, True)


def set_defensive(flow: Flow, defensive: bool) -> None:
    """Turn the wide tails of a mixture on or off. Training would bend the flow to undo them."""
    if isinstance(flow.base, GaussianMixture):
        flow.base.defensive.fill_(defensive)


def _defaults(flow: Flow, has_budget: bool) -> dict[str, Any]:
    """The settings that suit a flow. Its `energy_defaults()`, if it has one, overrides them."""
    is_large = math.prod(flow.event_shape) >= 256
    is_vector = len(flow.event_shape) == 1
    sides = [max(each.weight.shape) for each in flow.modules() if isinstance(each, nn.Linear)]
    widest = max(sides, default=0)
    return {
        "batch_size": 64 if is_large else 128,
        "learning_rate": default_learning_rate(flow),
        "optimizer": "soap" if is_vector and 0 < widest <= _WIDEST_FOR_SOAP else "adamw",
        "stages": (),
        "explore": is_vector,
        "steps_per_check": 25,
        "validation_draws": 512 if is_large else 2048,
        # Without a budget someone is waiting, and 0.005 nats are worth only 1% of the ESS.
        "tolerance": 5e-3 if is_vector and sides and not has_budget else 1e-3,
        **getattr(flow, "energy_defaults", dict)(),
    }


def _begin(
    target: FlowAndEnergy,
    explore: bool,
    start: Tensor | None,
    reference: Tensor | None,
    batch_size: int,
    generator: torch.Generator,
    seconds: float,
) -> Plan:
    """Try the energy and explore it. The plan also holds points by which to know it again."""
    began = time.perf_counter()

    def used() -> float:
        return (time.perf_counter() - began) / seconds

    # A batch as long as the event would hide a function that reads x[0] for x[:, 0].
    count = 7 if target.shape[0] == 5 else 5
    check_gradient(target, target.draw(count, generator)[0], generator)
    plan = {"rows": torch.empty(0, target.size, dtype=torch.float64)}
    if explore:
        # A third of the time is left for the plan.
        origin = reference if start is None else start
        found = explore_energy(target, origin, generator, lambda: 1.5 * used())
        plan = make_plan(target, found, generator, lambda: used() > 1)
    rows = plan["rows"]
    if reference is not None:
        rows = torch.cat([rows, reference[:: max(1, len(reference) // 2048)]])
    probes = rows if len(rows) else target.draw(4 * batch_size, generator)[0]
    probes = probes[target.values(probes) < math.inf][:count]
    if len(probes) == 0:
        raise EnergyError("the energy is +inf wherever it was tried: give bounds, or a start")
    if len(probes) > 1:
        target.energy.require_separate_rows(target.to_data(probes))
    return plan | {"probes": probes, "probe_values": target.values(probes), "rows": rows}


def _require_same_energy(
    target: FlowAndEnergy, saved: dict[str, Tensor], path: PathLike | None
) -> None:
    if (
        "plan.probes" not in saved
        or saved["plan.probes"].shape[1] != target.size
        or not torch.allclose(
            target.values(saved["plan.probes"], lenient=True),
            saved["plan.probe_values"],
            1e-6,
            1e-4,
        )
    ):
        raise ModelFileError(f"{path} is the checkpoint of another energy: delete or rename it")
