"""A mixture of Gaussians, as the base of a flow whose target has separate modes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from smoothflow.flows.bases import Base
from smoothflow.storage import stored
from smoothflow.validation import require_count

# The shares of a defensive mixture's draws at each width, and how far those widths reach.
_DEFENSIVE_SHARES = (0.92, 0.07, 0.01)
_DEFENSIVE_REACHES = (0.0, 1.5, 5.0)
_CHUNK_ELEMENTS = 2**19
_LOG_ROOT_TAU = math.log(math.tau) / 2


@stored("gaussian_mixture")
class GaussianMixture(Base):
    """The density Σ πₖ N(z; μₖ, Lₖ Lₖᵀ), with nothing to train.

    A smooth map can only join far modes by a thin bridge, which it learns slowly. This base has
    the gaps already, and leaves the layers the shape of each mode. While `defensive` is set, 8% of
    the draws come from copies of the components that are wider in the `widened` features. That
    keeps importance weights small in tails that are heavier than a Gaussian's (Hesterberg, 1995).

    Args:
        features: the length of a point.
        components: the number of Gaussians. They start as equal standard normals.

    Example:
        >>> base = GaussianMixture.of(torch.zeros(2), torch.tensor([[-5.0], [5.0]]),
        ...                           torch.ones(2, 1, 1))
        >>> base.sample((3,)).shape
        torch.Size([3, 1])
    """

    log_shares: Tensor
    means: Tensor
    factors: Tensor
    defensive: Tensor
    widened: Tensor

    def __init__(self, features: int, components: int = 1) -> None:
        super().__init__(features)
        count = require_count("components", components)
        self.register_buffer("log_shares", torch.full((count,), -math.log(count)))
        self.register_buffer("means", torch.zeros(count, features))
        self.register_buffer("factors", torch.eye(features).repeat(count, 1, 1))
        self.register_buffer("defensive", torch.tensor(False))
        self.register_buffer("widened", torch.ones(features, dtype=torch.bool))

    @classmethod
    def of(cls, log_shares: Tensor, means: Tensor, factors: Tensor) -> "GaussianMixture":
        """The mixture with these parts, in their dtype.

        Args:
            log_shares: log πₖ up to a constant, `(components,)`.
            means: `(components, features)`.
            factors: the lower Cholesky factors of the covariances, one matrix for each mean.

        Returns:
            The mixture.
        """
        mixture = cls(means.shape[1], len(means)).to(means.dtype)
        mixture.log_shares.copy_(log_shares.log_softmax(0))
        mixture.means.copy_(means)
        mixture.factors.copy_(factors)
        return mixture

    def arguments(self) -> dict[str, Any]:
        return {"features": self.shape[0], "components": len(self.means)}

    def extra_repr(self) -> str:
        return f"{self.shape[0]}, components={len(self.means)}"

    def log_prob(self, z: Tensor) -> Tensor:
        return self.joint_log_prob(z.reshape(-1, *self.shape)).logsumexp(1).reshape(z.shape[:-1])

    def joint_log_prob(self, z: Tensor) -> Tensor:
        """log πₖ + log Nₖ(z) for rows `z`, as `(rows, components)`."""
        parts = z.split(max(1, _CHUNK_ELEMENTS // self.means.numel()))
        kinds = torch.stack([self.widened, ~self.widened], 1).to(z)
        squares = torch.cat([self._whitened(part).square() @ kinds for part in parts])
        log_volumes = self.factors.diagonal(dim1=1, dim2=2).log().sum(1)
        constants = self.log_shares - log_volumes - self.shape[0] * _LOG_ROOT_TAU
        return (
            self._over_widths(squares[..., 0], self.widened.sum()) - squares[..., 1] / 2 + constants
        )

    def coordinate_log_prob(self, z: Tensor) -> Tensor:
        """The log density of each coordinate, given those before it."""
        squares = self._whitened(z.reshape(-1, *self.shape)).square()
        log_scales = self.factors.diagonal(dim1=1, dim2=2).log() + _LOG_ROOT_TAU
        terms = self._over_widths((squares * self.widened).cumsum(2), self.widened.cumsum(0))
        terms = (
            terms + self.log_shares[:, None] - (squares * ~self.widened / 2 + log_scales).cumsum(2)
        )
        leading = terms.logsumexp(1)
        return leading.diff(dim=1, prepend=torch.zeros_like(leading[:, :1])).reshape(z.shape)

    def sample(self, batch: Sequence[int], generator: torch.Generator | None = None) -> Tensor:
        noise = self._empty((math.prod(batch),), generator).normal_(generator=generator)
        picks = noise.new_empty(2, len(noise)).uniform_(generator=generator).to(self.anchor)
        noise = noise.to(self.anchor)
        if self.defensive:
            width = _chosen(picks.new_tensor(_DEFENSIVE_SHARES), picks[1])
            noise = noise * picks.new_tensor(self._widths())[width, None].where(self.widened, 1.0)
        owners = _chosen(self.log_shares.exp(), picks[0])
        z = self.means[owners]
        for component in owners.unique().tolist():
            own = owners == component
            z[own] += noise[own] @ self.factors[component].T
        return z.reshape(*batch, *self.shape)

    def components(self) -> tuple[Tensor, Tensor, Tensor]:
        """Every Gaussian that is drawn from, the wider copies included.

        Returns:
            Their log shares, means and factors, as `of` takes them.
        """
        if not self.defensive:
            return self.log_shares, self.means, self.factors
        shares = self.means.new_tensor(_DEFENSIVE_SHARES).log()[:, None] + self.log_shares
        widths = self.means.new_tensor(self._widths())[:, None].where(self.widened, 1.0)
        factors = self.factors * widths[:, None, None]
        return shares.flatten(), self.means.repeat(len(widths), 1), factors.flatten(0, 1)

    def _whitened(self, z: Tensor) -> Tensor:
        offsets = z.T - self.means[:, :, None]
        return torch.linalg.solve_triangular(self.factors, offsets, upper=False).permute(2, 0, 1)

    def _widths(self) -> list[float]:
        # A Gaussian's draws lie in a shell that grows thinner with the number of features.
        return [
            1 + reach / math.sqrt(max(1, int(self.widened.sum()))) for reach in _DEFENSIVE_REACHES
        ]

    def _over_widths(self, squares: Tensor, features: Tensor) -> Tensor:
        """The exponent of a unit component in `features` dimensions, at these squared radii."""
        if not self.defensive:
            return -squares / 2
        terms = [
            math.log(share) - features.to(squares) * math.log(width) - squares / (2 * width**2)
            for share, width in zip(_DEFENSIVE_SHARES, self._widths(), strict=True)
        ]
        return torch.stack(terms).logsumexp(0)


def _chosen(shares: Tensor, uniform: Tensor) -> Tensor:
    return torch.searchsorted(shares.cumsum(0)[:-1], uniform, right=True)
