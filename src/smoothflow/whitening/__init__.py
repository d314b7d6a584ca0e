"""How coupling blocks whiten: functions of the first two moments, in float64.

For data of mean m and covariance Σ, the divergence from the standard normal is exactly G + S:

    G = KL(p ‖ N(m, Σ))                      non-Gaussianity, the part in the shape
    S = ½ (‖m‖² + tr Σ − D − log det Σ)      non-Standardness, the part in the moments

The theory of how S falls with depth is that of F. Draxler, C. Schnörr and U. Köthe, *Whitening
Convergence Rate of Coupling-based Normalizing Flows*, NeurIPS 2022, arXiv:2210.14032. Inputs may be
lists, NumPy arrays or tensors; results are floats and NumPy arrays.
"""

from smoothflow.whitening.blocks import Block, optimal_block
from smoothflow.whitening.moments import (
    Moments,
    Split,
    non_standardness,
    sampling_floor,
    split_non_standardness,
)
from smoothflow.whitening.planner import DepthPlan, plan_depth
from smoothflow.whitening.simulation import random_rotations, simulate
from smoothflow.whitening.theorems import Bounds, bounds

__all__ = [
    "Block",
    "Bounds",
    "DepthPlan",
    "Moments",
    "Split",
    "bounds",
    "non_standardness",
    "optimal_block",
    "plan_depth",
    "random_rotations",
    "sampling_floor",
    "simulate",
    "split_non_standardness",
]
