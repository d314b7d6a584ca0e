"""A flow of fields, which tells `fit_energy` how it is best trained."""

import math
from typing import Any

import torch
from torch import Tensor

from smoothflow.flows import Flow
from smoothflow.lattice.coarse_to_fine import CoarseToFine
from smoothflow.lattice.implicit import draw_with_score
from smoothflow.lattice.zero_mode import FieldScale, ZeroMode
from smoothflow.randomness import empty_for, make_generator
from smoothflow.sampling.energy import Energy
from smoothflow.storage import stored

_ZERO_MODE_STEPS = 150
_WIDENING = 1.6


@stored("lattice_flow")
class LatticeFlow(Flow):
    """What `lattice_flow` builds. Its own methods are hooks for `fit_energy`."""

    def energy_defaults(self) -> dict[str, Any]:
        """The options that `fit_energy` uses where its caller gives none."""
        volume = math.prod(self.event_shape)
        first = [layer for layer in self.layers if isinstance(layer, ZeroMode | FieldScale)]
        has_zero_mode = any(isinstance(layer, ZeroMode) for layer in first)
        return {
            "optimizer": "soap",
            "learning_rate": 1e-2 if isinstance(self.layers[0], CoarseToFine) else 5e-3,
            # Sites share weights, so a large field is a batch in itself.
            "batch_size": 64 if volume <= 100 else 32 if volume <= 1024 else 16,
            "stages": [(first, _ZERO_MODE_STEPS)] if has_zero_mode else (),
            "explore": False,
            "steps_per_check": 100,
            "validation_draws": 1024 if volume <= 512 else 512 if volume <= 1024 else 128,
            "tolerance": 3e-3,
        }

    def adapt_to(self, energy: Energy) -> None:
        """Take on a declared symmetry φ → −φ, in a layer that is untrained and may choose."""
        declared = getattr(energy.function, "symmetries", ())
        if torch.neg not in ([declared] if callable(declared) else declared):
            return
        fields = torch.randn(4, *self.event_shape, generator=make_generator(0), dtype=torch.float64)
        # A subclass that adds an external field may have inherited the declaration.
        with torch.no_grad():
            is_even = torch.allclose(energy(fields, lenient=True), energy(-fields, lenient=True))
        for layer in self.layers:
            if (
                isinstance(layer, CoarseToFine)
                and layer.symmetric is None
                and torch.equal(layer.first, layer.family.start().to(layer.first))
            ):
                layer.is_odd = is_even

    def sample_and_score(
        self, n: int, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Draws to train on, their log q and, if it comes cheaply, ∇ₓ log q."""
        layer, *others = self.layers
        if others or not isinstance(layer, CoarseToFine):
            return *self.sample_and_log_prob(n, generator=generator), None
        noise = layer.in_order(self.base.sample((n,), generator))
        return draw_with_score(layer, self.base, _adventurous(noise, generator))


def _adventurous(noise: Tensor, generator: torch.Generator | None) -> Tensor:
    """Ordered noise that visits the early sites' rare values more often than the flow does.

    A path gradient is zero at every point once the flow is exact, so the draws may come from
    anywhere. Left alone, the flow never learns that a first site can disagree with the peak that
    the field ends up in, and those fields get huge weights.
    """
    chance = empty_for(generator, noise.shape, noise).uniform_(generator=generator).to(noise)
    chance *= torch.arange(2, len(noise) + 2, device=noise.device).unsqueeze(1)
    factor = torch.where(chance < 1, _WIDENING, 1.0)
    # For the first site the rare values lie in the middle, between the peaks.
    factor[0] = chance[0].clamp(max=1) ** 3
    return noise * factor.to(noise.dtype)
