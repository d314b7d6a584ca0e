"""A flow of fields, which tells `fit_energy` how it is best trained."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from smoothflow.flows import Flow, Normal
from smoothflow.lattice.coarse_to_fine import CoarseToFine
from smoothflow.lattice.geometry import checked_shape
from smoothflow.lattice.implicit import draw_with_score
from smoothflow.lattice.symmetries import adopt_symmetries
from smoothflow.lattice.transfer import resized_layer
from smoothflow.lattice.zero_mode import FieldScale, ZeroMode
from smoothflow.randomness import empty_for, seeded
from smoothflow.sampling.energy import Energy
from smoothflow.storage import stored

_ZERO_MODE_STEPS = 150
_WIDENING = 1.6


@stored("lattice_flow")
class LatticeFlow(Flow):
    """A flow of fields, which `fit_energy` trains with the settings that suit a lattice.

    `lattice_flow` builds one. It has the arguments and methods of `Flow`, and `resized`.

    Example:
        >>> layers = [sf.lattice.FieldScale((4, 4), start=0.4), sf.lattice.ZeroMode((4, 4))]
        >>> sf.lattice.LatticeFlow(sf.Normal((4, 4)), layers).sample(3).shape
        torch.Size([3, 4, 4])
    """

    def resized(self, shape: Sequence[int]) -> "LatticeFlow":
        """A flow for a lattice of another size, which starts from this one's weights.

        A site depends on its surroundings in much the same way at any size, so the new flow needs
        far less training than a fresh one. It keeps the symmetries that this one has.

        Args:
            shape: the new sides, as many as the old.

        Returns:
            A new flow, to be trained with `fit_energy`. This one is unchanged.

        Example:
            >>> sf.lattice_flow((4, 4)).resized((8, 8)).sample(3).shape
            torch.Size([3, 8, 8])
        """
        shape = checked_shape(shape)
        if len(shape) != len(self.event_shape):
            raise ValueError(f"a flow for {self.event_shape} cannot gain or lose an axis: {shape}")
        with seeded(0):
            layers = [resized_layer(layer, shape) for layer in self.layers]
        return LatticeFlow(Normal(shape), layers).to(self.device, self.dtype)

    def energy_defaults(self) -> dict[str, Any]:
        """The options that `fit_energy` uses where its caller gives none."""
        volume = math.prod(self.event_shape)
        first = [layer for layer in self.layers if isinstance(layer, ZeroMode | FieldScale)]
        has_zero_mode = any(isinstance(layer, ZeroMode) for layer in first)
        return {
            "optimizer": "soap",
            "learning_rate": 1.5e-2 if isinstance(self.layers[0], CoarseToFine) else 5e-3,
            # Sites share weights, so a large field is a batch in itself.
            "batch_size": min(64, max(8, round(768 / volume**0.5))),
            "stages": [(first, _ZERO_MODE_STEPS)] if has_zero_mode else (),
            "explore": False,
            "steps_per_check": 100 if volume <= 512 else 200,
            # Choosing the best weights by n draws costs about 2/n nats.
            "validation_draws": 1024 if volume <= 512 else 512 if volume <= 4096 else 128,
            "tolerance": 3e-3,
        }

    def adapt_to(self, energy: Energy) -> None:
        """Take on the energy's symmetries, in a coarse-to-fine layer that is still untrained."""
        for layer in self.layers:
            if isinstance(layer, CoarseToFine) and torch.equal(
                layer.first, layer.family.start().to(layer.first)
            ):
                adopt_symmetries(layer, energy)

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
