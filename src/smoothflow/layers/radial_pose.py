"""The layer that turns whitened data into a pose of their own."""

import torch
from torch import Tensor

from smoothflow.layers.mixing import Rotation
from smoothflow.storage import stored


@stored("pose")
class Pose(Rotation):
    r"""A fixed rotation or reflection, z = Q x, chosen from the whitened training data.

    Whitening makes any two linear images of a data set equal up to such a map. This layer removes
    that too, so what follows it trains alike however the data were turned, mirrored or sheared.
    The rows of Q are the eigenvectors of $E[\|x\| \, x x^T]$, as in invariant coordinate selection
    (Tyler, Critchley, Dümbgen and Oja, 2009). Each points to where $E[\|x\| \, z]$ is positive.
    It is the identity until `fit` shows it data.

    Args:
        features: the number of coordinates. Both directions take `(*batch, features)`.

    Example:
        >>> rows, layer = torch.randn(500, 2).exp(), sf.layers.Pose(2)
        >>> layer.initialize(rows)
        >>> torch.allclose(layer(rows)[0].norm(dim=1), rows.norm(dim=1))
        True
    """

    initialized: Tensor

    def __init__(self, features: int) -> None:
        super().__init__(features, seed=0)
        self.matrix.copy_(torch.eye(features))
        self.register_buffer("initialized", torch.tensor(False))

    def needs_data(self) -> bool:
        return not self.initialized

    def initialize(self, x: Tensor, weights: Tensor | None = None) -> None:
        rows = x.detach().reshape(-1, self.features).cpu().double()
        emphasis = rows.norm(dim=1) * (1.0 if weights is None else weights.cpu().double())
        axes = torch.linalg.eigh(rows.T @ (rows * emphasis[:, None]))[1]
        self.matrix.copy_((axes * torch.where(emphasis @ rows @ axes < 0, -1.0, 1.0)).T)
        self.initialized.fill_(True)
