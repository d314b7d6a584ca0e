"""The observables of a scalar field, with errors, from weighted draws or from chains."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from smoothflow.sampling import Chains, Estimate, ImportanceSample


@dataclass(frozen=True)
class Observables:
    """Estimates for a lattice of V sites, on which the field's mean is M.

    Distances run from 0 to L/2 along the longest side, L, and are averaged over all such sides.
    Nothing is subtracted for ⟨φ⟩, which is zero on a finite lattice with a symmetric action.

    Attributes:
        magnetisation: ⟨M⟩.
        absolute_magnetisation: the mean of M's absolute value.
        susceptibility: χ = V⟨M²⟩.
        mean_square: ⟨φ²⟩.
        binder: 1 − ⟨M⁴⟩/(3⟨M²⟩²), which is 0 for one Gaussian peak and 2/3 for two sharp ones.
        two_point: G(r) = ⟨φ(x) φ(x + r)⟩, for each distance r along the side.
        slice_two_point: C(t), the sum of G over the slice at distance t. That is the correlator
            at zero momentum.
        correlation_length: the second-moment length √(χ/F − 1) / (2 sin(π/L)), with
            F = Σₜ C(t) cos(2πt/L).

    Example:
        >>> chains = sf.lattice.mcmc(sf.lattice.Phi4((4, 4), m2=-4, lam=7), 100, seed=0)
        >>> sf.lattice.measure(chains).two_point.value.shape
        torch.Size([3])
    """

    magnetisation: Estimate
    absolute_magnetisation: Estimate
    susceptibility: Estimate
    mean_square: Estimate
    binder: Estimate
    two_point: Estimate
    slice_two_point: Estimate
    correlation_length: Estimate


def measure(draws: ImportanceSample | Chains) -> Observables:
    """The observables of fields from `importance_sample`, `metropolis` or `mcmc`.

    Args:
        draws: what one of those returns, for fields on a lattice.

    Returns:
        `Observables`, each with its `value` and `error`.

    Example:
        >>> chains = sf.lattice.mcmc(sf.lattice.Phi4((4, 4), m2=-4, lam=7), 500, seed=0)
        >>> round(float(sf.lattice.measure(chains).mean_square.value), 1)
        0.2
    """
    if not isinstance(draws, ImportanceSample | Chains):
        raise TypeError(
            "measure takes the result of importance_sample, metropolis or mcmc, "
            f"not a {type(draws).__name__}"
        )
    shape = draws.samples.shape[2 if isinstance(draws, Chains) else 1 :]
    volume, side = math.prod(shape), max(shape)
    mean = draws.evaluate(magnetisation)
    second = mean.square()
    power, slice_power = draws.evaluate(_spectra).unbind(-2)
    two_point, slices = (_by_distance(each, side) for each in (power, slice_power))
    return Observables(
        magnetisation=draws.expectation(mean),
        absolute_magnetisation=draws.expectation(mean.abs()),
        susceptibility=draws.expectation(volume * second),
        mean_square=draws.expectation(two_point[..., 0]),
        binder=draws.derived(lambda two, four: 1 - four / (3 * two**2), second, second.square()),
        two_point=draws.expectation(two_point),
        slice_two_point=draws.expectation(slices),
        correlation_length=draws.derived(partial(_length, side), slice_power[..., :2]),
    )


def magnetisation(fields: Tensor) -> Tensor:
    """M of each of a batch of fields."""
    return fields.flatten(1).mean(1)


def _spectra(fields: Tensor) -> Tensor:
    """The Fourier transforms of G and C along the longest sides, `(batch, 2, L/2 + 1)`."""
    side = max(fields.shape[1:])
    found = []
    for axis in range(1, fields.ndim):
        if fields.shape[axis] == side:
            lines = torch.fft.rfft(fields.movedim(axis, -1).reshape(len(fields), -1, side))
            pair = (_power(lines).mean(1), _power(lines.sum(1)) / lines.shape[1])
            found.append(torch.stack(pair, 1) / side)
    return torch.stack(found).mean(0)


def _power(waves: Tensor) -> Tensor:
    return waves.real.square() + waves.imag.square()


def _by_distance(spectrum: Tensor, side: int) -> Tensor:
    return torch.fft.irfft(spectrum, side)[..., : side // 2 + 1]


def _length(side: int, lowest: Tensor) -> Tensor:
    return (lowest[0] / lowest[1] - 1).sqrt() / (2 * math.sin(math.pi / side))
