"""Maximum likelihood from samples."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from smoothflow.atomic import PathLike
from smoothflow.devices import Device, open_device
from smoothflow.flows.flow import Flow, as_tensor
from smoothflow.randomness import make_generator
from smoothflow.training.loop import Objective, Settings, train
from smoothflow.training.result import FitResult
from smoothflow.training.team import current_team, unwrapped
from smoothflow.validation import require_count

# More rows than these would cost time and add no useful precision.
_MOST_VALIDATION_ROWS, _MOST_VALIDATION_ELEMENTS = 20_000, 400_000
_MOST_INITIALIZING_ELEMENTS = 4_000_000


class Rows(NamedTuple):
    """Data with each row's context and weight."""

    x: Tensor
    context: Tensor | None = None
    weights: Tensor | None = None

    def take(self, index: Tensor) -> "Rows":
        context, weights = (None if each is None else each[index] for each in self[1:])
        return Rows(self.x[index], context, weights)


class Likelihood(Objective):
    """The weighted mean of −log q, on shuffled batches of the `chosen` rows."""

    def __init__(
        self,
        flow: Flow,
        rows: Rows,
        chosen: Tensor,
        held_out: Rows,
        batch_size: int,
        generator: torch.Generator,
        mixed_precision: bool,
    ) -> None:
        self.team, self.mixed_precision = current_team(), mixed_precision
        self.flow, self.rows, self.chosen = flow, rows, chosen
        self.batch_size, self.generator = min(batch_size, len(chosen)), generator
        self.queue = chosen[:0]
        self.held_out = held_out._replace(x=flow.dequantize(held_out.x, make_generator(0)))
        # A validation row costs about a third of a training row, so checks take under a tenth.
        self.steps_per_check = max(20, 4 * len(held_out.x) // self.batch_size)

    def loss(self, progress: float) -> Tensor:
        if len(self.queue) < self.batch_size:
            self.queue = self.chosen[torch.randperm(len(self.chosen), generator=self.generator)]
        x, context, weights = self.rows.take(self.team.share(self.queue[: self.batch_size]))
        self.queue = self.queue[self.batch_size :]
        # A generator of its own keeps the shuffles in step where the members' shares are unequal.
        x = self.flow.dequantize(x, self._noise_generator())
        with torch.autocast(self.flow.device.type, torch.bfloat16, self.mixed_precision):
            log_prob = self.flow(x, context)
        # The weights average one over all rows; dividing by a batch's own sum would be biased.
        total = log_prob.sum() if weights is None else log_prob @ weights
        return total * (-self.team.size / self.batch_size)

    def _noise_generator(self) -> torch.Generator:
        seeds = torch.randint(2**62, (self.team.size,), generator=self.generator)
        return make_generator(int(seeds[self.team.rank]))

    def validation_loss(self) -> float:
        x, context, weights = self.held_out
        log_prob = self.flow(x, context).cpu().double()
        if weights is None:
            return -float(log_prob.mean())
        return -float(log_prob @ weights.cpu().double() / weights.sum().cpu())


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
    optimizer: str | None = None,
    patience: int | None = 8,
    seed: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    device: Device = None,
    mixed_precision: bool = False,
) -> FitResult:
    """Fit `flow` to the rows of `data` by maximum likelihood, in place. It ends by itself.

    Args:
        data: an array of shape `(rows, *event)`.
        context: one context per row, for a conditional flow.
        weights: one non-negative weight per row.
        validation: the share of the rows to hold out (at most 20,000 of them; 0 validates on the
            training rows), or held-out data of your own: an array, or a tuple `(data, context)`
            or `(data, context, weights)`.
        max_seconds, max_steps: budgets. The learning rate falls to zero as one runs out.
        batch_size: rows per step; by default 64 to 512, by the size of the data.
        learning_rate: the peak rate; by default 3e-3, or 1e-2 for a flow with no networks.
        optimizer: "adamw" or "soap". The default is SOAP for images and fields, else AdamW.
        patience: checks without progress before the fit cools down and ends. None spends the
            whole budget.
        seed: makes the fit repeatable, unless `max_seconds` cuts in.
        progress: show a bar; by default on a terminal only.
        checkpoint: a file that is written as the fit goes, and resumed from if it exists.
        device: where to move the flow first. The data stay where they are.
        mixed_precision: train the networks in bfloat16. Families and validation stay in float32.

    The flow ends with the weights that scored best on the held-out rows, also after Ctrl-C.
    """
    flow, team = unwrapped(flow), current_team()
    if device is not None:
        flow.to(open_device(device))
    seed = team.common_seed(seed, checkpoint)
    rows = checked_rows(flow, data, context, weights)
    team.require_same_rows(len(rows.x))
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
    )
    generator = make_generator(seed)
    chosen, held_out = split_rows(flow, rows, validation, generator)
    if batch_size is None:
        batch_size = min(512, max(64, 2 ** round(math.log2(2 * len(chosen) ** 0.5))))
        # The pixels of an image share their weights, and so are a batch in themselves.
        batch_size = batch_size if len(flow.event_shape) == 1 else 32
    require_count("batch_size", batch_size)
    first = rows.take(chosen[: max(64, _MOST_INITIALIZING_ELEMENTS // rows.x[0].numel())])
    flow.initialize(flow.dequantize(first.x, generator), first.context, first.weights)
    objective = Likelihood(flow, rows, chosen, held_out, batch_size, generator, mixed_precision)
    return train(flow, objective, replace(settings, data=(*rows, *held_out)))


def _has_networks(flow: Flow) -> bool:
    networks = (torch.nn.Linear, torch.nn.modules.conv._ConvNd)
    return any(isinstance(module, networks) for module in flow.modules())


def _default_optimizer(flow: Flow) -> str:
    """Beside a convolution, SOAP's own work is slight. On vectors it costs as much as it gains."""
    return "soap" if _has_networks(flow) and len(flow.event_shape) > 1 else "adamw"


def default_learning_rate(flow: Flow) -> float:
    """Parameters that are learned directly bear, and need, larger steps than a network's."""
    return 3e-3 if _has_networks(flow) else 1e-2


def checked_rows(flow: Flow, data: Any, context: Any = None, weights: Any = None) -> Rows:
    """Users' arrays as finite rows of the flow's shape, without the rows of zero weight."""
    x = as_tensor(data).detach()
    if x.ndim == 1 and flow.event_shape == (1,):
        x = x[:, None]
    if x.shape[1:] != flow.event_shape or len(x) == 0:
        sides = ", ".join(map(str, flow.event_shape))
        raise ValueError(f"the data must have shape (rows, {sides}), not {tuple(x.shape)}")
    rows = Rows(
        _per_row("data", x, len(x), flow.dtype),
        None if context is None else _per_row("context", context, len(x), flow.dtype),
    )
    if rows.context is not None and rows.context.ndim == flow.context_axes == 1:
        rows = rows._replace(context=rows.context[:, None])
    if weights is None:
        return rows
    shares = _per_row("weights", weights, len(x), torch.float64).double()
    if shares.ndim != 1 or shares.min() < 0 or shares.max() == 0:
        raise ValueError("weights must be one number per row, none negative and not all zero")
    kept = shares > 0
    rows = rows if kept.all() else rows.take(kept)
    return rows._replace(weights=(shares[kept] / shares[kept].mean()).to(flow.device, flow.dtype))


def _per_row(name: str, values: Any, rows: int, dtype: torch.dtype) -> Tensor:
    tensor = as_tensor(values).detach()
    if tensor.shape[:1] != (rows,):
        raise ValueError(
            f"{name} must have {rows} rows like the data, not shape {(*tensor.shape,)}"
        )
    if not tensor.is_floating_point():
        return tensor
    tensor = tensor.to(dtype)
    bad = (~tensor.isfinite()).reshape(rows, -1).any(1).nonzero()
    if len(bad):
        raise ValueError(
            f"{name} holds NaN or infinity in {len(bad)} of {rows} rows, first in row "
            f"{int(bad[0])}: drop those rows, or use FlowDensity, which models gaps"
        )
    return tensor


def split_rows(
    flow: Flow, rows: Rows, validation: Any, generator: torch.Generator
) -> tuple[Tensor, Rows]:
    """The positions of the training rows, shuffled, and the validation rows."""
    order = torch.randperm(len(rows.x), generator=generator)
    if not isinstance(validation, int | float):
        given = validation if isinstance(validation, tuple) else (validation,)
        return order, checked_rows(flow, *given)
    if not 0 <= validation < 1:
        raise ValueError(f"validation must be a share from 0 to below 1, not {validation!r}")
    most = min(_MOST_VALIDATION_ROWS, max(64, _MOST_VALIDATION_ELEMENTS // rows.x[0].numel()))
    if validation == 0:
        return order, rows.take(order[:most])
    count = min(most, max(1, round(validation * len(order))))
    if count >= len(order):
        raise ValueError(f"{len(order)} rows are too few to hold some out and train on the rest")
    return order[count:], rows.take(order[:count])
