"""Fit the next proposal to weighted points: a mixture of Gaussians, under a flow if need be."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor

from smoothflow.families import Affine, Chain, CubicRational
from smoothflow.flows import Flow, autoregressive_flow, coupling_flow
from smoothflow.layers import Whiten
from smoothflow.sampling.clustering import fit_gaussian, fit_mixture, refined
from smoothflow.sampling.coordinates import Coordinates
from smoothflow.sampling.tempering import as_proposal
from smoothflow.training.loop import Objective, Settings, train

_BATCH = 256
# Autoregressive layers learn more in a step, but take a pass for each feature to draw.
_MOST_AUTOREGRESSIVE = 32
_HELD_OUT_SHARE = 0.1


def mixture_proposal(x: Tensor, weights: Tensor, *, thorough: bool) -> Flow:
    """A flow without layers, whose base fits the points."""
    return Flow(as_proposal(fit_mixture(x, weights, thorough=thorough)), [])


def flow_proposal(
    previous: Flow,
    x: Tensor,
    weights: Tensor,
    steps: int,
    generator: torch.Generator,
    *,
    thorough: bool,
) -> Flow:
    """A new flow for the points, which starts from the layers of the `previous` one.

    The base holds the modes, and the layers bend them into shape. Each is fitted in turn.
    """
    whitening = Whiten(x.shape[1]).double()
    whole = fit_gaussian(x, weights)
    whitening.mean.copy_(whole.means[0])
    whitening.factor.copy_(whole.factors[0])
    whitening.initialized.fill_(True)
    y = whitening(x)[0].float()
    if len(previous.layers):
        inner = copy.deepcopy(Coordinates(previous).inner)
    else:
        inner = _small_flow(x.shape[1], int(torch.randint(2**31, (), generator=generator)))
        del inner.layers[0]

    def latent() -> Tensor:
        with torch.no_grad():
            return inner.to_latent(y)[0].double()

    # Unless there are many modes, the layers may do a component's work with fewer weights.
    mixture = fit_mixture(latent(), weights, thorough=thorough, caution=1.0 if thorough else 3.0)
    inner.base = copy.deepcopy(mixture).float()
    held_out = torch.rand(len(y), generator=generator) < _HELD_OUT_SHARE
    if held_out.any() and not held_out.all():
        objective = _WeightedLikelihood(inner, y, weights, held_out, generator, steps // 2)
        settings = Settings(
            max_steps=steps, learning_rate=0.01, optimizer="soap", patience=None, progress=False
        )
        if train(inner, objective, settings).reason == "interrupted":
            raise KeyboardInterrupt
    base = as_proposal(refined(mixture, latent(), weights, 2)).float()
    return Flow(base, [whitening, *inner.layers]).requires_grad_(True).eval()


def _small_flow(features: int, seed: int) -> Flow:
    """A flow that is quick to train, and has few enough weights for some thousands of points."""
    if features > _MOST_AUTOREGRESSIVE:
        return small_coupling_flow(features, seed)
    return autoregressive_flow(features, layers=2, hidden=(48, 48), family=_family(), seed=seed)


def small_coupling_flow(features: int, seed: int) -> Flow:
    """One that also draws in one pass, as training on an energy needs."""
    return coupling_flow(features, layers=4, hidden=(64, 64), family=_family(), seed=seed)


def _family() -> Chain:
    return Chain(Affine(), CubicRational(3, width=1))


@dataclass
class _WeightedLikelihood(Objective):
    flow: Flow
    rows: Tensor
    weights: Tensor
    held_out: Tensor
    generator: torch.Generator
    steps_per_check: int

    def loss(self, progress: float) -> Tensor:
        chances = self.weights.masked_fill(self.held_out, 0.0).cumsum(0)
        marks = torch.rand(_BATCH, generator=self.generator, dtype=torch.float64) * chances[-1]
        return -self.flow(self.rows[torch.searchsorted(chances, marks)]).mean()

    def validation_loss(self) -> float:
        weights = self.weights[self.held_out]
        return -float(weights @ self.flow(self.rows[self.held_out]).double() / weights.sum())
