"""A small regression on top of the trained networks, which shifts and stretches each column.

With r the regressors of a column in a row, its base value z becomes (z + a·r) · exp(b·r), and its
logits gain c·r. The base is a fixed distribution, so this is a location-scale regression whose
information is known beforehand: a Newton step fits it, and the same matrix gives its
uncertainty. No value is moved across a bound, so every relation still holds.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from smoothflow.storage import stored
from smoothflow.tables.parts import Part

_MOST_LOG_STRETCH = 1.5
# A correction that was fitted to ordinary rows must not carry an outlying one ever further.
_LARGEST_REGRESSOR = 3.5


@stored("table_tilt")
@dataclass(kw_only=True, eq=False)
class Tilt(Part):
    """The regressors are a network's last hidden layer, the `linear` features, and a constant.

    `weights` are of shape (column, output, regressor). The first are those of all columns, whose
    outputs are the shift, the log stretch and the shared logits. Then come the wide groups' logits.
    """

    linear: list[int]
    weights: list[Tensor]

    def regressors(self, features: Tensor, hidden: Tensor) -> Tensor:
        """One column's, of shape (regressor, row)."""
        return _bounded(torch.cat([hidden, features[self.linear], torch.ones_like(hidden[:1])]))

    def offsets(self, weights: Tensor, features: Tensor, hidden: Tensor) -> Tensor:
        """What some of the weights add, from the same columns' hidden layers."""
        # A column has no weight on a feature that it cannot see, and that may not be there yet.
        linear = [line for line in self.linear if line < len(features)]
        weights, width = weights.to(hidden.device), hidden.shape[1]
        direct = weights[..., width : width + len(linear)] @ _bounded(features[linear])
        return torch.baddbmm(direct + weights[..., -1:], weights[..., :width], _bounded(hidden))


def _bounded(regressors: Tensor) -> Tensor:
    return regressors.clamp(-_LARGEST_REGRESSOR, _LARGEST_REGRESSOR)


def moved_base(offsets: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """The base's scale and shift, from the offsets (column, output, row) and its own `scale`."""
    stretch = (_MOST_LOG_STRETCH * torch.tanh(offsets[:, 1] / _MOST_LOG_STRETCH)).exp()
    return scale * stretch, offsets[:, 0] * stretch
