"""The log density of cells, from the networks' heads. The base distribution is logistic."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from smoothflow.families import Family
from smoothflow.tables.models.network import NEVER, Heads
from smoothflow.tables.schema.states import BODY, FIRST_VALUE

# Narrower than this on the base's line, a cell's mass is its width times its density.
NARROW = 0.01
# No continuous value scores above a peak this sharp, in units of its forecast's deviation.
LOG_CEILING = math.log(1e5)


class Targets(NamedTuple):
    """Cells as the likelihood takes them, each field of shape (column, row).

    `low` and `high` are a cell's edges less its forecast, equal for a point. With inequalities,
    the body is cut to [least, most] and only spikes from `first_spike` to `last_spike` can occur.
    """

    state: Tensor
    low: Tensor
    high: Tensor
    log_width: Tensor
    log_unit: Tensor
    log_floor: Tensor
    least: Tensor | None = None
    most: Tensor | None = None
    first_spike: Tensor | None = None
    last_spike: Tensor | None = None


def to_base(family: Family, heads: Heads, x: Tensor) -> tuple[Tensor, Tensor]:
    """The base value and log slope of `x`, of shape (..., column, row)."""
    z, log_slope = family.forward((x - heads.shift) * heads.log_scale.exp(), heads.raw.mT)
    return z * heads.base_scale, log_slope + (heads.log_scale + heads.base_scale.log())


def _log_mass(low: Tensor, high: Tensor) -> Tensor:
    """log(σ(high) − σ(low)) as a product of three factors, which is accurate in both tails."""
    return (
        logsigmoid(high) + logsigmoid(-low) + torch.log(-torch.expm1((low - high).clamp(max=-1e-9)))
    )


def _log_density(z: Tensor, log_slope: Tensor) -> Tensor:
    return (log_slope + 2 * logsigmoid(z) - z).clamp(max=LOG_CEILING)


def possible_logits(logits: Tensor, targets: Targets) -> Tensor:
    """The logits, less the states that an inequality rules out."""
    if targets.least is None:
        return logits
    assert targets.most is not None
    assert targets.first_spike is not None and targets.last_spike is not None
    spike = torch.arange(logits.shape[1], device=logits.device)[:, None] - FIRST_VALUE
    outside = (spike < targets.first_spike[:, None]) | (spike > targets.last_spike[:, None])
    no_room = (targets.most <= targets.least)[:, None] & (spike == BODY - FIRST_VALUE)
    return logits.masked_fill((outside & (spike >= 0)) | no_room, NEVER)


def cell_log_density(family: Family, heads: Heads, targets: Targets, *, cells: bool) -> Tensor:
    """Each cell's log density before its floor is added. `cells` is False if all are points."""
    if cells:
        z_low, slope_low = to_base(family, heads, targets.low)
        z_high, slope_high = to_base(family, heads, targets.high)
        log_slope = (slope_low + slope_high) / 2
        with torch.no_grad():
            reach = torch.maximum(z_high - z_low, log_slope.exp() * (targets.high - targets.low))
        narrow = _log_density((z_low + z_high) / 2, log_slope) + targets.log_width
        body = torch.where(reach < NARROW, narrow, _log_mass(z_low, z_high))
    else:
        body = _log_density(*to_base(family, heads, targets.low))
    if targets.least is not None and targets.most is not None:
        ends = (to_base(family, heads, end)[0] for end in (targets.least, targets.most))
        body = body - _log_mass(*ends)

    state = targets.state.long()
    logits = possible_logits(heads.logits, targets)
    shared = state.clamp(max=logits.shape[1] - 1)[:, None]
    log_state = logits.log_softmax(1).gather(1, shared)[:, 0]
    if heads.wide_logits:
        rows = list(log_state)
        for column, wide in heads.wide_logits.items():
            rows[column] = wide.log_softmax(0).gather(0, state[column][None])[0]
        log_state = torch.stack(rows)
    return log_state + torch.where(state == BODY, body, 0.0) + targets.log_unit
