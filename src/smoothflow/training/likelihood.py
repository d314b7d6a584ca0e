"""Maximum likelihood from samples."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from smoothflow.atomic import PathLike
from smoothflow.devices import Device, open_device
from smoothflow.flows.flow import Flow
from smoothflow.flows.modes import evaluating
from smoothflow.layers.networks import HIDDEN, MLP
from smoothflow.randomness import make_generator, seeded_run
from smoothflow.storage import ModelFileError
from smoothflow.training.loaders import loader_source
from smoothflow.training.loop import Settings, train
from smoothflow.training.objective import Objective
from smoothflow.training.process_group import current_processes, unwrapped
from smoothflow.training.regularizer import Regularizer
from smoothflow.training.result import FitResult
from smoothflow.training.rows import Cleaner, Rows, checked_rows, given_rows
from smoothflow.training.schedule import Patience
from smoothflow.training.sources import ArraySource, Source
from smoothflow.validation import require_count

# Two samples of one source differ by more standard errors than this about once in 500 million.
_MOST_ERRORS_APART = 6.0
_TRIAL_ROWS = 16


class Likelihood(Objective):
    """The weighted mean of −log q, on the batches of a source.

    `trained_on` holds some training rows, to tell learning from memorising; None does without.
    """

    def __init__(
        self,
        flow: Flow,
        source: Source,
        clean: Cleaner,
        held_out: Rows,
        trained_on: Rows | None,
        batch_size: int,
        generator: torch.Generator,
        mixed_precision: bool,
    ) -> None:
        self.processes, self.mixed_precision = current_processes(), mixed_precision
        self.flow, self.source, self.generator = flow, source, generator
        self.batches: Iterator[Rows] = source.batches(batch_size, generator, clean)
        self.rows_per_step = source.rows_per_process(batch_size)
        self.held_out = self._fixed(clean.tame(held_out))
        self.regularizer, self.trained_on = Regularizer(flow.layers, flow.summary), None
        if trained_on is not None and self.regularizer.networks:
            some = torch.arange(min(len(trained_on.x), 2 * len(held_out.x)))
            self.trained_on = self._fixed(clean.tame(trained_on.take(some)))
        # A validation row costs about a third of a training row, so checks take under a tenth.
        self.steps_per_check = max(20, 4 * len(held_out.x) // batch_size)

    def _fixed(self, rows: Rows) -> Rows:
        return rows._replace(x=self.flow.dequantize(rows.x, make_generator(0)))

    def loss(self, progress: float) -> Tensor:
        x, context, weights = next(self.batches)
        self.regularizer.count_step(progress)
        # A generator of its own keeps the shuffles in step where processes' shares are unequal.
        noise = self._noise_generator()
        x = self.flow.dequantize(x, noise)
        with torch.autocast(self.flow.device.type, torch.bfloat16, self.mixed_precision):
            log_prob = self.flow.estimate_log_prob(x, context, noise)
        # The weights average one over all rows; dividing by a batch's own sum would be biased.
        total = log_prob.sum() if weights is None else log_prob @ weights.to(log_prob)
        return total / -self.rows_per_step

    def _noise_generator(self) -> torch.Generator:
        seeds = torch.randint(2**62, (self.processes.size,), generator=self.generator)
        return make_generator(int(seeds[self.processes.rank]))

    def validation_loss(self) -> float:
        return _mean_loss(self._scores(self.held_out), self.held_out.weights)

    def review(self, validation_loss: float, has_stalled: bool) -> bool:
        if self.trained_on is None or self.regularizer.is_too_late:
            return False
        loss = _mean_loss(self._scores(self.trained_on), self.trained_on.weights)
        return self.regularizer.review(self.processes.agree(loss), validation_loss, has_stalled)

    @property
    def is_opening(self) -> bool:
        return self.regularizer.needs_more_steps

    def _scores(self, rows: Rows) -> Tensor:
        return self.flow.estimate_log_prob(rows.x, rows.context, make_generator(0)).cpu().double()

    def state(self) -> dict[str, Tensor]:
        """The regulariser, and the held-out rows if the source would give other ones next time."""
        kept = {} if self.source.identity() is not None else self.held_out._asdict()
        kept["regularizer"] = self.regularizer.state()
        return {name: tensor for name, tensor in kept.items() if tensor is not None}

    @torch.no_grad()
    def resume(self, state: dict[str, Tensor]) -> None:
        self.regularizer.resume(state.pop("regularizer"))
        if not state:
            return
        # No digest knows a random source again, but the flow must score both samples alike.
        self.flow.eval()
        before, now = self._scores(Rows(**state)), self._scores(self.held_out)
        middle = before.median()
        below = [(scores < middle).double().mean() for scores in (before, now)]
        error = math.sqrt(1 / len(before) + 1 / len(now)) / 2
        if abs(below[0] - below[1]) > _MOST_ERRORS_APART * error:
            raise ModelFileError("the checkpoint was written on other data: delete or rename it")
        self.held_out = Rows(**state)
        # The training rows are new ones, whose loss does not compare with the last.
        self.regularizer.forget_losses()


def _mean_loss(log_prob: Tensor, weights: Tensor | None) -> float:
    return -float(log_prob.mean() if weights is None else log_prob @ weights / weights.sum())


def fit(
    flow: Flow,
    data: Any,
    context: Any = None,
    *,
    weights: Any = None,
    validation: Any = 0.1,
    max_seconds: float | None = None,
    max_steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    weight_decay: float = 0.01,
    regularize: bool = True,
    optimizer: str | None = None,
    patience: Patience = "auto",
    seed: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    device: Device = None,
    mixed_precision: bool = False,
) -> FitResult:
    """Fit `flow` to the rows of `data` by maximum likelihood, in place. It ends by itself.

    The flow ends with the weights that scored best on the held-out rows, also after Ctrl-C.

    Args:
        flow: the flow to train.
        data: an array of shape `(rows, *event)`, or a `DataLoader` of `x` or of `(x, context)`. A
            memory-mapped array is read a batch at a time.
        context: one context per row, for a conditional flow. It may be memory-mapped too.
        weights: one non-negative weight per row.
        validation: the share of the rows to hold out (at most 20,000 of them; 0 validates on the
            training rows), or held-out data of your own: an array, a `DataLoader`, or a tuple
            `(data, context)` or `(data, context, weights)`.
        max_seconds: a budget of time. The learning rate falls to zero as it runs out.
        max_steps: a budget of steps, likewise.
        batch_size: rows per step; by default the loader's, or 64 to 512 by the size of the data.
        learning_rate: the peak rate; by default 3e-3, up to 6e-3 for a conditional flow of narrow
            networks, and 1e-2 for a flow with none.
        weight_decay: how fast the networks' weights shrink, as a share of the learning rate.
        regularize: if the flow overfits with budget left, go on with dropout in its built-in
            networks.
        optimizer: "adamw" or "soap". The default is SOAP for images and fields, else AdamW.
        patience: checks without progress before the fit cools down and ends. None spends the
            whole budget. "auto" is 8 within a budget; without one, the fit ends once further steps
            would gain only hundredths of a nat.
        seed: makes the fit repeatable, unless `max_seconds` cuts in.
        progress: show a bar; by default on a terminal only.
        checkpoint: a file that is written as the fit goes, and resumed from if it exists.
        device: where to move the flow first. The data stay where they are.
        mixed_precision: train the networks in bfloat16. Families and validation stay in float32.

    Returns:
        A `FitResult`, which says why the fit stopped and holds its learning curve.

    Example:
        >>> flow, data = sf.coupling_flow(2, layers=2, seed=0), torch.randn(500, 2).exp()
        >>> print(sf.fit(flow, data, max_steps=20, seed=0).message)
        Stopped after 20 steps ...
    """
    began = time.perf_counter()
    flow, processes = unwrapped(flow), current_processes()
    if device is not None:
        flow.to(open_device(device))
    seed, is_loader = processes.common_seed(seed, checkpoint), isinstance(data, DataLoader)
    if is_loader and not (context is None and weights is None):
        raise ValueError("a loader's batches hold the contexts, and its sampler the weights")
    settings = Settings(
        max_seconds=max_seconds,
        max_steps=max_steps,
        learning_rate=default_learning_rate(flow) if learning_rate is None else learning_rate,
        weight_decay=weight_decay,
        optimizer=optimizer or _default_optimizer(flow),
        patience=patience,
        seed=seed,
        progress=progress,
        checkpoint=checkpoint,
        runs_users_code=is_loader,
    )
    generator = make_generator(seed)
    has_loader = is_loader or isinstance(validation, DataLoader)
    with seeded_run(seed, flow.device, users_code=has_loader):
        source: Source = (
            loader_source(flow, data)
            if is_loader
            else ArraySource(flow, given_rows(flow, data, context, weights))
        )
        usual, held_out = split_source(flow, source, validation, generator)
    flow.initialize(flow.dequantize(usual.x, generator), usual.context, usual.weights)
    _require_working_embedding(flow, usual)
    clean = Cleaner(flow, usual, held_out)
    batch_size = _batch_size(flow, source, batch_size)
    has_budget = bool(max_seconds or max_steps)
    trained_on = usual if regularize and has_budget else None
    objective = Likelihood(
        flow, source, clean, held_out, trained_on, batch_size, generator, mixed_precision
    )
    if patience == "auto" and has_budget:
        objective.regularizer.ask_for_passes(source.rows / batch_size)
    identity = source.identity()
    settings = replace(
        settings,
        data=() if identity is None else (*identity, *held_out),
        spent_seconds=time.perf_counter() - began,
    )
    try:
        return train(flow, objective, settings)
    finally:
        objective.regularizer.set_level(0)


def split_source(
    flow: Flow, source: Source, validation: Any, generator: torch.Generator
) -> tuple[Rows, Rows]:
    """Usual training rows, and the rows for `validation`: a share, or the user's own."""
    if isinstance(validation, Real):
        if not 0 <= float(validation) < 1:
            raise ValueError(f"validation must be a share from 0 to below 1, not {validation!r}")
        return source.split(float(validation), generator)
    usual = source.split(0, generator)[0]
    if isinstance(validation, DataLoader):
        return usual, loader_source(flow, validation).split(0, generator)[1]
    given = validation if isinstance(validation, tuple) else (validation,)
    return usual, checked_rows(flow, *given)


