"""A model with a closed form, at the top of a module so that other processes can load it."""

import math

import numpy as np
from scipy import stats

SEEN = np.array([1.2, 0.4, 2.1, 1.5])
PRIOR = {"mean": stats.norm(0, 3)}
MEAN = SEEN.sum() / (len(SEEN) + 1 / 9)
LOG_Z = stats.multivariate_normal(np.zeros(4), np.eye(4) + 9).logpdf(SEEN)
QUICK = {"draws": 500, "log_z_error": 0.03, "seed": 0}


def log_likelihood(mean):
    return -0.5 * float(np.square(SEEN - mean).sum()) - 2 * math.log(math.tau)


def failing(mean):
    if mean > 2.5:
        raise ZeroDivisionError("no table for this mean")
    return log_likelihood(mean)


def is_right(found, log_z=LOG_Z, **means):
    summary = found.summary()
    gaps = [abs(summary["mean"][name] - x) / summary["error"][name] for name, x in means.items()]
    gaps += [] if log_z is None else [abs(found.log_z - log_z) / found.log_z_error]
    return max(gaps) < 4 and not found.warnings
