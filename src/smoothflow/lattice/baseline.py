"""Plain Markov chains for φ⁴, which need no flow: a baseline, and an independent check."""

import math

import numpy as np
import torch

from smoothflow.lattice.action import Phi4
from smoothflow.lattice.geometry import nearest_neighbours
from smoothflow.randomness import make_generator
from smoothflow.sampling import Chains
from smoothflow.validation import require_count

_TUNING_ROUNDS = 20
_WANTED_ACCEPTANCE = 0.5


def mcmc(
    action: Phi4,
    n: int,
    *,
    chains: int = 4,
    sweeps: int = 1,
    clusters: int = 0,
    warm_up: int = 1000,
    seed: int | None = None,
) -> Chains:
    """Run `chains` chains of site-by-site Metropolis updates, and keep `n` fields of each.

    Args:
        action: the theory to sample.
        n: the fields to keep from each chain.
        chains: the number of independent chains.
        sweeps: passes over the lattice from one kept field to the next.
        clusters: Wolff cluster flips after each pass. One is enough to cross between the peaks,
            and to remove most of the slowing down near the transition.
        warm_up: passes before the first kept field. They tune the step, and always flip clusters.
        seed: makes the chains repeatable.

    Returns:
        `Chains` whose samples have shape `(chains, n, *shape)`.

    Example:
        >>> sf.lattice.mcmc(sf.lattice.Phi4((4, 4), m2=-4, lam=7), 50, seed=0).samples.shape
        torch.Size([4, 50, 4, 4])
    """
    if type(action) is not Phi4:
        raise TypeError(f"mcmc is compiled for the Phi4 action, not a {type(action).__name__}")
    size = (require_count("chains", chains), require_count("n", n, least=2))
    sweeps, clusters = require_count("sweeps", sweeps), require_count("clusters", clusters, least=0)
    per_round = math.ceil(require_count("warm_up", warm_up) / _TUNING_ROUNDS)
    # Imported here, so that flows on a GPU never wait for Numba.
    from smoothflow.lattice.updates import advance

    neighbours = nearest_neighbours(action.shape)
    state = torch.randint(2**62, (1,), generator=make_generator(seed)).numpy().astype(np.uint64)
    records = np.empty((*size, len(neighbours)), np.float32)
    # An ordered start, since domain walls that wrap around the lattice take long to leave.
    minimum = math.sqrt(-action.m2 / (2 * action.lam)) if action.m2 < 0 else 0.0
    rates = []
    for index, kept in enumerate(records):
        field = np.full(len(neighbours), minimum)
        model = (field, neighbours, action.m2, action.lam)
        step = 2 / math.sqrt(neighbours.shape[1] + abs(action.m2) + math.sqrt(action.lam))
        for _ in range(_TUNING_ROUNDS):
            rate = advance(*model, step, 1, per_round, state, kept[:1])
            step *= math.exp(rate - _WANTED_ACCEPTANCE)
        # Chains start on alternate peaks, so that being stuck shows in their autocorrelation time.
        field *= math.copysign(1, field.sum()) * (-1) ** index
        rates.append(advance(*model, step, clusters, sweeps, state, kept))
    return Chains(torch.from_numpy(records).view(*size, *action.shape), float(np.mean(rates)))
