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
from smoothflow.sampling.target import Target
from smoothflow.validation import require_count

_BLOCKS = 200


@dataclass(frozen=True, eq=False)
class ImportanceSample:
    """Draws from a flow q, with the weights w = exp(−energy)/q that make them follow the target."""

    samples: Tensor = field(repr=False)
    log_weights: Tensor = field(repr=False)
    """In float64 and not normalised; −inf at forbidden points."""
    ess: float
    """The effective sample size as a fraction of the draws, (Σw)² / (n Σw²)."""
    log_z: float
    log_z_error: float
    tail_index: float
    """The Pareto shape k of the largest weights. Their variance is finite below 0.5."""
    coverage: Coverage | None = field(repr=False)
    warnings: list[str]

    @property
    def weights(self) -> Tensor:
        """The weights, scaled to sum to one."""
        return self.log_weights.softmax(0)

    def evaluate(self, observable: Observable = None) -> Tensor:
        """An observable's value at each draw.

        An observable is a function of a batch of samples, or its values with one row per draw.
        None stands for the samples themselves.
        """
        return evaluate(observable, self.samples, 1)

    def expectation(self, observable: Observable = None) -> Estimate:
        """The mean of an observable under the target, and its standard error."""
        result, heavy = weighted_mean(self.evaluate(observable), self.weights)
        if heavy.any() and not self.warnings:
            warn(["This expectation hangs on a few draws in the tail: its error is unreliable."])
        return result

    def derived(self, function: Callable[..., Any], *observables: Observable) -> Estimate:
        """A function of the means of some observables, with a jackknife error.

        The variance of `x` is `derived(lambda first, second: second - first**2, x, x**2)`.
        """
        columns = [self.evaluate(each) for each in observables]
        return jackknife(function, columns, self.weights, min(_BLOCKS, len(self.samples)))

    def quantiles(self, levels: Sequence[float], observable: Observable = None) -> Tensor:
        """An observable's quantiles under the target, of shape `(levels, ...)`."""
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
        """`n` equally weighted draws. Systematic resampling repeats as few as it can."""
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

    Args:
        energy: maps points `(batch, *event)` to −log p + constant, `(batch,)`; +inf forbids one.
        check: search for regions that the flow misses, as `check_coverage` does.
        symmetries: for that check; by default the energy's `symmetries` attribute, if it has one.
        seed: makes the result repeatable.

    A heavy tail of weights or a missed region raises a `SamplingWarning`, whose text is also kept
    in the result's `warnings`.
    """
    require_count("n", n, least=2)
    target, generator = Target(flow, energy), make_generator(seed)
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
