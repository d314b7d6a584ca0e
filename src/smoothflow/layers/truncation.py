r"""A closed-form map that turns a normal, cut off at two bounds, into a nearly standard one.

The exact map needs the normal's distribution function and its inverse far out in their tails.
Here $\Phi(u) \approx \operatorname{sigmoid}(g(u))$ stands in, with $g(u) = u\sqrt{8/\pi + u^2/4}$,
which has the normal's slope in the middle and its $u^2/2$ in the tails. The map is then
$z = g^{-1}(\operatorname{logit} P)$, where P is the share of the cut distribution below x. It is
exactly invertible and its slope is exact; only the likeness to a normal is approximate.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

# The squared slope of the logit against a normal's quantile function, in the middle.
_MIDDLE = 8 / math.pi


def _root(z: Tensor) -> Tensor:
    return (_MIDDLE + z.square() / 4).sqrt()


def logit_of(z: Tensor) -> tuple[Tensor, Tensor]:
    """g(z), the logit that a nearly normal z stands for, and log g′(z)."""
    root = _root(z)
    return z * root, (root + z.square() / (4 * root)).log()


def normal_of(logit: Tensor) -> Tensor:
    """The z whose `logit_of` this is."""
    return logit * (2 / (_MIDDLE + (_MIDDLE**2 + logit.square()).sqrt())).sqrt()


def _secant(left: Tensor, right: Tensor) -> Tensor:
    """(g(left) − g(right))/(left − right), which a subtraction would lose near a bound."""
    roots = _root(left) + _root(right)
    return roots / 2 + (left + right).square() / (8 * roots)


def _log_slope(u: Tensor, z: Tensor, above: Tensor, below: Tensor) -> Tensor:
    """log dz/du, where g(u) lies so far `above` the low bound's g and `below` the high one's."""
    steepness = torch.exp(-above) / -torch.expm1(-above) - 1 / torch.expm1(-below)
    return steepness.log() + logit_of(u)[1] - logit_of(z)[1]


def truncated(
    x: Tensor, centre: Tensor, scale: Tensor, low: Tensor, high: Tensor
) -> tuple[Tensor, Tensor]:
    """z and log dz/dx, which is −inf for an x on or beyond a bound."""
    outside = (x <= low) | (x >= high)
    x = torch.where(outside, low / 2 + high / 2, x)
    u, first, last = ((each - centre) / scale for each in (x, low, high))
    above, below = _at_least_tiny(
        (x - low) / scale * _secant(u, first), (high - x) / scale * _secant(u, last)
    )
    shares = (-torch.expm1(-above)).log() - (-torch.expm1(-below)).log()
    z = normal_of(u * _root(u) + shares + _offset(first * _root(first), last * _root(last)))
    return z, (_log_slope(u, z, above, below) - scale.log()).masked_fill(outside, -math.inf)


def untruncated(
    z: Tensor, centre: Tensor, scale: Tensor, low: Tensor, high: Tensor
) -> tuple[Tensor, Tensor]:
    """The x that `truncated` maps to z, strictly inside the bounds, and log dx/dz."""
    first, last = (low - centre) / scale, (high - centre) / scale
    bottom, top = first * _root(first), last * _root(last)
    logit = z * _root(z) - _offset(bottom, top)
    u = normal_of(torch.logaddexp(logit, bottom) + logsigmoid(top - logit))
    span = (high - low) / scale * _secant(first, last)
    log_span = span + (-torch.expm1(-span)).log()
    above, below = _at_least_tiny(
        -logsigmoid(-log_span - logsigmoid(logit - top)),
        -logsigmoid(-log_span - logsigmoid(bottom - logit)),
    )
    # Near a bound, x is measured from it, so that it keeps its precision.
    beside = torch.where(
        above < below,
        low + scale * above / _secant(u, first),
        high - scale * below / _secant(u, last),
    )
    x = torch.where(above.minimum(below) < 1, beside, centre + scale * u)
    x = x.clamp(low.nextafter(high), high.nextafter(low))
    return x, scale.log() - _log_slope(u, z, above, below)


def _offset(bottom: Tensor, top: Tensor) -> Tensor:
    return logsigmoid(-bottom) - logsigmoid(top)


def _at_least_tiny(above: Tensor, below: Tensor) -> tuple[Tensor, Tensor]:
    tiny = torch.finfo(above.dtype).tiny
    return above.clamp(min=tiny), below.clamp(min=tiny)
