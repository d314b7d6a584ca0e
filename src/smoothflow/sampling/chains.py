"""Markov chains with error bars, and the Metropolis sampler whose proposals come from a flow."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from smoothflow.flows.flow import Flow
from smoothflow.randomness import make_generator
from smoothflow.sampling.coverage import Coverage, Symmetry, measure_coverage
from smoothflow.sampling.energy import EnergyFunction
from smoothflow.sampling.estimates import (
    Estimate,
    Observable,
    autocorrelation_times,
    estimate,
    evaluate,
    jackknife,
    warn,
)
from smoothflow.sampling.proposals import propose
from smoothflow.sampling.tails import tail_index, weight_warnings
from smoothflow.sampling.target import FlowAndEnergy
from smoothflow.validation import require_count

_WARM_UP = 100
_MOST_BLOCKS = 200
_FEWEST_BLOCKS = 8
# A block of this many autocorrelation times understates an error by about 1%.
_TIMES_PER_BLOCK = 25
_FOURIER_ELEMENTS = 2**22


@dataclass(frozen=True, eq=False)
class Chains:
    """Markov chains on a target, and estimates that allow for their autocorrelation.

    Attributes:
        samples: the chains, `(chains, draws, *event)`.
        acceptance: the share of proposals that they accepted.
        coverage: what the search for missed regions found, or None if none was made.
        warnings: what speaks against trusting the results.

    Example:
        >>> chains = sf.sampling.Chains(torch.randn(4, 1000, 2), acceptance=1.0)
        >>> chains.autocorrelation_time() < 2
        True
    """

    samples: Tensor = field(repr=False)
    acceptance: float
    coverage: Coverage | None = field(default=None, repr=False)
    warnings: list[str] = field(default_factory=list)

    def evaluate(self, observable: Observable = None) -> Tensor:
        """An observable's value at each draw.

        Args:
            observable: a function of a batch of samples, or its values; None for the samples.

        Returns:
            A float64 tensor of shape `(chains, draws, ...)`.
        """
        return evaluate(observable, self.samples, 2)

    def autocorrelation_time(self, observable: Observable = None) -> float:
        """τ = 1 + 2 Σ ρ, the number of draws that are worth one independent draw.

        Args:
            observable: a function of a batch of samples, or its values; None for the samples.

        Returns:
            The largest τ among the observable's components.
        """
        return float(self.autocorrelation_times(observable).max())

    def autocorrelation_times(self, observable: Observable = None) -> Tensor:
        """τ for each component of an observable.

        Args:
            observable: a function of a batch of samples, or its values; None for the samples.

        Returns:
            A tensor in the shape of one draw's value.
        """
        return _times(self.evaluate(observable))

    def expectation(self, observable: Observable = None) -> Estimate:
        """The mean of an observable, and a standard error that allows for autocorrelation.

        Args:
            observable: a function of a batch of samples, or its values; None for the samples.

        Returns:
            The `value` and its standard `error`.
        """
        values = self.evaluate(observable)
        times, rows = _times(values), values.flatten(0, 1)
        warn(_too_short(len(rows), float(times.max())))
        return estimate(rows.mean(0), (rows.var(0) * times / len(rows)).sqrt())

    def derived(self, function: Callable[..., Any], *observables: Observable) -> Estimate:
        """A function of the means of some observables, with a block jackknife error.

        Args:
            function: takes the mean of each observable, in order.
            *observables: as for `expectation`.

        Returns:
            The `value` and its standard `error`.
        """
        columns = [self.evaluate(each) for each in observables]
        count = math.prod(self.samples.shape[:2])
        time = max((float(_times(each).nan_to_num(1.0).max()) for each in columns), default=1.0)
        warn(_too_short(count, time))
        blocks = min(_MOST_BLOCKS, count, max(_FEWEST_BLOCKS, int(count / time / _TIMES_PER_BLOCK)))
        weights = torch.ones(count, dtype=torch.float64)
        return jackknife(function, [each.flatten(0, 1) for each in columns], weights, blocks)

    def posterior(self, names: Sequence[str] | None = None) -> dict[str, np.ndarray]:
        """The chains as ArviZ's `from_dict` takes a posterior.

        Args:
            names: one for each feature. Without them there is one array, "x".

        Returns:
            An array `(chain, draw, ...)` for each name.
        """
        values = self.samples.cpu().numpy()
        if names is None:
            return {"x": values}
        if values.shape[2:] != (len(names),) or len(set(names)) < len(names):
            raise ValueError(f"give one distinct name for each feature of shape {values.shape[2:]}")
        return {name: values[:, :, index] for index, name in enumerate(names)}


def _times(values: Tensor) -> Tensor:
    series = values.reshape(*values.shape[:2], -1)
    parts = series.split(max(1, _FOURIER_ELEMENTS // math.prod(series.shape[:2])), 2)
    return torch.cat([autocorrelation_times(part) for part in parts]).reshape(values.shape[2:])


def _too_short(count: int, time: float) -> list[str]:
    if not count < 50 * time or time < 2:
        return []
    return [
        f"The chains span only {count / time:.0f} autocorrelation times: errors are unreliable."
    ]


def metropolis(
    flow: Flow,
    energy: EnergyFunction,
    n: int,
    *,
    chains: int = 4,
    check: bool = True,
    symmetries: Sequence[Symmetry] | None = None,
    seed: int | None = None,
) -> Chains:
    """Run Markov chains on exp(−energy), with proposals from `flow`.

    A proposal replaces the current point with probability min(1, w′/w), where w is the importance
    weight, so the chains have the target as their exact stationary distribution.

    Args:
        flow: a flow that was fitted to the energy.
        energy: maps points `(batch, *event)` to −log p + constant, `(batch,)`; +inf forbids one.
        n: the draws of each chain.
        chains: the number of chains.
        check: search for regions that the flow misses, as `check_coverage` does.
        symmetries: for that check; by default the energy's `symmetries` attribute, if it has one.
        seed: makes the result repeatable.

    Returns:
        The chains. Their warnings are those of `importance_sample`.

    Example:
        >>> flow, energy = sf.Flow(sf.Normal(2), []), lambda x: x.square().sum(1)
        >>> sf.metropolis(flow, energy, 500, check=False, seed=0).samples.shape
        torch.Size([4, 500, 2])
    """
    length = require_count("n", n, least=2) + _WARM_UP
    target, generator = FlowAndEnergy(flow, energy), make_generator(seed)
    drawn = propose(target, require_count("chains", chains) * length, generator)
    weights = drawn.log_weights.softmax(0)
    # Starts that follow the weights are already close to the target, and are never forbidden.
    starts = torch.searchsorted(
        weights.cumsum(0), torch.rand(chains, generator=generator, dtype=torch.float64)
    )
    log_weights = drawn.log_weights.tolist()
    slack = torch.empty_like(weights).exponential_(generator=generator).tolist()
    held = []
    for chain, current in enumerate(starts.tolist()):
        for proposal in range(chain * length, (chain + 1) * length):
            if log_weights[proposal] + slack[proposal] > log_weights[current]:
                current = proposal
            held.append(current)
    index = torch.tensor(held).view(chains, length)[:, _WARM_UP - 1 :]
    acceptance = float((index.diff() != 0).double().mean())
    coverage = measure_coverage(target, drawn, symmetries, generator) if check else None
    messages = [
        *(coverage.warnings if coverage else []),
        *weight_warnings(weights, tail_index(weights), drawn.samples),
        *drawn.warnings,
    ]
    warn(messages)
    return Chains(drawn.samples[index[:, 1:]], acceptance, coverage, messages)
