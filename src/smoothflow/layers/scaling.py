"""Fixed linear layers that take their values from the training data."""

import torch
from torch import Tensor

from smoothflow.kernels.member import Fixed
from smoothflow.kernels.networks.runs import Step
from smoothflow.layers.mixing import VectorLayer, divide, multiply
from smoothflow.storage import stored


@stored("standardize")
class Standardize(VectorLayer):
    r"""$z = (x - \mu)/\sigma$ for each feature. It is the identity until `fit` shows it data.

    Args:
        features: the size of a row.

    Example:
        >>> layer = sf.layers.Standardize(1)
        >>> layer.initialize(torch.tensor([[10.0], [30.0]]))
        >>> layer(torch.tensor([40.0]))[0]
        tensor([2.])
    """

    mean: Tensor
    scale: Tensor
    initialized: Tensor

    def __init__(self, features: int) -> None:
        super().__init__(features)
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))
        self.register_buffer("initialized", torch.tensor(False))

    def needs_data(self) -> bool:
        return not self.initialized

    def initialize(self, x: Tensor, weights: Tensor | None = None) -> None:
        rows, shares = weighted_rows(x, weights)
        mean = shares @ rows
        scale = (shares @ (rows - mean).square()).sqrt()
        self.mean.copy_(mean)
        # A constant feature has no scale, and its computed one would be rounding noise.
        self.scale.copy_(torch.where((rows != rows[0]).any(0), scale, 1.0))
        self.initialized.fill_(True)

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return _scaled(x, self.mean, self.scale, inverse=False)

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return _scaled(z, self.mean, self.scale, inverse=True)

    def step(self, inverse: bool) -> Step:
        return Step(
            Fixed.UNSTANDARDIZE if inverse else Fixed.STANDARDIZE,
            lambda value, context, dropout, own: _scaled(value, own[0], own[1], inverse),
            [self.mean, self.scale],
        )


def _scaled(value: Tensor, mean: Tensor, scale: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
    log_det = scale.log().sum()
    if inverse:
        return value * scale + mean, log_det.expand(value.shape[:-1])
    return (value - mean) / scale, (-log_det).expand(value.shape[:-1])


@stored("whiten")
class Whiten(Standardize):
    r"""Standardises and removes correlations, $z = L^{-1} (x - \mu)/\sigma$.

    L is the Cholesky factor of the data's correlations. The layer is the identity until `fit`
    shows it data.

    Args:
        features: the size of a row.

    Example:
        >>> x, layer = torch.randn(1000, 3).cumsum(1), sf.layers.Whiten(3)
        >>> layer.initialize(x)
        >>> torch.allclose(layer(x)[0].T.cov(), torch.eye(3), atol=0.01)
        True
    """

    factor: Tensor
    # Keeps the factor invertible when features are collinear or outnumber the rows.
    RIDGE = 1e-6

    def __init__(self, features: int) -> None:
        super().__init__(features)
        self.register_buffer("factor", torch.eye(features))

    def initialize(self, x: Tensor, weights: Tensor | None = None) -> None:
        super().initialize(x, weights)
        rows, shares = weighted_rows(x, weights)
        standard = (rows - shares @ rows) / self.scale.cpu()
        correlation = standard.T @ (standard * shares[:, None])
        self.factor.copy_(torch.linalg.cholesky(correlation.fill_diagonal_(1 + self.RIDGE)))

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        standard, log_det = super().forward(x)
        z = divide(self.factor, standard, upper=False)
        return z, log_det - self.factor.diagonal().log().sum()

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        x, log_det = super().inverse(multiply(self.factor, z))
        return x, log_det + self.factor.diagonal().log().sum()


def weighted_rows(x: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
    """Rows and shares that sum to one, in float64 and so on the CPU, which always has it."""
    rows = x.detach().reshape(-1, x.shape[-1]).cpu().double()
    shares = torch.ones_like(rows[:, 0]) if weights is None else weights.cpu().double()
    return rows, shares / shares.sum()
