"""Flows and energies whose answers are known in closed form."""

import math

import torch

import smoothflow as sf


def gaussian_flow(mean, scale=1.0):
    """A flow that is exactly N(mean, scale²) and has nothing to train."""
    mean = torch.as_tensor(mean, dtype=torch.float32)
    layer = sf.layers.Standardize(len(mean))
    layer.mean.copy_(mean)
    layer.scale.fill_(scale)
    layer.initialized.fill_(True)
    return sf.Flow(sf.Normal(len(mean)), [layer])


def affine_flow(features):
    """A flow that can learn a mean and a scale for each feature."""
    layers = [sf.layers.Standardize(features), sf.layers.Elementwise(features, family="affine")]
    return sf.Flow(sf.Normal(features), layers)


def unit_energy(x):
    return 0.5 * x.square().sum(-1)


def two_wells(share=0.2):
    """Unit Gaussians at −5 and +5 on every axis; `share` is the first one's weight."""

    def energy(x):
        left, right = math.log(share) - unit_energy(x + 5), math.log1p(-share) - unit_energy(x - 5)
        return -torch.logaddexp(left, right)

    return energy


def agrees(estimate, truth, errors=4):
    gap = torch.as_tensor(estimate[0]).double() - torch.as_tensor(truth, dtype=torch.float64)
    return bool((gap.abs() <= errors * torch.as_tensor(estimate[1])).all())
