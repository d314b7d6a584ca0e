"""A picture of one scalar map and the members it is composed of."""

from collections.abc import Iterator
from typing import Any

import torch
from matplotlib.axes import Axes

from smoothflow.arrays import as_tensor
from smoothflow.families import Chain, Family
from smoothflow.families.stack import Stack
from smoothflow.report.style import DATA, GUIDE, MODEL


@torch.no_grad()
def plot_stack(
    axis: Axes,
    family: Family,
    raw: Any,
    *,
    span: tuple[float, float] = (-3.0, 3.0),
    origin: float = 0.0,
) -> None:
    """The log slope of `family` over `span`, and each member's share of it, which add up to it.

    `raw` is one set of parameters, such as `layer.raw()[0]` of an `Elementwise` layer. The family
    is given the horizontal coordinate less `origin`.
    """
    raw = as_tensor(raw).cpu().float()
    if raw.shape != (family.n_params,):
        raise ValueError(f"raw must be {family.n_params} numbers, not of shape {(*raw.shape,)}")
    x = torch.linspace(*span, 600)
    members = list(_members(family))
    value = x - origin
    axis.axhline(0, color=GUIDE, linewidth=0.6)
    for member, share in zip(members, raw.split([m.n_params for m in members]), strict=True):
        value, log_slope = member.forward(value, share)
        (line,) = axis.plot(x, log_slope, color=DATA, linewidth=0.7, alpha=0.6)
    line.set_label("members")
    axis.plot(x, family.forward(x - origin, raw)[1], color=MODEL, linewidth=1.6, label="their sum")
    axis.set(xlabel="x", ylabel="log slope", xlim=span)
    axis.legend(fontsize=8, frameon=False)


def _members(family: Family) -> Iterator[Family]:
    if isinstance(family, Chain):
        for link in family.families:
            yield from _members(link)
    elif isinstance(family, Stack):
        for member in family.members:
            yield type(family)(1, span=(member.constant, member.constant))
    else:
        yield family
