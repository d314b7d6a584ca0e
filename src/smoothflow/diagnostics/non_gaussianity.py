"""A lower estimate of the non-Gaussianity G of whitened rows.

For any density r, G ≥ E[log r(z) − log N(z)]. So whatever a simple model, fitted to one half of
the rows, gains over the standard normal on the other half is loss that lies in the shape.
"""

import warnings
from functools import partial

import numpy as np
from scipy import stats

from smoothflow.whitening.inputs import Array

_FEWEST_ROWS = 40
_MOST_ROWS = 20_000
# A mixture's cost grows with the square of the features, and what it finds does not.
_MOST_MIXTURE_ELEMENTS = 80_000
_MOST_MIXTURE_FEATURES = 64
_STANDARD_ERRORS = 3


def least_non_gaussianity(white: Array, *, seed: int) -> float:
    """The largest gain that stands clear of its noise, in nats per row; zero if none does."""
    if len(white) < _FEWEST_ROWS:
        return 0.0
    white = np.random.default_rng(seed).permutation(white)[:_MOST_ROWS]
    rows, features = white.shape
    probes = [(partial(_histogram_gain, bins=bins), rows) for bins in (8, 32, 128)]
    if features <= _MOST_MIXTURE_FEATURES:
        used = min(rows, _MOST_MIXTURE_ELEMENTS // max(features, 8))
        probes += [
            (partial(_mixture_gain, components=components, seed=seed), used)
            for components in (2, 6, 18)
            if used >= 4 * components * (features + 2)
        ]
    found = 0.0
    for probe, used in probes:
        first, second = np.array_split(white[:used], 2)
        gains = np.concatenate([probe(first, second), probe(second, first)])
        # Capping keeps the bound, and stops one wild row from drowning the rest in its variance.
        gains = np.minimum(gains, np.quantile(gains, 0.998, method="lower"))
        if gains.mean() > _STANDARD_ERRORS * stats.sem(gains):
            found = max(found, float(gains.mean()))
    return found


def _histogram_gain(train: Array, test: Array, *, bins: int) -> Array:
    """Reweight each coordinate on its own, in bins that the normal fills equally."""
    edges = stats.norm.ppf(np.arange(1, bins) / bins)
    offsets = bins * np.arange(train.shape[1])
    cells = np.searchsorted(edges, train) + offsets
    counts = np.bincount(cells.ravel(), minlength=bins * train.shape[1])
    log_ratio = np.log((counts + 2) * bins / (len(train) + 2 * bins))
    return log_ratio[np.searchsorted(edges, test) + offsets].sum(axis=1)


def _mixture_gain(train: Array, test: Array, *, components: int, seed: int) -> Array:
    """A Gaussian mixture sees clusters, heavy tails and curved dependence."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    mixture = GaussianMixture(components, reg_covar=1e-3, max_iter=30, random_state=seed)
    with warnings.catch_warnings():
        # An unconverged mixture is still a density, so the bound stands.
        warnings.simplefilter("ignore", ConvergenceWarning)
        mixture.fit(train)
    log_ratio = mixture.score_samples(test) - stats.norm.logpdf(test).sum(axis=1)
    # A twentieth of the normal limits what a row that the mixture misses can cost.
    return np.logaddexp(log_ratio + np.log(0.95), np.log(0.05))
