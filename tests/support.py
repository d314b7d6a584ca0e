"""Helpers that several test folders share."""

import torch

import smoothflow as sf

STACKS = [sf.CubicConjugation, sf.CubicRational, sf.SinhConjugation]
FAMILIES = [
    *(stack(8) for stack in STACKS),
    sf.Affine(),
    sf.Spline(),
    sf.Chain(sf.SinhConjugation(1), sf.Spline()),
    sf.Chain(sf.Affine(), sf.CubicConjugation(2), sf.CubicRational(1)),
]


def direction(family, inverse):
    return family.inverse if inverse else family.forward


def with_gradients(function, x, raw):
    """The value, the log slope, and the gradients of a fixed mixture of the two."""
    x, raw = x.detach().requires_grad_(), raw.detach().requires_grad_()
    value, log_slope = function(x, raw)
    mix = torch.linspace(0.5, 1.5, value.numel()).reshape(value.shape).to(value)
    return value, log_slope, *torch.autograd.grad((value, log_slope), (x, raw), (mix, 1 / mix))


def perturbed(module, size=0.2):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=size)
    return module
