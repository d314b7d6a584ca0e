"""Invertible modules that decide where a family's parameters come from."""

from smoothflow.layers.autoregressive import Autoregressive
from smoothflow.layers.base import Inverse, Layer
from smoothflow.layers.bounded import Bounded
from smoothflow.layers.coupling import Coupling
from smoothflow.layers.elementwise import Elementwise
from smoothflow.layers.linear_coupling import LinearCoupling
from smoothflow.layers.mixing import LU, Permutation, Rotation
from smoothflow.layers.networks import MLP
from smoothflow.layers.radial import Radial
from smoothflow.layers.radial_pose import Pose
from smoothflow.layers.regression import Regression
from smoothflow.layers.scaling import Standardize, Whiten

__all__ = [
    "LU",
    "MLP",
    "Autoregressive",
    "Bounded",
    "Coupling",
    "Elementwise",
    "Inverse",
    "Layer",
    "LinearCoupling",
    "Permutation",
    "Pose",
    "Radial",
    "Regression",
    "Rotation",
    "Standardize",
    "Whiten",
]
