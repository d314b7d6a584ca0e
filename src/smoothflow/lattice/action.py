"""The φ⁴ action."""

import math
from collections.abc import Sequence
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from smoothflow.arrays import as_tensor
from smoothflow.lattice.free_field import free_spectrum
from smoothflow.lattice.geometry import checked_shape


class Phi4:
    r"""The action of a real scalar field on a periodic lattice, as an energy for `fit_energy`.

    $S = \sum_x [\sum_\mu (\phi_{x+\mu} - \phi_x)^2 + m^2 \phi_x^2 + \lambda \phi_x^4]$. No term has
    a factor ½, as in Albergo, Kanwar and Shanahan (2019). A call takes fields `(*batch, *shape)`
    and gives their actions `(*batch,)`.

    Args:
        shape: the lattice's sides, one for each dimension.
        m2: the coefficient of φ². Below zero, a site has two wells.
        lam: the coefficient of φ⁴. Zero gives the free theory, and needs a positive `m2`.

    Example:
        >>> sf.lattice.Phi4((4, 4), m2=-4, lam=5)(torch.ones(2, 4, 4))
        tensor([16., 16.])
    """

    symmetries = (torch.neg,)

    def __init__(self, shape: Sequence[int], *, m2: float, lam: float) -> None:
        self.shape = checked_shape(shape)
        for name, value in (("m2", m2), ("lam", lam)):
            if not isinstance(value, Real) or not math.isfinite(value):
                raise ValueError(f"{name} must be a finite number, not {value!r}")
        if lam < 0 or (lam == 0 and m2 <= 0):
            raise ValueError(
                f"exp(−S) cannot be normalised at m2={m2:g}, lam={lam:g}: "
                "choose lam > 0, or lam = 0 with m2 > 0"
            )
        self.m2, self.lam = float(m2), float(lam)

    def __repr__(self) -> str:
        return f"Phi4({self.shape}, m2={self.m2!r}, lam={self.lam!r})"

    def __call__(self, field: Tensor) -> Tensor:
        field = as_tensor(field)
        axes = tuple(range(-len(self.shape), 0))
        if field.shape[axes[0] :] != self.shape:
            sides = ", ".join(map(str, self.shape))
            raise ValueError(
                f"this action needs fields of shape (..., {sides}), not {tuple(field.shape)}"
            )
        square = field.square()
        density = square * (self.m2 + self.lam * square)
        for axis in axes:
            density = density + (field.roll(-1, axis) - field).square()
        return density.sum(axes)

    @property
    def log_z(self) -> float | None:
        """log ∫ exp(−S) dφ of the free theory, λ = 0. Otherwise None: there is no closed form."""
        if self.lam:
            return None
        return float(0.5 * np.log(np.pi / free_spectrum(self.shape, self.m2)).sum())
