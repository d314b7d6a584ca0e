"""Do the model's intervals hold as many rows as they claim?"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


@dataclass(frozen=True)
class Calibration:
    """How far one column's probability integral transforms are from uniform."""

    rows: int
    coverage_50: float
    coverage_90: float
    """The share of rows inside the central 90% interval."""
    largest_error: float
    """The largest gap between a claimed and an observed probability (Kolmogorov's distance)."""
    p_value: float
    """The chance of a gap this large in a calibrated model, for independent rows."""


def check_calibration(transforms: ArrayLike) -> Calibration:
    """Summarise the model's CDF at held-out values, with ties broken at random and gaps as NaN."""
    values = np.asarray(transforms, dtype=np.float64)
    values = values[~np.isnan(values)]
    if not len(values):
        raise ValueError("calibration needs at least one value that is not a gap")
    test = stats.kstest(values, "uniform")
    from_middle = np.abs(values - 0.5)
    return Calibration(
        rows=len(values),
        coverage_50=float(np.mean(from_middle <= 0.25)),
        coverage_90=float(np.mean(from_middle <= 0.45)),
        largest_error=float(test.statistic),
        p_value=float(test.pvalue),
    )
