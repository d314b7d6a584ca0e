"""The coupling with a linear shift, whose best values have a closed form."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from smoothflow.layers.base import Layer
from smoothflow.layers.scaling import Whiten
from smoothflow.storage import stored
from smoothflow.whitening import optimal_block
from smoothflow.whitening.inputs import Array, as_mean, passive_count


@stored("linear_coupling")
class LinearCoupling(Layer):
    r"""A coupling with a linear shift, whose best values have a closed form.

    $$z_p = s_p (x_p - m_p), \qquad z_a = s_a (x_a - m_a) - R z_p$$

    Unlike a plain coupling, it scales and shifts the passive features too. It is the block of
    Draxler, Schnörr and Köthe (arXiv:2210.14032). The trained weights are corrections to its start,
    in units of the output, so one learning rate suits data of any scale.

    Args:
        features: the size of a row.
        passive: how many leading features the others are regressed on; by default half.
        closed_form: whether `fit` starts it at the values that minimise the non-Standardness S of
            the rows that reach it. Otherwise it starts as the identity.

    Example:
        >>> x, layer = torch.randn(1000, 2).cumsum(1), sf.layers.LinearCoupling(2)
        >>> layer.initialize(x)
        >>> torch.allclose(layer(x)[0].T.cov(), torch.eye(2), atol=0.01)
        True
    """

    mean: Tensor
    scale: Tensor
    regression: Tensor
    initialized: Tensor

    def __init__(
        self, features: int, *, passive: int | None = None, closed_form: bool = True
    ) -> None:
        super().__init__()
        self.features, self.closed_form = features, closed_form
        self.passive = passive_count(features, passive)
        self.active = features - self.passive
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))
        self.register_buffer("regression", torch.zeros(self.active, self.passive))
        self.register_buffer("initialized", torch.tensor(not closed_form))
        self.weight = nn.Parameter(torch.zeros(self.active, self.passive))
        self.log_scale = nn.Parameter(torch.zeros(features))
        self.shift = nn.Parameter(torch.zeros(features))

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("features", "passive", "closed_form")}

    def extra_repr(self) -> str:
        return f"{self.features}, passive={self.passive}"

    def needs_data(self) -> bool:
        return not self.initialized

    def initialize(self, x: Tensor, weights: Tensor | None = None) -> None:
        rows = x.detach().reshape(-1, self.features).cpu().double().numpy()
        shares = None if weights is None else weights.detach().cpu().double().numpy()
        cov = np.cov(rows.T, aweights=shares, bias=True)
        # As in Whiten, constant and collinear features must not stop a fit.
        variance = np.where((rows != rows[0]).any(0), np.diag(cov), 1.0)
        np.fill_diagonal(cov, variance * (1 + Whiten.RIDGE))
        self.solve(cov, np.average(rows, axis=0, weights=shares))

    @torch.no_grad()
    def solve(self, cov: Any, mean: Any = None) -> Array:
        """Take the values that minimise S for these moments; return the output's covariance."""
        block = optimal_block(cov, np.eye(self.features), mean=mean, passive=self.passive)
        passive_scale, active_scale = np.split(block.scale, [self.passive])
        regression = active_scale[:, None] * block.regression / passive_scale
        self.mean.copy_(torch.tensor(as_mean(mean, self.features)))
        self.scale.copy_(torch.tensor(block.scale))
        self.regression.copy_(torch.tensor(regression))
        for correction in self.parameters():
            correction.zero_()
        self.initialized.fill_(True)
        return block.covariance

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        residual = self._add_prediction((x - self.mean) * self.scale, sign=-1)
        z = residual * self.log_scale.exp() + self.shift
        return z, self._log_det().expand(x.shape[:-1])

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        scaled = self._add_prediction((z - self.shift) / self.log_scale.exp(), sign=1)
        return scaled / self.scale + self.mean, (-self._log_det()).expand(z.shape[:-1])

    def _add_prediction(self, value: Tensor, *, sign: int) -> Tensor:
        # Features first in memory, as the next network and kernel want them.
        kept, moved = value.reshape(-1, self.features).T.split([self.passive, self.active])
        moved = torch.addmm(moved, self.regression + self.weight, kept, alpha=sign)
        return torch.cat([kept, moved]).T.reshape(value.shape)

    def _log_det(self) -> Tensor:
        return (self.scale.log() + self.log_scale).sum()
