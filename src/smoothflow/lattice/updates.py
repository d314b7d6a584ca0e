"""Compiled Monte Carlo updates of a φ⁴ field, which is flat and has a table of neighbours."""

import math

import numba
import numpy as np
from numpy.typing import NDArray

from smoothflow.lattice.geometry import Integers

Field = NDArray[np.float64]
State = NDArray[np.uint64]

_compiled = numba.njit(error_model="numpy", nogil=True)


@_compiled
def _uniform(state: State) -> float:
    """SplitMix64 (Steele, Lea and Flood, 2014): Numba's own generator is global, and slower."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@_compiled
def _sweep(
    field: Field, neighbours: Integers, m2: float, lam: float, step: float, state: State
) -> int:
    """Offer each site one Metropolis move, and count those accepted."""
    accepted = 0
    diagonal = m2 + neighbours.shape[1]
    for site in range(len(field)):
        around = 0.0
        for place in range(neighbours.shape[1]):
            around += field[neighbours[site, place]]
        old = field[site]
        new = old + step * (2 * _uniform(state) - 1)
        squares, difference = new * new + old * old, new * new - old * old
        change = difference * (diagonal + lam * squares) - 2 * around * (new - old)
        # Comparing with a logarithm that does not wait for the field avoids an unpredictable jump.
        accept = change < -math.log(_uniform(state))
        field[site] = new if accept else old
        accepted += accept
    return accepted


@_compiled
def _flip_cluster(field: Field, neighbours: Integers, waiting: Integers, state: State) -> None:
    """Grow and flip one Wolff cluster of the field's signs (Brower and Tamayo, 1989)."""
    waiting[0] = int(_uniform(state) * len(field))
    field[waiting[0]] *= -1
    count = 1
    while count:
        count -= 1
        site = waiting[count]
        for place in range(neighbours.shape[1]):
            other = neighbours[site, place]
            # This site is flipped already, so a negative product marks a neighbour that may join.
            product = field[site] * field[other]
            if product < 0 and _uniform(state) > math.exp(4 * product):
                field[other] *= -1
                waiting[count] = other
                count += 1


@_compiled
def advance(
    field: Field,
    neighbours: Integers,
    m2: float,
    lam: float,
    step: float,
    clusters: int,
    sweeps: int,
    state: State,
    records: NDArray[np.float32],
) -> float:
    """Fill each row of `records` after `sweeps` more sweeps, and return the acceptance rate."""
    waiting = np.empty(len(field), np.int64)
    accepted = 0
    for record in range(len(records)):
        for _ in range(sweeps):
            accepted += _sweep(field, neighbours, m2, lam, step, state)
            for _ in range(clusters):
                _flip_cluster(field, neighbours, waiting, state)
        # Deep in the ordered phase a cluster is the whole lattice, and its flips would alternate.
        if clusters and _uniform(state) < 0.5:
            field *= -1
        for site in range(len(field)):
            records[record, site] = field[site]
    return accepted / (records.size * sweeps)
