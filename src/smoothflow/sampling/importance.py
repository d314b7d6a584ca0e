"""Independent draws from a flow, weighted to follow an energy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from smoothflow.flows.flow import Flow
from smoothflow.randomness import make_generator
from smoothflow.sampling.coverage import Coverage, Symmetry, measure_coverage
from smoothflow.sampling.energy import EnergyFunction
from smoothflow.sampling.estimates import (
    Estimate,
    Observable,
    estimate,
    evaluate,
    jackknife,
    resampled,
    warn,
    weighted,
)
from smoothflow.sampling.proposals import propose
from smoothflow.sampling.tails import heavy_components, tail_index, weight_warnings
from smoothflow.sampling.target import FlowAndEnergy
from smoothflow.validation import require_count

_BLOCKS = 200


@dataclass(frozen=True, eq=False)
class ImportanceSample:
    """Draws from a flow q, with the weights w = exp(−energy)/q that make them follow the target.

    Attributes:
        samples: the draws, `(n, *event)`.
        log_weights: `(n,)`, in float64 and not normalised; −inf at forbidden points.
        ess: the effective sample size as a share of the draws, (Σw)² / (n Σw²).
        log_z: the logarithm of the integral of exp(−energy).
        log_z_error: its standard error, with any small share of mass that the check found missing.
        tail_index: the Pareto shape k of the largest weights. Their variance is finite below 0.5.
        coverage: what the search for missed regions found, or None if none was made.
        warnings: what speaks against trusting the results.

    Example:
        >>> flow, energy = sf.Flow(sf.Normal(2), []), lambda x: x.square().sum(1)
        >>> drawn = sf.importance_sample(flow, energy, 20_000, check=False, seed=0)
        >>> round(drawn.expectation(lambda x: x[:, 0] ** 2).value, 1)
        0.5
    """

    samples: Tensor = field(repr=False)
    log_weights: Tensor = field(repr=False)
    ess: float
    log_z: float
    log_z_error: float
    tail_index: float
    coverage: Coverage | None = field(repr=False)
    warnings: list[str]

    @property
    def weights(self) -> Tensor:
        """The weights, scaled to sum to one."""
        return self.log_weights.softmax(0)

    def evaluate(self, observable: Observable = None) -> Tensor:
        """An observable's value at each draw.

        Args:
            observable: a function of a batch of samples, or its values; None for the samples.

        Returns:
            A float64 tensor with a row for each draw.
        """
        return evaluate(observable, self.samples, 1)

    def expectation(self, observable: Observable = None) -> Estimate:
        """The mean of an observable under the target.

        Args:
            observable: a function of a batch of samples, or its values; None for the samples.

        Returns:
            The `value` and its standard `error`.
        """
        result, heavy = weighted_mean(self.evaluate(observable), self.weights)
        if heavy.any() and not self.warnings:
            warn(["This expectation hangs on a few draws in the tail: its error is unreliable."])
        return result

    def derived(self, function: Callable[..., Any], *observables: Observable) -> Estimate:
        """A function of the means of some observables, with a jackknife error.

        The variance of `x` is `derived(lambda first, second: second - first**2, x, x**2)`.

        Args:
            function: takes the mean of each observable, in order.
            *observables: as for `expectation`.

        Returns:
            The `value` and its standard `error`.
        """
        columns = [self.evaluate(each) for each in observables]
        return jackknife(function, columns, self.weights, min(_BLOCKS, len(self.samples)))

    def quantiles(self, levels: Sequence[float], observable: Observable = None) -> Tensor:
        """An observable's quantiles under the target.

        Args:
            levels: numbers from 0 to 1.
            observable: a function of a batch of samples, or its values; None for the samples.

        Returns:
            A tensor of shape `(levels, ...)`.
        """
        marks = torch.as_tensor(levels, dtype=torch.float64)
        if marks.ndim != 1 or not ((marks >= 0) & (marks <= 1)).all():
            raise ValueError(f"levels must be a list of numbers from 0 to 1, not {levels!r}")
        allowed = self.log_weights > -math.inf
        values, weights = self.evaluate(observable)[allowed], self.weights[allowed]
        columns = []
        for column in values.reshape(len(values), -1).T:
            ordered, order = column.sort()
            totals = weights[order].cumsum(0)
            chosen = ordered[torch.searchsorted(totals, marks * totals[-1])]
            columns.append(chosen.masked_fill(ordered[-1].isnan(), math.nan))
        return torch.stack(columns, 1).reshape(len(marks), *values.shape[1:])

    def resample(self, n: int, *, seed: int | None = None) -> Tensor:
        """Equally weighted draws. Systematic resampling repeats as few as it can.

        Args:
            n: the number of draws.
            seed: makes them repeatable.

        Returns:
            A tensor of shape `(n, *event)`.
        """
        return self.samples[
            resampled(self.log_weights, require_count("n", n), make_generator(seed))
        ]


def weighted_mean(values: Tensor, weights: Tensor) -> tuple[Estimate, Tensor]:
    """The mean with its delta-method error, and which components hang on a few draws."""
    mean = weighted(values, weights).sum(0)
    terms = weighted(values - mean, weights)
    heavy = heavy_components(terms.reshape(len(terms), -1)).reshape(mean.shape)
    return estimate(mean, terms.square().sum(0).sqrt()), heavy


def importance_sample(
    flow: Flow,
    energy: EnergyFunction,
    n: int,
    *,
    check: bool = True,
    symmetries: Sequence[Symmetry] | None = None,
    seed: int | None = None,
) -> ImportanceSample:
    """Draw `n` points from `flow`, and weight them to follow exp(−energy).

    A heavy tail of weights or a missed region raises a `SamplingWarning`, whose text is also kept
    in the result's `warnings`.

    Args:
        flow: a flow that was fitted to the energy.
        energy: maps points `(batch, *event)` to −log p + constant, `(batch,)`; +inf forbids one.
        n: the number of draws.
        check: search for regions that the flow misses, as `check_coverage` does.
        symmetries: for that check; by default the energy's `symmetries` attribute, if it has one.
        seed: makes the result repeatable.

    Returns:
        The draws with their weights, log Z and the warnings.

    Example:
        >>> flow, energy = sf.Flow(sf.Normal(2), []), lambda x: x.square().sum(1)
        >>> round(sf.importance_sample(flow, energy, 20_000, check=False, seed=0).log_z, 1)
        1.1
    """
    require_count("n", n, least=2)
    target, generator = FlowAndEnergy(flow, energy), make_generator(seed)
    drawn = propose(target, n, generator)
    weights = drawn.log_weights.softmax(0)
    ess = min(1.0, float(1 / (n * weights.square().sum())))
    index = tail_index(weights)
    coverage = measure_coverage(target, drawn, symmetries, generator) if check else None
    messages = [
        *(coverage.warnings if coverage else []),
        *weight_warnings(weights, index, drawn.samples),
    ]
    messages += drawn.warnings
    warn(messages)
    error = math.sqrt((1 / ess - 1) / (n - 1))
    if coverage is not None and not coverage.collapsed:
        # Too little to warn of, but the weights cannot show it.
        error = math.hypot(error, coverage.missed_mass)
    return ImportanceSample(
        drawn.samples, drawn.log_weights, ess, drawn.log_z, error, index, coverage, messages
    )
