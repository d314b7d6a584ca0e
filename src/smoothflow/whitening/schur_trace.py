"""The mean trace of the Schur complement over unitary rotations, which the precise bound needs.

The paper writes it as an alternating sum that needs hundreds of digits and distinct eigenvalues.
The same quantity is an integral of a probability, in which nothing cancels:

    T = P ∫₀^∞ Pr[N(t) < K] dt,    N(t) a sum of independent Bernoulli(t / (t + λⱼ))

The integrand is analytic in log t, so the trapezoid rule converges geometrically.
"""

import math

import numpy as np

from smoothflow.whitening.inputs import Array

# Whatever is below exp(−45) of the answer is left out.
_NEGLIGIBLE = 45.0
# Nodes per pass of the recurrence, so that its table stays in the cache.
_NODES = 64


def log_mean_schur_variance(offsets: Array, logs: Array, passive: int) -> float:
    """Return log(T/K) for ascending eigenvalues of mean 1, given as λ − 1 and as log λ."""
    features = len(logs)
    active = features - passive
    step = min(0.1, features**-0.5)
    # Eigenvalue interlacing gives T ≥ λ_K, which sets the scale of what is negligible.
    smallest = logs[active - 1] - _NEGLIGIBLE
    nodes = np.arange(smallest, logs[-1] + math.log(features) + _NEGLIGIBLE, step)
    misses = np.array([np.exp(-np.logaddexp(0, node - logs)).sum() for node in nodes])
    hits = np.maximum(features - misses, features * np.finfo(np.float64).eps)
    certain = _log_chernoff(hits, active) < -_NEGLIGIBLE
    vanishing = nodes + _log_chernoff(misses, passive + 1) < smallest
    open_nodes = nodes[~certain & ~vanishing]
    passes = np.array_split(open_nodes, math.ceil(len(open_nodes) / _NODES))
    weight = step * passive / active

    if np.mean(offsets**2) < 1e-3:
        # T/K is nearly 1, its value for equal eigenvalues, so integrate the difference instead.
        change = np.concatenate([_change_in_tail(part, offsets, active) for part in passes])
        return math.log1p(weight * float(np.exp(open_nodes) @ change))
    tail = np.concatenate([_tail(part, logs, active) for part in passes])
    terms = np.concatenate([nodes[certain], open_nodes[tail > 0] + np.log(tail[tail > 0])])
    return math.log(weight) + float(np.logaddexp.reduce(terms))


def _log_chernoff(mean: Array, count: int) -> Array:
    """Bound the log probability that a sum of Bernoulli variables with this mean is ≥ count."""
    ratio = np.clip(mean / count, np.finfo(np.float64).tiny, 1)
    return count * (1 - ratio + np.log(ratio))


def _tail(nodes: Array, logs: Array, active: int) -> Array:
    """Return Pr[N(t) < K] at t = exp(nodes), adding one Bernoulli variable at a time."""
    distance = nodes - logs[:, None]
    hits, misses = np.exp(-np.logaddexp(0, -distance)), np.exp(-np.logaddexp(0, distance))
    mass = np.zeros((active, len(nodes)))
    mass[0] = 1
    for hit, miss in zip(hits, misses, strict=True):
        _add_bernoulli(mass, hit, miss)
    return mass.sum(axis=0)


def _change_in_tail(nodes: Array, offsets: Array, active: int) -> Array:
    """Return `_tail` less its value for equal eigenvalues, without subtracting the two."""
    t = np.exp(nodes)
    equal, change = np.zeros((2, active, len(nodes)))
    equal[0] = 1
    for offset in offsets:
        total = t + 1 + offset
        _add_bernoulli(change, t / total, (1 + offset) / total)
        extra_misses = equal * (offset * t / (total * (t + 1)))
        change += extra_misses
        change[1:] -= extra_misses[:-1]
        _add_bernoulli(equal, t / (t + 1), 1 / (t + 1))
    return change.sum(axis=0)


def _add_bernoulli(mass: Array, hit: Array, miss: Array) -> None:
    moved = mass[:-1] * hit
    mass *= miss
    mass[1:] += moved
