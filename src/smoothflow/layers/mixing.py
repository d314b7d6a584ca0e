"""Linear layers that mix the features between couplings."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from smoothflow.kernels.networks.runs import Step
from smoothflow.layers.base import Layer
from smoothflow.randomness import seeded
from smoothflow.storage import stored
from smoothflow.validation import require_count


class VectorLayer(Layer):
    """A layer that its number of features and its weights describe in full."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.features = require_count("features", features)

    def arguments(self) -> dict[str, Any]:
        return {"features": self.features}

    def extra_repr(self) -> str:
        return str(self.features)


def multiply(matrix: Tensor, x: Tensor) -> Tensor:
    """`matrix` times each row of `x`, with features first in memory as the couplings want them."""
    # Half precision is for networks: here it would round the data themselves.
    with torch.autocast(x.device.type, enabled=False):
        return (matrix @ x.reshape(-1, x.shape[-1]).T).T.reshape(x.shape)


def divide(triangle: Tensor, x: Tensor, *, upper: bool) -> Tensor:
    """The inverse of a triangular matrix times each row of `x`."""
    columns = x.reshape(-1, x.shape[-1]).T
    return torch.linalg.solve_triangular(triangle, columns, upper=upper).T.reshape(x.shape)


@stored("permutation")
class Permutation(VectorLayer):
    """Reorders the features, `z = x[..., order]`, so that the next coupling keeps others.

    Args:
        features: the size of a row.
        order: each of 0 to `features` − 1 once; by default a random order.
        seed: fixes that random order.

    Example:
        >>> sf.layers.Permutation(3, order=[2, 0, 1])(torch.tensor([10.0, 11.0, 12.0]))[0]
        tensor([12., 10., 11.])
    """

    order: Tensor

    def __init__(
        self, features: int, *, order: Sequence[int] | None = None, seed: int | None = None
    ) -> None:
        super().__init__(features)
        with seeded(seed):
            chosen = torch.randperm(features) if order is None else torch.as_tensor(order)
        if sorted(chosen.tolist()) != list(range(features)):
            raise ValueError(f"order must list each of 0 to {features - 1} once")
        self.register_buffer("order", chosen.long().clone())

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return _take(x, self.order)

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return _take(z, self.order.argsort())

    def step(self, inverse: bool) -> Step | None:
        order = self.order.tolist()
        if sorted(order) != list(range(self.features)):
            return None
        order = sorted(order, key=order.__getitem__) if inverse else order
        return Step(tuple(order), lambda value, *_: (self.inverse if inverse else self)(value))


def _take(value: Tensor, order: Tensor) -> tuple[Tensor, Tensor]:
    taken = value.movedim(-1, 0).index_select(0, order).movedim(0, -1)
    return taken, value.new_zeros(value.shape[:-1])


@stored("rotation")
class Rotation(VectorLayer):
    """A fixed orthogonal matrix, $z = Q x$, drawn uniformly (from the Haar measure).

    The whitening rates of Draxler, Schnörr and Köthe (arXiv:2210.14032) assume this mixing.

    Args:
        features: the size of a row.
        seed: fixes the matrix.

    Example:
        >>> z, log_det = sf.layers.Rotation(2, seed=0)(torch.tensor([3.0, 4.0]))
        >>> round(z.norm().item(), 4), log_det.item()
        (5.0, 0.0)
    """

    matrix: Tensor

    def __init__(self, features: int, *, seed: int | None = None) -> None:
        super().__init__(features)
        with seeded(seed):
            q, r = torch.linalg.qr(torch.randn(features, features, dtype=torch.float64))
        # QR's sign convention is biased; fixing R's diagonal makes Q uniform.
        haar = q * r.diagonal().sign()
        self.register_buffer("matrix", haar.to(torch.get_default_dtype()).contiguous())

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return multiply(self._orthogonal(), x), x.new_zeros(x.shape[:-1])

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return multiply(self._orthogonal().T, z), z.new_zeros(z.shape[:-1])

    def _orthogonal(self) -> Tensor:
        q = self.matrix
        # A matrix rounded to float32 is orthogonal only to 1e-7; a Newton step squares that.
        return 1.5 * q - 0.5 * q @ (q.T @ q) if q.dtype == torch.float64 else q


@stored("lu")
class LU(VectorLayer):
    """A learned linear map $z = L U x$ that starts as the identity.

    L is unit lower triangular, and U is upper triangular with a positive diagonal, as in Glow
    (Kingma and Dhariwal, 2018).

    Args:
        features: the size of a row.

    Example:
        >>> sf.layers.LU(2)(torch.tensor([3.0, 4.0]))[0].tolist()
        [3.0, 4.0]
    """

    def __init__(self, features: int) -> None:
        super().__init__(features)
        # L below the diagonal, U above it, and the logarithm of U's diagonal on it.
        self.packed = nn.Parameter(torch.zeros(features, features))

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        lower, upper, log_det = self._factors()
        return multiply(multiply(lower, upper.T).T, x), log_det.expand(x.shape[:-1])

    def inverse(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        lower, upper, log_det = self._factors()
        x = divide(upper, divide(lower, z, upper=False), upper=True)
        return x, (-log_det).expand(z.shape[:-1])

    def _factors(self) -> tuple[Tensor, Tensor, Tensor]:
        log_diagonal = self.packed.diagonal()
        lower = self.packed.tril(-1) + torch.ones_like(log_diagonal).diag()
        return lower, self.packed.triu(1) + log_diagonal.exp().diag(), log_diagonal.sum()
