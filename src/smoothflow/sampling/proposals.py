"""Draws from a flow with their importance weights, which both samplers start from."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from smoothflow.memory import require_memory
from smoothflow.sampling.energy import EnergyError
from smoothflow.sampling.target import FlowAndEnergy

_CHUNK_ELEMENTS = 2**21
_ROUNDING_IN_NATS = 0.1


class Proposals(NamedTuple):
    samples: Tensor
    log_weights: Tensor
    warnings: list[str]

    @property
    def log_z(self) -> float:
        return float(self.log_weights.logsumexp(0)) - math.log(len(self.log_weights))


def propose(target: FlowAndEnergy, n: int, generator: torch.Generator) -> Proposals:
    """`n` draws, in the flow's dtype unless that would blur them, and their log weights."""
    # The pieces and the whole, each with its weights.
    require_memory(2 * n * (target.size * target.inner.dtype.itemsize + 8), f"{n:,} draws")
    samples, log_weights = [], []
    rows = max(16, _CHUNK_ELEMENTS // target.size)
    for start in range(0, n, rows):
        u, log_prob = target.draw(min(rows, n - start), generator)
        log_weights.append(-target.values(u) - log_prob)
        samples.append(_narrowed(target, u))
    drawn = Proposals(torch.cat(samples).to(target.inner.device), torch.cat(log_weights), [])
    if drawn.log_z == -math.inf:
        raise EnergyError(
            f"the energy is +inf at all {n:,} draws: fit the flow to it with fit_energy first"
        )
    target.energy.require_separate_rows(drawn.samples[:5].cpu().double())
    if (rounding := abs(drawn.log_z) * target.energy.rounding) > _ROUNDING_IN_NATS:
        drawn.warnings.append(
            f"The energy is so large that rounding moves it by about {rounding:.1g}, which "
            "distorts the weights. Compute it in float64."
        )
    return drawn


def _narrowed(target: FlowAndEnergy, u: Tensor) -> Tensor:
    x = target.to_data(u)
    narrow = x.to(target.inner.dtype)
    if not (target.bounds or target.scaling) or len(u) < 2:
        return narrow
    back, inside = target.from_data(narrow)
    return narrow if inside.all() and ((back - u).abs() <= 0.01 * u.std(0)).all() else x
