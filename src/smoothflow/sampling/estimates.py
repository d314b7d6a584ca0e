"""Values with standard errors, from weighted draws or from chains."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from smoothflow.arrays import as_tensor

Observable = Callable[[Tensor], Tensor] | Tensor | None

_CHUNK_ELEMENTS = 2**21


class SamplingWarning(RuntimeWarning):
    """A result whose values or error bars should not be trusted.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="error", category=sf.sampling.SamplingWarning):
        ...     pass  # A doubtful result in here raises an exception.
    """


class Estimate(NamedTuple):
    """A value and its standard error: floats, or float64 tensors of one shape.

    Example:
        >>> value, error = sf.sampling.Estimate(1.5, 0.1)
    """

    value: Any
    error: Any


def estimate(value: Tensor, error: Tensor) -> Estimate:
    return Estimate(value.item(), error.item()) if value.ndim == 0 else Estimate(value, error)


def warn(messages: Iterable[str]) -> None:
    """Raise each message as a warning that points at the user's call."""
    for message in messages:
        warnings.warn(message, SamplingWarning, stacklevel=3)


@torch.no_grad()
def evaluate(observable: Observable, samples: Tensor, axes: int) -> Tensor:
    """An observable's value for each sample, in float64; `samples` has `axes` batch axes."""
    batch = samples.shape[:axes]
    if not callable(observable):
        values = samples if observable is None else as_tensor(observable).detach()
        if values.shape[:axes] != batch:
            raise ValueError(
                f"an observable needs a value for each sample, so a shape that starts with "
                f"{tuple(batch)}, not {tuple(values.shape)}"
            )
        return values.cpu().double()
    rows = samples.flatten(0, axes - 1)
    parts = rows.split(max(1, _CHUNK_ELEMENTS // rows[0].numel()))
    values = torch.cat([evaluate(as_tensor(observable(part)), part, 1) for part in parts])
    return values.reshape(*batch, *values.shape[1:])


def jackknife(
    function: Callable[..., Any], columns: Sequence[Tensor], weights: Tensor, blocks: int
) -> Estimate:
    """A function of the columns' weighted means, and its error from leaving out each block."""
    if not columns:
        raise ValueError("derived needs the observables whose means the function takes")
    owner = torch.arange(len(weights)) * blocks // len(weights)

    def block_sums(values: Tensor) -> Tensor:
        return values.new_zeros(blocks, *values.shape[1:]).index_add_(0, owner, values)

    def at(means: Iterable[Tensor]) -> Tensor:
        return as_tensor(function(*means)).double()

    masses = block_sums(weights)
    sums = [block_sums(weighted(column, weights)) for column in columns]
    totals, mass = [each.sum(0) for each in sums], masses.sum()
    without = torch.stack(
        [
            at((t - s[block]) / (mass - masses[block]) for t, s in zip(totals, sums, strict=True))
            for block in range(blocks)
        ]
    )
    error = ((blocks - 1) * without.var(0, correction=0)).sqrt()
    return estimate(at(total / mass for total in totals), error)


def weighted(values: Tensor, weights: Tensor) -> Tensor:
    """Each row times its weight. A forbidden point counts for nothing, even if its value is NaN."""
    weights = weights.reshape(-1, *[1] * (values.ndim - 1))
    return torch.where(weights > 0, values * weights, 0.0)


def resampled(log_weights: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """`count` rows, drawn by their weights with as few repeats as can be, in random order."""
    offset = torch.rand((), generator=generator, dtype=torch.float64)
    totals = log_weights.softmax(0).cumsum(0)
    marks = (torch.arange(count) + offset) / count * totals[-1]
    return torch.searchsorted(totals, marks, right=True)[torch.randperm(count, generator=generator)]


def autocorrelation_times(series: Tensor) -> Tensor:
    """τ = 1 + 2 Σ ρ for each component of `(chains, draws, components)`.

    The sum ends by Geyer's (1992) initial monotone sequence. Deviations are taken from the mean of
    all chains, so chains that disagree give a long time.
    """
    draws = series.shape[1]
    spectrum = torch.fft.rfft(series - series.mean((0, 1)), n=2 * draws, dim=1)
    covariance = torch.fft.irfft(spectrum.abs().square().mean(0), dim=0)[: draws - draws % 2]
    pairs = (covariance[0::2] + covariance[1::2]) / covariance[0]
    times = 2 * pairs.clamp(min=0).cummin(0).values.sum(0) - 1
    return torch.where(covariance[0] == 0, 1.0, times).clamp(min=1.0)