def _batch_size(flow: Flow, source: Source, chosen: int | None) -> int:
    if chosen is not None and not source.takes_any_batch_size:
        raise ValueError("this loader makes its own batches: set batch_size on the loader")
    if chosen is None:
        by_rows = min(512, max(64, 2 ** round(math.log2(2 * source.rows**0.5))))
        # The pixels of an image share their weights, and so are a batch in themselves.
        chosen = source.batch_size or (by_rows if len(flow.event_shape) == 1 else 32)
    return min(require_count("batch_size", chosen), source.rows)


@torch.no_grad()
def _require_working_embedding(flow: Flow, usual: Rows) -> None:
    """Try a few contexts that have gaps, since NaN would otherwise end the fit as a divergence."""
    if flow.embedding is None or not usual.context.is_floating_point():
        return
    padded = usual.context[usual.context.isnan().reshape(len(usual.x), -1).any(1)][:_TRIAL_ROWS]
    with evaluating(flow):
        if len(padded) and not flow.embed(padded).isfinite().all():
            raise ValueError(
                "the context holds NaN or a mask, which the embedding passes on: drop those rows, "
                "or let the embedding leave such cells out"
            )


def _has_networks(flow: Flow) -> bool:
    networks = (torch.nn.Linear, torch.nn.modules.conv._ConvNd)
    return any(isinstance(module, networks) for module in flow.modules())


def _default_optimizer(flow: Flow) -> str:
    """Beside a convolution, SOAP's own work is slight. On vectors it costs as much as it gains."""
    return "soap" if _has_networks(flow) and len(flow.event_shape) > 1 else "adamw"


def default_learning_rate(flow: Flow) -> float:
    """Parameters that are learned directly bear, and need, larger steps than a network's."""
    if flow.usual_learning_rate is not None:
        return flow.usual_learning_rate
    if not _has_networks(flow):
        return 1e-2
    widths = [max(each.hidden, default=0) for each in flow.modules() if isinstance(each, MLP)]
    if not (flow.is_conditional and widths):
        return 3e-3
    # The narrower networks of conditional flows bear up to twice the rate.
    return 3e-3 * min(2.0, max(1.0, max(HIDDEN) / max(1, *widths)))
