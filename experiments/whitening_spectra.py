"""The kinds of spectra that the depth and conjecture experiments share."""

import numpy as np

CONTRASTS = (1.1, 2.0, 10.0, 1e2, 1e4, 1e6)


def spectra(features: int, contrast: float) -> dict[str, np.ndarray]:
    """One spectrum of each kind; `contrast` is the largest eigenvalue over the smallest."""

    def two_levels(high: int) -> np.ndarray:
        return np.where(np.arange(features) < high, contrast, 1.0)

    return {
        "one outlier": two_levels(1),
        "all but one": two_levels(features - 1),
        "two levels, a sixth high": two_levels(max(2, features // 6)),
        "two levels, half high": two_levels(features // 2),
        "uniform": np.linspace(1, contrast, features),
        "log-uniform": np.geomspace(1, contrast, features),
    }
